"""From a click to a mask on the scan's own grid."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.imaging import Box, Grid, Scan, Volume, nested, resample
from nnunetv2_alkunet.imaging.structures import tight_box
from nnunetv2_alkunet.nodules.card import THICK_MM
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.detector import Detector
from nnunetv2_alkunet.nodules.looking import Proposal, settle
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.nodules.proposing import propose
from nnunetv2_alkunet.nodules.quality import quality_of, signs_of

LEAST_CONFIDENCE = 0.5
SAME_NODULE_SHARE = 0.5  # of the smaller mask lies in the larger
ELONGATION = 1.3  # a usual nodule's longest extent, over the diameter of a ball of its volume


@dataclass(frozen=True, eq=False)
class Outline:
    """A boolean mask of the scan's voxels in `box`. `is_cut_off`: it outgrew even the widest view.

    `detected_mm` is the diameter that the detector gave it, if that found it. A person had a hand in one that
    `is_corrected`.
    """

    box: Box
    mask: Volume
    confidence: float | None = None
    is_cut_off: bool = False
    detected_mm: float | None = None
    quality: float | None = None
    is_corrected: bool = False


def outline_at(
    model: ExportedModel,
    scan: Scan,
    click: ArrayLike | Clicks,
    *,
    least_confidence: float = LEAST_CONFIDENCE,
    detector: Detector | None = None,
) -> Outline | None:
    """The nodule at a click, or None if there is none."""
    clicks = click if isinstance(click, Clicks) else Clicks(np.asarray(click, float))
    proposal = propose(model, scan, clicks, least_confidence, detector)
    return put_back(model, proposal, scan.grid, clicks) if proposal else None


def outline_found(model: ExportedModel, scan: Scan, point_xyz_mm: np.ndarray, diameter_mm: float) -> Outline | None:
    """Of a detector's finding. The first view suits its size, and whether a nodule is there is not asked again."""
    clicks = Clicks(point_xyz_mm)
    for zoom_steps in dict.fromkeys((fitting_steps(model, ELONGATION * diameter_mm), 0)):
        proposal = settle(model, scan, clicks, zoom_steps)
        if proposal and (outline := put_back(model, proposal, scan.grid, clicks)):
            return replace(outline, detected_mm=float(diameter_mm))
    return None


def fitting_steps(model: ExportedModel, extent_mm: float) -> float:
    """The zoom that suits a nodule of that length."""
    card = model.card
    filled_share = extent_mm / np.multiply(card.size_xyz, card.spacing_xyz_mm).min()
    return card.zoom.within(math.log(filled_share / card.zoom.filled_share, card.zoom.factor))


def put_back(
    model: ExportedModel,
    proposal: Proposal,
    grid: Grid,
    clicks: Clicks,
    *,
    shares: Volume | None = None,
    volume_mm3: float | None = None,
) -> Outline | None:
    """Interpolate the nodule's shares at the grid's voxels, and only then cut them: at a half, or to a volume."""
    near = grid.box_around(proposal.view.grid)
    assert near is not None  # a view is centred on a voxel of the scan
    part = grid.part(near)
    thickness = min(max(2 * max(grid.spacing_xyz_mm) / THICK_MM - 1, 0), 1)
    shares_zyx = resample(shares or proposal.shares(thickness * model.card.thick_level), part).voxels_zyx
    cut = 0.5
    if volume_mm3:
        ranked = np.sort(shares_zyx[shares_zyx > 0])[::-1]
        cut = np.append(ranked, 0)[min(max(round(volume_mm3 / grid.voxel_mm3), 1), len(ranked))]
    mask_zyx = shares_zyx > cut
    for point_xyz_mm, is_in in clicks.corrections:
        if part.contains(point_xyz_mm):
            mask_zyx[part.voxel_at(point_xyz_mm)] = is_in
    if not (tight := tight_box(mask_zyx)):
        return None
    box, weights = nested(near, tight), model.card.quality
    return Outline(
        box,
        Volume(mask_zyx[tight].copy(), grid.part(box)),
        proposal.confidence,
        proposal.is_cut_off,
        quality=quality_of(signs_of(proposal), weights) if weights else None,
        is_corrected=bool(clicks.corrections),
    )


def merge(outlines: Sequence[Outline | None]) -> list[Outline | None]:
    """Each click's outline, once those that are one nodule are one object.

    Corrected masks, and then larger ones, keep the voxels that they share. So the order of the clicks changes no mask.
    """
    merged: dict[Outline | None, Outline] = {}
    for outline in sorted(
        filter(None, outlines), key=lambda each: (not each.is_corrected, -each.mask.voxels_zyx.sum())
    ):
        merged[outline] = beside(outline, dict.fromkeys(merged.values()))
    return [merged.get(outline) for outline in outlines]


def beside(outline: Outline, others: Iterable[Outline]) -> Outline:
    """The outline less the others' voxels. If it is mostly theirs, the one of them that has most of it."""
    whole_zyx = outline.mask.voxels_zyx
    free_zyx, shared = whole_zyx.copy(), {}
    for other in others:
        if common := _common_parts(outline.box, other.box):
            taken_zyx = other.mask.voxels_zyx[common[1]]
            free_zyx[common[0]] &= ~taken_zyx
            shared[other] = int(whole_zyx[common[0]][taken_zyx].sum())
    if free_zyx.sum() <= (1 - SAME_NODULE_SHARE) * whole_zyx.sum():
        return max(shared, key=shared.__getitem__)
    return replace(outline, mask=Volume(free_zyx, outline.mask.grid))


def shared_voxels(first: Any, second: Any) -> int:
    """Of two outlines or nodules in one scan."""
    common = _common_parts(first.box, second.box)
    return int((first.mask.voxels_zyx[common[0]] & second.mask.voxels_zyx[common[1]]).sum()) if common else 0


def _common_parts(first: Box, second: Box) -> list[Box]:
    """Where two boxes overlap, relative to each of them; empty if they do not."""
    spans = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)]
    if any(start >= stop for start, stop in spans):
        return []
    return [
        tuple(slice(start - axis.start, stop - axis.start) for (start, stop), axis in zip(spans, box, strict=True))
        for box in (first, second)
    ]
