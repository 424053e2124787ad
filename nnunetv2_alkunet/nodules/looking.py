"""Looking at a nodule: moving and widening the model's view until the nodule sits whole in its middle."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.core.corrections import CLICK_VOXELS, bump, click_maps
from nnunetv2_alkunet.imaging import Scan, Volume
from nnunetv2_alkunet.imaging.masks import TOUCHING
from nnunetv2_alkunet.nodules.card import Card, Zoom
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.model import Answer, ExportedModel, sigmoid

REACH_MM = 3.0  # by which a click may miss its nodule
STEPS_WHEN_CUT_OFF = 2
MOST_LOOKS, OFF_CENTRE_VOXELS, SMALL_VOXELS = 7, 2, 200
# How far the next view would lie from this one, in voxels and in steps of zoom: to start mirroring, and to stop.
NEARLY_SETTLED, SETTLED = (2.5, 1.0), (1.0, 0.4)
SURE_LOGIT = 3.0


@dataclass(frozen=True, eq=False)
class Proposal:
    """What one view shows. `nodule_zyx` is the connected part at the click, with those at the points to include."""

    card: Card
    view: Volume
    answer: Answer
    logits_zyx: np.ndarray
    nodule_zyx: np.ndarray
    aim_xyz_mm: np.ndarray
    zoom_steps: float
    confidence: float | None = None

    @cached_property
    def voxels_xyz(self) -> np.ndarray:
        return np.argwhere(self.nodule_zyx)[:, ::-1]

    @property
    def middle_xyz_mm(self) -> np.ndarray:
        return self.view.grid.to_point_mm(self.voxels_xyz.mean(0))

    @property
    def volume_mm3(self) -> float:
        return len(self.voxels_xyz) * self.view.grid.voxel_mm3

    @cached_property
    def away_zyx(self) -> np.ndarray:
        """Each voxel's distance from the nodule, in voxels."""
        return ndimage.distance_transform_edt(~self.nodule_zyx)

    @property
    def around_zyx(self) -> np.ndarray:
        """A shell beyond its blurred edge."""
        return (self.away_zyx > 1) & (self.away_zyx < 3)

    def shares(self, level: float = 0.0) -> Volume:
        """From 1 in the nodule through a half at its edge, and 0 beyond its rim."""
        rim_zyx = ndimage.binary_dilation(self.nodule_zyx, TOUCHING)
        logits_zyx = _levelled(self.logits_zyx, level, self.card.zoom, self.zoom_steps)
        return Volume(sigmoid(logits_zyx / self.card.temperature) * rim_zyx, self.view.grid)

    @property
    def is_cut_off(self) -> bool:
        return bool(np.any(self.voxels_xyz == 0) or np.any(self.voxels_xyz + 1 == self.view.grid.size_xyz))


def settle(model: ExportedModel, scan: Scan, clicks: Clicks, zoom_steps: float) -> Proposal | None:
    """Each view is placed by what the last one showed, until it stays put. The last look is mirrored."""
    centre_xyz_mm, mirrored = clicks.point, False
    for looks_left in reversed(range(MOST_LOOKS)):
        proposal = look(model, scan, clicks, centre_xyz_mm, zoom_steps, mirrored=mirrored or not looks_left)
        if proposal is None:
            break
        move = (_by_centroid if model.card.takes_corrections else _by_whole_steps)(model.card.zoom, proposal, clicks)
        next_xyz_mm = proposal.view.grid.to_point_mm(move.centre_xyz)
        is_on_its_voxel = not move.must_be_exact or scan.grid.voxel_at(next_xyz_mm) == scan.grid.voxel_at(centre_xyz_mm)
        if mirrored and move.is_settled and is_on_its_voxel:
            break
        centre_xyz_mm, mirrored = next_xyz_mm, mirrored or move.is_nearly_settled
        zoom_steps = model.card.zoom.within(zoom_steps + move.more_steps)
    return proposal


class _Move(NamedTuple):
    """To the next view, in the last one's voxels."""

    centre_xyz: np.ndarray
    more_steps: float
    is_nearly_settled: bool
    is_settled: bool
    must_be_exact: bool = False  # a small nodule's volume changes with each voxel that its view moves


def _by_centroid(zoom: Zoom, proposal: Proposal, clicks: Clicks) -> _Move:
    """Place and width follow the outline smoothly, so that all clicks on a nodule lead to one view."""
    grid = proposal.view.grid
    voxels_xyz = np.vstack([proposal.voxels_xyz, grid.to_index_xyz(clicks.include)])
    centre_xyz = voxels_xyz.mean(0)
    # A lopsided nodule needs more room than its length.
    more_steps = _steps_to_fit(
        zoom, proposal, np.ptp(voxels_xyz, axis=0) / 2 + np.abs(voxels_xyz - centre_xyz).max(0) + 1
    )
    # A view is centred on one of the scan's voxels, so its aim tells more than its middle.
    off_centre = np.abs(centre_xyz - grid.to_index_xyz(proposal.aim_xyz_mm)).max()
    moves = np.array([off_centre, abs(zoom.within(proposal.zoom_steps + more_steps) - proposal.zoom_steps)])
    return _Move(
        centre_xyz,
        more_steps,
        bool(np.all(moves <= NEARLY_SETTLED)),
        bool(np.all(moves <= SETTLED)),
        len(voxels_xyz) < SMALL_VOXELS,
    )


def _by_whole_steps(zoom: Zoom, proposal: Proposal, clicks: Clicks) -> _Move:
    """For models that are not told where the view's middle is. Their stored intervals were calibrated so."""
    grid = proposal.view.grid
    voxels_xyz = np.vstack([proposal.voxels_xyz, grid.to_index_xyz(clicks.include)])
    first, last = voxels_xyz.min(0), voxels_xyz.max(0)
    is_settled = not proposal.is_cut_off and bool(np.abs(first + last - grid.size_xyz).max() / 2 <= OFF_CENTRE_VOXELS)
    return _Move((first + last) / 2, round(_steps_to_fit(zoom, proposal, last - first + 1)), is_settled, is_settled)


def _steps_to_fit(zoom: Zoom, proposal: Proposal, extents_xyz: np.ndarray) -> float:
    steps = math.log((extents_xyz / proposal.view.grid.size_xyz).max() / zoom.filled_share, zoom.factor)
    return max(steps, STEPS_WHEN_CUT_OFF) if proposal.is_cut_off else steps


def look(
    model: ExportedModel, scan: Scan, clicks: Clicks, centre_xyz_mm: np.ndarray, zoom_steps: float, *, mirrored: bool
) -> Proposal | None:
    view = model.view(scan, centre_xyz_mm, zoom_steps)
    grid, size_zyx = view.grid, view.grid.shape_zyx
    include_zyx, exclude_zyx = (grid.to_index_xyz(each)[:, ::-1] for each in (clicks.include, clicks.exclude))
    maps = click_maps(include_zyx, exclude_zyx, size_zyx) if clicks.corrections else None
    answer = model.look(view.voxels_zyx, maps, mirrored=mirrored)
    logits_zyx = _levelled(answer.logits_zyx, model.card.level, model.card.zoom, zoom_steps)
    for point_xyz_mm, is_in in clicks.corrections:
        if grid.contains(point_xyz_mm):
            logits_zyx = _heeding(logits_zyx, grid.to_index_xyz(point_xyz_mm)[::-1], 1 if is_in else -1)
    marked = Volume(logits_zyx > 0, grid)
    parts = [part for point in (clicks.point, *clicks.include) if (part := part_at(marked, point)) is not None]
    doubt = math.log(model.card.zoom.wide_doubt) * (round(zoom_steps) >= model.card.zoom.wide_steps)
    confidence = None if answer.presence is None else float(sigmoid(np.array(answer.presence - doubt)))
    return (
        Proposal(model.card, view, answer, logits_zyx, np.any(parts, axis=0), centre_xyz_mm, zoom_steps, confidence)
        if parts
        else None
    )


def _levelled(logits_zyx: np.ndarray, level: float, zoom: Zoom, zoom_steps: float) -> np.ndarray:
    """A level moves the edge by a length in the patient, which is less of a wider voxel."""
    return logits_zyx + level / zoom.widening(zoom_steps)


def _heeding(logits_zyx: np.ndarray, index_zyx: np.ndarray, sign: int) -> np.ndarray:
    """Where the network has not followed a correction, the voxels round it are overruled."""
    if sign * ndimage.map_coordinates(logits_zyx, index_zyx[:, None], order=1, mode="nearest")[0] > 0:
        return logits_zyx
    weight = bump(index_zyx, CLICK_VOXELS, logits_zyx.shape)
    held = np.where(weight > 0.1, logits_zyx.clip(-SURE_LOGIT, SURE_LOGIT), logits_zyx)
    return held + weight * (sign * SURE_LOGIT - held)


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
