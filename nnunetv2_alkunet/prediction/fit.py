"""Whether an image is of the kind that a model was trained on. On any other it marks nonsense, and looks sure."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import AIR_HU, Grid, Volume, require_hounsfield
from nnunetv2_alkunet.prediction.models import TrainedModel

_DENSE_HU = -200
_MOST_TIMES_A_CROP, _MOST_TIMES_THE_MEDIAN = 2, 3
_MOST_DENSE_ML = 600  # more than the vessels of two lungs and a mass
_MOST_DENSE_RIM_SHARE, _MOST_WITH_NOTHING_BLANK = 0.3, 0.1
_ANYWAY = "--any-image predicts it all the same"


def require_units(image: np.ndarray, files: Sequence[Path], model: TrainedModel) -> None:
    """Each CT channel must be in HU if the model has learnt lung. Other organs' crops give too little to tell by."""
    for channel, window in enumerate(model.ct_windows):
        if window and (window["percentile_00_5"] < _DENSE_HU or model.conversion):
            volume = Volume(image[channel], Grid(image.shape[:0:-1], (1.0, 1.0, 1.0)))
            require_hounsfield(volume, files[min(channel, len(files) - 1)])


def require_fit(image: np.ndarray, spacing_mm: Sequence[float], file: Path, model: TrainedModel) -> None:
    """Refuse a whole scan for a model of crops, and an unmasked image for a model of masked lungs."""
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
    if model.conversion.get("lung_masks") and _shows_chest_wall(image[0], math.prod(spacing_mm)):
        raise AlkunetError(
            f"{file} shows tissue outside the lungs, and the model was trained with all of that blanked. Set it to "
            f"{AIR_HU} HU, as alkunet convert --lung-masks does, or use a model trained without lung masks; {_ANYWAY}"
        )


def _shows_chest_wall(hu_zyx: np.ndarray, voxel_mm3: float) -> bool:
    """A crop from deep within a lung is the same with and without the mask, and passes."""
    if np.count_nonzero(hu_zyx > _DENSE_HU) * voxel_mm3 > 1000 * _MOST_DENSE_ML:
        return True
    rim = np.concatenate([hu_zyx.take([0, -1], axis).ravel() for axis in range(3)])
    dense_share = np.mean(rim > _DENSE_HU)
    if _MOST_WITH_NOTHING_BLANK < dense_share <= _MOST_DENSE_RIM_SHARE:
        return not ndimage.binary_erosion(hu_zyx == AIR_HU, np.ones((3, 3, 3))).any()
    return bool(dense_share > _MOST_DENSE_RIM_SHARE)
