"""The two ends of ALKA's spatial selection: pooling over the channels, and the weighted sum."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import VECTOR, kernel, over_tiles, read, tile_at, tile_shape


@triton.jit
def _peak(first: tl.tensor, second: tl.tensor, is_channel: tl.tensor) -> tl.tensor:
    return tl.max(tl.where(is_channel, tl.maximum(first, second), -float("inf")), 1, keep_dims=True)


@kernel
def _pool(
    voxels: int, vectors: int, x1: tl.tensor, x2: tl.tensor, pooled: tl.tensor, channels: int,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    voxel, lane, at, mask = tile_at(voxels, vectors * VECTOR, ROWS, COLUMNS)
    first, second = read(x1 + at, mask), read(x2 + at, mask)
    tl.store(pooled + 2 * voxel, _peak(first, second, lane < channels), voxel < voxels)
    tl.store(pooled + 2 * voxel + 1, tl.sum(first + second, 1, keep_dims=True) / (2 * channels), voxel < voxels)


@kernel
def _pool_backward(
    voxels: int, vectors: int, x1: tl.tensor, x2: tl.tensor, d_pooled: tl.tensor, dx1: tl.tensor, dx2: tl.tensor,
    channels: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Channels that tie for the maximum share its gradient, as in `torch.amax`."""
    voxel, lane, at, mask = tile_at(voxels, vectors * VECTOR, ROWS, COLUMNS)
    is_channel = lane < channels
    first, second = read(x1 + at, mask), read(x2 + at, mask)
    peak = _peak(first, second, is_channel)
    wins1, wins2 = ((first == peak) & is_channel).to(tl.float32), ((second == peak) & is_channel).to(tl.float32)
    d_peak = read(d_pooled + 2 * voxel, voxel < voxels) / tl.sum(wins1 + wins2, 1, keep_dims=True)
    d_mean = tl.where(is_channel, read(d_pooled + 2 * voxel + 1, voxel < voxels) / (2 * channels), 0.0)
    tl.store(dx1 + at, wins1 * d_peak + d_mean, mask)
    tl.store(dx2 + at, wins2 * d_peak + d_mean, mask)


@triton.jit
def _weights(scores: tl.tensor, voxel: tl.tensor, voxels: int) -> tuple:
    pair = scores + 2 * voxel
    return tl.sigmoid(read(pair, voxel < voxels)), tl.sigmoid(read(pair + 1, voxel < voxels))


@kernel
def _select(
    voxels: int, vectors: int, x1: tl.tensor, x2: tl.tensor, scores: tl.tensor, y: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    voxel, _, at, mask = tile_at(voxels, vectors * VECTOR, ROWS, COLUMNS)
    w1, w2 = _weights(scores, voxel, voxels)
    tl.store(y + at, w1 * read(x1 + at, mask) + w2 * read(x2 + at, mask), mask)


@kernel
def _select_backward(
    voxels: int, vectors: int, x1: tl.tensor, x2: tl.tensor, scores: tl.tensor, dy: tl.tensor,
    dx1: tl.tensor, dx2: tl.tensor, d_scores: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    voxel, _, at, mask = tile_at(voxels, vectors * VECTOR, ROWS, COLUMNS)
    w1, w2 = _weights(scores, voxel, voxels)
    g = read(dy + at, mask)
    tl.store(dx1 + at, w1 * g, mask)
    tl.store(dx2 + at, w2 * g, mask)
    pair = d_scores + 2 * voxel
    tl.store(pair, w1 * (1 - w1) * tl.sum(g * read(x1 + at, mask), 1, keep_dims=True), voxel < voxels)
    tl.store(pair + 1, w2 * (1 - w2) * tl.sum(g * read(x2 + at, mask), 1, keep_dims=True), voxel < voxels)


def _launch(function: Any, x1: Tensor, *others: Any) -> None:
    lanes = x1.shape[-1]
    over_tiles(function, x1.numel() // lanes, lanes, x1, *others, tile=tile_shape(lanes))


class MaxAndMean(torch.autograd.Function):
    """Two arrays (..., lanes) to (..., 2)."""

    @staticmethod
    def forward(ctx: Any, x1: Tensor, x2: Tensor, channels: int) -> Tensor:
        pooled = x1.new_empty(*x1.shape[:-1], 2)
        _launch(_pool, x1, x2, pooled, channels)
        ctx.save_for_backward(x1, x2)
        ctx.channels = channels
        return pooled

    @staticmethod
    def backward(ctx: Any, d_pooled: Tensor) -> tuple:
        gradients = [torch.empty_like(x) for x in ctx.saved_tensors]
        _launch(_pool_backward, *ctx.saved_tensors, d_pooled.contiguous(), *gradients, ctx.channels)
        return *gradients, None


class Select(torch.autograd.Function):
    """Two arrays (..., lanes), weighted by the sigmoids of (..., 2) and added."""

    @staticmethod
    def forward(ctx: Any, x1: Tensor, x2: Tensor, scores: Tensor) -> Tensor:
        y = torch.empty_like(x1)
        _launch(_select, x1, x2, scores, y)
        ctx.save_for_backward(x1, x2, scores)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple:
        gradients = [torch.empty_like(x) for x in ctx.saved_tensors]
        _launch(_select_backward, *ctx.saved_tensors, dy.contiguous(), *gradients)
        return tuple(gradients)
