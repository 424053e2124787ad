"""Counting the nodules that a prediction finds, misses and makes up."""

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging.masks import TOUCHING

COUNTS = ("nodules_found", "nodules_missed", "nodules_false", "nodules_false_touching_ignored")


def count_nodules(reference: np.ndarray, prediction: np.ndarray, ignored: np.ndarray | None) -> np.ndarray:
    """The `COUNTS` of two masks. Voxels that touch, if only at a corner, are one nodule.

    A nodule is found when a predicted component overlaps it. A component that overlaps none is false, unless it lies on
    ignored voxels alone. The last count is of those false ones that lie partly on ignored voxels.
    """
    nodules, nodule_count = ndimage.label(reference, TOUCHING)
    components, _ = ndimage.label(prediction, TOUCHING)
    shared = reference & prediction
    found = len(np.unique(nodules[shared]))
    scored = prediction if ignored is None else prediction & ~ignored
    false = np.setdiff1d(components[scored], components[shared])
    touching = 0 if ignored is None else len(np.intersect1d(false, components[ignored]))
    return np.array([found, nodule_count - found, len(false), touching])
