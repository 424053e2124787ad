"""One scan's nodules: found at its clicks, merged where two clicks mean one, numbered and measured."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from nnunetv2_alkunet.imaging import Box, Grid, Scan, Volume, slice_thickness_mm
from nnunetv2_alkunet.inference.segmenting.finding import Outline
from nnunetv2_alkunet.measurement import Measurements, VolumeIntervals, measure

SAME_NODULE_SHARE = 0.5  # of the smaller mask lies in the larger
MASS_MM, LONGEST_MM = 30, 40
FOUND, NOT_FOUND, FAILED = "nodule", "no nodule", "failed"


@dataclass(frozen=True, eq=False)
class Nodule:
    """`number` is its value in the label image. `points` are the places, from 1, of its clicks among its scan's."""

    number: int
    points: Sequence[int]
    outline: Outline
    measurements: Measurements
    slice_mm: float
    cautions: Sequence[str]

    @classmethod
    def of(
        cls, number: int, points: Sequence[int], outline: Outline, scan: Scan, intervals: VolumeIntervals | None
    ) -> "Nodule":
        figures, slice_mm = measure(outline.mask, scan.read(outline.box)), slice_thickness_mm(scan, outline.box)
        cautions = _cautions(outline, figures, scan.grid)
        if intervals and (cause := intervals.why_none(figures.volume_mm3, slice_mm)):
            cautions.append(cause)
        if intervals and cautions:
            cautions.append("so its volume has no interval")
        elif intervals:
            low_mm3, high_mm3 = intervals.around(figures.volume_mm3, slice_mm)
            figures = replace(figures, volume_low_mm3=low_mm3, volume_high_mm3=high_mm3)
        return cls(number, sorted(points), outline, figures, slice_mm, cautions)


def merge(outlines: Sequence[Outline | None]) -> dict[int, tuple[Outline, list[int]]]:
    """From each click's outline to each nodule's, with its clicks. Nodules are numbered by their first clicks.

    Larger masks keep the voxels that they share, so the order of the clicks does not change the masks.
    """
    found = [(outline, point) for point, outline in enumerate(outlines, start=1) if outline]
    merged: list[tuple[Outline, list[int]]] = []
    for outline, point in sorted(found, key=lambda pair: -int(pair[0].mask.voxels_zyx.sum())):
        whole_zyx = outline.mask.voxels_zyx
        free_zyx, most_shared, owners = whole_zyx.copy(), 0, []
        for other, points in merged:
            if common := _common_parts(outline.box, other.box):
                taken_zyx = other.mask.voxels_zyx[common[1]]
                free_zyx[common[0]] &= ~taken_zyx
                if (shared := int(whole_zyx[common[0]][taken_zyx].sum())) > most_shared:
                    most_shared, owners = shared, points
        if free_zyx.sum() <= (1 - SAME_NODULE_SHARE) * whole_zyx.sum():
            owners.append(point)
        else:
            merged.append((replace(outline, mask=Volume(free_zyx, outline.mask.grid)), [point]))
    return dict(enumerate(sorted(merged, key=lambda pair: min(pair[1])), start=1))


def label_image(nodules: Sequence[Nodule], grid: Grid) -> Volume:
    labels_zyx = np.zeros(grid.shape_zyx, np.min_scalar_type(len(nodules)))
    for nodule in nodules:
        labels_zyx[nodule.outline.box][nodule.outline.mask.voxels_zyx] = nodule.number
    return Volume(labels_zyx, grid)


def table_rows(
    scan: str,
    clicks_xyz_mm: np.ndarray,
    nodules: Sequence[Nodule],
    model: str,
    *,
    in_training: bool | None,
    failure: str = "",
) -> list[dict[str, Any]]:
    """A row for each nodule and for each click on none, in the order of the clicks."""
    nodule_of_point = {point: nodule for nodule in nodules for point in nodule.points}
    rows = []
    for point, click_xyz_mm in enumerate(clicks_xyz_mm.tolist(), start=1):
        nodule = nodule_of_point.get(point)
        if nodule and point != nodule.points[0]:
            continue
        figures = asdict(nodule.measurements) if nodule else dict.fromkeys(each.name for each in fields(Measurements))
        confidence = nodule.outline.confidence if nodule else None
        rows.append(
            {
                "scan": scan,
                "nodule": nodule.number if nodule else None,
                **{name: None if value is None else round(value, 1) for name, value in figures.items()},
                "status": FOUND if nodule else FAILED if failure else NOT_FOUND,
                "confidence": None if confidence is None else round(confidence, 3),
                "points": "|".join(map(str, nodule.points if nodule else [point])),
                **{f"click_{axis}_mm": round(mm, 2) for axis, mm in zip("xyz", click_xyz_mm, strict=True)},
                "in_training": {True: "yes", False: "no", None: None}[in_training],
                "note": "; ".join(nodule.cautions) if nodule else failure,
                "slice_mm": round(nodule.slice_mm, 2) if nodule else None,
                "model": model,
            }
        )
    return rows


def _common_parts(first: Box, second: Box) -> list[Box]:
    """Where two boxes overlap, relative to each of them; empty if they do not."""
    spans = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)]
    if any(start >= stop for start, stop in spans):
        return []
    return [
        tuple(slice(start - axis.start, stop - axis.start) for (start, stop), axis in zip(spans, box, strict=True))
        for box in (first, second)
    ]


def _cautions(outline: Outline, measurements: Measurements, grid: Grid) -> list[str]:
    at_edge = any(axis.start == 0 or axis.stop == size for axis, size in zip(outline.box, grid.shape_zyx, strict=True))
    is_mass = measurements.mean_diameter_mm > MASS_MM or measurements.longest_3d_mm > LONGEST_MM
    cautions = {
        "it reaches the scan's edge and may go on beyond": at_edge,
        "it outgrows the widest view and is cut off": outline.is_cut_off,
        "it is a mass, and outlines of masses are less sure": is_mass,
    }
    return [text for text, applies in cautions.items() if applies]
