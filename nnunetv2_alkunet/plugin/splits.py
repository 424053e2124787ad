"""The split file, which stock models share: written by patient if there is none, and checked if there is."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock
from nnunetv2.utilities.crossval_split import generate_crossval_split

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.evaluation.batch import name_some
from nnunetv2_alkunet.evaluation.splits import read_splits
from nnunetv2_alkunet.files import write_json
from nnunetv2_alkunet.folds import patient_grouped_folds, read_patients

STOCK_SEED = 12345  # without a table of patients, the split is the one that stock nnU-Net would write


def ensure_split(split_file: Path, cases_table: Path | None, cases: Sequence[str], fold: int) -> None:
    """Afterwards `split_file` exists, has this fold, and keeps each of the fold's patients on one side."""
    patients = _patients(cases_table, cases)
    if not split_file.exists():
        _write_first(
            patient_grouped_folds(patients) if patients else generate_crossval_split(sorted(cases), STOCK_SEED),
            split_file,
        )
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
    owners = [{patients.get(case, case) for case in side} for side in (training, validation)]
    if leaked := sorted(owners[0] & owners[1]):
        kind = "patients" if patients else "cases"
        raise AlkunetError(f"{where} has {kind} in both training and validation ({name_some(leaked)}): {fix}")


def _write_first(folds: Sequence[Mapping[str, Sequence[str]]], split_file: Path) -> None:
    with FileLock(split_file.with_suffix(".lock")):  # folds often start together
        if not split_file.exists():
            write_json([{side: list(map(str, names)) for side, names in each.items()} for each in folds], split_file)


def _patients(cases_table: Path | None, cases: Sequence[str]) -> Mapping[str, str]:
    if cases_table is None or not cases_table.is_file():
        return {}
    patients = read_patients(cases_table)
    if missing := sorted(set(cases) - set(patients)):
        raise AlkunetError(f"{cases_table} gives no patient for {name_some(missing)}: add a row for each case")
    return {case: patients[case] for case in cases}
