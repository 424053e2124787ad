"""A whole benchmark: plan, train every model on the same folds, form ensembles, and compare."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.datasets.patients import known_patients
from nnunetv2_alkunet.evaluation.statistics import model_pairs
from nnunetv2_alkunet.experiment.catalogue import parse_models
from nnunetv2_alkunet.experiment.dataset import Dataset
from nnunetv2_alkunet.experiment.jobs import FINISHED, Job
from nnunetv2_alkunet.experiment.local import Local
from nnunetv2_alkunet.experiment.process import Runner, Say
from nnunetv2_alkunet.experiment.schedule import Schedule, schedule
from nnunetv2_alkunet.workflows.compare import compare, comparison_outputs


@dataclass(frozen=True)
class Outcome:
    """`comparison` is the result of `compare` on the models that finished, and `failures` each failed job's cause.

    >>> benchmark(1, ["fast"], dry_run=True, say=str).output_dir.name
    'benchmark'
    """

    output_dir: Path
    comparison: dict[str, Any] | None = None
    failures: dict[str, str] = field(default_factory=dict)


def benchmark(
    dataset: str | int,
    models: Sequence[str] = ("stock", "alkunet"),
    *,
    folds: Sequence[int] | None = None,
    epochs: int | None = None,
    runner: Runner | None = None,
    output_dir: str | Path | None = None,
    default_ensemble: bool = True,
    against: str | None = None,
    by_index: bool = False,
    dry_run: bool = False,
    say: Say = print,
) -> Outcome:
    """Run whatever is not finished yet, and compare the models that have all their folds.

    Args:
        dataset: an nnU-Net dataset's name or number.
        models: names such as `stock:20`, `alkunet`, `baselines`, `ablations` or `stock+fast`; see `parse_models`.
        folds: by default all of the split.
        epochs: for the named models that give none of their own.
        runner: `Local(...)` or `Slurm(...)`. By default all local GPUs.
        output_dir: for the report, logs and ensembles; by default `benchmark` in the dataset's results folder.
        default_ensemble: also form the ensemble of stock nnU-Net and ALKU-Net, if both are among the models.
        against, by_index: as for `compare`.
        dry_run: only show the jobs.
        say: is given each line of progress.

    >>> benchmark(1, ["fast"], folds=[0], dry_run=True, say=str).failures
    {}
    """
    runner, found = runner or Local(), Dataset.find(dataset)
    output_dir = Path(output_dir or found.results / "benchmark").absolute()
    entries, ensembles = parse_models(models, epochs, default_ensemble=default_ensemble)
    model_pairs([*(entry.name for entry in entries), *(ensemble.name for ensemble in ensembles)], against)
    comparison_outputs(output_dir)
    jobs = schedule(found, entries, ensembles, folds, runner.device, output_dir)
    for line in jobs.describe():
        say(line)
    if dry_run:
        return Outcome(output_dir)

    failures = _run(jobs, runner, output_dir / "logs", say)
    folders = {job.entry.name: job.folder.parent for job in jobs.trainings}
    folders |= {job.ensemble.name: job.model_folder for job in jobs.ensemblings}
    unfinished = {job.entry.name for job in jobs.trainings if job.action() != FINISHED}
    unfinished |= {job.ensemble.name for job in jobs.ensemblings if job.action() != FINISHED}
    finished = {name: folder for name, folder in folders.items() if name not in unfinished}
    if not finished:
        return Outcome(output_dir, None, failures)
    comparison = compare(
        found.references,
        finished,
        output_dir,
        against=against if against in finished else None,
        folds=jobs.folds,
        by_index=by_index,
        cautions=[f"{name} is left out, since not all its folds finished." for name in folders if name in unfinished],
    )
    return Outcome(output_dir, comparison, failures)


def _run(jobs: Schedule, runner: Runner, logs: Path, say: Say) -> dict[str, str]:
    """A job whose inputs failed is not started."""
    failures: dict[str, str] = {}

    def run(batch: Sequence[Job]) -> None:
        if pending := [job for job in batch if job.action() != FINISHED]:
            failures.update({job.title: cause for job, cause in runner.run(pending, logs, say).items()})

    if any(job.action() != FINISHED for job in (*jobs.trainings, *jobs.ensemblings)):
        runner.check()
    for preparation in jobs.preparations:  # one at a time, since they share the dataset's fingerprint
        run([preparation])
    for training in jobs.trainings:
        if training.action() == FINISHED:
            training.remember_weights()
    prepared = [job for job in jobs.trainings if jobs.dataset.is_preprocessed(job.entry)]
    if prepared:
        _settle_split(jobs, jobs.dataset.preprocessed_cases(prepared[0].entry))
    run(prepared)
    run([job for job in jobs.ensemblings if all(member.action() == FINISHED for member in job.members)])
    return failures


def _settle_split(jobs: Schedule, cases: Sequence[str]) -> None:
    """Before any trainer starts: stock nnU-Net would write a split that parts a patient's cases, or train on one."""
    from nnunetv2_alkunet.plugin.splits import ensure_split

    for fold in jobs.folds:
        ensure_split(jobs.dataset.splits_file, jobs.dataset.raw, cases, fold)
    known_patients(jobs.dataset.raw, cases)  # the comparison at the end needs them, whatever the split
