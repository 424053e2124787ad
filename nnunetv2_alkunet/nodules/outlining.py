"""From a click to a mask on the scan's own grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from nnunetv2_alkunet.imaging import Box, Scan, Volume, nested, resample
from nnunetv2_alkunet.imaging.masks import TOUCHING
from nnunetv2_alkunet.nodules.model import ExportedModel

REACH_MM = 3.0  # by which a click may miss its nodule
LEAST_CONFIDENCE = 0.5
STEPS_WHEN_CUT_OFF = 2
DENSE_HU, DENSE_SHARE = -300, 0.3
SAME_NODULE_SHARE = 0.5  # of the smaller mask lies in the larger
ELONGATION = 1.3  # a usual nodule's longest extent, over the diameter of a ball of its volume
MOST_LOOKS, OFF_CENTRE_VOXELS = 7, 2


@dataclass(frozen=True, eq=False)
class Outline:
    """A boolean mask of the scan's voxels in `box`. `is_cut_off`: it outgrew even the widest view.

    `detected_mm` is the diameter that the detector gave it, if that found it.
    """

    box: Box
    mask: Volume
    confidence: float | None = None
    is_cut_off: bool = False
    detected_mm: float | None = None


@dataclass(frozen=True)
class _Proposal:
    """What one view shows. `nodule_zyx` is the connected part of `probabilities` at the click."""

    probabilities: Volume
    nodule_zyx: np.ndarray
    confidence: float | None

    @property
    def ends_xyz(self) -> np.ndarray:
        voxels_xyz = np.argwhere(self.nodule_zyx)[:, ::-1]
        return np.array([voxels_xyz.min(0), voxels_xyz.max(0)])

    @property
    def is_cut_off(self) -> bool:
        first, last = self.ends_xyz
        return bool(np.any(first == 0) or np.any(last + 1 == self.probabilities.grid.size_xyz))


def outline_at(
    model: ExportedModel, scan: Scan, click_xyz_mm: ArrayLike, *, least_confidence: float = LEAST_CONFIDENCE
) -> Outline | None:
    """The nodule at a click, or None if there is none."""
    click_xyz_mm = np.asarray(click_xyz_mm, float)
    for zoom_steps in model.card.zoom.first_steps:
        proposal = _settle(model, scan, click_xyz_mm, zoom_steps)
        if proposal and (proposal.confidence is None or proposal.confidence >= least_confidence):
            return _put_back(proposal, scan)
        if np.mean(model.view(scan, click_xyz_mm, zoom_steps).voxels_zyx > DENSE_HU) < DENSE_SHARE:
            break
    return None


def outline_found(model: ExportedModel, scan: Scan, point_xyz_mm: np.ndarray, diameter_mm: float) -> Outline | None:
    """Of a detector's finding. The first view suits its size, and whether a nodule is there is not asked again."""
    card = model.card
    filled_share = ELONGATION * diameter_mm / np.multiply(card.size_xyz, card.spacing_xyz_mm).min()
    fitting = min(
        max(round(math.log(filled_share / card.zoom.filled_share, card.zoom.factor)), 0), card.zoom.most_steps
    )
    for zoom_steps in dict.fromkeys((fitting, 0)):
        if (proposal := _settle(model, scan, point_xyz_mm, zoom_steps)) and (outline := _put_back(proposal, scan)):
            return replace(outline, detected_mm=float(diameter_mm))
    return None


def _settle(model: ExportedModel, scan: Scan, click_xyz_mm: np.ndarray, zoom_steps: int) -> _Proposal | None:
    """Move and zoom until the nodule sits whole in the middle. The last look is mirrored, and must agree."""
    centre_xyz_mm, mirrored, zoom = click_xyz_mm, False, model.card.zoom
    for looks_left in reversed(range(MOST_LOOKS)):
        view = model.view(scan, centre_xyz_mm, zoom_steps)
        proposal = _look(model, view, click_xyz_mm, mirrored=mirrored or not looks_left)
        if proposal is None:
            break
        if proposal.confidence is not None and zoom_steps >= zoom.wide_steps:
            proposal = replace(
                proposal,
                confidence=proposal.confidence / (proposal.confidence + zoom.wide_doubt * (1 - proposal.confidence)),
            )
        grid, (first, last) = view.grid, proposal.ends_xyz
        more_steps = round(math.log(((last - first + 1) / grid.size_xyz).max() / zoom.filled_share, zoom.factor))
        if proposal.is_cut_off:
            more_steps = max(more_steps, STEPS_WHEN_CUT_OFF)
        is_settled = not proposal.is_cut_off and np.abs((first + last - grid.size_xyz) / 2).max() <= OFF_CENTRE_VOXELS
        if is_settled and mirrored:
            break
        centre_xyz_mm, mirrored = grid.to_point_mm((first + last) / 2), mirrored or bool(is_settled)
        zoom_steps = min(max(zoom_steps + more_steps, 0), zoom.most_steps)
    return proposal


def _look(model: ExportedModel, view: Volume, click_xyz_mm: np.ndarray, *, mirrored: bool) -> _Proposal | None:
    probabilities_zyx, confidence = model.look(view.voxels_zyx, mirrored=mirrored)
    nodule_zyx = part_at(Volume(probabilities_zyx > 0.5, view.grid), click_xyz_mm)
    return None if nodule_zyx is None else _Proposal(Volume(probabilities_zyx, view.grid), nodule_zyx, confidence)


def part_at(mask: Volume, click_xyz_mm: np.ndarray) -> np.ndarray | None:
    """The connected part nearest the click, if it is within reach or surrounds the click, as a cavity's wall does."""
    voxels_zyx = np.argwhere(mask.voxels_zyx)
    if not len(voxels_zyx):
        return None
    distances_mm = np.linalg.norm(mask.grid.to_point_mm(voxels_zyx[:, ::-1]) - click_xyz_mm, axis=1)
    parts_zyx, _ = ndimage.label(mask.voxels_zyx, TOUCHING)
    part_zyx = parts_zyx == parts_zyx[tuple(voxels_zyx[distances_mm.argmin()])]
    if distances_mm.min() <= REACH_MM + max(mask.grid.spacing_xyz_mm) / 2:
        return part_zyx
    offsets = np.argwhere(part_zyx) - np.rint(mask.grid.to_index_xyz(click_xyz_mm))[::-1]
    in_line = offsets[np.count_nonzero(offsets, axis=1) == 1]
    return part_zyx if np.count_nonzero((in_line > 0).any(0) & (in_line < 0).any(0)) >= 2 else None


def _put_back(proposal: _Proposal, scan: Scan) -> Outline | None:
    """Interpolate the nodule's probabilities at the scan's voxels, and only then cut them."""
    view = proposal.probabilities
    own = Volume(view.voxels_zyx * ndimage.binary_dilation(proposal.nodule_zyx, TOUCHING), view.grid)
    near = scan.grid.box_around(view.grid)
    assert near is not None  # a view is centred on a voxel of the scan
    mask = Volume(resample(own, scan.grid.part(near)).voxels_zyx > 0.5, scan.grid.part(near))
    for tight in ndimage.find_objects(mask.voxels_zyx.view(np.uint8)):
        box = nested(near, tight)
        return Outline(
            box, Volume(mask.voxels_zyx[tight].copy(), scan.grid.part(box)), proposal.confidence, proposal.is_cut_off
        )
    return None


def merge(outlines: Sequence[Outline | None]) -> list[Outline | None]:
    """Each click's outline, once those that are one nodule are one object.

    Larger masks keep the voxels that they share, so the order of the clicks does not change the masks.
    """
    merged: dict[Outline | None, Outline] = {}
    for outline in sorted(filter(None, outlines), key=lambda outline: -int(outline.mask.voxels_zyx.sum())):
        whole_zyx = outline.mask.voxels_zyx
        free_zyx, shared = whole_zyx.copy(), {}
        for other in dict.fromkeys(merged.values()):
            if common := _common_parts(outline.box, other.box):
                taken_zyx = other.mask.voxels_zyx[common[1]]
                free_zyx[common[0]] &= ~taken_zyx
                shared[other] = int(whole_zyx[common[0]][taken_zyx].sum())
        if free_zyx.sum() <= (1 - SAME_NODULE_SHARE) * whole_zyx.sum():
            merged[outline] = max(shared, key=shared.__getitem__)
        else:
            merged[outline] = replace(outline, mask=Volume(free_zyx, outline.mask.grid))
    return [merged.get(outline) for outline in outlines]


def _common_parts(first: Box, second: Box) -> list[Box]:
    """Where two boxes overlap, relative to each of them; empty if they do not."""
    spans = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)]
    if any(start >= stop for start, stop in spans):
        return []
    return [
        tuple(slice(start - axis.start, stop - axis.start) for (start, stop), axis in zip(spans, box, strict=True))
        for box in (first, second)
    ]
