"""Instance norm of one or two arrays, their sum and LeakyReLU, in two passes over memory each way.

A program walks a span of one sample's voxels. The first pass leaves sums for each span, which PyTorch adds up, so the
result does not depend on the order in which programs run.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import VECTOR, kernel, read, tile_shape
from nnunetv2_alkunet.network.operations import NORM_EPSILON

EPSILON = tl.constexpr(NORM_EPSILON)
PROGRAMS = 1024  # enough to fill a large card


@triton.jit
def _span(voxels: int, span: int, COLUMNS: tl.constexpr) -> tuple:
    """This program's sample's first voxel, its own first and end voxel in that sample, and its lanes."""
    first = tl.program_id(0) * span
    lane = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return tl.program_id(2).to(tl.int64) * voxels, first, tl.minimum(first + span, voxels), lane


@triton.jit
def _store_sum(sums: tl.tensor, index: tl.constexpr, values: tl.tensor, lane: tl.tensor, lanes: int) -> None:
    """Into (samples, spans, 4, lanes)."""
    row = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * 4 + index
    tl.store(sums + row * lanes + lane, tl.sum(values, 0, keep_dims=True), lane < lanes)


@triton.jit
def _mean(sums: tl.tensor, index: tl.constexpr, lane: tl.tensor, lanes: int, voxels: int) -> tl.tensor:
    """From (samples, 4, lanes)."""
    return read(sums + (tl.program_id(2) * 4 + index) * lanes + lane, lane < lanes) / voxels


@triton.jit
def _mean_and_scale(moments: tl.tensor, index: tl.constexpr, lane: tl.tensor, lanes: int, voxels: int) -> tuple:
    mean = _mean(moments, index, lane, lanes, voxels)
    variance = tl.maximum(_mean(moments, index + 1, lane, lanes, voxels) - mean * mean, 0.0)
    return mean, 1 / tl.sqrt(variance + EPSILON)


@kernel
def _moments(
    a: tl.tensor, b: tl.tensor, sums: tl.tensor, voxels: int, span: int, vectors: int,
    PAIR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    lanes = vectors * VECTOR
    sample, first, end, lane = _span(voxels, span, COLUMNS)
    sum_a = tl.zeros((ROWS, COLUMNS), tl.float32)
    sum_aa, sum_b, sum_bb = sum_a, sum_a, sum_a
    for start in range(first, end, ROWS):
        voxel = start + tl.arange(0, ROWS)[:, None]
        at, mask = (sample + voxel) * lanes + lane, (voxel < end) & (lane < lanes)
        value = read(a + at, mask)
        sum_a += value
        sum_aa += value * value
        if PAIR:
            value = read(b + at, mask)
            sum_b += value
            sum_bb += value * value
    _store_sum(sums, 0, sum_a, lane, lanes)
    _store_sum(sums, 1, sum_aa, lane, lanes)
    _store_sum(sums, 2, sum_b, lane, lanes)
    _store_sum(sums, 3, sum_bb, lane, lanes)


@kernel
def _normalise(
    a: tl.tensor, b: tl.tensor, moments: tl.tensor, y: tl.tensor, slope: float, y_vectors: int,
    voxels: int, span: int, vectors: int, PAIR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    lanes, y_lanes = vectors * VECTOR, y_vectors * VECTOR
    sample, first, end, lane = _span(voxels, span, COLUMNS)
    mean_a, scale_a = _mean_and_scale(moments, 0, lane, lanes, voxels)
    mean_b, scale_b = _mean_and_scale(moments, 2, lane, lanes, voxels)
    for start in range(first, end, ROWS):
        voxel = start + tl.arange(0, ROWS)[:, None]
        at, kept = (sample + voxel) * lanes + lane, (voxel < end) & (lane < y_lanes)
        total = (read(a + at, kept & (lane < lanes)) - mean_a) * scale_a
        if PAIR:
            total += (read(b + at, kept & (lane < lanes)) - mean_b) * scale_b
        tl.store(y + (sample + voxel) * y_lanes + lane, tl.where(total > 0, total, total * slope), kept)


@kernel
def _gradients(
    a: tl.tensor, b: tl.tensor, moments: tl.tensor, dy: tl.tensor, sums: tl.tensor, da: tl.tensor, db: tl.tensor,
    slope: float, y_vectors: int, voxels: int, span: int, vectors: int,
    FIRST_PASS: tl.constexpr, PAIR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """With g the gradient before the activation and â the normalised a: da = scale·(g − mean(g) − â·mean(g·â))."""
    lanes, y_lanes = vectors * VECTOR, y_vectors * VECTOR
    sample, first, end, lane = _span(voxels, span, COLUMNS)
    mean_a, scale_a = _mean_and_scale(moments, 0, lane, lanes, voxels)
    mean_b, scale_b = _mean_and_scale(moments, 2, lane, lanes, voxels)
    zeros = tl.zeros((ROWS, COLUMNS), tl.float32)
    sum_g, sum_ga, sum_gb, normal_b = zeros, zeros, zeros, zeros
    if not FIRST_PASS:
        mean_g = _mean(sums, 0, lane, lanes, voxels)
        mean_ga, mean_gb = _mean(sums, 1, lane, lanes, voxels), _mean(sums, 2, lane, lanes, voxels)
    for start in range(first, end, ROWS):
        voxel = start + tl.arange(0, ROWS)[:, None]
        at, mask = (sample + voxel) * lanes + lane, (voxel < end) & (lane < lanes)
        g = read(dy + (sample + voxel) * y_lanes + lane, mask & (lane < y_lanes))
        normal_a = (read(a + at, mask) - mean_a) * scale_a
        if PAIR:
            normal_b = (read(b + at, mask) - mean_b) * scale_b
        g = tl.where(normal_a + normal_b > 0, g, g * slope)
        if FIRST_PASS:
            sum_g += g
            sum_ga += g * normal_a
            sum_gb += g * normal_b
        else:
            tl.store(da + at, scale_a * (g - mean_g - normal_a * mean_ga), mask)
            if PAIR:
                tl.store(db + at, scale_b * (g - mean_g - normal_b * mean_gb), mask)
    if FIRST_PASS:
        _store_sum(sums, 0, sum_g, lane, lanes)
        _store_sum(sums, 1, sum_ga, lane, lanes)
        _store_sum(sums, 2, sum_gb, lane, lanes)
        _store_sum(sums, 3, zeros, lane, lanes)


class InstanceNorm(torch.autograd.Function):
    """LeakyReLU(IN(a) + IN(b)) for (samples, z, y, x, lanes), written with `y_lanes` lanes. b may be None."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor | None, slope: float, y_lanes: int) -> Tensor:
        samples, lanes, voxels = len(a), a.shape[-1], a.shape[1:-1].numel()
        tile = tile_shape(max(lanes, y_lanes), widest=64)
        across = triton.cdiv(max(lanes, y_lanes), tile["COLUMNS"])
        span = triton.cdiv(voxels * samples * across, PROGRAMS * tile["ROWS"]) * tile["ROWS"]
        ctx.grid = (triton.cdiv(voxels, span), across, samples)
        ctx.layout = {"voxels": voxels, "span": span, "vectors": lanes // VECTOR.value, "PAIR": b is not None, **tile}
        ctx.output = (slope, y_lanes // VECTOR.value)

        b = a if b is None else b
        sums = a.new_empty(samples, ctx.grid[0], 4, lanes, dtype=torch.float32)
        _moments[ctx.grid](a, b, sums, **ctx.layout)
        moments, y = sums.sum(1), a.new_empty(*a.shape[:-1], y_lanes)
        _normalise[ctx.grid](a, b, moments, y, *ctx.output, **ctx.layout)
        ctx.save_for_backward(a, b, moments)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple:
        a, b, moments = ctx.saved_tensors
        given, pair = (a, b, moments, dy.contiguous()), ctx.layout["PAIR"]
        da = torch.empty_like(a)
        db = torch.empty_like(b) if pair else da
        sums = moments.new_empty(len(a), ctx.grid[0], 4, a.shape[-1])
        _gradients[ctx.grid](*given, sums, da, db, *ctx.output, FIRST_PASS=True, **ctx.layout)
        _gradients[ctx.grid](*given, sums.sum(1), da, db, *ctx.output, FIRST_PASS=False, **ctx.layout)
        return da, db if pair else None, None, None
