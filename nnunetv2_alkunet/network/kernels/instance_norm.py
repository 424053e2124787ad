"""Instance norm of one or two arrays, their sum and LeakyReLU, in two passes over memory each way."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import VECTOR, kernel, read
from nnunetv2_alkunet.network.kernels.spans import Spans, mean_of, own_span, store_sums
from nnunetv2_alkunet.network.operations import NORM_EPSILON

EPSILON = tl.constexpr(NORM_EPSILON)


@triton.jit
def _mean_and_scale(moments: tl.tensor, index: tl.constexpr, lane: tl.tensor, used: int, voxels: int) -> tuple:
    mean = mean_of(moments, index, lane, used, voxels)
    variance = tl.maximum(mean_of(moments, index + 1, lane, used, voxels) - mean * mean, 0.0)
    return mean, 1 / tl.sqrt(variance + EPSILON)


@kernel
def _moments(
    sums: tl.tensor, a: tl.tensor, b: tl.tensor, a_vectors: int, voxels: int, span: int, used_vectors: int,
    PAIR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    a_lanes, used = a_vectors * VECTOR, used_vectors * VECTOR
    sample, first, end, lane = own_span(voxels, span, COLUMNS)
    sum_a = tl.zeros((ROWS, COLUMNS), tl.float32)
    sum_aa, sum_b, sum_bb = sum_a, sum_a, sum_a
    for start in range(first, end, ROWS):
        voxel = start + tl.arange(0, ROWS)[:, None]
        mask = (voxel < end) & (lane < used)
        value = read(a + (sample + voxel) * a_lanes + lane, mask)
        sum_a += value
        sum_aa += value * value
        if PAIR:
            value = read(b + (sample + voxel) * used + lane, mask)
            sum_b += value
            sum_bb += value * value
    if PAIR:
        store_sums(sums, (sum_a, sum_aa, sum_b, sum_bb), lane, used)
    else:
        store_sums(sums, (sum_a, sum_aa), lane, used)


@kernel
def _normalise(
    y: tl.tensor, a: tl.tensor, b: tl.tensor, moments: tl.tensor, slope: float, a_vectors: int, y_vectors: int,
    voxels: int, span: int, used_vectors: int, PAIR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    a_lanes, y_lanes, used = a_vectors * VECTOR, y_vectors * VECTOR, used_vectors * VECTOR
    sample, first, end, lane = own_span(voxels, span, COLUMNS)
    mean_a, scale_a = _mean_and_scale(moments, 0, lane, used, voxels)
    mean_b, scale_b = _mean_and_scale(moments, 2 * PAIR, lane, used, voxels)
    for start in range(first, end, ROWS):
        voxel = start + tl.arange(0, ROWS)[:, None]
        row, mask = sample + voxel, (voxel < end) & (lane < used)
        total = (read(a + row * a_lanes + lane, mask) - mean_a) * scale_a
        if PAIR:
            total += (read(b + row * used + lane, mask) - mean_b) * scale_b
        tl.store(y + row * y_lanes + lane, tl.where(total > 0, total, total * slope), (voxel < end) & (lane < y_lanes))


@kernel
def _gradients(
    sums: tl.tensor, dy: tl.tensor, da: tl.tensor, db: tl.tensor, a: tl.tensor, b: tl.tensor, moments: tl.tensor,
    slope: float, a_vectors: int, y_vectors: int, voxels: int, span: int, used_vectors: int,
    FIRST_PASS: tl.constexpr, PAIR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """With g the gradient before the activation and â the normalised a: da = scale·(g − mean(g) − â·mean(g·â))."""
    a_lanes, y_lanes, used = a_vectors * VECTOR, y_vectors * VECTOR, used_vectors * VECTOR
    sample, first, end, lane = own_span(voxels, span, COLUMNS)
    mean_a, scale_a = _mean_and_scale(moments, 0, lane, used, voxels)
    mean_b, scale_b = _mean_and_scale(moments, 2 * PAIR, lane, used, voxels)
    zeros = tl.zeros((ROWS, COLUMNS), tl.float32)
    sum_g, sum_ga, sum_gb, normal_b = zeros, zeros, zeros, zeros
    if not FIRST_PASS:
        mean_g = mean_of(sums, 0, lane, used, voxels)
        mean_ga, mean_gb = mean_of(sums, 1, lane, used, voxels), mean_of(sums, 2, lane, used, voxels)
    for start in range(first, end, ROWS):
        voxel = start + tl.arange(0, ROWS)[:, None]
        row, mask = sample + voxel, (voxel < end) & (lane < used)
        g = read(dy + row * y_lanes + lane, mask)
        normal_a = (read(a + row * a_lanes + lane, mask) - mean_a) * scale_a
        if PAIR:
            normal_b = (read(b + row * used + lane, mask) - mean_b) * scale_b
        g = tl.where(normal_a + normal_b > 0, g, g * slope)
        if FIRST_PASS:
            sum_g += g
            sum_ga += g * normal_a
            sum_gb += g * normal_b
        else:
            d_a = scale_a * (g - mean_g - normal_a * mean_ga)
            tl.store(da + row * a_lanes + lane, d_a, (voxel < end) & (lane < a_lanes))
            if PAIR:
                tl.store(db + row * used + lane, scale_b * (g - mean_g - normal_b * mean_gb), mask)
    if FIRST_PASS:
        store_sums(sums, (sum_g, sum_ga, sum_gb), lane, used)


class InstanceNorm(torch.autograd.Function):
    """LeakyReLU(IN(a) + IN(b)) for (samples, z, y, x, lanes), in `y_lanes` lanes. b is None, or in the fewest lanes."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor | None, channels: int, slope: float, y_lanes: int) -> Tensor:
        ctx.spans, ctx.pair = Spans(a, channels, max(a.shape[-1], y_lanes)), b is not None
        a_vectors, b = a.shape[-1] // VECTOR.value, a if b is None else b
        ctx.settings = (slope, a_vectors, y_lanes // VECTOR.value)
        moments, y = ctx.spans.summed(_moments, a, b, a_vectors, PAIR=ctx.pair), a.new_empty(*a.shape[:-1], y_lanes)
        ctx.spans.run(_normalise, y, a, b, moments, *ctx.settings, PAIR=ctx.pair)
        ctx.save_for_backward(a, b, moments)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple:
        a, b, moments = ctx.saved_tensors
        da = torch.empty_like(a)
        db = torch.empty_like(b) if ctx.pair else da
        arguments = (dy.contiguous(), da, db, a, b, moments, *ctx.settings)
        sums = ctx.spans.summed(_gradients, *arguments, FIRST_PASS=True, PAIR=ctx.pair)
        ctx.spans.run(_gradients, sums, *arguments, FIRST_PASS=False, PAIR=ctx.pair)
        return da, db if ctx.pair else None, None, None, None
