"""Three planes through a nodule's middle and its surface, or three through a click."""

from collections.abc import Callable

import numpy as np

from nnunetv2_alkunet.imaging import AIR_HU, Grid, Scan, Volume, crop_grid, resample, resample_mask
from nnunetv2_alkunet.imaging.pictures import PREDICTION_COLOUR, REFERENCE_COLOUR, slice_picture, surface_picture

_SMALLEST_FIELD_MM, _FIELD_A_NODULE = 40.0, 1.8
_CLICK_FIELD_MM, _RING_MM = 80.0, 6.0
_SIDE_PX, _SURFACE_VOXELS = 256, 32
# For each plane: the axis (x, y, z) that it is thin in, and whether the head must be turned to the top.
_PLANES = {"Axial": (2, False), "Coronal": (1, True), "Sagittal": (0, True)}


def draw_views(scan: Scan, mask: Volume) -> tuple[float, dict[str, bytes]]:
    """Their width in millimetres, and each as PNG. They lie as radiologists view them, however the scan is stored."""
    points_xyz_mm = mask.grid.to_point_mm(np.argwhere(mask.voxels_zyx)[:, ::-1])
    extent_mm = float(np.ptp(points_xyz_mm, axis=0).max() + max(mask.grid.spacing_xyz_mm))
    middle_xyz_mm = (points_xyz_mm.min(0) + points_xyz_mm.max(0)) / 2
    field_mm = max(_SMALLEST_FIELD_MM, _FIELD_A_NODULE * extent_mm)
    pngs = _planes(scan, middle_xyz_mm, field_mm, lambda plane: resample_mask(mask, plane).voxels_zyx)
    step_mm = 1.2 * extent_mm / _SURFACE_VOXELS
    near = Grid((_SURFACE_VOXELS,) * 3, (step_mm,) * 3, tuple(middle_xyz_mm - step_mm * (_SURFACE_VOXELS - 1) / 2))
    pngs["Surface"] = surface_picture(resample_mask(mask, near).voxels_zyx, near.spacing_xyz_mm, field_mm=field_mm)
    return field_mm, pngs


def draw_click(scan: Scan, click_xyz_mm: np.ndarray) -> tuple[float, dict[str, bytes]]:
    """As `draw_views`, for a click that gave no nodule: three planes, with a ring round it."""

    def within_ring(plane: Grid) -> np.ndarray:
        return np.linalg.norm(plane.to_point_mm(np.indices(plane.size_xyz).T) - click_xyz_mm, axis=-1) < _RING_MM

    return _CLICK_FIELD_MM, _planes(scan, click_xyz_mm, _CLICK_FIELD_MM, within_ring, REFERENCE_COLOUR)


def _planes(
    scan: Scan,
    middle_xyz_mm: np.ndarray,
    field_mm: float,
    mask_on: Callable[[Grid], np.ndarray],
    colour: str = PREDICTION_COLOUR,
) -> dict[str, bytes]:
    cube = crop_grid(scan.grid, middle_xyz_mm, size=_SIDE_PX, spacing_mm=field_mm / _SIDE_PX)
    pngs = {}
    for name, (thin_axis, head_up) in _PLANES.items():
        plane = _middle_plane(cube, thin_axis)
        image_yx, mask_yx = (
            each.squeeze()[:: -1 if head_up else 1]
            for each in (resample(scan, plane, fill=AIR_HU).voxels_zyx, mask_on(plane))
        )
        pngs[name] = slice_picture(image_yx, [(mask_yx, colour)], (1, 1), side_px=_SIDE_PX)
    return pngs


def _middle_plane(cube: Grid, thin_axis_xyz: int) -> Grid:
    box = list(cube.whole)
    box[2 - thin_axis_xyz] = slice(_SIDE_PX // 2, _SIDE_PX // 2 + 1)
    return cube.part(tuple(box))
