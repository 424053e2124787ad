"""LayerNorm over the channels of each voxel, leaving the spare lanes out."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import VECTOR, kernel, over_tiles, read, tile_at, tile_shape


@triton.jit
def _normalised(x: tl.tensor, is_channel: tl.tensor, channels: int, epsilon: float) -> tuple:
    centred = tl.where(is_channel, x - tl.sum(x, 1, keep_dims=True) / channels, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 1, keep_dims=True) / channels + epsilon)
    return centred * scale, scale


@kernel
def _forward(
    voxels: int, vectors: int, x: tl.tensor, weight: tl.tensor, bias: tl.tensor, y: tl.tensor,
    channels: int, epsilon: float, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    _, lane, at, mask = tile_at(voxels, vectors * VECTOR, ROWS, COLUMNS)
    is_channel = lane < channels
    normal, _scale = _normalised(read(x + at, mask), is_channel, channels, epsilon)
    tl.store(y + at, normal * read(weight + lane, is_channel) + read(bias + lane, is_channel), mask)


@kernel
def _backward(
    voxels: int, vectors: int, x: tl.tensor, weight: tl.tensor, dy: tl.tensor, dx: tl.tensor, sums: tl.tensor,
    channels: int, epsilon: float, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    _, lane, at, mask = tile_at(voxels, vectors * VECTOR, ROWS, COLUMNS)
    is_channel = lane < channels
    normal, scale = _normalised(read(x + at, mask), is_channel, channels, epsilon)
    g = read(dy + at, mask)
    own = sums + tl.program_id(0) * 2 * channels + lane
    tl.store(own, tl.sum(g * normal, 0, keep_dims=True), is_channel)
    tl.store(own + channels, tl.sum(g, 0, keep_dims=True), is_channel)
    g *= read(weight + lane, is_channel)
    along = tl.sum(g, 1, keep_dims=True) + normal * tl.sum(g * normal, 1, keep_dims=True)
    tl.store(dx + at, tl.where(is_channel, scale * (g - along / channels), 0.0), mask)


class LayerNorm(torch.autograd.Function):
    """For (..., lanes), with one weight and one bias a channel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        y, lanes = torch.empty_like(x), x.shape[-1]
        over_tiles(
            _forward, x.numel() // lanes, lanes, x, weight, bias, y, len(weight), epsilon, tile=tile_shape(lanes)
        )
        ctx.save_for_backward(x, weight)
        ctx.epsilon = epsilon
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple:
        x, weight = ctx.saved_tensors
        dx, lanes = torch.empty_like(x), x.shape[-1]
        voxels, tile = x.numel() // lanes, tile_shape(lanes)
        sums = x.new_empty(triton.cdiv(voxels, tile["ROWS"]), 2, len(weight), dtype=torch.float32)
        over_tiles(_backward, voxels, lanes, x, weight, dy.contiguous(), dx, sums, len(weight), ctx.epsilon, tile=tile)
        return dx, *sums.sum(0), None
