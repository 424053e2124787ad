"""All the jobs of a benchmark, in the order in which they can run."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.datasets.folds import FOLD_COUNT, SPLITS_NAME, read_splits, validation_cases
from nnunetv2_alkunet.evaluation.score_table import read_scores
from nnunetv2_alkunet.experiment.catalogue import Ensemble, Entry
from nnunetv2_alkunet.experiment.dataset import Dataset
from nnunetv2_alkunet.experiment.jobs import KEPT, Ensembling, Job, Preparation, Training


@dataclass(frozen=True)
class Schedule:
    dataset: Dataset
    folds: Sequence[int]
    preparations: Sequence[Preparation]
    trainings: Sequence[Training]
    ensemblings: Sequence[Ensembling]

    def describe(self) -> list[str]:
        """A line for each job with what it will do, and below it the command."""
        jobs: list[Job] = [*self.preparations, *self.trainings, *self.ensemblings]
        lines = []
        for job in jobs:
            action = job.action()
            lines.append(f"{action:<11}{job.title}")
            lines += [] if job.is_done else [f"{'':<13}{shlex.join(job.command())}"]
        return lines


def schedule(
    dataset: Dataset,
    entries: Sequence[Entry],
    ensembles: Sequence[Ensemble],
    folds: Sequence[int] | None,
    device: str,
    output_dir: Path,
) -> Schedule:
    """Folds are the outer loop, so that a benchmark that is cut short has whole folds to compare."""
    splits_file = next(filter(Path.exists, (dataset.splits_file, dataset.raw / SPLITS_NAME)), None)
    count = len(read_splits(splits_file)) if splits_file else FOLD_COUNT
    folds = sorted(set(range(count) if folds is None else folds))
    if not folds or not set(folds) <= set(range(count)):
        raise AlkunetError(f"{splits_file or dataset.name} has the folds 0 to {count - 1}. Name some of those.")

    preparations: dict[object, Preparation] = {}
    for entry in entries:
        job = Preparation(dataset, entry)
        data = dataset.data_folder(entry) if dataset.plans_file(entry).exists() else (entry.plans, job.configuration)
        preparations.setdefault(data, job)
    scores_dir = output_dir / "scores" / dataset.name
    members = {member for ensemble in ensembles for member in ensemble.members}
    trainings = {
        (entry, fold): Training(dataset, entry, fold, device, entry in members, scores_dir)
        for fold in folds
        for entry in entries
    }
    ensemblings = [
        Ensembling(ensemble, tuple(trainings[member, fold] for member in ensemble.members), output_dir)
        for fold in folds
        for ensemble in ensembles
    ]
    scored: list[Training | Ensembling] = [*trainings.values(), *ensemblings]
    for each in scored if splits_file else ():
        _check_same_split(each, splits_file)
    return Schedule(dataset, folds, list(preparations.values()), list(trainings.values()), ensemblings)


def _check_same_split(job: Training | Ensembling, splits_file: Path | None) -> None:
    """A fold that was trained under another split has seen cases that it would now be scored on."""
    if job.action() == KEPT:
        place, scored = job.scores_file, {row["case"] for row in read_scores(job.scores_file)}
    elif isinstance(job, Training) and job.summary_file.exists():
        ending, cases = (
            read_json(job.folder.parent / "dataset.json")["file_ending"],
            read_json(job.summary_file)["metric_per_case"],
        )
        place, scored = job.folder, {Path(case["prediction_file"]).name.removesuffix(ending) for case in cases}
    else:
        return
    if differing := scored ^ set(validation_cases(splits_file, [job.fold])):
        raise AlkunetError(
            f"{place} was trained on another split than {splits_file}: they differ in "
            f"{name_some(differing)}. Restore that split, or move it away to have the fold trained again."
        )
