"""The paper's Figures 7 and 8: chosen cases, with every model's outline and surface side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel import orientations

from nnunetv2_alkunet.evaluation.boxes import Box, occupied_boxes
from nnunetv2_alkunet.evaluation.labels import Region, select
from nnunetv2_alkunet.evaluation.masks import read_case
from nnunetv2_alkunet.evaluation.metrics import DSC
from nnunetv2_alkunet.evaluation.study import Study
from nnunetv2_alkunet.imaging import Grid, Volume, read_as_stored
from nnunetv2_alkunet.imaging.dicom_masks import DICOM_ENDINGS
from nnunetv2_alkunet.imaging.masks import require_same_grid
from nnunetv2_alkunet.imaging.pictures import (
    LUNG_WINDOW_HU,
    PREDICTION_COLOUR,
    REFERENCE_COLOUR,
    slice_picture,
    surface_picture,
)

MIN_FIELD_MM = 32.0
_MARGIN = 1.5
_MAX_SURFACE_SIDE = 96
"""Larger objects are thinned to this many voxels a side, which is as fine as a picture shows."""
_RANKS = {"lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "best": 1.0}


@dataclass(frozen=True)
class Panel:
    caption: str
    slice_png: bytes
    surface_png: bytes


@dataclass(frozen=True)
class Exhibit:
    case: str
    reason: str
    field_mm: float
    panels: Sequence[Panel]


def dice_worst_first(scores: pd.DataFrame) -> pd.DataFrame:
    """One label's DSC with a row a case and a column a model, by rising mean."""
    dice = scores.pivot(index="case", columns="model", values=DSC.key)[list(scores["model"].unique())]
    return dice.loc[dice.mean(axis=1).sort_values(kind="stable").index]


def choose_cases(dice: pd.DataFrame, count: int) -> dict[str, str]:
    """Up to `count` cases and why each is shown: the worst, the most disputed, and some from the rest of the range."""
    dice = dice.dropna(how="all")
    if dice.empty:
        return {}
    others = {dice.index[round(rank * (len(dice) - 1))]: reason for reason, rank in _RANKS.items()}
    spread = dice.max(axis=1) - dice.min(axis=1)
    if spread.max() > 0:
        others = {spread.idxmax(): "the models differ most"} | others
    worst = dice.index[: max(count - len(others), (count + 1) // 2)]
    chosen = {case: "worst" if not rank else f"number {rank + 1} from the bottom" for rank, case in enumerate(worst)}
    return dict(
        list((chosen | {case: reason for case, reason in others.items() if case not in chosen}).items())[:count]
    )


def exhibit(study: Study, region: Region, case: str, reason: str, dice: pd.Series) -> Exhibit:
    """In a case with several nodules, the pictures show the place where the models get the most voxels wrong."""
    files = [model.predictions[case] for model in study.models]
    stored, *predicted = read_case(study.reference.files[case], files, study.scoring)
    volumes = [_upright(volume, stored.grid) for volume in (stored, *predicted)]
    spacing_mm = np.array(volumes[0].grid.spacing_xyz_mm[::-1])
    place = _place(volumes, region, study.scoring.labels.ignore)
    extent_mm = np.array([cut.stop - cut.start for cut in place]) * spacing_mm
    field_mm = max(MIN_FIELD_MM, _MARGIN * extent_mm[1:].max())
    surface_field_mm = max(MIN_FIELD_MM / 2, 0.9 * float(np.linalg.norm(extent_mm)), 1.1 * extent_mm.max())

    solids = [select(volume.voxels_zyx[place], region) for volume in volumes]
    areas = (solids[0] if solids[0].any() else np.sum(solids, axis=0)).sum(axis=(1, 2))
    z = place[0].start + int(areas.argmax())
    y, x = (
        _centred(place[axis], round(field_mm / spacing_mm[axis]), volumes[0].voxels_zyx.shape[axis]) for axis in (1, 2)
    )
    grey, window = _backdrop(study, case, stored, (slice(z, z + 1), y, x))
    step = -(-max(solids[0].shape) // _MAX_SURFACE_SIDE)

    captions = ["Reference", *(f"{model.name}: DSC {DSC.format(dice[model.name])}" for model in study.models)]
    reference_outline = (select(volumes[0].voxels_zyx[z, y, x], region), REFERENCE_COLOUR)
    panels = []
    for index, (caption, volume, solid) in enumerate(zip(captions, volumes, solids, strict=True)):
        colour = PREDICTION_COLOUR if index else REFERENCE_COLOUR
        outlines = [reference_outline] + [(select(volume.voxels_zyx[z, y, x], region), colour)] * (index > 0)
        flat = slice_picture(grey, outlines, spacing_mm[1:].tolist(), window=window)
        thinned = solid[::step, ::step, ::step]
        panels.append(
            Panel(
                caption, flat, surface_picture(thinned, (spacing_mm * step).tolist(), colour, field_mm=surface_field_mm)
            )
        )
    return Exhibit(case, reason, float((x.stop - x.start) * spacing_mm[2]), panels)


def _upright(volume: Volume, grid: Grid) -> Volume:
    """Turned and flipped so that z runs to the head, y to the back and x to the patient's left."""
    if 1 in grid.size_xyz or not np.isfinite(grid.direction).all():
        return volume
    turns = orientations.io_orientation(grid.affine)
    if np.isnan(turns).any():
        return volume
    voxels_xyz = orientations.apply_orientation(volume.voxels_zyx.T, turns)
    return Volume(
        voxels_xyz.T, Grid.at(voxels_xyz.shape, np.take(grid.spacing_xyz_mm, np.argsort(turns[:, 0])).tolist())
    )


def _place(volumes: Sequence[Volume], region: Region, ignore: int | None) -> Box:
    """The tight box round the occupied part with the most wrong voxels, or of equals the most voxels."""
    candidates = []
    for box in occupied_boxes(*(volume.voxels_zyx for volume in volumes)):
        masks = np.stack([select(volume.voxels_zyx[box], region) for volume in volumes])
        if ignore is not None:
            masks &= volumes[0].voxels_zyx[box] != ignore
        if len(indices := np.argwhere(masks.any(axis=0)) + np.array([cut.start for cut in box])):
            tight = tuple(map(slice, indices.min(axis=0).tolist(), (indices.max(axis=0) + 1).tolist()))
            candidates.append(((np.count_nonzero(masks != masks[0]), len(indices)), tight))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _centred(cut: slice, length: int, size: int) -> slice:
    start = max(0, min(size - length, (cut.start + cut.stop - length) // 2))
    return slice(start, min(size, start + length))


def _backdrop(study: Study, case: str, reference: Volume, box: Box) -> tuple[np.ndarray, tuple[float, float]]:
    """The first channel within `box` and its window, or black where the dataset's images are not at hand."""
    file = _image_file(study, case)
    if file is None:
        return np.zeros([cut.stop - cut.start for cut in box[1:]]), (0, 1)
    image = read_as_stored(file)
    require_same_grid(reference, image, by_index=True)
    grey = _upright(image, reference.grid).voxels_zyx[box][0]
    is_ct = str(study.reference.dataset_json.get("channel_names", {}).get("0")).lower() == "ct"
    low, high = np.nanpercentile(grey, [0.5, 99.5])
    return grey, LUNG_WINDOW_HU if is_ct and low < -500 else (low, high)


def _image_file(study: Study, case: str) -> Path | None:
    reference = study.reference
    ending = reference.files[case].name[len(case) :]
    folder = "imagesTs" if reference.folder.absolute().name == "labelsTs" else "imagesTr"
    return (
        None
        if ending.lower() in (".png", ".bmp", *DICOM_ENDINGS)
        else reference.beside(f"{folder}/{case}_0000{ending}")
    )
