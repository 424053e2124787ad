"""What a person gives for one nodule: a point on it, and corrections."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Grid
from nnunetv2_alkunet.imaging.geometry import as_points

MOST_CORRECTIONS, FARTHEST_MM = 50, 100


@dataclass(frozen=True, eq=False)
class Clicks:
    """The point on a nodule, and corrections (n, 3): points that are in it, and points that are not. All in LPS mm."""

    point: np.ndarray
    include: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    exclude: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))

    @property
    def corrections(self) -> list[tuple[np.ndarray, bool]]:
        """Each with whether it is in the nodule."""
        return [(point, True) for point in self.include] + [(point, False) for point in self.exclude]

    def require_consistent(self, grid: Grid) -> None:
        def named(point: np.ndarray) -> str:
            return f"({', '.join(f'{mm:.1f}' for mm in point)})"

        if len(self.corrections) > MOST_CORRECTIONS:
            raise AlkunetError(f"the point {named(self.point)} has over {MOST_CORRECTIONS} corrections. Keep fewer.")
        for point, _ in self.corrections:
            if np.linalg.norm(point - self.point) > FARTHEST_MM:
                raise AlkunetError(
                    f"the correction {named(point)} lies over {FARTHEST_MM} mm from its point {named(self.point)}. "
                    "Give it to the point on the nodule that it corrects."
                )
        included = {grid.voxel_at(point) for point in self.include}
        if both := [point for point in self.exclude if grid.voxel_at(point) in included]:
            raise AlkunetError(f"the voxel at {named(both[0])} is both included and excluded. Keep one of the two.")


def clicks_of(
    points_xyz_mm: np.ndarray, include: Sequence[ArrayLike] | None, exclude: Sequence[ArrayLike] | None
) -> list[Clicks]:
    """`include` and `exclude` have an entry for each point: no points, one, or several."""
    sides = []
    for name, entries in (("include", include), ("exclude", exclude)):
        entries = [()] * len(points_xyz_mm) if entries is None else entries
        if len(entries) != len(points_xyz_mm):
            raise AlkunetError(f"{name} needs a list of points for each of the {len(points_xyz_mm)} points.")
        is_empty = [each is None or (hasattr(each, "__len__") and not len(each)) for each in entries]  # type: ignore[arg-type]
        sides.append(
            [
                np.empty((0, 3)) if empty else as_points(each, f"the points to {name}")
                for each, empty in zip(entries, is_empty, strict=True)
            ]
        )
    return [Clicks(*each) for each in zip(points_xyz_mm, *sides, strict=True)]
