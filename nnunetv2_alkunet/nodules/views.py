"""Pictures of a nodule: three planes, its surface and its slices; or three planes through a click."""

from collections.abc import Callable

import numpy as np

from nnunetv2_alkunet.imaging import AIR_HU, Grid, Scan, Volume, resample, resample_mask, slice_number
from nnunetv2_alkunet.imaging.pictures import PREDICTION_COLOUR, REFERENCE_COLOUR, slice_picture, surface_picture
from nnunetv2_alkunet.imaging.upright import Upright
from nnunetv2_alkunet.nodules.diameters import PLANES, largest_calipers

_SMALLEST_FIELD_MM, _FIELD_A_NODULE = 40.0, 1.8
_CLICK_FIELD_MM, _RING_MM = 80.0, 6.0
_SIDE_PX, _SMALL_SIDE_PX, _SURFACE_VOXELS, _MOST_SLICES = 256, 160, 32, 15
_AXIAL = PLANES[0]


def draw_views(scan: Scan, mask: Volume) -> tuple[float, dict[str, bytes]]:
    """Their width in millimetres, and each as PNG. They lie as radiologists view them, however the scan is stored.

    The plane that shows the nodule largest is cut where it was measured, and has the calipers.
    """
    middle_xyz_mm, extent_mm = extent_of(mask)
    field_mm, calipers, pngs = field_for(extent_mm), largest_calipers(mask), {}
    for name in PLANES:
        if name == calipers.plane:
            plane = _plane(scan, name, middle_xyz_mm, field_mm, through_xyz_mm=calipers.ends_xyz_mm[0, 0])
            pngs[f"{name.title()}, as measured"] = _picture(scan, plane, _drawn(mask), lines_mm=calipers.ends_xyz_mm)
        else:
            pngs[name.title()] = _picture(scan, _plane(scan, name, middle_xyz_mm, field_mm), _drawn(mask))
    step_mm = 1.2 * extent_mm / _SURFACE_VOXELS
    near = Grid((_SURFACE_VOXELS,) * 3, (step_mm,) * 3, tuple(middle_xyz_mm - step_mm * (_SURFACE_VOXELS - 1) / 2))
    pngs["Surface"] = surface_picture(resample_mask(mask, near).voxels_zyx, near.spacing_xyz_mm, field_mm=field_mm)
    return field_mm, pngs


def draw_slices(scan: Scan, mask: Volume) -> list[tuple[int, bytes]]:
    """The number and a JPEG of its axial slices from the head down, with one more at each end. Of many, some."""
    (middle_xyz_mm, extent_mm), grid = extent_of(mask), Upright(mask.grid).grid
    depth, slices = grid.size_xyz[2], []
    for z in np.unique(np.linspace(-1, depth, min(depth + 2, _MOST_SLICES)).round())[::-1]:
        if scan.grid.contains(point_xyz_mm := grid.to_point_mm([0, 0, z])):
            slices.append(
                (
                    slice_number(scan, point_xyz_mm),
                    draw_axial(scan, mask, middle_xyz_mm, field_for(extent_mm), point_xyz_mm),
                )
            )
    return slices


def draw_axial(
    scan: Scan,
    mask: Volume | None,
    middle_xyz_mm: np.ndarray,
    field_mm: float,
    through_xyz_mm: np.ndarray | None = None,
) -> bytes:
    """One small slice, as JPEG."""
    plane = _plane(scan, _AXIAL, middle_xyz_mm, field_mm, _SMALL_SIDE_PX, through_xyz_mm)
    return _picture(scan, plane, _drawn(mask) if mask else None, as_jpeg=True)


def draw_click(scan: Scan, click_xyz_mm: np.ndarray) -> tuple[float, dict[str, bytes]]:
    """As `draw_views`, for a click that gave no nodule: three planes, with a ring round it."""

    def within_ring(plane: Grid) -> np.ndarray:
        return np.linalg.norm(plane.to_point_mm(np.indices(plane.size_xyz).T) - click_xyz_mm, axis=-1) < _RING_MM

    planes = {name.title(): _plane(scan, name, click_xyz_mm, _CLICK_FIELD_MM) for name in PLANES}
    return _CLICK_FIELD_MM, {
        name: _picture(scan, plane, within_ring, REFERENCE_COLOUR) for name, plane in planes.items()
    }


def extent_of(mask: Volume) -> tuple[np.ndarray, float]:
    """The middle of its box, and that box's longest side."""
    points_xyz_mm = mask.marked_points_mm()
    extent_mm = float(np.ptp(points_xyz_mm, axis=0).max() + max(mask.grid.spacing_xyz_mm))
    return (points_xyz_mm.min(0) + points_xyz_mm.max(0)) / 2, extent_mm


def field_for(extent_mm: float) -> float:
    return max(_SMALLEST_FIELD_MM, _FIELD_A_NODULE * extent_mm)


def _drawn(mask: Volume) -> Callable[[Grid], np.ndarray]:
    return lambda plane: resample_mask(mask, plane).voxels_zyx


def _plane(
    scan: Scan,
    name: str,
    middle_xyz_mm: np.ndarray,
    field_mm: float,
    side_px: int = _SIDE_PX,
    through_xyz_mm: np.ndarray | None = None,
) -> Grid:
    """The scan's slice nearest a point, by default the middle. Its x runs to the picture's right, and its y down."""
    grid, step_mm = Upright(scan.grid).grid, field_mm / side_px
    left, back, head = np.reshape(grid.direction, (3, 3)).T
    right, down, across = {"axial": (left, back, 2), "coronal": (left, -head, 1), "sagittal": (back, -head, 0)}[name]
    index_xyz = grid.to_index_xyz(middle_xyz_mm)
    index_xyz[across] = np.rint(
        grid.to_index_xyz(middle_xyz_mm if through_xyz_mm is None else through_xyz_mm)[across] + 1e-4
    )
    origin_xyz_mm = grid.to_point_mm(index_xyz) - (right + down) * step_mm * (side_px - 1) / 2
    direction = np.column_stack([right, down, np.cross(right, down)])
    return Grid((side_px, side_px, 1), (step_mm,) * 3, tuple(origin_xyz_mm), tuple(direction.ravel()))


def _picture(
    scan: Scan,
    plane: Grid,
    mask_on: Callable[[Grid], np.ndarray] | None,
    colour: str = PREDICTION_COLOUR,
    *,
    lines_mm: np.ndarray | None = None,
    as_jpeg: bool = False,
) -> bytes:
    return slice_picture(
        resample(scan, plane, fill=AIR_HU).voxels_zyx[0],
        [(mask_on(plane)[0], colour)] if mask_on else [],
        (1, 1),
        side_px=plane.size_xyz[0],
        lines_xy=() if lines_mm is None else plane.to_index_xyz(lines_mm)[..., :2],
        as_jpeg=as_jpeg,
    )
