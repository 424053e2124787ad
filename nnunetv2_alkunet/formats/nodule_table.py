"""The rows of `nodules.csv`."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from nnunetv2_alkunet.nodules.measurements import Measurements
from nnunetv2_alkunet.nodules.nodule import Nodule

FOUND, NOT_FOUND, FAILED = "nodule", "no nodule", "failed"
Row = dict[str, Any]


def table_rows(
    scan: str, clicks_xyz_mm: np.ndarray, found: Sequence[Nodule | None], model: str, in_training: bool | None
) -> list[Row]:
    """A row for each nodule and for each click on none, in the order of the clicks, which numbers the nodules."""
    points_of: dict[Nodule | int, list[int]] = {}
    for point, nodule in enumerate(found, start=1):
        points_of.setdefault(nodule or point, []).append(point)
    numbers = {nodule: number for number, nodule in enumerate(dict.fromkeys(filter(None, found)), start=1)}
    rows = []
    for points in points_of.values():
        nodule, click_xyz_mm = found[points[0] - 1], clicks_xyz_mm[points[0] - 1].tolist()
        figures = asdict(nodule.measurements) if nodule else dict.fromkeys(each.name for each in fields(Measurements))
        rows.append(
            {
                "scan": scan,
                "nodule": nodule and numbers[nodule],
                **{name: value and round(value, 1) for name, value in figures.items()},
                "status": FOUND if nodule else NOT_FOUND,
                "confidence": nodule and nodule.confidence and round(nodule.confidence, 3),
                "points": "|".join(map(str, points)),
                **{f"click_{axis}_mm": round(mm, 2) for axis, mm in zip("xyz", click_xyz_mm, strict=True)},
                "in_training": {True: "yes", False: "no", None: None}[in_training],
                "note": "; ".join(nodule.cautions) if nodule else "",
                "slice_mm": nodule and round(nodule.slice_mm, 2),
                "model": model,
            }
        )
    return rows


def in_words(row: Row) -> str:
    if row["nodule"] is None:
        return f"point {row['points']}: {row['status']}"
    interval = " ({volume_low_mm3:.0f} to {volume_high_mm3:.0f})" if row["volume_low_mm3"] else ""
    figures = "{long_axis_mm} x {short_axis_mm} mm, {mean_hu:.0f} HU, in {slice_mm:g} mm slices"
    return f"nodule {{nodule}}: {{volume_mm3:.0f}} mm3{interval}, {figures}{'; {note}' * bool(row['note'])}".format(
        **row
    )
