"""Convolutions of few channels a group, as 2-D ones that take each whole row along x as their channels."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.network.cpu.layout import channels_last, stored

LONGEST_ROW = 48  # the work a voxel grows with the row


def convolve_by_rows(x: Tensor, layer: nn.Conv3d) -> Tensor:
    """`layer`, which keeps the size, applied to x. The result is stored channels-first."""
    if x.shape[-1] > LONGEST_ROW:
        return stored(layer(channels_last(x)))
    assert layer.bias is not None
    (depth, height, width), side, dilation = x.shape[2:], layer.kernel_size[0], layer.dilation[0]
    # Taps that reach past the far edge from every voxel see only zeros.
    z, y = (min(side // 2, (length - 1) // dilation) for length in (depth, height))
    taps = layer.weight[:, :, side // 2 - z : side // 2 + z + 1, side // 2 - y : side // 2 + y + 1]
    weight = torch.einsum("oizyk,kpq->opzyiq", taps, _tap_places(side, dilation, width, x.dtype))
    weight = weight.flatten(4).flatten(0, 1).movedim(-1, 1)
    rows, reach = x.movedim(1, 3).contiguous().flatten(3), (z * dilation, y * dilation)
    if 2 * reach[0] >= depth or 2 * reach[1] >= height:  # oneDNN is slow where a kernel is larger than its input
        rows, reach = F.pad(rows, (0, 0, reach[1], reach[1], reach[0], reach[0])), (0, 0)
    bias = layer.bias[:, None].expand(-1, width).flatten()
    result = F.conv2d(rows.movedim(-1, 1), weight, bias, 1, reach, dilation, layer.groups)
    return stored(result.movedim(1, -1).unflatten(-1, (-1, width)).movedim(3, 1))


@cache
@torch.inference_mode(False)
def _tap_places(side: int, dilation: int, width: int, dtype: torch.dtype) -> Tensor:
    """1 where tap k of a row's voxel p falls on its voxel q."""
    k, p, q = torch.meshgrid(*(torch.arange(count) for count in (side, width, width)), indexing="ij")
    return (q == p + (k - side // 2) * dilation).to(dtype)
