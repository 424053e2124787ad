"""The rows of `nodules.csv`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from nnunetv2_alkunet.imaging import Scan, slice_number, slice_thickness_mm
from nnunetv2_alkunet.imaging.choosing import FoundScan
from nnunetv2_alkunet.nodules.measurements import Measurements
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.nodules.search import Search

FOUND, NOT_FOUND, UNMEASURABLE, FAILED = "nodule", "no nodule", "unmeasurable", "failed"
DETECTOR = "detector"  # the column that only the rows of a search have
IDENTITY = ("patient_id", "study_date", "description", "source")
_LAST_OF_THE_FIRST = "centre_z_mm"  # later figures stand further right, so that no column moves
Row = dict[str, Any]


def table_rows(
    scan: str, clicks_xyz_mm: np.ndarray, found: Sequence[Nodule | None], model: str, in_training: str | None
) -> list[Row]:
    """A row for each nodule and for each click on none, in the order of the clicks, which numbers the nodules."""
    points_of: dict[Nodule | int, list[int]] = {}
    for point, nodule in enumerate(found, start=1):
        points_of.setdefault(nodule or point, []).append(point)
    numbers = {nodule: number for number, nodule in enumerate(dict.fromkeys(filter(None, found)), start=1)}
    rows = []
    for points in points_of.values():
        nodule, click_xyz_mm = found[points[0] - 1], clicks_xyz_mm[points[0] - 1].tolist()
        rows.append(_row(scan, numbers[nodule] if nodule else None, nodule, points, click_xyz_mm, model, in_training))
    return rows


def search_rows(scan: str, ct: Scan, result: Search, model: str, in_training: str | None) -> list[Row]:
    """A row for each finding, the likeliest first. The detector's point stands for the click."""
    if not result.found:
        return [scan_row(scan, NOT_FOUND, "", model, in_training)]
    rows = table_rows(scan, result.points_xyz_mm, result.found, model, in_training)
    explain_misses(rows, ct, result.causes, {})
    return [row | {"confidence": round(float(result.confidences[index]), 3)} for index, row in enumerate(rows)]


def mask_rows(scan: str, nodules: Mapping[int, Nodule]) -> list[Row]:
    """Of nodules that have their numbers already, and no click."""
    return [_row(scan, number, nodule, [], [None] * 3, "", None) for number, nodule in nodules.items()]


def scan_row(scan: str, status: str, note: str, model: str = "", in_training: str | None = None) -> Row:
    """The one row of a scan that has no nodule and no click."""
    return _row(scan, None, None, [], [None] * 3, model, in_training) | {"status": status, "note": note}


def _row(
    scan: str,
    number: int | None,
    nodule: Nodule | None,
    points: Sequence[int],
    click_xyz_mm: Sequence[float | None],
    model: str,
    in_training: str | None,
) -> Row:
    figures = asdict(nodule.measurements) if nodule else dict.fromkeys(each.name for each in fields(Measurements))
    cells: Row = {name: round(value, 1) if isinstance(value, float) else value for name, value in figures.items()}
    cells["calcified"] = yes_or_no(figures["calcified"])
    first = list(cells)[: list(cells).index(_LAST_OF_THE_FIRST) + 1]
    return {
        "scan": scan,
        "nodule": number,
        **{name: cells.pop(name) for name in first},
        "status": FOUND if nodule else NOT_FOUND,
        "confidence": nodule and nodule.confidence and round(nodule.confidence, 3),
        "points": "|".join(map(str, points)),
        **{f"click_{axis}_mm": mm and round(mm, 2) for axis, mm in zip("xyz", click_xyz_mm, strict=True)},
        "in_training": in_training,
        "note": "; ".join(nodule.cautions) if nodule else "",
        "slice_mm": nodule and round(nodule.slice_mm, 2),
        "model": model,
        "slice": nodule and nodule.slice_number,
        **cells,
        "side": nodule and nodule.side,
        "pleura_mm": nodule and nodule.pleura_mm and round(nodule.pleura_mm, 1),
        "lung_rads": nodule and nodule.lung_rads,
        "quality": nodule and nodule.quality and round(nodule.quality, 2),
        "review": nodule.review if nodule else "",
    }


def yes_or_no(answer: bool | None) -> str | None:
    return None if answer is None else "yes" if answer else "no"


def explain_misses(rows: Sequence[Row], scan: Scan, gaps: Mapping[int, str], hints: Mapping[int, str]) -> None:
    """Fill in the rows of clicks that gave no nodule. `gaps` and `hints` are notes, by the click's index from 0."""
    for row in (row for row in rows if row["nodule"] is None):
        index, click_xyz_mm = int(row["points"]) - 1, click_of(row)
        plane = int(np.clip(np.rint(scan.grid.to_index_xyz(click_xyz_mm)[2]), 0, scan.grid.size_xyz[2] - 1))
        row["status"] = UNMEASURABLE if index in gaps else NOT_FOUND
        row["note"] = (gaps.get(index) or hints.get(index, "")).rstrip(".")
        row["slice"] = slice_number(scan, click_xyz_mm)
        row["slice_mm"] = round(slice_thickness_mm(scan, (slice(plane, plane + 1), *scan.grid.whole[1:])), 2)


def with_columns(row: Row, columns: Sequence[Mapping[str, str]]) -> Row:
    """With its clicks' other cells, between bars where they differ. A name like ours gets `input_` first."""
    own = [columns[int(point) - 1] for point in row["points"].split("|")] if columns and row["points"] else []
    ours = {*row, *IDENTITY, DETECTOR}
    for name in dict.fromkeys(name for cells in own for name in cells):
        free = name
        while free.lower() in ours:
            free = f"input_{free}"
        row, ours = row | {free: "|".join(dict.fromkeys(cells.get(name, "") for cells in own))}, {*ours, free.lower()}
    return row


def click_of(row: Mapping[str, Any]) -> np.ndarray:
    return np.array([row[f"click_{axis}_mm"] for axis in "xyz"])


def identity_of(scan: FoundScan) -> Row:
    """The columns that say whose scan it is."""
    series = scan.series
    texts = (series.patient, series.details.date, series.details.description) if series else ("", "", "")
    return dict(zip(IDENTITY, (*texts, str(scan.place.absolute())), strict=True))


def in_words(row: Row) -> str:
    note = "; {note}" * bool(row["note"])
    if not (row["points"] or row["nodule"]):
        return f"{'no nodule found' if row['status'] == NOT_FOUND else '{status}'}{note}".format(**row)
    if row["nodule"] is None:
        return f"point {{points}}: {{status}}{' on slice {slice}' * (row['slice'] is not None)}{note}".format(**row)
    interval = " ({volume_low_mm3:.0f} to {volume_high_mm3:.0f})" if row["volume_low_mm3"] else ""
    figures = (
        "{long_axis_mm} x {short_axis_mm} mm, {type}, {mean_hu:.0f} HU, on slice {slice}, in {slice_mm:g} mm slices"
    )
    figures += ", confidence {confidence:.2f}" * (DETECTOR in row and row["confidence"] is not None)
    return f"nodule {{nodule}}: {{volume_mm3:.0f}} mm3{interval}, {figures}{note}".format(**row)
