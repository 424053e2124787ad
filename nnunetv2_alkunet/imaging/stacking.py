"""Parallel slices on one regular grid, also when they are tilted, unevenly spaced or have gaps.

The grid's axes are the slices' rows, their columns and their normal. A tilted series is a staircase in it: each slice
is moved by whole pixels, so that it keeps its values and lies within half a pixel of its place. The planes are those
of the finest run of even slices. A plane that is no slice's own is interpolated between its two neighbours.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnunetv2_alkunet.imaging.geometry import Box, Gap, Grid
from nnunetv2_alkunet.imaging.hounsfield import AIR_HU

_OFF_GRID_VOXELS = 0.2
_SHORTEST_RUN, _AS_FINE = 3, 1.1
_GAP_STEPS, _NEIGHBOURS = 1.5, 3


@dataclass(frozen=True, eq=False)
class Stack:
    """Slices count from 0 along their normal.

    Attributes:
        slice_size_xy: a slice's columns and rows.
        planes: each slice's z index in `grid`, which is fractional if it lies between two planes.
        shifts_xy: the grid's x and y index of each slice's first pixel.
        thickness_mm: of each slice, by its header or by its neighbours' distance, whichever is more.
    """

    grid: Grid
    slice_size_xy: tuple[int, ...]
    planes: np.ndarray
    shifts_xy: np.ndarray
    thickness_mm: np.ndarray
    gaps: tuple[Gap, ...]

    @classmethod
    def of(cls, first: Grid, positions_xyz_mm: np.ndarray, thickness_mm: np.ndarray) -> "Stack":
        """From the lowest slice's grid, and each slice's position and declared thickness, in order."""
        axes, pixel_xy_mm = np.reshape(first.direction, (3, 3)), first.spacing_xyz_mm[:2]
        offsets_mm = np.linalg.solve(axes, (positions_xyz_mm - first.origin_xyz_mm).T).T
        shifts_xy, steps_mm = np.rint(offsets_mm[:, :2] / pixel_xy_mm), np.diff(offsets_mm[:, 2])
        step_mm, anchor_mm = _lattice(offsets_mm[:, 2])
        planes = (offsets_mm[:, 2] - anchor_mm) / step_mm
        planes = np.where(np.abs(planes - np.rint(planes)) <= _OFF_GRID_VOXELS, np.rint(planes), planes)
        lowest, corner_xy = np.rint(planes[0]), shifts_xy.min(0)
        size_xyz = *(first.size_xyz[:2] + np.ptp(shifts_xy, axis=0)), np.rint(planes[-1]) - lowest + 1
        origin_xyz_mm = first.origin_xyz_mm + axes @ (*(corner_xy * pixel_xy_mm), anchor_mm + lowest * step_mm)
        grid = Grid(tuple(map(int, size_xyz)), (*pixel_xy_mm, step_mm), tuple(origin_xyz_mm.tolist()), first.direction)

        is_even = np.array_equal(planes, np.arange(len(planes)))
        usual_mm = np.full(len(steps_mm), step_mm) if is_even else _usual(steps_mm)
        covered_mm = np.maximum(usual_mm, (thickness_mm[1:] + thickness_mm[:-1]) / 2)
        normal, heights_mm = tuple(axes[:, 2].tolist()), positions_xyz_mm @ axes[:, 2]
        gaps = tuple(
            Gap(normal, heights_mm[index] + covered_mm[index] / 2, heights_mm[index + 1] - covered_mm[index] / 2)
            for index in np.flatnonzero(steps_mm > _GAP_STEPS * covered_mm)
        )
        apart_mm = np.minimum(np.r_[usual_mm[0], usual_mm], np.r_[usual_mm, usual_mm[-1]])
        shifts_xy = (shifts_xy - corner_xy).astype(int)
        return cls(grid, first.size_xyz[:2], planes - lowest, shifts_xy, np.maximum(thickness_mm, apart_mm), gaps)

    @property
    def is_even(self) -> bool:
        """Whether the grid's planes are the slices', one for one."""
        return np.array_equal(self.planes, np.arange(len(self.planes)))

    @cached_property
    def slice_of_plane(self) -> np.ndarray:
        """The slice nearest each plane of the grid."""
        return np.ceil(self._between - 0.5).astype(int)

    @cached_property
    def plane_of_slice(self) -> np.ndarray:
        return np.rint(self.planes).astype(int)

    def box_of(self, index: int) -> Box:
        """The voxels of the grid that are this slice's pixels."""
        starts_zyx = int(self.plane_of_slice[index]), *self.shifts_xy[index, ::-1].tolist()
        sizes_zyx = 1, *self.slice_size_xy[::-1]
        return tuple(slice(start, start + size) for start, size in zip(starts_zyx, sizes_zyx, strict=True))

    def lay(self, box: Box, pixels_of: Callable[[int], np.ndarray]) -> np.ndarray:
        """The voxels in `box`, from only the slices that they need. Beyond those is air."""

        def cut(index: int) -> np.ndarray:
            pixels_yx = pixels_of(index)
            block_yx = np.full([axis.stop - axis.start for axis in box[1:]], AIR_HU, pixels_yx.dtype)
            within, own = [], []
            for wanted, held in zip(box[1:], self.box_of(index)[1:], strict=True):
                start = max(wanted.start, held.start)
                stop = max(min(wanted.stop, held.stop), start)
                within.append(slice(start - wanted.start, stop - wanted.start))
                own.append(slice(start - held.start, stop - held.start))
            block_yx[tuple(within)] = pixels_yx[tuple(own)]
            return block_yx

        def plane(between: float) -> np.ndarray:
            below_yx, share = cut(int(between)), between % 1
            if not share:
                return below_yx
            mixed_yx = (1 - share) * below_yx + share * cut(int(between) + 1)
            return (np.rint(mixed_yx) if below_yx.dtype.kind == "i" else mixed_yx).astype(below_yx.dtype)

        return np.stack([plane(between) for between in self._between[box[0]].tolist()])

    @cached_property
    def _between(self) -> np.ndarray:
        """Each plane's fractional index among the slices."""
        return np.interp(np.arange(self.grid.size_xyz[2]), self.planes, np.arange(len(self.planes)))


def _lattice(heights_mm: np.ndarray) -> tuple[float, float]:
    """The distance between the grid's planes, and the height of one of them."""
    steps_mm, mean_mm = np.diff(heights_mm), float(heights_mm[-1] / (len(heights_mm) - 1))
    if np.abs(heights_mm / mean_mm - np.arange(len(heights_mm))).max() <= _OFF_GRID_VOXELS:
        return mean_mm, 0.0
    is_change = np.abs(np.diff(steps_mm)) > 0.9 * _OFF_GRID_VOXELS * np.minimum(steps_mm[1:], steps_mm[:-1])
    runs = np.split(np.arange(len(steps_mm)), np.flatnonzero(is_change) + 1)
    runs = [run for run in runs if len(run) >= min(_SHORTEST_RUN, max(map(len, runs)))]
    finest_mm = min(steps_mm[run].mean() for run in runs)
    run = max((run for run in runs if steps_mm[run].mean() <= _AS_FINE * finest_mm), key=len)
    return float(steps_mm[run].mean()), float(heights_mm[run[0]])


def _usual(steps_mm: np.ndarray) -> np.ndarray:
    """The median round each step. It follows a change of spacing, and passes over a gap."""
    return np.median(sliding_window_view(np.pad(steps_mm, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1), axis=1)
