"""ALKA's channel gate: y = x · sigmoid(the spatial means of x, convolved along the channels with three taps).

The first spare lane, being zero, stands in for the convolution's padding.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import VECTOR, kernel, read
from nnunetv2_alkunet.network.kernels.spans import Spans, mean_of, own_span, store_sums


@kernel
def _sum(
    sums: tl.tensor, x: tl.tensor, factor: tl.tensor, voxels: int, span: int, used_vectors: int,
    PRODUCT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    lanes = used_vectors * VECTOR
    sample, first, end, lane = own_span(voxels, span, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(first, end, ROWS):
        voxel = start + tl.arange(0, ROWS)[:, None]
        at, mask = (sample + voxel) * lanes + lane, (voxel < end) & (lane < lanes)
        total += read(x + at, mask) * (read(factor + at, mask) if PRODUCT else 1.0)
    store_sums(sums, (total,), lane, lanes)


@triton.jit
def _gate_at(x_sums: tl.tensor, taps: tl.tensor, lane: tl.tensor, lanes: int, voxels: int) -> tl.tensor:
    total = tl.zeros(lane.shape, tl.float32)
    for k in tl.static_range(3):
        total += tl.load(taps + k) * mean_of(x_sums, 0, lane + k - 1, lanes, voxels)
    return tl.sigmoid(total)


@triton.jit
def _before_sigmoid(
    x_sums: tl.tensor, product_sums: tl.tensor, taps: tl.tensor, lane: tl.tensor, lanes: int, voxels: int
) -> tl.tensor:
    """The gradient at the sigmoid's input, over the number of voxels."""
    gate = _gate_at(x_sums, taps, lane, lanes, voxels)
    return gate * (1 - gate) * mean_of(product_sums, 0, lane, lanes, voxels)


@kernel
def _coefficients(
    out: tl.tensor, x_sums: tl.tensor, product_sums: tl.tensor, taps: tl.tensor, channels: int, lanes: int, voxels: int,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """For each sample and lane: what the mean adds to dx, and the three taps' gradients."""
    lane = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    own = out + tl.program_id(2) * 4 * lanes + lane
    here = _before_sigmoid(x_sums, product_sums, taps, lane, lanes, voxels) * voxels
    through_mean = tl.zeros((COLUMNS,), tl.float32)
    for k in tl.static_range(3):
        through_mean += tl.load(taps + k) * _before_sigmoid(x_sums, product_sums, taps, lane + 1 - k, lanes, voxels)
        tl.store(own + (k + 1) * lanes, here * mean_of(x_sums, 0, lane + k - 1, lanes, voxels), lane < lanes)
    tl.store(own, tl.where(lane < channels, through_mean, 0.0), lane < lanes)


@kernel
def _scale(
    y: tl.tensor, x: tl.tensor, x_sums: tl.tensor, taps: tl.tensor, offsets: tl.tensor, voxels: int, span: int,
    used_vectors: int, OFFSET: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    lanes = used_vectors * VECTOR
    sample, first, end, lane = own_span(voxels, span, COLUMNS)
    gate = _gate_at(x_sums, taps, lane, lanes, voxels)
    offset = mean_of(offsets, 0, lane, lanes, 1) if OFFSET else 0.0
    for start in range(first, end, ROWS):
        voxel = start + tl.arange(0, ROWS)[:, None]
        at, mask = (sample + voxel) * lanes + lane, (voxel < end) & (lane < lanes)
        tl.store(y + at, read(x + at, mask) * gate + offset, mask)


class Gate(torch.autograd.Function):
    """For (samples, z, y, x, lanes) and a weight of three values."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, channels: int) -> Tensor:
        ctx.spans, ctx.channels, y = Spans(x, channels, x.shape[-1]), channels, torch.empty_like(x)
        x_sums = ctx.spans.summed(_sum, x, x, PRODUCT=False)
        ctx.spans.run(_scale, y, x, x_sums, taps, x_sums, OFFSET=False)
        ctx.save_for_backward(x, taps, x_sums)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple:
        x, taps, x_sums = ctx.saved_tensors
        dy, dx, coefficients, lanes = dy.contiguous(), torch.empty_like(x), torch.empty_like(x_sums), x.shape[-1]
        product_sums = ctx.spans.summed(_sum, x, dy, PRODUCT=True)
        sizes = (ctx.channels, lanes, x.shape[1:-1].numel())
        _coefficients[1, triton.cdiv(lanes, 128), len(x)](coefficients, x_sums, product_sums, taps, *sizes, COLUMNS=128)
        ctx.spans.run(_scale, dx, dy, x_sums, taps, coefficients, OFFSET=True)
        return dx, coefficients[:, 1:].sum((0, 2)).view_as(taps), None
