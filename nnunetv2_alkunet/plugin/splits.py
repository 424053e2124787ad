"""The split file, which stock models share: written by patient if there is none, and checked if there is."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock
from nnunetv2.utilities.crossval_split import generate_crossval_split

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.files import write_json
from nnunetv2_alkunet.datasets.folds import FOLD_COUNT, Fold, leaked_cases, patient_grouped_folds, read_splits
from nnunetv2_alkunet.datasets.patients import UnknownPatientsError, known_patients

STOCK_SEED = 12345  # where no two cases are known to share a patient, the split is the one that stock nnU-Net writes


def ensure_split(split_file: Path, raw_dataset: Path | None, cases: Sequence[str], fold: int) -> Fold:
    """That fold of `split_file`, which is written if there is none. It keeps each patient on one side."""
    try:
        patients = known_patients(raw_dataset, cases)
    except UnknownPatientsError:
        # Whoever wrote the split has decided, unless that was nnU-Net, which takes each case for a patient.
        if not split_file.exists() or (len(cases) >= FOLD_COUNT and read_splits(split_file) == _stock_split(cases)):
            raise
        patients = {}
    if not split_file.exists():
        with FileLock(split_file.with_suffix(".lock")):  # folds often start together
            if not split_file.exists():
                write_json(_first_split(cases, patients), split_file)
    folds = read_splits(split_file)
    if not 0 <= fold < len(folds):
        raise AlkunetError(f"{split_file} has no fold {fold}: train one of 0 to {len(folds) - 1}, or all")
    training, validation = folds[fold]["train"], folds[fold]["val"]
    where = f"fold {fold} of {split_file}"
    fix = "mend it, or delete it to have it written anew; models trained on it must then be trained again"
    if not training or not validation:
        raise AlkunetError(f"{where} has no training or no validation cases: {fix}")
    if unknown := sorted({*training, *validation} - set(cases)):
        raise AlkunetError(
            f"{where} names cases that are not preprocessed ({name_some(unknown)}): preprocess again, or {fix}"
        )
    if leaked := {patients.get(case, case) for case in leaked_cases([folds[fold]], patients)}:
        kind = "cases" if leaked <= set(cases) else "patients"
        raise AlkunetError(f"{where} has {kind} in both training and validation ({name_some(leaked)}): {fix}")
    return folds[fold]


def _first_split(cases: Sequence[str], patients: Mapping[str, str]) -> list[Fold]:
    if len(cases) < FOLD_COUNT or any(patients[case] != case for case in cases):
        return patient_grouped_folds({case: patients[case] for case in cases})
    return _stock_split(cases)


def _stock_split(cases: Sequence[str]) -> list[Fold]:
    stock = generate_crossval_split(sorted(cases), STOCK_SEED)
    return [{side: list(map(str, names)) for side, names in fold.items()} for fold in stock]
