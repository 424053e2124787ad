"""Further clicks, in or out of a nodule, as the network takes them. Training, scoring and outlining all go by this."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

CHANNELS = 2  # include, exclude
CLICK_HEIGHT, CLICK_VOXELS = 4.0, 1.2  # of the Gaussian that stands for a click
APART_VOXELS = 4


def click_maps(include_zyx: ArrayLike, exclude_zyx: ArrayLike, size_zyx: Sequence[int]) -> np.ndarray:
    """(2, z, y, x), from points (n, 3) in the view's voxels."""
    maps = np.zeros((CHANNELS, *size_zyx), np.float32)
    for channel, points_zyx in zip(maps, (include_zyx, exclude_zyx), strict=True):
        for point_zyx in np.reshape(points_zyx, (-1, 3)):
            np.maximum(channel, CLICK_HEIGHT * bump(point_zyx, CLICK_VOXELS, size_zyx), out=channel)
    return maps


def bump(centre_zyx: ArrayLike, sigma: float, size_zyx: Sequence[int]) -> np.ndarray:
    """A Gaussian of height 1. Its far tail is 0, since numbers too small for float32 slow a processor down."""
    offsets = (np.arange(side) - at for side, at in zip(size_zyx, np.asarray(centre_zyx), strict=True))
    z, y, x = (np.exp(-0.5 * (offset / sigma) ** 2) * (np.abs(offset) < 4 * sigma) for offset in offsets)
    return z[:, None, None] * y[:, None] * x


def simulated_clicks(found_zyx: np.ndarray, true_zyx: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The voxels (n, 3) that someone who knows the truth would include and exclude: each amid the worst error left."""
    errors = np.stack([true_zyx & ~found_zyx, found_zyx & ~true_zyx])
    weights = ndimage.gaussian_filter(errors.astype(np.float32), 1.5, axes=(1, 2, 3)) * errors
    clicks: list[tuple] = []
    while len(clicks) < count and weights.any():
        clicks.append(click := np.unravel_index(weights.argmax(), weights.shape))
        weights[click[0]][tuple(slice(max(at - APART_VOXELS, 0), at + APART_VOXELS + 1) for at in click[1:])] = 0
    rows = np.array(clicks, int).reshape(-1, 4)
    return rows[rows[:, 0] == 0, 1:], rows[rows[:, 0] == 1, 1:]
