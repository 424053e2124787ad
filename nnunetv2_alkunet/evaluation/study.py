"""Several models scored on the same cases, reading each file once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import Any

import pandas as pd

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.datasets.folds import leaked_cases, read_splits
from nnunetv2_alkunet.datasets.patients import UnknownPatientsError, patients_by_name, patients_of
from nnunetv2_alkunet.evaluation.batch import map_cases
from nnunetv2_alkunet.evaluation.case import Scoring, score_case
from nnunetv2_alkunet.evaluation.masks import read_case
from nnunetv2_alkunet.evaluation.models import ModelPredictions, open_models
from nnunetv2_alkunet.evaluation.readers import find_readers, score_against_readers
from nnunetv2_alkunet.evaluation.reference import Reference
from nnunetv2_alkunet.evaluation.score_table import score_rows
from nnunetv2_alkunet.evaluation.subgroups import THICKNESS, read_characteristics


@dataclass(frozen=True)
class Study:
    """`scores` and `reader_scores` are tables as `statistics` takes them. `cautions` say what limits them."""

    reference: Reference
    scoring: Scoring
    models: Sequence[ModelPredictions]
    scores: pd.DataFrame
    reader_scores: pd.DataFrame
    characteristics: pd.DataFrame
    cautions: Sequence[str]


def score_models(
    reference: Reference,
    folders: Mapping[str, Path],
    scoring: Scoring,
    *,
    folds: Sequence[int] | None,
    splits_file: Path | None,
    cases_csv: Path | None,
    pattern: str | None,
) -> Study:
    models, fold_of_case = open_models(reference, folders, folds, splits_file)
    cases = [case for case in reference.files if case in models[0].predictions]
    characteristics = read_characteristics(cases_csv) if cases_csv else pd.DataFrame()
    readers = find_readers(reference)
    try:
        fix = "Give --patients one of them, or --cases a table with the columns case and patient."
        patients = patients_of(cases, cases_csv) if cases_csv else patients_by_name(reference.files, pattern, fix)
    except UnknownPatientsError:
        if len(models) > 1 or readers:
            raise
        patients = {}  # one model alone has no interval

    cautions = []
    if len(cases) < len(reference.files):
        cautions.append(f"The scored folds hold {len(cases)} of the {len(reference.files)} reference cases.")
    splits = read_splits(splits_file) if fold_of_case and splits_file else []
    if leaked := set(cases) & set(leaked_cases(splits, patients)):
        leak = f"{len(leaked)} cases have their patient among their fold's training cases ({name_some(leaked)})"
        if not (cases := [case for case in cases if case not in leaked]):
            raise AlkunetError(f"{splits_file} leaks: all {leak}. Train again on a split that keeps patients together.")
        cautions.append(f"The split leaks: {leak}. They are left out of every score.")

    def score(case: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]], float]:
        files = [*(model.predictions[case] for model in models), *readers.get(case, ())]
        truth, *masks = read_case(reference.files[case], files, scoring)
        predictions, outlines = dict(zip((model.name for model in models), masks, strict=False)), masks[len(models) :]
        about = {"case": case, "patient": patients.get(case), "fold": fold_of_case.get(case, nan)}
        rows = [
            {"model": name} | about | row
            for name, prediction in predictions.items()
            for row in score_rows({case: score_case(truth, prediction, scoring)})
        ]
        agreement = score_against_readers(truth, outlines, predictions, scoring) if outlines else []
        return rows, [about | row for row in agreement], truth.grid.spacing_xyz_mm[2]

    rows, reader_rows, slice_mm = zip(*map_cases(score, cases).values(), strict=True)
    # Masks that all have one spacing were resampled, and tell nothing of their scans.
    if THICKNESS not in characteristics and len(set(slice_mm)) > 1:
        characteristics = characteristics.reindex(cases).assign(**{THICKNESS: slice_mm})

    scores, reader_scores = (pd.DataFrame(row for case in table for row in case) for table in (rows, reader_rows))
    return Study(reference, scoring, models, scores, reader_scores, characteristics, cautions)
