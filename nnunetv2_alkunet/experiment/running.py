"""A whole benchmark: plan, train every model on the same folds, form ensembles, and compare."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.datasets.patients import known_patients
from nnunetv2_alkunet.evaluation.statistics import model_pairs
from nnunetv2_alkunet.experiment.catalogue import default_models, parse_models
from nnunetv2_alkunet.experiment.dataset import Dataset
from nnunetv2_alkunet.experiment.jobs import FINISHED, KEPT, Ensembling, Job, Training
from nnunetv2_alkunet.experiment.local import Local
from nnunetv2_alkunet.experiment.process import PAUSED, Runner, Say
from nnunetv2_alkunet.experiment.results import PAGE, results_outputs, write_results
from nnunetv2_alkunet.experiment.schedule import Schedule, schedule
from nnunetv2_alkunet.workflows.compare import compare, comparison_outputs

_SECONDS_TO_SCORE = 30


@dataclass(frozen=True)
class Outcome:
    """`comparison` is the result of `compare` on the models that finished, and `failures` each failed job's cause.

    `paused` are the jobs that the time limit left for the next call. `results` is the page of tables from the scores.

    >>> benchmark(1, ["fast"], dry_run=True, say=str).output_dir.name
    'benchmark'
    """

    output_dir: Path
    comparison: dict[str, Any] | None = None
    failures: dict[str, str] = field(default_factory=dict)
    paused: Sequence[str] = ()
    results: Path | None = None


def benchmark(
    dataset: str | int,
    models: Sequence[str] | None = None,
    *,
    paper: bool = False,
    minutes: float | None = None,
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
            By default `stock` and `alkunet`.
        paper: set the paper's Tables 1 to 3 beside the results, and by default run all their models.
        minutes: stop within this time, to go on at the next call.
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
    if minutes is not None:
        if not isinstance(runner, Local) or not minutes > 0:
            raise AlkunetError("--minutes takes a time above 0, for local jobs. On Slurm, pass --sbatch time=MINUTES.")
        runner = replace(runner, stop_at=time.time() + 60 * minutes - min(_SECONDS_TO_SCORE, 15 * minutes))
    models = default_models(paper=paper, epochs=epochs) if models is None else models
    output_dir = Path(output_dir or found.results / "benchmark").absolute()
    entries, ensembles = parse_models(models, epochs, default_ensemble=default_ensemble)
    model_pairs([*(entry.name for entry in entries), *(ensemble.name for ensemble in ensembles)], against)
    comparison_outputs(output_dir)
    results_outputs(output_dir)
    jobs = schedule(found, entries, ensembles, folds, runner.device, output_dir)
    for line in jobs.describe():
        say(line)
    if dry_run:
        return Outcome(output_dir)

    causes = _run(jobs, runner, output_dir / "logs", say)
    failures = {title: cause for title, cause in causes.items() if cause != PAUSED}
    has_results = write_results(jobs, output_dir, paper=paper, against=against, by_index=by_index)
    outcome = Outcome(
        output_dir, None, failures, sorted(causes.keys() - failures.keys()), output_dir / PAGE if has_results else None
    )
    scored: list[Training | Ensembling] = [*jobs.trainings, *jobs.ensemblings]
    unfinished = dict.fromkeys(job.name for job in scored if job.action() != FINISHED)
    finished = {job.name: job.folder.parent for job in scored if job.name not in unfinished}
    if outcome.paused or not finished:
        return outcome
    comparison = compare(
        found.references,
        finished,
        output_dir,
        against=against if against in finished else None,
        folds=jobs.folds,
        by_index=by_index,
        cautions=[f"{name} is left out, since not all its folds' predictions are here." for name in unfinished],
    )
    return replace(outcome, comparison=comparison)


def _run(jobs: Schedule, runner: Runner, logs: Path, say: Say) -> dict[str, str]:
    """A job whose inputs failed is not started."""
    failures: dict[str, str] = {}

    def run(batch: Sequence[Job]) -> None:
        if pending := [job for job in batch if not job.is_done and job.title not in failures]:
            failures.update({job.title: cause for job, cause in runner.run(pending, logs, say).items()})

    if not all(job.is_done for job in jobs.trainings):
        runner.check()
    for preparation in jobs.preparations:  # one at a time, since they share the dataset's fingerprint
        run([preparation] * any(job.action() != KEPT for job in jobs.trainings))
    for training in jobs.trainings:
        if training.action() == FINISHED:
            training.remember_weights()
    prepared = [job for job in jobs.trainings if jobs.dataset.is_preprocessed(job.entry)]
    if prepared:
        _settle_split(jobs, jobs.dataset.preprocessed_cases(prepared[0].entry))
    for trainings in ([], prepared):  # ensembles that an earlier call had no time for come first
        run(trainings)
        run([job for job in jobs.ensemblings if all(member.action() == FINISHED for member in job.members)])
    return failures


def _settle_split(jobs: Schedule, cases: Sequence[str]) -> None:
    """Before any trainer starts: stock nnU-Net would write a split that parts a patient's cases, or train on one."""
    from nnunetv2_alkunet.plugin.splits import ensure_split

    for fold in jobs.folds:
        ensure_split(jobs.dataset.splits_file, jobs.dataset.raw, cases, fold)
    known_patients(jobs.dataset.raw, cases)  # the comparison at the end needs them, whatever the split
