"""Scoring a model on nodule crops as `segment` runs it, and calibrating its volume intervals on those scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation.overlap import dice_sen_ppv
from nnunetv2_alkunet.imaging import Grid, Volume, read_volume
from nnunetv2_alkunet.nodules.intervals import VolumeIntervals
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.nodules.outlining import Outline, outline_at

Row = dict[str, Any]
THICK_MM, THICK_VOLUME = 5.0, "thick_volume_mm3"


def read_case(dataset: Path, case: str, ending: str = ".nii.gz") -> tuple[Volume, Volume]:
    """A raw case's CT and its boolean mask."""
    label = read_volume(dataset / "labelsTr" / f"{case}{ending}")
    if not label.voxels_zyx.any():
        raise AlkunetError(f"{dataset}: case {case} has no nodule to click on. Cross-validate on nodule crops.")
    return read_volume(dataset / "imagesTr" / f"{case}_0000{ending}"), Volume(label.voxels_zyx > 0, label.grid)


def central_click(reference: Volume) -> np.ndarray:
    """The mask's voxel nearest its centroid."""
    points_xyz_mm = reference.grid.to_point_mm(np.argwhere(reference.voxels_zyx)[:, ::-1])
    return points_xyz_mm[np.linalg.norm(points_xyz_mm - points_xyz_mm.mean(0), axis=1).argmin()]


def overlap_with(outline: Outline | None, reference_zyx: np.ndarray) -> dict[str, float]:
    """DSC, sensitivity and PPV against a mask of the whole scan. Finding nothing scores 0."""
    found = int(outline.mask.voxels_zyx.sum()) if outline else 0
    shared = int(reference_zyx[outline.box][outline.mask.voxels_zyx].sum()) if outline else 0
    return dice_sen_ppv(shared, found - shared, int(reference_zyx.sum()) - shared)


def score_click(model: ExportedModel, image: Volume, reference: Volume, click_xyz_mm: np.ndarray) -> Row:
    outline = outline_at(model, image, click_xyz_mm)
    return {
        **{name: round(score, 4) for name, score in overlap_with(outline, reference.voxels_zyx).items()},
        "confidence": round(outline.confidence, 4) if outline and outline.confidence is not None else None,
        "volume_mm3": round(int(outline.mask.voxels_zyx.sum()) * image.grid.voxel_mm3, 1) if outline else 0.0,
    }


def thick_volume_mm3(model: ExportedModel, image: Volume, click_xyz_mm: np.ndarray, phase: int) -> float | None:
    """The volume that a click gives in `thickened`."""
    if not (thick := thickened(image, phase)):
        return None
    outline = outline_at(model, thick, click_xyz_mm)
    return round(int(outline.mask.voxels_zyx.sum()) * thick.grid.voxel_mm3, 1) if outline else 0.0


def thickened(image: Volume, phase: int) -> Volume | None:
    """The crop's slices averaged to `THICK_MM`, from slice `phase` on; None if they do not add up to that."""
    grid, step_mm = image.grid, image.grid.spacing_xyz_mm[2]
    count = round(THICK_MM / step_mm)
    if not math.isclose(count * step_mm, THICK_MM, rel_tol=0.02) or grid.size_xyz[2] < 3 * count:
        return None
    first = phase % count
    depth = (grid.size_xyz[2] - first) // count
    hu_zyx = image.voxels_zyx[first : first + depth * count].reshape(depth, count, *grid.shape_zyx[1:]).mean(1)
    origin_xyz_mm = tuple(grid.to_point_mm([0, 0, first + (count - 1) / 2]).tolist())
    thick = Grid(
        (*grid.size_xyz[:2], depth), (*grid.spacing_xyz_mm[:2], count * step_mm), origin_xyz_mm, grid.direction
    )
    return Volume(hu_zyx, thick)


def usual_thickest_mm(slices_mm: Sequence[float]) -> float:
    return float(np.quantile(slices_mm or [0], 0.9, method="lower"))


def calibrate(rows: Sequence[Row]) -> VolumeIntervals | None:
    """For slices as thick as a tenth of the rows' scans have at least, and then for those of `THICK_MM`."""

    def of(key: str, thickest_mm: float) -> VolumeIntervals | None:
        scored = [row for row in rows if row.get(key) is not None]
        measured_mm3, reference_mm3 = ([row[column] for row in scored] for column in (key, "reference_mm3"))
        return VolumeIntervals.calibrate(measured_mm3, reference_mm3, thickest_mm)

    thickest_mm = usual_thickest_mm([row["slice_mm"] for row in rows])
    intervals = of("volume_mm3", thickest_mm)
    return replace(intervals, thicker=of(THICK_VOLUME, THICK_MM)) if intervals and thickest_mm < THICK_MM else intervals


def covered(rows: Sequence[Row]) -> list[tuple[Row, bool]]:
    """For each nodule found: whether the interval calibrated on the other folds' patients holds its reference."""
    verdicts = []
    for fold in dict.fromkeys(row["fold"] for row in rows):
        if intervals := calibrate([row for row in rows if row["fold"] != fold]):
            for row in (row for row in rows if row["fold"] == fold and row["volume_mm3"]):
                low_mm3, high_mm3 = intervals.around(row["volume_mm3"])
                verdicts.append((row, low_mm3 <= row["reference_mm3"] <= high_mm3))
    return verdicts


def summarise(rows: Sequence[Row]) -> Mapping[str, Any]:
    verdicts = [verdict for _, verdict in covered(rows)]
    return {
        "method": "one click on each held-out nodule",
        "folds": list(dict.fromkeys(row["fold"] for row in rows)),
        "cases": len(rows),
        "missed": sum(not row["volume_mm3"] for row in rows),
        **{name: round(float(np.mean([row[name] for row in rows])), 4) for name in ("Dice", "SEN", "PPV")},
        "interval_coverage": round(float(np.mean(verdicts)), 4) if verdicts else None,
    }
