"""Cross-validation folds: reading nnU-Net's split file, and making one that keeps a patient's cases together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json

Fold = dict[str, list[str]]
SPLITS_NAME = "splits_final.json"
FOLD_COUNT = 5
_SIZE_CLASSES = 10


def read_splits(file: Path) -> list[Fold]:
    splits = read_json(file)
    if not isinstance(splits, list) or not splits or not all(map(_is_fold, splits)):
        raise AlkunetError(
            f'{file} is not a list of folds, each with case names in quotes under "train" and "val". '
            f"Mend it, or name a {SPLITS_NAME} of nnU-Net."
        )
    return splits


def _is_fold(entry: Any) -> bool:
    sides = [entry.get(side) for side in ("train", "val")] if isinstance(entry, dict) else [None]
    return all(isinstance(cases, list) and all(isinstance(case, str) for case in cases) for cases in sides)


def validation_cases(file: Path | None, folds: Sequence[int]) -> list[str]:
    if file is None:
        raise AlkunetError(f"There is no {SPLITS_NAME} beside the references to tell the folds. Name it with --splits.")
    return [case for fold in read_folds(file, folds) for case in fold["val"]]


def read_folds(file: Path, folds: Sequence[int]) -> list[Fold]:
    splits = read_splits(file)
    if beyond := [fold for fold in folds if fold not in range(len(splits))]:
        raise AlkunetError(f"{file} has no fold {beyond[0]}. Its folds are 0 to {len(splits) - 1}.")
    return [splits[fold] for fold in folds]


def leaked_cases(folds: Sequence[Fold], patients: Mapping[str, str]) -> list[str]:
    """The validation cases whose patient is also among their fold's training cases."""
    leaked = []
    for fold in folds:
        trained_on = {patients.get(case, case) for case in fold["train"]}
        leaked += [case for case in fold["val"] if patients.get(case, case) in trained_on]
    return leaked


def patient_grouped_folds(
    patient_of_case: Mapping[str, str], size_of_case: Mapping[str, float] | None = None, count: int = FOLD_COUNT
) -> list[Fold]:
    """The content of nnU-Net's `splits_final.json`: `count` folds, none with a patient on both sides.

    Cases are ranked by size into up to ten classes. Patients, those with the most cases first, each go to the fold
    that so far has the fewest cases overall and of their classes. The order of the mappings does not matter. Patients
    whose names differ only in letter case count as one.
    """
    cases = sorted(patient_of_case, key=lambda case: (size_of_case[case] if size_of_case else 0, case))
    ranks_of_patient = defaultdict(list)
    for rank, case in enumerate(cases):
        ranks_of_patient[patient_of_case[case].casefold()].append(rank)
    if len(ranks_of_patient) < count:
        raise AlkunetError(
            f"{count} folds need at least {count} patients, and there are {len(ranks_of_patient)}. "
            "Add patients, check how they are told apart, or train fold 'all'."
        )

    classes = min(_SIZE_CLASSES, len(cases) // count) if size_of_case else 1
    held = np.zeros((count, classes), int)
    fold_of_case = {}
    for ranks in sorted(ranks_of_patient.values(), key=lambda ranks: (-len(ranks), -ranks[-1])):
        brings = np.bincount([rank * classes // len(cases) for rank in ranks], minlength=classes)
        fold = int(np.argmin(classes * (held @ brings) + held.sum(axis=1) * len(ranks)))
        held[fold] += brings
        fold_of_case.update({cases[rank]: fold for rank in ranks})
    return [
        {
            "train": sorted(case for case in cases if fold_of_case[case] != fold),
            "val": sorted(case for case in cases if fold_of_case[case] == fold),
        }
        for fold in range(count)
    ]
