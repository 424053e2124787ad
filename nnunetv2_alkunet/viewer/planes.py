"""A scan as the page sees it: upright voxels, a plane at a time."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Box, Scan, Volume, slice_number
from nnunetv2_alkunet.imaging.upright import Upright
from nnunetv2_alkunet.viewer.finding import packed

AXIAL, THICKEST_SLAB_MM, LARGEST_BRUSH_MM, LONGEST_STROKE = 2, 50, 30, 5000
_LETTERS, _SECOND_LETTER_FROM = ("RL", "AP", "IS"), 0.25


class Planes:
    """The page counts voxels as (x, y, z) of `grid`, and an axis is the index of one of those."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self._upright = scan, Upright(scan.grid)
        self.grid = self._upright.grid
        self._volume: Volume | None = None
        self._lock = Lock()

    @property
    def volume(self) -> Volume:
        """All of the scan in memory."""
        with self._lock:
            self._volume = self._volume or self.scan.read(self.scan.grid.whole)
            return self._volume

    def describe(self) -> dict[str, Any]:
        grid, directions = self.grid, np.reshape(self.grid.direction, (3, 3)).T
        middle_xy = np.subtract(grid.size_xyz[:2], 1) / 2
        return {
            "size": grid.size_xyz,
            "spacing": grid.spacing_xyz_mm,
            "affine": grid.affine[:3].tolist(),
            "letters": [[_letters_for(-each), _letters_for(each)] for each in directions],
            "slices": [slice_number(self.scan, grid.to_point_mm([*middle_xy, z])) for z in range(grid.size_xyz[2])],
        }

    def plane(self, axis: int, index: int, slab_mm: float) -> bytes:
        """HU as little-endian int16, the brightest of a slab. An axial one need not wait for the whole scan."""
        if axis not in range(3) or index not in range(self.grid.size_xyz[axis]) or not 0 <= slab_mm <= THICKEST_SLAB_MM:
            raise AlkunetError("the scan has no such plane.")
        reach, box = int(slab_mm / 2 / self.grid.spacing_xyz_mm[axis]), list(self.grid.whole)
        box[2 - axis] = slice(max(index - reach, 0), min(index + reach + 1, self.grid.size_xyz[axis]))
        source = self._volume or (self.scan if axis == AXIAL else self.volume)
        hu = self._upright.turned(source.read(self._upright.stored_box(tuple(box))).voxels_zyx).max(2 - axis)
        return np.rint(hu.clip(-2000, 30000)).astype("<i2").tobytes()

    def point_mm(self, index_xyz: Sequence[float]) -> np.ndarray:
        """The centre of that voxel."""
        point_xyz_mm = self.grid.to_point_mm(np.rint(np.array(index_xyz, float).reshape(3)))
        if not self.grid.contains(point_xyz_mm):
            raise AlkunetError("that place lies outside the scan.")
        return point_xyz_mm

    def mask(self, box: Box, mask: Volume) -> dict[str, Any]:
        """Its bits count along x first."""
        own = self._upright.box_of(box)[::-1]
        sides = {"start": [int(side.start) for side in own], "stop": [int(side.stop) for side in own]}
        return sides | {"bits": packed(self._upright.turned(mask.voxels_zyx))}

    def stroke(self, path_xyz: Sequence[Sequence[float]], axis: int, radius_mm: float) -> np.ndarray:
        """The flat indices of the scan's voxels that a round brush covers, on its way through one plane."""
        path, spacing = np.array(path_xyz, float).reshape(-1, 3), np.array(self.grid.spacing_xyz_mm)
        if not (0 <= radius_mm <= LARGEST_BRUSH_MM and 0 < len(path) <= LONGEST_STROKE and np.isfinite(path).all()):
            raise AlkunetError("that stroke is too long or too wide.")
        path = path.clip(-0.49, np.subtract(self.grid.size_xyz, 0.51))
        path[:, axis] = np.rint(path[0, axis])
        reach, covered = np.ceil(radius_mm / spacing) * (np.arange(3) != axis), []
        for start, end in zip(path, [*path[1:], path[-1]], strict=True):
            low, high = np.rint(np.minimum(start, end) - reach).clip(0), np.rint(np.maximum(start, end) + reach)
            near = np.indices((np.minimum(high + 1, self.grid.size_xyz) - low).astype(int)).reshape(3, -1).T + low
            offsets_mm, along_mm = (near - start) * spacing, (end - start) * spacing
            shares = (offsets_mm @ along_mm / max(along_mm @ along_mm, 1e-9)).clip(0, 1)
            covered += [
                near[np.linalg.norm(offsets_mm - shares[:, None] * along_mm, axis=1) <= radius_mm],
                np.rint(start)[None],
            ]
        stored_zyx = np.rint(self.scan.grid.to_index_xyz(self.grid.to_point_mm(np.vstack(covered)))).astype(int).T[::-1]
        return np.unique(np.ravel_multi_index(tuple(stored_zyx), self.scan.grid.shape_zyx))


def _letters_for(direction_xyz: np.ndarray) -> str:
    """The patient's side that it points to. An oblique one gets further letters."""
    axes = [axis for axis in np.argsort(-np.abs(direction_xyz)) if abs(direction_xyz[axis]) >= _SECOND_LETTER_FROM]
    return "".join(_LETTERS[axis][int(direction_xyz[axis] > 0)] for axis in axes)
