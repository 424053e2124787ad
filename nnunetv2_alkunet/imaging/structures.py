"""The named parts of a DICOM-SEG, an RTSTRUCT or a segmentation of 3D Slicer, and which of them are meant."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Scan

Names = str | Sequence[str] | None
"""One structure's name or several, in any letter case. `*` is any text."""

Drawn = tuple[Box, np.ndarray]
"""A box of a scan's grid, and which of its voxels are marked."""

_NODULE = re.compile(r"nodule[\W_]*\d*", re.IGNORECASE)


class Shape(Protocol):
    """Where a structure lies in the patient. Its voxels are decoded only once it is chosen."""

    @property
    def grid(self) -> Grid | None:
        """The voxels that its file holds. Contours have none."""

    @property
    def points_mm(self) -> np.ndarray:
        """Points whose bounding box holds it, (n, 3)."""

    def draw(self, scan: Scan | Grid) -> Drawn | None:
        """None if it is empty."""


@dataclass(frozen=True, eq=False)
class Structure:
    """`value` is its number in `file`. `is_plain` if the file says that it is a nodule, or gives it no name."""

    file: Path
    value: int
    name: str
    shape: Shape
    is_plain: bool = False

    @property
    def is_named_nodule(self) -> bool:
        return bool(_NODULE.fullmatch(self.name))


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def are_all_nodules(structures: Sequence[Structure]) -> bool:
    return all(each.is_plain or each.is_named_nodule for each in structures)


def named(structures: Sequence[Structure], names: Names) -> list[Structure]:
    patterns = [_spelled(name).replace("[", "[[]") for name in as_names(names)]
    return [each for each in structures if any(fnmatchcase(_spelled(each.name), pattern) for pattern in patterns)]


def choose(structures: Sequence[Structure], names: Names) -> list[Structure]:
    """Those with any of the `names`. With none given, all of them, unless one of several might be an organ."""
    if names and structures and not (chosen := named(structures, names)):
        raise AlkunetError(
            f"{_holder(structures)} no structure named {' or '.join(map(repr, as_names(names)))}, but "
            f"{_listed(structures)}. Give --structure one of them."
        )
    if not names and len(structures) > 1 and not are_all_nodules(structures):
        raise AlkunetError(
            f"{_holder(structures)} {len(structures)} structures: {_listed(structures)}. Name the nodules with "
            "--structure, once for each or as in 'GTV*'."
        )
    return chosen if names and structures else list(structures)


def tight_box(voxels_zyx: np.ndarray) -> Box | None:
    """Round what is marked, in an array of any rank."""
    axes = range(voxels_zyx.ndim)
    marked = [np.flatnonzero(voxels_zyx.any(tuple(other for other in axes if other != axis))) for axis in axes]
    return tuple(slice(int(each[0]), int(each[-1]) + 1) for each in marked) if len(marked[0]) else None


def _spelled(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _holder(structures: Sequence[Structure]) -> str:
    first, *others = dict.fromkeys(each.file for each in structures)
    return f"{first} and {len(others)} more of the same scan hold" if others else f"{first} holds"


def _listed(structures: Sequence[Structure]) -> str:
    return ", ".join(dict.fromkeys(repr(each.name) for each in structures))
