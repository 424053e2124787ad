"""The crop round a nodule, for training and for segmenting alike, and the way back to the scan."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.imaging.geometry import SAME_PLACE_VOXELS, Box, Grid, Scan, Volume
from nnunetv2_alkunet.imaging.hounsfield import AIR_HU, PADDING_HU

# Settles exact ties by one rule in the patient's frame, so neither rounding error nor the order of storage does.
_TIE_BREAK_XYZ_MM = np.array([1e-5, 2.3e-5, 5.1e-5])


def crop(scan: Scan, centre_xyz_mm: ArrayLike, *, size: ArrayLike = 64, spacing_mm: ArrayLike = 1.0) -> Volume:
    """Cut the cube of `crop_grid` from a CT: whole HU as int16, interpolated linearly, air beyond the field of view.

    >>> crop(open_scan("ct.nii.gz"), (30, 40, -80), size=16).voxels_zyx[8, 8, 8].item()
    50
    """
    return ct_on(crop_grid(scan.grid, centre_xyz_mm, size=size, spacing_mm=spacing_mm), scan)


def ct_on(grid: Grid, scan: Scan) -> Volume:
    """What `crop` does, on any grid."""
    if box := scan.grid.box_around(grid):
        block = scan.read(box)
        is_padding = block.voxels_zyx <= PADDING_HU
        scan = Volume(np.where(is_padding, AIR_HU, block.voxels_zyx), block.grid) if is_padding.any() else block
    cube = resample(scan, grid, fill=AIR_HU)
    limits = np.iinfo(np.int16)
    return Volume(np.rint(cube.voxels_zyx).clip(limits.min, limits.max).astype(np.int16), cube.grid)


def crop_grid(scan_grid: Grid, centre_xyz_mm: ArrayLike, *, size: ArrayLike = 64, spacing_mm: ArrayLike = 1.0) -> Grid:
    """A cube along the patient's L, P and S axes whose voxel `size // 2` is the scan's voxel nearest the centre.

    So the order in which a scan is stored does not change its crops, and at the scan's own spacing a crop is a copy.
    `size` and `spacing_mm` may also be given for each of x, y and z.
    """
    nearest_xyz = np.rint(scan_grid.to_index_xyz(np.asarray(centre_xyz_mm) + _TIE_BREAK_XYZ_MM))
    size_xyz, spacing_xyz_mm = np.full(3, size, int), np.full(3, spacing_mm, float)
    origin_xyz_mm = scan_grid.to_point_mm(nearest_xyz) - size_xyz // 2 * spacing_xyz_mm
    return Grid(tuple(size_xyz.tolist()), tuple(spacing_xyz_mm.tolist()), tuple(origin_xyz_mm.tolist()))


def middle_of(size_zyx: Sequence[int]) -> Box:
    """The 4³ voxels round a crop's centre. Training for clicks and segmenting both read presence there."""
    return tuple(slice(side // 2 - 2, side // 2 + 2) for side in size_zyx)


def resample(scan: Scan, grid: Grid, *, fill: float = 0.0) -> Volume:
    """Interpolate linearly at the voxels of `grid`, as float32, reading only the block of `scan` that they need.

    To put a crop's probabilities back: `resample(cube, scan.grid.part(scan.grid.box_around(cube.grid)))`.
    """
    import SimpleITK as sitk

    box = scan.grid.box_around(grid)
    if box is None:
        return Volume(np.full(grid.shape_zyx, fill, np.float32), grid)
    blank = Volume(np.zeros(grid.shape_zyx, np.uint8), grid).to_image()
    image = sitk.Resample(scan.read(box).to_image(), blank, sitk.Transform(), sitk.sitkLinear, fill, sitk.sitkFloat32)
    return Volume(sitk.GetArrayFromImage(image), grid)


def resample_mask(mask: Volume, grid: Grid) -> Volume:
    """Interpolate a boolean mask linearly and cut at a half. Beyond its own grid the mask is false.

    A voxel exactly halfway, as every other one is between 2 mm slices, goes in on one side of a nodule and out on the
    other. Taking all or none of them would make each nodule a millimetre too tall or too short.
    """
    voxels_zyx = np.zeros(grid.shape_zyx, bool)
    framed = Volume(np.pad(mask.voxels_zyx, 1), mask.grid.part(tuple(slice(-1, n + 1) for n in mask.grid.shape_zyx)))
    if box := grid.box_around(framed.grid):
        part = grid.part(box)
        nudged = replace(part, origin_xyz_mm=tuple((part.origin_xyz_mm + _TIE_BREAK_XYZ_MM).tolist()))
        voxels_zyx[box] = resample(framed, nudged).voxels_zyx >= 0.5
    return Volume(voxels_zyx, grid)


def rearrange(volume: Volume, grid: Grid) -> Volume | None:
    """The same voxels laid out on `grid`, with 0 elsewhere; None unless each of them is one of that grid's voxels.

    This undoes flips, swapped axes and cropping, and never interpolates.
    """
    if volume.grid.matches(grid):
        return Volume(volume.voxels_zyx, grid)
    # Column k: how many of the grid's voxels one step along the volume's axis k moves in x, y and z.
    first, *neighbours = grid.to_index_xyz(volume.grid.to_point_mm(np.vstack([np.zeros(3), np.eye(3)])))
    steps = np.rint(np.array(neighbours) - first).T
    if not np.array_equal(steps @ steps.T, np.eye(3)):
        return None
    corners_xyz = grid.to_index_xyz(volume.grid.corners_mm())
    axis_of = np.abs(steps).argmax(axis=1)
    turned_xyz = np.flip(volume.voxels_zyx.T.transpose(axis_of), tuple(np.flatnonzero(steps.sum(axis=1) < 0)))
    starts = np.rint(corners_xyz.min(axis=0)).astype(int)
    stops = starts + turned_xyz.shape
    exact_xyz = np.where(corners_xyz - starts < stops - 1 - corners_xyz, starts, stops - 1)
    if np.abs(corners_xyz - exact_xyz).max() >= SAME_PLACE_VOXELS or starts.min() < 0 or np.any(stops > grid.size_xyz):
        return None
    voxels_zyx = np.zeros(grid.shape_zyx, volume.voxels_zyx.dtype)
    voxels_zyx.T[tuple(map(slice, starts, stops))] = turned_xyz
    return Volume(voxels_zyx, grid)
