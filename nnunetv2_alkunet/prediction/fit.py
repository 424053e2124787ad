"""Whether an image is of the kind that a model was trained on. On any other it marks nonsense, and looks sure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Grid, Volume, require_hounsfield
from nnunetv2_alkunet.imaging.lungs import blank, lungs_to_keep
from nnunetv2_alkunet.prediction.models import TrainedModel

_DENSE_HU = -200
_MOST_TIMES_A_CROP, _MOST_TIMES_THE_MEDIAN = 2, 3
_ANYWAY = "--any-image predicts it all the same"


def require_units(image: np.ndarray, files: Sequence[Path], model: TrainedModel) -> None:
    """Each CT channel must be in HU if the model has learnt lung. Other organs' crops give too little to tell by."""
    for channel, window in enumerate(model.ct_windows):
        if window and (window["percentile_00_5"] < _DENSE_HU or model.conversion):
            volume = Volume(image[channel], Grid(image.shape[:0:-1], (1.0, 1.0, 1.0)))
            require_hounsfield(volume, files[min(channel, len(files) - 1)])


def require_fit(image: np.ndarray, spacing_mm: Sequence[float], file: Path, model: TrainedModel) -> None:
    """Refuse a whole scan for a model of crops."""
    extent_mm, trained_mm = np.sort(np.multiply(image.shape[1:], spacing_mm)), np.sort(model.usual_extent_mm)
    most = _MOST_TIMES_A_CROP if model.conversion else _MOST_TIMES_THE_MEDIAN
    is_flat = 1 in image.shape[1:]
    if not is_flat and not model.conversion.get("whole_scans") and np.sum(extent_mm > most * trained_mm) >= 2:
        sizes = (" × ".join(f"{mm:.0f}" for mm in each[::-1]) for each in (extent_mm, trained_mm))
        raise AlkunetError(
            "{} spans {} mm, and the model was trained on crops of {} mm: on a whole scan it marks vessels and air. "
            "Use alkunet export and then alkunet segment --model with a point for each nodule, or train on a dataset "
            "converted with --whole-scans; {}".format(file, *sizes, _ANYWAY)
        )


def masked_as_trained(
    image: np.ndarray, properties: Mapping[str, Any], file: Path, model: TrainedModel, *, any_image: bool
) -> np.ndarray:
    """For a model of masked lungs, a copy with all but the lungs blanked. `properties` come from nnU-Net's reader."""
    if not model.conversion.get("lung_masks"):
        return image
    grid = Grid.at(image.shape[:0:-1], properties["spacing"][::-1])
    if len(direction := properties.get("sitk_stuff", {}).get("direction", ())) == len(grid.direction):
        grid = replace(grid, direction=tuple(direction))
    try:
        lungs = lungs_to_keep(Volume(image[0], grid), file)
    except AlkunetError:
        if not any_image:
            raise
        lungs = None
    if lungs:
        image = image.copy()
        blank(Volume(image[0], grid), lungs)
    return image
