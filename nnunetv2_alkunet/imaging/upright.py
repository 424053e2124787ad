"""A scan's own voxels, flipped and reordered so that x, y and z run most nearly to the left, the back and the head."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnunetv2_alkunet.imaging.geometry import Box, Grid
from nnunetv2_alkunet.imaging.lungs import anatomical_order


@dataclass(frozen=True)
class Upright:
    """Nothing is interpolated, so an oblique scan stays oblique."""

    stored: Grid

    @cached_property
    def grid(self) -> Grid:
        stored, axes_xyz = self.stored, [2 - axis for axis in self._order[::-1]]
        first_zyx = np.zeros(3)
        first_zyx[self._order] = [
            (stored.shape_zyx[a] - 1) * (s < 0) for a, s in zip(self._order, self._steps, strict=True)
        ]
        return Grid(
            tuple(stored.size_xyz[axis] for axis in axes_xyz),
            tuple(stored.spacing_xyz_mm[axis] for axis in axes_xyz),
            tuple(stored.to_point_mm(first_zyx[::-1]).tolist()),
            tuple((np.reshape(stored.direction, (3, 3))[:, axes_xyz] * self._steps[::-1]).ravel().tolist()),
        )

    def turned(self, stored_zyx: np.ndarray) -> np.ndarray:
        """A view of a block of stored voxels. Writing into it changes them."""
        return stored_zyx.transpose(self._order)[tuple(slice(None, None, step) for step in self._steps)]

    def box_of(self, stored: Box) -> Box:
        return self._flipped(tuple(stored[axis] for axis in self._order))

    def stored_box(self, box: Box) -> Box:
        return tuple(self._flipped(box)[axis] for axis in np.argsort(self._order))

    def _flipped(self, box: Box) -> Box:
        sides = zip(box, self.grid.shape_zyx, self._steps, strict=True)
        return tuple(side if step > 0 else slice(size - side.stop, size - side.start) for side, size, step in sides)

    @cached_property
    def _order(self) -> list[int]:
        return anatomical_order(self.stored)[0]

    @cached_property
    def _steps(self) -> list[int]:
        along = np.reshape(self.stored.direction, (3, 3))[::-1, ::-1]
        return [1 if along[own, axis] >= 0 else -1 for own, axis in enumerate(self._order)]
