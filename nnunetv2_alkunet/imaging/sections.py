"""A structure that is given slice by slice, as contours or as frames, laid on a scan by patient coordinates.

Each voxel takes what was drawn on the slice nearest to its centre. So where the grid's planes are the slices, nothing
is interpolated; and a tilted or uneven series, whose grid has other planes, gets a mask without stripes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.dicom import DicomSeries
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Scan
from nnunetv2_alkunet.imaging.structures import Drawn

_OFF_SLICE = 0.25  # of the distance to the next
_OVERHANG_VOXELS, _SAME_SLICE_MM, _SPARSEST_STEP = 1.5, 0.01, 5
_TIE_BREAK_XYZ_MM = np.array([1.1e-3, 1.7e-3, -2.3e-3])  # for a voxel on an outline, and more than files round by


class Frame(NamedTuple):
    """Marked pixels, on a grid of one slice."""

    pixels_yx: np.ndarray
    grid: Grid

    @property
    def points_mm(self) -> np.ndarray:
        rows, columns = self.pixels_yx.shape
        return self.grid.to_point_mm([(x - 0.5, y - 0.5, 0) for x in (0, columns) for y in (0, rows)])

    def add_to(self, marked: np.ndarray, points_mm: np.ndarray, _axes: np.ndarray) -> None:
        x, y, _ = np.rint(self.grid.to_index_xyz(points_mm)).astype(int).T
        rows, columns = self.pixels_yx.shape
        marked |= np.pad(self.pixels_yx, 1)[y.clip(-1, rows) + 1, x.clip(-1, columns) + 1]


class Contour(NamedTuple):
    """A closed polygon. One that lies inside another is a hole."""

    points_mm: np.ndarray

    def add_to(self, marked: np.ndarray, points_mm: np.ndarray, axes: np.ndarray) -> None:
        """By counting the edges crossed along each row, which for an organ is far quicker than a test of each voxel."""
        (u, v), (from_u, from_v) = axes @ points_mm.T, axes @ self.points_mm.T
        to_u, to_v = np.roll(from_u, -1), np.roll(from_v, -1)
        near = np.flatnonzero((v >= from_v.min()) & (v <= from_v.max()) & (u >= from_u.min()) & (u <= from_u.max()))
        near = near[np.argsort(v[near], kind="stable")]
        for row in np.split(near, np.flatnonzero(np.diff(v[near]) > 1e-9) + 1) if len(near) else ():
            edges = (from_v <= v[row[0]]) != (to_v <= v[row[0]])
            shares = (v[row[0]] - from_v[edges]) / (to_v - from_v)[edges]
            crossings = np.sort(from_u[edges] + shares * (to_u - from_u)[edges])
            marked[row] ^= np.searchsorted(crossings, u[row]) % 2 == 1


Section = Frame | Contour


@dataclass(frozen=True)
class _Slices:
    """Parallel planes, by their heights along `normal` in rising order."""

    normal: np.ndarray
    heights_mm: np.ndarray

    @cached_property
    def gaps_mm(self) -> np.ndarray:
        """To the plane below and to the one above, (n, 2). An outer plane has its one gap twice."""
        gaps_mm = np.pad(np.diff(self.heights_mm), 1, "edge")
        return np.column_stack([gaps_mm[:-1], gaps_mm[1:]])

    def index_of(self, section: Section) -> int | None:
        heights_mm = section.points_mm @ self.normal
        index = int(np.abs(self.heights_mm - heights_mm.mean()).argmin())
        is_on = np.abs(heights_mm - self.heights_mm[index]).max() < _OFF_SLICE * self.gaps_mm[index].min()
        return index if is_on else None

    def slab_mm(self, index: int) -> np.ndarray:
        """From halfway to the plane below to halfway to the one above, but not far into a gap."""
        return self.heights_mm[index] + np.minimum(self.gaps_mm[index] / 2, self.gaps_mm[index].min()) * (-1, 1)


@dataclass(frozen=True)
class Sections:
    """A `Shape`. `patient` and `series_uids` say what it was drawn on."""

    file: Path
    name: str
    read: Callable[[], Sequence[Section]]
    patient: str
    series_uids: frozenset[str]
    grid: Grid | None = None

    @cached_property
    def sections(self) -> Sequence[Section]:
        return self.read()

    @cached_property
    def points_mm(self) -> np.ndarray:
        return np.vstack([np.empty((0, 3)), *(section.points_mm for section in self.sections)])

    def draw(self, scan: Scan | Grid) -> Drawn | None:
        if isinstance(scan, DicomSeries) and scan.uid not in self.series_uids:
            self._require_patient(scan.patient)
        if not self.sections:
            return None
        grid = scan if isinstance(scan, Grid) else scan.grid
        slices, on_slice = self._by_slice(scan, grid)
        slabs = {index: slices.slab_mm(index) for index in on_slice}
        boxes = {index: _box_round(own, slices.normal, slabs[index], grid) for index, own in on_slice.items()}
        box = tuple(
            slice(min(axis.start for axis in axes), max(axis.stop for axis in axes))
            for axes in zip(*boxes.values(), strict=True)
        )
        voxels_zyx, axes = np.zeros(grid.part(box).shape_zyx, bool), _axes_in_plane(slices.normal, grid)
        for index, own in on_slice.items():
            index_zyx = np.mgrid[boxes[index]].reshape(3, -1).T
            points_mm = grid.to_point_mm(index_zyx[:, ::-1]) + _TIE_BREAK_XYZ_MM
            within = np.searchsorted(slabs[index], points_mm @ slices.normal) == 1
            marked, points_mm = np.zeros(np.count_nonzero(within), bool), points_mm[within]
            for section in own:
                section.add_to(marked, points_mm, axes)
            voxels_zyx[tuple((index_zyx[within][marked] - [axis.start for axis in box]).T)] = True
        return (box, voxels_zyx) if voxels_zyx.any() else None

    def _require_patient(self, patient: str) -> None:
        if self.patient and patient and self.patient.casefold() != patient.casefold():
            raise AlkunetError(f"{self.file} is of another patient ID and series than its scan. Check the pair.")

    def _by_slice(self, scan: Scan | Grid, grid: Grid) -> tuple[_Slices, dict[int, list[Section]]]:
        beyond = np.abs(grid.to_index_xyz(self.points_mm) - (np.array(grid.size_xyz) - 1) / 2) * 2 + 1 - grid.size_xyz
        if beyond.max() > 2 * _OVERHANG_VOXELS:
            raise self._refusal(f"reaches beyond its scan, which has {grid}", "Check that it was drawn on this scan")
        for slices in _stacks(scan, grid):
            on_slice: dict[int, list[Section]] = defaultdict(list)
            for section in self.sections:
                if (index := slices.index_of(section)) is None:
                    break
                on_slice[index].append(section)
            else:
                steps = np.diff(sorted(on_slice))
                if repeated := [a for a, b in pairwise(steps) if 1 < a == b <= _SPARSEST_STEP]:
                    raise self._refusal(
                        f"is drawn on only one in {repeated[0]} slices of its scan",
                        "Interpolate between them, or give the DICOM series that it was drawn on",
                    )
                return slices, on_slice
        raise self._refusal(
            f"does not lie on the slices of its scan, which has {grid}", "Give the DICOM series that it was drawn on"
        )

    def _refusal(self, cause: str, fix: str) -> AlkunetError:
        return AlkunetError(f"{self.file}: {self.name!r} {cause}. {fix}.")


def _stacks(scan: Scan | Grid, grid: Grid) -> Iterator[_Slices]:
    """What may have been drawn on: a series' own slices, and the planes across each axis of the grid."""
    if isinstance(scan, DicomSeries):
        normal = np.array(grid.direction[2::3])
        heights_mm = np.sort(np.array([header.position_xyz_mm for header in scan.slices]) @ normal)
        yield _Slices(normal, heights_mm[np.diff(heights_mm, prepend=-np.inf) > _SAME_SLICE_MM])
    for axis in (2, 1, 0):
        normal = np.reshape(grid.direction, (3, 3))[:, axis]
        steps = np.arange(max(grid.size_xyz[axis], 2))
        yield _Slices(normal, normal @ grid.origin_xyz_mm + steps * grid.spacing_xyz_mm[axis])


def _box_round(sections: Sequence[Section], normal: np.ndarray, slab_mm: np.ndarray, grid: Grid) -> Box:
    points_mm = np.vstack([section.points_mm for section in sections])
    faces_mm = np.vstack([points_mm + np.outer(height_mm - points_mm @ normal, normal) for height_mm in slab_mm])
    index_zyx = grid.to_index_xyz(faces_mm - _TIE_BREAK_XYZ_MM)[:, ::-1]
    ends = np.clip([np.ceil(index_zyx.min(0)), np.floor(index_zyx.max(0)) + 1], 0, grid.shape_zyx)
    return tuple(slice(int(start), int(stop)) for start, stop in ends.T)


def _axes_in_plane(normal: np.ndarray, grid: Grid) -> np.ndarray:
    """Two at right angles. The first runs along the grid's rows, or as near as it can."""
    along = min(np.reshape(grid.direction, (3, 3)).T, key=lambda axis: abs(axis @ normal))
    across = np.cross(normal, along)
    return np.array([np.cross(across, normal), across])
