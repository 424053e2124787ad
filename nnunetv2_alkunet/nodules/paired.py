"""Outlining one nodule in two scans alike, so that the volumes differ only where the images do."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging import Grid, Scan, Volume, resample, slice_thickness_mm
from nnunetv2_alkunet.imaging.cropping import ct_on
from nnunetv2_alkunet.imaging.lungs import anatomical_order
from nnunetv2_alkunet.imaging.structures import tight_box
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.looking import Proposal, look, settle
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.nodules.outlining import Outline, fitting_steps, put_back

ROOM_MM, LUNG_PERCENTILE, LEAST_CONTRAST_HU = 50, 25, 60
CHANGED_SHARE = 0.2  # of the nodule's contrast
EDGE_VOXELS, FINER = 1.5, 3


@dataclass(frozen=True, eq=False)
class Counterpart:
    """The same nodule in another scan, and how many times as large it is there."""

    outline: Outline
    ratio: float


def contrast_kept(nodule: Nodule, scan: Scan, shift_xyz_mm: np.ndarray) -> float:
    """How far the other scan stands out from its lung at the nodule's place, as a share of how far the nodule does."""
    framed, figures = nodule.mask.with_margin(6), nodule.measurements
    around, inside_zyx = framed.grid, framed.voxels_zyx
    blocks = _alike(nodule.scan, scan, figures.centre_xyz_mm, shift_xyz_mm, figures.longest_3d_mm + 12)
    own, other = (
        np.percentile(hu_zyx[inside_zyx], 75) - np.percentile(hu_zyx[~inside_zyx], LUNG_PERCENTILE)
        for hu_zyx in (ct_on(around, blocks[0]).voxels_zyx, ct_on(around.moved(shift_xyz_mm), blocks[1]).voxels_zyx)
    )
    return float(other / max(own, LEAST_CONTRAST_HU))


def counterpart(model: ExportedModel, nodule: Nodule, scan: Scan, shift_xyz_mm: np.ndarray) -> Counterpart | None:
    """`shift_xyz_mm` leads from the nodule to its place in `scan`. None if the model outlines nothing there.

    Both scans get the thicker one's slices and one width of view. The mask has the volume that the ratio gives.
    """
    figures, shifts = nodule.measurements, (np.zeros(3), shift_xyz_mm)
    point_xyz_mm = central_point(nodule.mask)
    blocks = _alike(nodule.scan, scan, point_xyz_mm, shift_xyz_mm, figures.longest_3d_mm + ROOM_MM)
    clicks = [Clicks(point_xyz_mm + shift) for shift in shifts]
    steps = fitting_steps(model, figures.longest_3d_mm)
    apart = [settle(model, block, own, steps) for block, own in zip(blocks, clicks, strict=True)]
    if apart[0] is None or apart[1] is None:
        return None
    first, second = apart[0], apart[1]
    if abs(first.zoom_steps - second.zoom_steps) > 0.1:
        steps = max(first.zoom_steps, second.zoom_steps)
        first, second = (
            look(model, block, own, each.middle_xyz_mm, steps, mirrored=True) or each
            for block, own, each in zip(blocks, clicks, (first, second), strict=True)
        )
    (own, own_as_other), (other, other_as_own) = (
        _agreed(first, second, shift_xyz_mm),
        _agreed(second, first, -shift_xyz_mm),
    )
    own_mm3 = _volume_mm3(Volume(np.minimum(own.voxels_zyx, own_as_other.voxels_zyx), own.grid))
    other_mm3 = _volume_mm3(Volume(np.minimum(other.voxels_zyx, other_as_own.voxels_zyx), other.grid))
    if not (own_mm3 and other_mm3):
        return None
    ratio = other_mm3 / own_mm3
    outline = put_back(model, second, scan.grid, clicks[1], shares=other_as_own, volume_mm3=ratio * figures.volume_mm3)
    return Counterpart(outline, ratio) if outline else None


def central_point(mask: Volume) -> np.ndarray:
    """The mask's voxel nearest its centroid."""
    points_xyz_mm = mask.marked_points_mm()
    return points_xyz_mm[np.linalg.norm(points_xyz_mm - points_xyz_mm.mean(0), axis=1).argmin()]


def _alike(
    first: Scan, second: Scan, point_xyz_mm: np.ndarray, shift_xyz_mm: np.ndarray, reach_mm: float
) -> list[Volume]:
    """A block of each scan round its point. The thinner slices are blurred to the thicker ones' profile."""
    places = (first, point_xyz_mm), (second, point_xyz_mm + shift_xyz_mm)
    boxes = [scan.grid.box_around(Grid.around(point, reach_mm)) or scan.grid.whole for scan, point in places]
    slices_mm = [slice_thickness_mm(scan, box) for (scan, _), box in zip(places, boxes, strict=True)]
    blocks = []
    for (scan, _), box, own_mm in zip(places, boxes, slices_mm, strict=True):
        block, (axis, *_) = scan.read(box), anatomical_order(scan.grid)[0]
        # A slab's variance is a twelfth of its thickness squared, and interpolating between slabs adds a sixth.
        sigma = math.sqrt((max(slices_mm) ** 2 - own_mm**2) / 4) / scan.grid.spacing_xyz_mm[2 - axis]
        if sigma > 0.2:
            block = replace(
                block,
                voxels_zyx=ndimage.gaussian_filter1d(block.voxels_zyx.clip(-1024), sigma, axis, output=np.float32),
            )
        blocks.append(block)
    return blocks


def _agreed(own: Proposal, other: Proposal, shift_xyz_mm: np.ndarray) -> tuple[Volume, Volume]:
    """Its shares, and the same with the other's decision on each part that both images show and only one takes in."""
    grid, there = own.view.grid, own.view.grid.moved(shift_xyz_mm)
    ours, theirs = own.shares().voxels_zyx, resample(other.shares(), there).voxels_zyx
    hu = [own.view.voxels_zyx.astype(np.float32), resample(other.view, there, fill=-1000).voxels_zyx]
    hu = [each - np.percentile(each, LUNG_PERCENTILE) for each in hu]
    contrast_hu = max(np.percentile(hu[0][own.nodule_zyx], 75), LEAST_CONTRAST_HU)
    change = np.abs(ndimage.gaussian_filter(hu[0] - hu[1], 1)) / contrast_hu
    is_apart = ndimage.distance_transform_edt(np.minimum(ours, theirs) < 0.5) > EDGE_VOXELS
    return Volume(ours, grid), Volume(np.where(is_apart & (change < CHANGED_SHARE), theirs, ours), grid)


def _volume_mm3(shares: Volume) -> float:
    """Of what lies above a half, in finer voxels. A small nodule has too few of the scan's own to show a change."""
    if not (box := tight_box(shares.voxels_zyx > 0.01)):
        return 0.0
    fine_zyx = ndimage.zoom(np.pad(shares.voxels_zyx[box], 1), FINER, order=1, grid_mode=True, mode="nearest")
    return int(np.count_nonzero(fine_zyx > 0.5)) * shares.grid.voxel_mm3 / FINER**3
