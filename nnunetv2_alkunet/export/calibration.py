"""What an outline model's card learns from its cases: its levels, its quality score and its volume intervals."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.export.validation import SIGN, THICK_VOLUME, Crop, Row, signs_in, volume_of
from nnunetv2_alkunet.nodules import quality
from nnunetv2_alkunet.nodules.card import THICK_MM
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.intervals import FEWEST_CASES, VolumeIntervals
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.nodules.outlining import put_back
from nnunetv2_alkunet.nodules.proposing import propose

LEVELS, GROUPS = (-2.0, -1.0, 0.0, 1.0, 2.0), 5


def levels_for(model: ExportedModel, crops: Iterable[Crop]) -> dict[str, float]:
    """Those at which the median volume is the reference's, on the scans' own grids and in thick slices.

    The model must have none yet. Interpolating to its voxels and back shrinks a nodule, and thick slices swell it.
    """

    def ratios_of(crop: Crop) -> list[list[float] | None]:
        clicks, ratios = Clicks(crop.central_point), list[list[float] | None]()
        for image, onto in ((crop.image, crop.reference), (crop.thickened, crop.thickened)):
            if image and onto and (proposal := propose(model, image, clicks, 0)):
                outlines = (
                    put_back(model, proposal, onto.grid, clicks, shares=proposal.shares(each)) for each in LEVELS
                )
                ratios.append([volume_of(outline) / crop.reference_mm3 for outline in outlines])
            else:
                ratios.append(None)
        return ratios

    pairs = list(mapped_ahead(ratios_of, crops, cores()))
    usual, thick = (
        round(float(np.interp(1, np.median(own, axis=0), LEVELS)), 2) if len(own) >= FEWEST_CASES else None
        for own in (list(filter(None, [pair[side] for pair in pairs])) for side in (0, 1))
    )
    return {"level": usual or 0.0, "thick_level": 0.0 if thick is None else round(thick - (usual or 0), 2)}


def usual_thickest_mm(slices_mm: Sequence[float]) -> float:
    return float(np.quantile(slices_mm or [0], 0.9, method="lower"))


def quality_from(rows: Sequence[Row]) -> dict[str, float] | None:
    found = [row for row in rows if row["volume_mm3"]]
    return quality.learn([signs_in(row) for row in found], [row["Dice"] for row in found])


def intervals_from(rows: Sequence[Row]) -> VolumeIntervals | None:
    """For slices as thick as a tenth of the rows' scans have at least, and then for those of `THICK_MM`."""
    weights = quality_from(rows)

    def of(key: str, sign: str, thickest_mm: float) -> VolumeIntervals | None:
        scored = [row for row in rows if row.get(key)]
        measured_mm3, reference_mm3 = ([row[column] for row in scored] for column in (key, "reference_mm3"))
        qualities = [quality.quality_of(signs_in(row, sign), weights) for row in scored] if weights else None
        return VolumeIntervals.calibrate(measured_mm3, reference_mm3, thickest_mm, qualities)

    thickest_mm = usual_thickest_mm([row["slice_mm"] for row in rows])
    intervals = of("volume_mm3", SIGN, thickest_mm)
    if intervals and thickest_mm < THICK_MM:
        return replace(intervals, thicker=of(THICK_VOLUME, f"thick_{SIGN}", THICK_MM))
    return intervals


def group_of(patient: object) -> int:
    return zlib.crc32(str(patient).encode()) % GROUPS


def cross_fitted(rows: Sequence[Row]) -> list[Row]:
    """Each nodule that was found, with the `quality`, `low_mm3` and `high_mm3` that other patients' rows give."""
    groups, fitted = [group_of(row["patient"]) for row in rows], []
    for group in range(GROUPS):
        others = [row for row, own in zip(rows, groups, strict=True) if own != group]
        weights, intervals = quality_from(others), intervals_from(others)
        for row, own in zip(rows, groups, strict=True):
            if own == group and row["volume_mm3"] and intervals:
                score = quality.quality_of(signs_in(row), weights) if weights else None
                low_mm3, high_mm3 = intervals.around(row["volume_mm3"], quality=score)
                fitted.append(row | {"quality": score, "low_mm3": low_mm3, "high_mm3": high_mm3})
    return fitted


def summarise(rows: Sequence[Row]) -> Mapping[str, Any]:
    verdicts = [row["low_mm3"] <= row["reference_mm3"] <= row["high_mm3"] for row in cross_fitted(rows)]
    return {
        "method": "one click on each held-out nodule",
        "folds": list(dict.fromkeys(str(row["fold"]) for row in rows)),
        "cases": len(rows),
        "missed": sum(not row["volume_mm3"] for row in rows),
        **{name: round(float(np.mean([row[name] for row in rows])), 4) for name in ("Dice", "SEN", "PPV")},
        "interval_coverage": round(float(np.mean(verdicts)), 4) if verdicts else None,
    }
