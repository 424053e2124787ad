"""Scoring a model on nodule crops as `segment` runs it, on the grids of the scans that they were cut from."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation.overlap import dice_sen_ppv
from nnunetv2_alkunet.export.training_data import TrainingData
from nnunetv2_alkunet.imaging import Grid, Volume, read_volume
from nnunetv2_alkunet.nodules.card import THICK_MM
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.nodules.outlining import LEAST_CONFIDENCE, Outline, put_back
from nnunetv2_alkunet.nodules.paired import central_point
from nnunetv2_alkunet.nodules.proposing import propose
from nnunetv2_alkunet.nodules.quality import signs_of

Row = dict[str, Any]
THICK_VOLUME, SIGN = "thick_volume_mm3", "sign_"


@dataclass(frozen=True, eq=False)
class Crop:
    """A case's CT and its boolean `label`. `reference` is that on its scan's grid, if the dataset has it."""

    case: str
    image: Volume
    label: Volume
    reference: Volume
    reference_mm3: float
    slice_mm: float

    @classmethod
    def read(cls, data: TrainingData, case: str) -> "Crop":
        image, labels = map(read_volume, data.files_of(case))
        reference = label = Volume(
            labels.voxels_zyx == 1 if data.has_ignore_label else labels.voxels_zyx > 0, labels.grid
        )
        if not label.voxels_zyx.any():
            raise AlkunetError(f"{data.folder}: case {case} has no nodule to click on. Cross-validate on nodule crops.")
        volume_mm3 = data.volume_mm3(case, label)
        if (file := data.native_file(case)).is_file():
            own = read_volume(file)
            reference = Volume(own.voxels_zyx > 0, own.grid).with_margin(
                np.ptp(image.grid.corners_mm(), axis=0).max() / 2
            )
            volume_mm3 = round(reference.marked_mm3(), 1)
        return cls(case, image, label, reference, volume_mm3, data.slice_mm(case, label))

    @cached_property
    def central_point(self) -> np.ndarray:
        return central_point(self.reference)

    @cached_property
    def thickened(self) -> Volume | None:
        return thickened(self.image, zlib.crc32(self.case.encode()))


def score_crop(model: ExportedModel, crop: Crop) -> Row:
    """By a click at its centre, as it is and in thick slices."""
    row, clicks = {"reference_mm3": crop.reference_mm3, "slice_mm": crop.slice_mm}, Clicks(crop.central_point)
    outline, signs = _outlined(model, crop.image, clicks, crop.reference.grid)
    row = scores_of(outline, crop.reference) | row | signs
    if thick := crop.thickened:
        outline, signs = _outlined(model, thick, clicks, thick.grid)
        row |= {THICK_VOLUME: volume_of(outline), **{f"thick_{name}": sign for name, sign in signs.items()}}
    return row


def _outlined(model: ExportedModel, image: Volume, clicks: Clicks, grid: Grid) -> tuple[Outline | None, Row]:
    if not (proposal := propose(model, image, clicks, LEAST_CONFIDENCE)):
        return None, {}
    return put_back(model, proposal, grid, clicks), {
        SIGN + name: round(float(sign), 4) for name, sign in signs_of(proposal).items()
    }


def signs_in(row: Row, start: str = SIGN) -> dict[str, float]:
    return {name.removeprefix(start): sign for name, sign in row.items() if name.startswith(start)}


def scores_of(outline: Outline | None, reference: Volume) -> Row:
    return {
        **{name: round(score, 4) for name, score in overlap_with(outline, reference.voxels_zyx).items()},
        "confidence": round(outline.confidence, 4) if outline and outline.confidence is not None else None,
        "volume_mm3": volume_of(outline),
    }


def volume_of(outline: Outline | None) -> float:
    return round(outline.mask.marked_mm3(), 1) if outline else 0.0


def overlap_with(outline: Outline | None, reference_zyx: np.ndarray) -> dict[str, float]:
    """DSC, sensitivity and PPV against a mask of the whole scan. Finding nothing scores 0."""
    found = int(outline.mask.voxels_zyx.sum()) if outline else 0
    shared = int(reference_zyx[outline.box][outline.mask.voxels_zyx].sum()) if outline else 0
    return dice_sen_ppv(shared, found - shared, int(reference_zyx.sum()) - shared)


def thickened(image: Volume, phase: int) -> Volume | None:
    """The crop's slices averaged to `THICK_MM`, from slice `phase` on; None if they do not add up to that."""
    grid, step_mm = image.grid, image.grid.spacing_xyz_mm[2]
    count = round(THICK_MM / step_mm)
    if not math.isclose(count * step_mm, THICK_MM, rel_tol=0.02) or grid.size_xyz[2] < 3 * count:
        return None
    first = phase % count
    depth = (grid.size_xyz[2] - first) // count
    hu_zyx = image.voxels_zyx[first : first + depth * count].reshape(depth, count, *grid.shape_zyx[1:]).mean(1)
    origin_xyz_mm = tuple(grid.to_point_mm([0, 0, first + (count - 1) / 2]).tolist())
    thick = Grid(
        (*grid.size_xyz[:2], depth), (*grid.spacing_xyz_mm[:2], count * step_mm), origin_xyz_mm, grid.direction
    )
    return Volume(hu_zyx, thick)
