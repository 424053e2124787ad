"""Dense convolutions, whose results are stored channels-last."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.network.cpu.layout import LANES, channels_last, stored
from nnunetv2_alkunet.network.cpu.pairs import Direct, goes_in_pairs
from nnunetv2_alkunet.network.cpu.winograd import TILE, Winograd

# In a batch with fewer voxels, preparing a call costs more than the faster way saves.
FEWEST_FOR_ONEDNN, FEWEST_FOR_WINOGRAD = 2**12, 2**13
LARGEST_LONE = 20480  # channels × z × y, as in PyTorch's choice of a backend
MOST_FOR_PATCHES = 2**6  # voxels of a batch
FEWEST_CHANNELS_FOR_WINOGRAD = 32 if LANES == 16 else 8  # with fewer, mixing the slices costs what it saves


def convolve(x: Tensor, layer: nn.Conv3d) -> Tensor:
    """Any of the network's dense convolutions but the selection's, in the way that is fastest for its shape."""
    if layer.stride != (1, 1, 1):
        return F.conv3d(x, channels_last(layer.weight), layer.bias, layer.stride, layer.padding)
    if layer.kernel_size == (1, 1, 1):
        return pointwise(x, layer.weight.flatten(1), layer.bias)
    assert layer.kernel_size == (3, 3, 3) and layer.bias is None
    _, channels, depth, _, width = x.shape
    if x.numel() <= MOST_FOR_PATCHES * channels:
        return _by_patches(x, layer.weight)
    wide = min(channels, layer.out_channels) >= FEWEST_CHANNELS_FOR_WINOGRAD
    if depth % TILE == 0 and ((wide and x.numel() >= FEWEST_FOR_WINOGRAD * channels) or _is_lone(x)):
        return Winograd.apply(stored(x.movedim(1, -1)), layer.weight).movedim(-1, 1)
    if goes_in_pairs(layer.out_channels, width):
        return Direct.apply(stored(x.movedim(1, -1)), layer.weight).movedim(-1, 1)
    return F.conv3d(x, channels_last(layer.weight), padding=1)


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 1³ convolution by `weight` (out, in). With few channels, two neighbours along x are taken as one voxel."""
    voxels = x.movedim(1, -1).contiguous()
    size = voxels.shape[:-1]
    if size.numel() < FEWEST_FOR_ONEDNN:
        return F.linear(voxels, weight, bias).movedim(-1, 1)
    if goes_in_pairs(min(weight.shape), size[-1]):
        weight, bias = torch.block_diag(weight, weight), None if bias is None else torch.cat([bias, bias])
    # On one thread, PyTorch uses oneDNN for this only from a batch of 16 on. So each slice is a sample.
    slices = voxels.view(size[:2].numel(), size[2], -1, weight.shape[1])
    if 2 * len(weight) < LANES:
        y = F.linear(slices, weight, bias)
    else:
        y = F.conv2d(slices.movedim(-1, 1), weight[:, :, None, None], bias).movedim(1, -1)
    return y.reshape(*size, -1).movedim(-1, 1)


def upsample_and_join(x: Tensor, weight: Tensor, skip: Tensor) -> Tensor:
    """A transposed 2³ convolution gives each voxel's eight children as channels. Joining puts them in their places."""
    children = pointwise(x, weight.movedim(1, -1).flatten(1).T, None).movedim(1, -1).unflatten(-1, (2, 2, 2, -1))
    placed, voxels = children.permute(0, 1, 4, 2, 5, 3, 6, 7), skip.movedim(1, -1)
    return torch.cat([placed, voxels.view(placed.shape)], dim=-1).view(*voxels.shape[:-1], -1).movedim(-1, 1)


def _is_lone(x: Tensor) -> bool:
    """Whether PyTorch would convolve x without oneDNN, as one small sample, when its tiles would count as a batch."""
    return len(x) == 1 and x.shape[:4].numel() <= LARGEST_LONE and x.shape[2] > TILE


def _by_patches(x: Tensor, weight: Tensor) -> Tensor:
    """A 3³ convolution as a matrix product. Unlike oneDNN, that reads the weight where it lies."""
    padded = F.pad(x.movedim(1, -1), (0, 0, *[1] * 6))
    seen = torch.arange(padded.shape[:-1].numel()).view(padded.shape[:-1])
    for axis in (1, 2, 3):
        seen = seen.unfold(axis, 3, 1)
    patches = padded.flatten(0, 3).index_select(0, seen.flatten()).view(*seen.shape[:4], -1)
    return F.linear(patches, weight.movedim(1, -1).flatten(1)).movedim(-1, 1)
