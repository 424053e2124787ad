"""The split file, which stock models share: written by patient if there is none, and checked if there is."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock
from nnunetv2.utilities.crossval_split import generate_crossval_split

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.files import write_json
from nnunetv2_alkunet.folds import patient_grouped_folds, read_patients

STOCK_SEED = 12345  # without a table of patients, the split is the one that stock nnU-Net would write


def ensure_split(split_file: Path, cases_table: Path | None, cases: Sequence[str], fold: int) -> None:
    """Afterwards `split_file` exists, has this fold, and keeps each of the fold's patients on one side."""
    patients = _patients(cases_table, cases)
    with FileLock(split_file.with_suffix(".lock")):  # folds often start together
        if not split_file.exists():
            folds = patient_grouped_folds(patients) if patients else generate_crossval_split(sorted(cases), STOCK_SEED)
            write_json([{side: list(map(str, names)) for side, names in each.items()} for each in folds], split_file)
    try:
        folds = [(list(each["train"]), list(each["val"])) for each in json.loads(split_file.read_text("utf-8"))]
    except (ValueError, KeyError, TypeError) as error:
        problem = f'is not a JSON list of {{"train": [...], "val": [...]}} ({error!r})'
        raise AlkunetError(f"{split_file} {problem}: mend it, or delete it to have it written anew") from error
    if not 0 <= fold < len(folds):
        raise AlkunetError(f"{split_file} has no fold {fold}: train one of 0 to {len(folds) - 1}, or all")

    training, validation = folds[fold]
    where = f"fold {fold} of {split_file}"
    fix = "mend it, or delete it to have it written anew; models trained on it must then be trained again"
    if not training or not validation:
        raise AlkunetError(f"{where} has no training or no validation cases: {fix}")
    if unknown := sorted({*training, *validation} - set(cases)):
        raise AlkunetError(
            f"{where} names cases that are not preprocessed ({_some(unknown)}): preprocess again, or {fix}"
        )
    owners = [{patients.get(case, case) for case in side} for side in (training, validation)]
    if leaked := sorted(owners[0] & owners[1]):
        kind = "patients" if patients else "cases"
        raise AlkunetError(f"{where} has {kind} in both training and validation ({_some(leaked)}): {fix}")


def _patients(cases_table: Path | None, cases: Sequence[str]) -> Mapping[str, str]:
    if cases_table is None or not cases_table.is_file():
        return {}
    patients = read_patients(cases_table)
    if missing := sorted(set(cases) - set(patients)):
        raise AlkunetError(f"{cases_table} gives no patient for {_some(missing)}: add a row for each case")
    return {case: patients[case] for case in cases}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
