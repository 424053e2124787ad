"""Cross-validation folds that keep a patient's cases together."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.tables import read_table

FOLD_COUNT = 5
_SIZE_CLASSES = 10


def read_patients(cases_csv: str | Path) -> dict[str, str]:
    """Each case's patient, from a table with the columns `case` and `patient`.

    Patients' names are normalised, so that two which differ only in their kind of space or accent are one.
    """
    patient_of_case: dict[str, str] = {}
    for row in read_table(cases_csv, ["case", "patient"]):
        case, patient = row["case"], " ".join(unicodedata.normalize("NFKC", row["patient"]).split())
        if not case or not patient:
            raise AlkunetError(
                f"{cases_csv}: the row '{case or patient}' has no {'patient' if case else 'case'}. "
                "Fill the cell in, or delete the row."
            )
        if patient_of_case.setdefault(case, patient) != patient:
            raise AlkunetError(
                f"{cases_csv} gives case '{case}' two patients, '{patient_of_case[case]}' and '{patient}'. Keep one."
            )
    return patient_of_case


def patient_grouped_folds(
    patient_of_case: Mapping[str, str], size_of_case: Mapping[str, float] | None = None, count: int = FOLD_COUNT
) -> list[dict[str, list[str]]]:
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
            "Add patients, or train fold 'all'."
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
