"""Scores by the nodules' ratings, their size and the scans' slice thickness: the paper's Table 2, and more."""

import re
from collections.abc import Mapping, Sequence
from math import floor, inf
from pathlib import Path
from statistics import fmean, multimode
from typing import Any

import pandas as pd

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import letters, read_numbers, read_table
from nnunetv2_alkunet.evaluation.metrics import OVERLAP
from nnunetv2_alkunet.imaging.balls import ball_diameter

RATINGS = (
    "Subtlety",
    "Internal structure",
    "Calcification",
    "Sphericity",
    "Margin",
    "Lobulation",
    "Spiculation",
    "Texture",
    "Malignancy",
)
KINDS = ("Internal structure", "Calcification")
"""Their numbers name kinds, which have no mean."""
DIAMETER, THICKNESS = "Diameter", "Slice thickness"
NOT_GIVEN = "not given"
_HIGHEST_RATING = 6
_MISSING = ("na", "nan", "n/a", "#n/a")  # as R, pandas and spreadsheets write an empty cell
_DIAMETER_CLASSES_MM = {"under 6 mm": 6, "6 to under 8 mm": 8, "8 to under 15 mm": 15, "15 mm or more": inf}
_THICKNESS_CLASSES_MM = {"up to 1 mm": 1, "over 1, up to 2 mm": 2, "over 2 mm": inf}


def read_characteristics(cases_csv: Path) -> pd.DataFrame:
    """By case: the level of each of the `RATINGS` that the table has, and the `THICKNESS` from `slice_mm`."""
    rows = [
        {letters(column): "" if column != "case" and cell.lower() in _MISSING else cell for column, cell in row.items()}
        for row in read_table(cases_csv, ["case", "patient"])
    ]
    columns: dict[str, Mapping[str, Any]] = {}
    for rating in RATINGS:
        if rated := [row for row in rows if row.get(letters(rating))]:
            columns[rating] = {row["case"]: _level(rating, row, cases_csv) for row in rated}
    if measured := [{"case": row["case"], "slice_mm": row["slicemm"]} for row in rows if row.get("slicemm")]:
        numbers = read_numbers(measured, ["slice_mm"], cases_csv)
        columns[THICKNESS] = {row["case"]: mm for row, (mm,) in zip(measured, numbers, strict=True)}
    return pd.DataFrame(columns)


def rating_level(rating: str, values: Sequence[int]) -> int:
    """The readers' mean with halves rounded up; for kinds the commonest, and the lowest of equally common ones."""
    return min(multimode(values)) if rating in KINDS else floor(fmean(values) + 0.5)


def subgroup_means(scores: pd.DataFrame, characteristics: pd.DataFrame) -> list[dict[str, Any]]:
    """For each label, characteristic, level, model and overlap score: the mean and deviation over cases."""
    levels = {
        name: scores["case"].map(characteristics[name]).astype("Int64") for name in RATINGS if name in characteristics
    }
    diameter_mm = ball_diameter(scores["volume_ref_mm3"].where(scores["n_ref"] > 0))
    levels[DIAMETER] = _classes(diameter_mm, _DIAMETER_CLASSES_MM, upper_included=False)
    if THICKNESS in characteristics:
        thickness_mm = scores["case"].map(characteristics[THICKNESS]).round(2)
        levels[THICKNESS] = _classes(thickness_mm, _THICKNESS_CLASSES_MM, upper_included=True)

    records = []
    for name, level_of_row in levels.items():
        for level, group in scores.groupby(level_of_row, dropna=False, observed=True):
            shown = str(level) if pd.notna(level) else "empty reference" if name == DIAMETER else NOT_GIVEN
            for (label, model), cases in group.groupby(["label", "model"], sort=False):
                records += [
                    {"label": label, "characteristic": name, "level": shown, "cases": len(cases), "model": model}
                    | {"metric": key, "mean": float(cases[key].mean()), "deviation": float(cases[key].std())}
                    for key in (metric.key for metric in OVERLAP)
                ]
    return records


def _classes(values: pd.Series, bounds: Mapping[str, float], *, upper_included: bool) -> pd.Series:
    return pd.cut(values, [0, *bounds.values()], right=upper_included, labels=list(bounds))


def _level(rating: str, row: Mapping[str, str], file: Path) -> int | None:
    cell = row[letters(rating)]
    parts = [part.strip() for part in cell.split("|") if part.strip()]
    if not all(re.fullmatch(rf"[0-{_HIGHEST_RATING}]([.,]0+)?", part) for part in parts):
        raise AlkunetError(
            f"{file}: the {rating.lower()} of '{row['case']}' is '{cell}'. Give each reader's rating as a whole number "
            f"from 1 to {_HIGHEST_RATING}, as in 4|4|5|3."
        )
    values = [int(part[0]) for part in parts if part[0] != "0"]  # LIDC has 0 where a reader gave no rating
    return rating_level(rating, values) if values else None
