"""A scan with its nodules as masks: what every source is turned into before cases are written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from dataset_conversion.lidc_xml import RATINGS
from nnunetv2_alkunet.imaging import Box, Scan, Volume


@dataclass(frozen=True, eq=False)
class ReferenceNodule:
    """One nodule on its scan's own grid. All its masks are boolean and cover `box`.

    `reader_masks` is keyed by reading session. Each of `ratings` joins the readers' values in that order: `4|4|5|3`.
    """

    box: Box
    mask: Volume
    reader_masks: dict[int, Volume] = field(default_factory=dict)
    ratings: tuple[str, ...] = ("",) * len(RATINGS)

    @property
    def readers(self) -> int:
        return len(self.reader_masks)

    @property
    def volume_mm3(self) -> float:
        return self.mask.marked_mm3()

    @property
    def marked_zyx(self) -> np.ndarray:
        """The voxels that anyone marked."""
        return np.any([mask.voxels_zyx for mask in (self.mask, *self.reader_masks.values())], axis=0)

    @cached_property
    def centre_xyz_mm(self) -> np.ndarray:
        """The mask's centroid, or the middle of the box where the mask is empty."""
        grid, voxels_zyx = self.mask.grid, self.mask.voxels_zyx
        if not voxels_zyx.any():
            return grid.corners_mm().mean(axis=0)
        return grid.to_point_mm(np.argwhere(voxels_zyx).mean(axis=0)[::-1])


@dataclass(frozen=True)
class LabelledScan:
    """A scan and what to make of its nodules.

    Attributes:
        nodules: all of them. A nodule's place here is its number, so settings never change a case's name.
        labelled: those that count as nodules. In a whole scan the rest get the ignore label.
        cropped: those of `labelled` that each get a crop.
        problems: faults that spoil one nodule, but not the scan's others.
        notes: what was left out on purpose.
        file: the scan's, if its cases should be placed as its header places it.
        marks_xyz_mm: findings that nobody outlined. For a detector they count neither way.
    """

    scan: Scan
    patient: str
    series_uid: str
    nodules: Sequence[ReferenceNodule]
    labelled: Sequence[ReferenceNodule]
    cropped: Sequence[ReferenceNodule]
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()
    file: Path | None = None
    marks_xyz_mm: Sequence[np.ndarray] = ()


def from_feet_to_head(nodules: Iterable[ReferenceNodule]) -> list[ReferenceNodule]:
    """In order of their boxes' middles, which neither the consensus nor the order of storage moves."""
    return sorted(nodules, key=lambda nodule: tuple(nodule.mask.grid.corners_mm().mean(axis=0).round(2)[::-1]))
