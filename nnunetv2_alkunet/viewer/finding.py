"""An entry in the viewer's list: an outline, the clicks and strokes that made it, and what a person said of it."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from nnunetv2_alkunet.imaging import Grid, Volume
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.nodule import ACCEPTED, EDITED
from nnunetv2_alkunet.nodules.outlining import Outline

REJECTED = "rejected"
# The cells of a saved row that come from its outline's model. They are kept if that is not the viewer's.
OF_THE_MODEL = ("model", "in_training", "volume_low_mm3", "volume_high_mm3", "quality", "lung_rads", "note")
_NONE = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Finding:
    """`painted` and `erased` are flat indices of the scan's voxels. They outlast further clicks.

    `is_the_models` unless a brush or a file made the outline. One that `is_weak` lies below the detector's threshold.
    `cells` are what it keeps of the row that it was saved in.
    """

    number: int
    clicks: Clicks
    outline: Outline
    verdict: str = ""
    is_edited: bool = False
    is_the_models: bool = True
    is_weak: bool = False
    painted: np.ndarray = field(default_factory=lambda: _NONE)
    erased: np.ndarray = field(default_factory=lambda: _NONE)
    cells: Mapping[str, Any] = field(default_factory=dict)

    @property
    def review(self) -> str:
        return REJECTED if self.verdict == REJECTED else EDITED if self.is_edited else self.verdict

    def edited(self, outline: Outline | None, **changes: Any) -> "Finding":
        """Whoever edits it has accepted it. With no voxel left, it is rejected as it was."""
        if outline is None:
            return replace(self, verdict=REJECTED)
        cells = {name: cell for name, cell in self.cells.items() if name not in OF_THE_MODEL}
        return replace(self, outline=outline, verdict=ACCEPTED, is_edited=True, cells=cells, **changes)

    def to_json(self) -> dict[str, Any]:
        outline = {each.name: getattr(self.outline, each.name) for each in fields(Outline)}
        outline |= {
            "box": [[side.start, side.stop] for side in self.outline.box],
            "mask": packed(self.outline.mask.voxels_zyx),
        }
        clicks = {name: points.tolist() for name, points in vars(self.clicks).items()}
        return vars(self) | {
            "clicks": clicks,
            "outline": outline,
            "painted": self.painted.tolist(),
            "erased": self.erased.tolist(),
        }

    @classmethod
    def from_json(cls, entries: Mapping[str, Any], grid: Grid) -> "Finding":
        clicks, outline = entries["clicks"], entries["outline"]
        box = tuple(slice(*ends) for ends in outline["box"])
        part, bits = grid.part(box), np.unpackbits(np.frombuffer(base64.b64decode(outline["mask"]), np.uint8))
        mask = Volume(bits[: np.prod(part.size_xyz)].reshape(part.shape_zyx) > 0, part)
        read = {
            "clicks": Clicks(
                np.array(clicks["point"]), *(np.reshape(clicks[side], (-1, 3)) for side in ("include", "exclude"))
            ),
            "outline": Outline(**{**outline, "box": box, "mask": mask}),
            **{name: np.array(entries[name], np.int64) for name in ("painted", "erased")},
        }
        return cls(**{**entries, **read})


def packed(mask_zyx: np.ndarray) -> str:
    return base64.b64encode(np.packbits(mask_zyx.ravel()).tobytes()).decode()


def voxels_of(outline: Outline | None, grid: Grid) -> np.ndarray:
    """As flat indices of the scan's."""
    if outline is None:
        return _NONE
    index_zyx = np.argwhere(outline.mask.voxels_zyx) + np.array([side.start for side in outline.box])
    return np.ravel_multi_index(tuple(index_zyx.T), grid.shape_zyx)


def with_voxels(outline: Outline | None, voxels: np.ndarray, grid: Grid) -> Outline | None:
    """The outline with these voxels in place of its own; None if there are none."""
    if not len(voxels):
        return None
    index_zyx = np.column_stack(np.unravel_index(voxels, grid.shape_zyx))
    box = tuple(map(slice, index_zyx.min(0).tolist(), (index_zyx.max(0) + 1).tolist()))
    mask = Volume(np.zeros(grid.part(box).shape_zyx, bool), grid.part(box))
    mask.voxels_zyx[tuple((index_zyx - index_zyx.min(0)).T)] = True
    return replace(outline, box=box, mask=mask) if outline else Outline(box, mask)
