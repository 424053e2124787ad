"""A mask's nodules as LUNA16 lists them: each a centre, and the diameter of a ball of its volume."""

from typing import Any

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging.masks import TOUCHING


def ball_diameter(volume: Any) -> Any:
    return (6 * volume / np.pi) ** (1 / 3)


def balls_in(mask_zyx: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each connected piece, in voxels: centres (n, 3) in (z, y, x) order, and diameters."""
    pieces_zyx, _ = ndimage.label(mask_zyx, TOUCHING)
    voxels = list(ndimage.value_indices(pieces_zyx, ignore_value=0).values())
    centres_zyx = np.array([np.mean(indices, axis=1) for indices in voxels]).reshape(-1, 3)
    return centres_zyx, ball_diameter(np.array([len(indices[0]) for indices in voxels]))
