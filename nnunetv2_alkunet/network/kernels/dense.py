"""Dense convolutions, recast into shapes that cuDNN and cuBLAS are fast at. Arrays are (samples, z, y, x, lanes)."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.network.kernels.launch import VECTOR, round_up

TENSOR_CORE_LANES = 64
LONGEST_PATCH = 256


def conv_lanes(channels: int) -> int:
    """The lanes in which a 3³ convolution of this many channels is fastest."""
    if channels > TENSOR_CORE_LANES:
        return round_up(channels, TENSOR_CORE_LANES)
    return max(VECTOR.value, 2 ** (channels - 1).bit_length())


def padded(parameter: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """`parameter` in the corner of a contiguous array of zeros."""
    if parameter.shape == shape:
        return parameter.to(dtype).contiguous()
    result = parameter.new_zeros(shape, dtype=dtype)
    result[tuple(map(slice, parameter.shape))] = parameter
    return result


def convolve(x: Tensor, layer: nn.Conv3d, lanes: int, *, parts: int = 1) -> Tensor:
    """`layer` applied to x, whose lanes are `parts` equal runs that each start with their share of the channels."""
    weight = layer.weight.movedim(1, -1)
    bias = None if layer.bias is None else padded(layer.bias, (lanes,), x.dtype)
    if x.shape[-1] % VECTOR.value:  # the image itself, the one array that is not in lanes
        if weight[0].numel() <= LONGEST_PATCH:
            patches = _patches(x, layer)
            return F.linear(patches, padded(weight.flatten(1), (lanes, patches.shape[-1]), x.dtype), bias)
        x = F.pad(x, (0, -x.shape[-1] % VECTOR.value))
    shape = (lanes, *layer.kernel_size, parts, x.shape[-1] // parts)
    weight = padded(weight.unflatten(-1, (parts, -1)), shape, x.dtype).flatten(-2)
    if max(*layer.kernel_size, *layer.stride) == 1:
        return F.linear(x, weight.flatten(1), bias)
    fold = _fold_for(x, layer, lanes)
    if fold > 1:
        x, weight = x.unflatten(3, (-1, fold)).flatten(-2), _folded(weight, fold, groups=3)
    y = F.conv3d(x.movedim(-1, 1), weight.movedim(-1, 1), bias, layer.stride, layer.padding).movedim(1, -1)
    return y.unflatten(-1, (fold, lanes)).flatten(3, 4)


def _patches(x: Tensor, layer: nn.Conv3d) -> Tensor:
    """What each output voxel sees, as one row: with few channels, the convolution is best done as a product."""
    x = F.pad(x, (0, 0, *[int(layer.padding[0])] * 6))
    for axis in (1, 2, 3):
        x = x.unfold(axis, layer.kernel_size[0], layer.stride[0])
    windows = x.movedim(4, -1)
    length = windows.shape[4:].numel()
    rows = x.new_zeros(*x.shape[:4], round_up(length))
    rows[..., :length].view(windows.shape).copy_(windows)
    return rows


def _fold_for(x: Tensor, layer: nn.Conv3d, lanes: int) -> int:
    """How many neighbours along x to take as one voxel, so that a narrow convolution fills the tensor cores."""
    if layer.kernel_size != (3, 3, 3) or layer.stride != (1, 1, 1) or layer.bias is not None:
        return 1
    fold = 1
    while 2 * fold * lanes <= TENSOR_CORE_LANES and x.shape[3] % (2 * fold) == 0:
        fold *= 2
    return fold


def convolve_by_rows(x: Tensor, layer: nn.Conv3d) -> Tensor:
    """A large convolution of very few channels, as a 2-D one that takes each whole row along x as its channels."""
    assert layer.bias is not None
    width = x.shape[3]
    weight = _folded(layer.weight.movedim(1, -1), width, groups=1)[:, :, :, 0].to(x.dtype)
    y = F.conv2d(x.flatten(3).movedim(-1, 1), weight.movedim(-1, 1), padding=layer.kernel_size[0] // 2)
    return y.movedim(1, -1).unflatten(-1, (width, -1)) + layer.bias


def _folded(weight: Tensor, fold: int, *, groups: int) -> Tensor:
    """The weight (out, z, y, x, in) of the same convolution between groups of `fold` voxels, `groups` of them wide."""
    places = _tap_places(fold, groups, weight.shape[3], weight.device, weight.dtype)
    return torch.einsum("pgqk,ozyki->pozygqi", places, weight).flatten(-2).flatten(0, 1).contiguous()


@cache
@torch.inference_mode(False)
def _tap_places(fold: int, groups: int, side: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """1 where tap k of a group's voxel p falls on voxel q of the neighbouring group g."""
    ranges = (torch.arange(count) for count in (fold, groups, fold, side))
    p, g, q, k = torch.meshgrid(*ranges, indexing="ij")
    return ((g - groups // 2) * fold + q == p + k - side // 2).to(device, dtype)
