"""How tensors of shape (batch, channels, z, y, x) are stored."""

import math

import torch
from torch import Tensor

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8  # floats in a vector
RUN = 128  # floats side by side, from which an elementwise loop runs at full speed


def stored(x: Tensor) -> Tensor:
    """x, contiguous. Unlike with `contiguous`, its gradient is so too, and axes of length 1 get their true strides."""
    return x.reshape(-1).view(x.shape)


def channels_last(x: Tensor) -> Tensor:
    return stored(x.movedim(1, -1)).movedim(-1, 1)


def as_runs(x: Tensor) -> Tensor:
    """(batch, runs, the channels of several voxels), so that a loop over the last axis is long."""
    batch, channels, *size = x.shape
    voxels = math.gcd(math.prod(size), 2 ** (RUN // channels).bit_length())
    return x.movedim(1, -1).contiguous().view(batch, -1, voxels * channels)


def from_runs(runs: Tensor, like: Tensor) -> Tensor:
    return runs.view(len(like), *like.shape[2:], -1).movedim(-1, 1)


def column_sums(gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Over the rows of two matrices, in one pass: gradient · (x − mean) · scale, and the gradient alone."""
    arguments = gradient, x, None, None, None, mean, scale, True, 0, [False, True, True]
    return torch.ops.aten.native_batch_norm_backward.default(*arguments)[1:]
