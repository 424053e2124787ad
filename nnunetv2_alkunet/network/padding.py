"""Lets a network that halves its input several times take any size."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor


def at_multiple_of(stride: int, network: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
    """Run `network` on `image` padded evenly with zeros to multiples of `stride`, and crop its output back.

    An image that would shrink to a single voxel is padded further, since one voxel has no variance to normalise by.
    """
    size = [int(length) for length in image.shape[2:]]  # plain numbers, also while being traced
    padded = [-(-length // stride) * stride for length in size]
    if max(padded) == stride:
        padded[-1] *= 2
    if padded == size:
        return network(image)
    before = [(new - old) // 2 for new, old in zip(padded, size, strict=True)]
    margins = [margin for axis in (2, 1, 0) for margin in (before[axis], padded[axis] - size[axis] - before[axis])]
    z, y, x = (slice(start, start + length) for start, length in zip(before, size, strict=True))
    return network(F.pad(image, margins))[:, :, z, y, x]
