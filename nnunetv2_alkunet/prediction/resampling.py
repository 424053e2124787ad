"""nnU-Net's default resampling as three matrix products, which is the same function in a small part of the time.

Its splines are separable and linear. So what it does along an axis is a matrix, found by resampling the identity.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from nnunetv2.configuration import ANISO_THRESHOLD
from nnunetv2.preprocessing.resampling import default_resampling
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager
from skimage.transform import resize
from torch import Tensor

_NEGLIGIBLE = 1e-9  # a spline's far weights would be denormal numbers, which are slow


class QuickConfiguration(ConfigurationManager):
    """For prediction only. Plans that name another resampling function keep it."""

    @property
    def resampling_fn_data(self) -> Callable:
        return self._quick("resampling_fn_data")

    @property
    def resampling_fn_probabilities(self) -> Callable:
        return self._quick("resampling_fn_probabilities")

    @property
    def resampling_fn_seg(self) -> Callable:
        """Without labels, all that nnU-Net resamples here is a mask that prediction never reads."""
        return lambda mask, *_: mask

    def _quick(self, key: str) -> Callable:
        keywords = dict(self.configuration[f"{key}_kwargs"])
        is_default = self.configuration[key] == default_resampling.resample_data_or_seg_to_shape.__name__
        return partial(resampled, **keywords) if is_default and not keywords.get("is_seg") else getattr(super(), key)


def resampled(
    channels: np.ndarray | Tensor,
    new_shape: Sequence[int],
    spacing: Sequence[float],
    new_spacing: Sequence[float],
    *,
    order: int = 3,
    order_z: int = 0,
    force_separate_z: bool | None = False,
    separate_z_anisotropy_threshold: float = ANISO_THRESHOLD,
    **_: Any,
) -> np.ndarray:
    """As `resample_data_or_seg_to_shape` for images and logits, (channels, z, y, x)."""
    values = torch.as_tensor(channels)
    if values.shape[1:] == tuple(new_shape):
        return values.numpy()
    is_apart, coarse_axis = default_resampling.determine_do_sep_z_and_axis(
        force_separate_z, spacing, new_spacing, separate_z_anisotropy_threshold
    )
    # An axis that is much coarser than the others comes last, with its own order. Before it, each slice is on its own.
    axes = [axis for axis in range(3) if not is_apart or axis != coarse_axis]
    result = torch.empty(len(values), *new_shape)
    for volume, target in zip(values, result, strict=True):
        low, high = volume.amin(axes, keepdim=True), volume.amax(axes, keepdim=True)
        for axis in sorted(axes, key=lambda axis: new_shape[axis] / volume.shape[axis]):
            volume = _along(volume, axis, _spline(volume.shape[axis], int(new_shape[axis]), order))
        volume = volume.clamp_(low, high)  # scikit-image cuts off a spline's overshoot
        if is_apart:
            volume = _along(
                volume, coarse_axis, _across_slices(volume.shape[coarse_axis], int(new_shape[coarse_axis]), order_z)
            )
        target.copy_(volume)
    return result.numpy()


def _along(volume: Tensor, axis: int, matrix: Tensor) -> Tensor:
    if axis == 0:
        return (matrix @ volume.flatten(1)).unflatten(1, volume.shape[1:])
    return matrix @ volume if axis == 1 else volume @ matrix.T


@lru_cache(maxsize=32)
def _spline(length: int, new_length: int, order: int) -> Tensor:
    return _as_matrix(resize(np.eye(length), (new_length, length), order, mode="edge", clip=False, anti_aliasing=False))


@lru_cache(maxsize=32)
def _across_slices(length: int, new_length: int, order: int) -> Tensor:
    identity, shape = np.eye(length)[None, :, :, None], (new_length, length, 1)
    options = {"axis": 0, "order": 0, "do_separate_z": True, "order_z": order}
    return _as_matrix(default_resampling.resample_data_or_seg(identity, shape, **options)[0, :, :, 0])


def _as_matrix(weights: np.ndarray) -> Tensor:
    return torch.from_numpy(np.where(np.abs(weights) < _NEGLIGIBLE, 0, weights).astype(np.float32))
