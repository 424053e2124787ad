"""Where voxels lie in the patient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.core.errors import AlkunetError

Box = tuple[slice, ...]
"""A block of voxels: three slices in (z, y, x) order, each with a start and a stop."""

MAX_VOXELS = 2**31
SAME_PLACE_VOXELS = 0.1
_SQUARE = 1e-5
_FINEST_MM, _FARTHEST_MM = 1e-3, 1e6


def require_voxel_limit(size: Sequence[int], source: Path) -> None:
    """So that an image is refused from its header, before any memory is taken for it."""
    if math.prod(size) > MAX_VOXELS:
        declared = " × ".join(map(str, size))
        raise AlkunetError(f"{source} declares {declared} voxels, over the limit of {MAX_VOXELS:,}. Crop it.")


def as_points(values: ArrayLike, what: str) -> np.ndarray:
    """One (x, y, z) or several, as (n, 3)."""
    try:
        points_xyz = np.array(values, float, ndmin=2)
    except (ValueError, TypeError, OverflowError):
        points_xyz = np.empty(0)
    if points_xyz.shape[1:] != (3,) or not points_xyz.size or not np.isfinite(points_xyz).all():
        raise AlkunetError(f"{what} are not one or more times three finite numbers. Give x, y and z of each.")
    return points_xyz


def nested(outer: Box, inner: Box) -> Box:
    """`inner`, which counts from the corner of `outer`, counted as `outer` is."""
    return tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner, strict=True))


@dataclass(frozen=True)
class Grid:
    """A regular lattice of voxel centres. Column k of the 3 × 3 `direction` is where index axis k points, in LPS.

    >>> Grid((4, 4, 2), (0.5, 0.5, 2.0), (10.0, 0.0, 0.0)).to_point_mm([2, 0, 1]).tolist()
    [11.0, 0.0, 2.0]
    """

    size_xyz: tuple[int, ...]
    spacing_xyz_mm: tuple[float, ...]
    origin_xyz_mm: tuple[float, ...] = (0.0, 0.0, 0.0)
    direction: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)

    @classmethod
    def at(cls, size: Sequence[int], spacing_mm: Sequence[float] = (), affine: np.ndarray | None = None) -> "Grid":
        """From up to three of each, made up with single voxels of 1 mm. `affine` gives the origin and direction."""
        grid = cls((*map(int, size), 1, 1)[:3], (*map(float, spacing_mm), 1.0, 1.0, 1.0)[:3])
        if affine is None:
            return grid
        with np.errstate(all="ignore"):
            direction = affine[:3, :3] / np.sqrt(np.square(affine[:3, :3]).sum(0)) + 0.0  # no negative zeros
        return cls(
            grid.size_xyz, grid.spacing_xyz_mm, tuple((affine[:3, 3] + 0.0).tolist()), tuple(direction.ravel().tolist())
        )

    @classmethod
    def around(cls, centre_xyz_mm: np.ndarray, reach_mm: float) -> "Grid":
        """The eight corners of a cube, as for `box_around`."""
        return cls((2, 2, 2), (2 * reach_mm,) * 3, tuple(centre_xyz_mm - reach_mm))

    @classmethod
    def of(cls, image: Any) -> "Grid":
        """Of a SimpleITK image, or of its reader."""
        rank, affine = image.GetDimension(), np.eye(4)
        axes = min(rank, 3)
        affine[:axes, :axes] = np.reshape(image.GetDirection(), (rank, rank))[:axes, :axes]
        affine[:axes, 3] = image.GetOrigin()[:axes]
        return cls.at(image.GetSize(), image.GetSpacing(), affine)

    @property
    def shape_zyx(self) -> tuple[int, ...]:
        return self.size_xyz[::-1]

    @property
    def voxel_mm3(self) -> float:
        return float(np.prod(self.spacing_xyz_mm))

    @property
    def is_regular(self) -> bool:
        """Whether the axes are at right angles, and the sizes, spacings and origin those of a real image."""
        axes = np.reshape(self.direction, (3, 3))
        with np.errstate(all="ignore"):
            is_upright = np.allclose(axes.T @ axes, np.eye(3), atol=1e-3)
        is_near = all(abs(mm) < _FARTHEST_MM for mm in self.origin_xyz_mm)
        has_steps = all(_FINEST_MM <= mm < _FARTHEST_MM for mm in self.spacing_xyz_mm)
        return is_upright and is_near and has_steps and min(self.size_xyz) > 0

    @property
    def squared(self) -> "Grid":
        """The nearest grid whose axes are at right angles, as ITK needs them in NIfTI. Most grids are their own."""
        left, lengths, right = np.linalg.svd(np.reshape(self.direction, (3, 3)))
        is_square = np.allclose(lengths, 1, rtol=0, atol=_SQUARE)
        return self if is_square else replace(self, direction=tuple((left @ right).ravel().tolist()))

    @property
    def whole(self) -> Box:
        return tuple(slice(0, size) for size in self.shape_zyx)

    @property
    def affine(self) -> np.ndarray:
        """The 4×4 matrix from an (x, y, z) index to LPS millimetres."""
        return np.vstack([np.column_stack([self._steps_mm, self.origin_xyz_mm]), [0, 0, 0, 1]])

    def to_point_mm(self, index_xyz: ArrayLike) -> np.ndarray:
        """LPS points of (fractional) indices, both of shape (..., 3)."""
        return np.asarray(index_xyz) @ self._steps_mm.T + self.origin_xyz_mm

    def to_index_xyz(self, point_xyz_mm: ArrayLike) -> np.ndarray:
        """Fractional indices of LPS points, both of shape (..., 3)."""
        return (np.asarray(point_xyz_mm) - self.origin_xyz_mm) @ self._steps_per_mm.T

    def voxel_at(self, point_xyz_mm: ArrayLike) -> tuple[int, ...]:
        """The (z, y, x) index of the grid's voxel nearest a point."""
        index_zyx = np.rint(self.to_index_xyz(point_xyz_mm))[::-1]
        return tuple(index_zyx.clip(0, np.subtract(self.shape_zyx, 1)).astype(int).tolist())

    def corners_mm(self) -> np.ndarray:
        """The centres of the eight corner voxels."""
        return self.to_point_mm(list(product(*((0, size - 1) for size in self.size_xyz))))

    def contains(self, point_xyz_mm: ArrayLike) -> bool:
        """Whether the point, or each of several, lies in some voxel."""
        index_xyz = self.to_index_xyz(point_xyz_mm)
        return bool(np.all((index_xyz >= -0.5) & (index_xyz <= np.array(self.size_xyz) - 0.5)))

    def matches(self, other: "Grid") -> bool:
        """Whether each voxel lies within a tenth of a voxel of its namesake: file formats round their geometry."""
        if self == other or not np.linalg.det(self._steps_mm):
            return self == other
        offsets = self.to_index_xyz(other.corners_mm()) - self.to_index_xyz(self.corners_mm())
        return self.size_xyz == other.size_xyz and bool(np.abs(offsets).max() < SAME_PLACE_VOXELS)

    def part(self, box: Box) -> "Grid":
        """The grid of the voxels in `box`, which may reach past the edge."""
        return replace(
            self,
            size_xyz=tuple(int(axis.stop - axis.start) for axis in box[::-1]),
            origin_xyz_mm=tuple(self.to_point_mm([axis.start for axis in box[::-1]]).tolist()),
        )

    def moved(self, shift_xyz_mm: np.ndarray) -> "Grid":
        return replace(self, origin_xyz_mm=tuple((self.origin_xyz_mm + shift_xyz_mm).tolist()))

    def box_around(self, other: "Grid") -> Box | None:
        """The voxels that interpolating at those of `other` can need; None if the two grids lie apart."""
        index_zyx = self.to_index_xyz(other.corners_mm())[:, ::-1]
        starts = np.maximum(np.floor(index_zyx.min(axis=0)), 0)
        stops = np.minimum(np.ceil(index_zyx.max(axis=0)) + 1, self.shape_zyx)
        if np.any(stops <= starts):
            return None
        return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))

    def __str__(self) -> str:
        size = " × ".join(map(str, self.size_xyz))
        spacing = " × ".join(f"{step:.5g}" for step in self.spacing_xyz_mm)
        first, last = (", ".join(f"{mm:.1f}" for mm in corner) for corner in self.corners_mm()[[0, -1]])
        return f"{size} voxels of {spacing} mm from ({first}) to ({last})"

    @cached_property
    def _steps_mm(self) -> np.ndarray:
        return np.reshape(self.direction, (3, 3)) * self.spacing_xyz_mm

    @cached_property
    def _steps_per_mm(self) -> np.ndarray:
        return np.linalg.inv(self._steps_mm)


@dataclass(frozen=True)
class Gap:
    """Where slices are missing: the slab between two heights along the slices' normal."""

    normal_xyz: tuple[float, ...]
    low_mm: float
    high_mm: float

    def is_near(self, points_xyz_mm: ArrayLike, reach_mm: float) -> bool:
        """Whether it comes within reach of the span of the points."""
        heights_mm = np.asarray(points_xyz_mm) @ self.normal_xyz
        return bool(heights_mm.min() - reach_mm < self.high_mm and heights_mm.max() + reach_mm > self.low_mm)


class Scan(Protocol):
    """Anything that has a grid and gives blocks of its voxels: a `Volume`, or files that are read on demand."""

    @property
    def grid(self) -> Grid: ...

    def read(self, box: Box) -> "Volume": ...


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in memory, with their place in the patient.

    `other_grid` is where a NIfTI file's second placement, which some programs believe, puts them. In `gaps`,
    the voxels are interpolated across missing slices.

    >>> Volume(np.zeros((2, 3, 4)), Grid((4, 3, 2), (0.5, 0.5, 2.0))).to_image().GetSpacing()
    (0.5, 0.5, 2.0)
    """

    voxels_zyx: np.ndarray
    grid: Grid
    file: Path | None = None
    other_grid: Grid | None = None
    gaps: tuple[Gap, ...] = ()

    def __post_init__(self) -> None:
        if self.voxels_zyx.shape != self.grid.shape_zyx:
            raise ValueError(f"voxels of shape {self.voxels_zyx.shape} do not fill a grid of {self.grid}")

    def read(self, box: Box) -> "Volume":
        return Volume(self.voxels_zyx[box], self.grid.part(box), gaps=self.gaps)

    def marked_points_mm(self) -> np.ndarray:
        """The centres (n, 3) of a mask's voxels."""
        return self.grid.to_point_mm(np.argwhere(self.voxels_zyx)[:, ::-1])

    def marked_mm3(self) -> float:
        return int(np.count_nonzero(self.voxels_zyx)) * self.grid.voxel_mm3

    def with_margin(self, margin_mm: float) -> "Volume":
        """Framed with zeros, at least so wide."""
        margins = np.ceil(margin_mm / np.array(self.grid.spacing_xyz_mm[::-1])).astype(int)
        box = tuple(slice(-margin, size + margin) for margin, size in zip(margins, self.grid.shape_zyx, strict=True))
        return Volume(np.pad(self.voxels_zyx, np.column_stack([margins, margins])), self.grid.part(box))

    def to_image(self) -> Any:
        """As a SimpleITK image. That library is imported on demand throughout, so that scoring need not wait for it."""
        import SimpleITK as sitk

        voxels_zyx = self.voxels_zyx
        image = sitk.GetImageFromArray(voxels_zyx.view(np.uint8) if voxels_zyx.dtype == bool else voxels_zyx)
        image.SetSpacing(self.grid.spacing_xyz_mm)
        image.SetOrigin(self.grid.origin_xyz_mm)
        image.SetDirection(self.grid.direction)
        return image
