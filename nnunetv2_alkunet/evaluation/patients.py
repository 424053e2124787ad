"""Whose each case is."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.evaluation.batch import name_some
from nnunetv2_alkunet.folds import read_patients


def patients_of(cases: Collection[str], cases_csv: Path) -> dict[str, str]:
    """The patient of every case in `cases_csv`, which must list `cases`. Letter case does not tell patients apart."""
    patients = read_patients(cases_csv)
    if missing := set(cases) - set(patients):
        raise AlkunetError(f"{cases_csv} has no row for {name_some(missing)}. Add each case with its patient.")
    return {case: patient.casefold() for case, patient in patients.items()}


def leaked_cases(splits: Sequence[Mapping[str, list[str]]], patients: Mapping[str, str]) -> list[str]:
    """The validation cases whose patient is also among their fold's training cases."""
    leaked = []
    for split in splits:
        trained_on = {patients.get(case, case) for case in split["train"]}
        leaked += [case for case in split["val"] if patients.get(case, case) in trained_on]
    return leaked
