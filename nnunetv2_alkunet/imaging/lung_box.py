"""The part of a CT that is searched for nodules: the box round its lungs, in voxels of 1 mm."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.cropping import crop_grid, ct_on
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Scan, Volume, nested
from nnunetv2_alkunet.imaging.lung_air import STEP_MM
from nnunetv2_alkunet.imaging.lungs import FoundLungs, anatomical_order, require_patient_size

MARGIN_MM = 12
_SLAB_MM = 32
_LONGEST_CHEST_MM, _PROBE_MM, _BEYOND_PROBE_MM = 450, 8.0, 40


class NoLungError(AlkunetError):
    """There is nowhere to look."""


def lung_box(scan: Scan, source: str | Path = "the scan") -> tuple[Volume, Volume]:
    """The CT in that box, as `crop` cuts it, and a coarse mask of the lungs. The box ends where the scan does."""
    lungs = FoundLungs(_chest_of(scan)).coarse
    if not lungs.voxels_zyx.any():
        raise NoLungError(f"{source} shows no lung, so there is nowhere to look for nodules. Use a CT of the chest.")
    lungs_mm, scan_mm = lungs.marked_points_mm(), scan.grid.corners_mm()
    low_mm = np.maximum(lungs_mm.min(0) - MARGIN_MM, scan_mm.min(0))
    high_mm = np.minimum(lungs_mm.max(0) + MARGIN_MM, scan_mm.max(0))
    middle = crop_grid(scan.grid, (low_mm + high_mm) / 2, size=1)
    first_zyx, last_zyx = (np.rint(middle.to_index_xyz(end) + 1e-3).astype(int)[::-1] for end in (low_mm, high_mm))
    grid = middle.part(tuple(map(slice, first_zyx, last_zyx + 1)))

    hu_zyx, depth = np.empty(grid.shape_zyx, np.int16), grid.shape_zyx[0]
    for start in reversed(range(0, depth, _SLAB_MM)):  # the last slices are still decoded
        slab = (slice(start, min(start + _SLAB_MM, depth)), *grid.whole[1:])
        hu_zyx[slab] = ct_on(grid.part(slab), scan).voxels_zyx
    return Volume(hu_zyx, grid), lungs


def _chest_of(scan: Scan) -> Scan:
    """Of a longer scan, the stretch in which a few of its slices show lung. Those are stacked as if they were close."""
    grid = scan.grid
    (axis, *_), upward = anatomical_order(grid)
    count, step_mm = grid.shape_zyx[axis], grid.spacing_xyz_mm[2 - axis]
    if count * step_mm <= _LONGEST_CHEST_MM:
        return scan
    require_patient_size(grid)
    planes = np.sort(np.arange(count)[::upward][:: math.ceil(_PROBE_MM / step_mm)])
    if axis:
        hu_zyx = scan.read(grid.whole).voxels_zyx.take(planes, axis)
    else:
        hu_zyx = np.concatenate([scan.read((slice(z, z + 1), *grid.whole[1:])).voxels_zyx for z in planes.tolist()])
    spacing_xyz_mm = tuple(STEP_MM if each == 2 - axis else mm for each, mm in enumerate(grid.spacing_xyz_mm))
    stack = replace(grid, size_xyz=hu_zyx.shape[::-1], spacing_xyz_mm=spacing_xyz_mm)
    with_lung = planes[np.unique(FoundLungs(Volume(hu_zyx, stack)).coarse.voxels_zyx.nonzero()[axis])].tolist()
    if not with_lung:
        return scan
    beyond, box = math.ceil(_BEYOND_PROBE_MM / step_mm), list(grid.whole)
    box[axis] = slice(max(with_lung[0] - beyond, 0), min(with_lung[-1] + 1 + beyond, count))
    return _Part(scan, tuple(box))


@dataclass(frozen=True)
class _Part:
    scan: Scan
    box: Box

    @property
    def grid(self) -> Grid:
        return self.scan.grid.part(self.box)

    def read(self, box: Box) -> Volume:
        return self.scan.read(nested(self.box, box))
