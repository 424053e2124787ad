"""The grouped inverted bottleneck. Each value passes through its channel's own tiny network, so it is elementwise:

y = project_bias + Σ_j project_j · GELU(expand_j · x + expand_bias_j)
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import kernel, read, tile_at

# Arithmetic sets the pace here, not memory. The kernels are not told that lanes come in vectors, so each thread keeps
# to one channel: it needs one set of parameters, and most of each sum stays within it.
TILE = {"ROWS": 64, "COLUMNS": 8, "num_warps": 1}


@triton.jit
def _normal_cdf(x: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)


@kernel
def _forward(
    voxels: int, lanes: int, x: tl.tensor, expand: tl.tensor, expand_bias: tl.tensor, project: tl.tensor,
    project_bias: tl.tensor, y: tl.tensor, channels: int,
    UNITS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    _, lane, at, mask = tile_at(voxels, lanes, ROWS, COLUMNS)
    is_channel = lane < channels
    value = read(x + at, mask)
    total = tl.zeros_like(value) + read(project_bias + lane, is_channel)
    for j in range(UNITS):
        unit = lane * UNITS + j
        hidden = value * read(expand + unit, is_channel) + read(expand_bias + unit, is_channel)
        total += read(project + unit, is_channel) * hidden * _normal_cdf(hidden)
    tl.store(y + at, total, mask)


@kernel
def _backward(
    voxels: int, lanes: int, x: tl.tensor, expand: tl.tensor, expand_bias: tl.tensor, project: tl.tensor,
    dy: tl.tensor, dx: tl.tensor, sums: tl.tensor, channels: int,
    UNITS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    _, lane, at, mask = tile_at(voxels, lanes, ROWS, COLUMNS)
    is_channel = lane < channels
    value, g = read(x + at, mask), read(dy + at, mask)
    units = channels * UNITS
    own = sums + tl.program_id(0).to(tl.int64) * (3 * units + channels)  # the four gradients, end to end
    total = tl.zeros_like(value)
    for j in range(UNITS):
        unit = lane * UNITS + j
        gain = read(expand + unit, is_channel)
        hidden = value * gain + read(expand_bias + unit, is_channel)
        cdf = _normal_cdf(hidden)
        slope = cdf + hidden * tl.exp(-0.5 * hidden * hidden) * 0.3989422804014327
        d_hidden = g * read(project + unit, is_channel) * slope
        total += d_hidden * gain
        tl.store(own + unit, tl.sum(d_hidden * value, 0, keep_dims=True), is_channel)
        tl.store(own + units + unit, tl.sum(d_hidden, 0, keep_dims=True), is_channel)
        tl.store(own + 2 * units + unit, tl.sum(g * hidden * cdf, 0, keep_dims=True), is_channel)
    tl.store(own + 3 * units + lane, tl.sum(g, 0, keep_dims=True), is_channel)
    tl.store(dx + at, total, mask)


class Bottleneck(torch.autograd.Function):
    """For (..., lanes) and the parameters of the two grouped convolutions, each flattened."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, expand: Tensor, expand_bias: Tensor, project: Tensor, bias: Tensor) -> Tensor:
        y, lanes, ctx.channels = torch.empty_like(x), x.shape[-1], len(bias)
        ctx.save_for_backward(x, expand, expand_bias, project)
        ctx.array, ctx.constants = (x.numel() // lanes, lanes), {"UNITS": len(expand) // len(bias), **TILE}
        ctx.grid = (triton.cdiv(ctx.array[0], TILE["ROWS"]), lanes // TILE["COLUMNS"])
        _forward[ctx.grid](*ctx.array, x, expand, expand_bias, project, bias, y, ctx.channels, **ctx.constants)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple:
        x, *parameters = ctx.saved_tensors
        dx, sizes = torch.empty_like(x), [*map(len, parameters), ctx.channels]
        sums = x.new_empty(ctx.grid[0], sum(sizes), dtype=torch.float32)
        _backward[ctx.grid](*ctx.array, x, *parameters, dy.contiguous(), dx, sums, ctx.channels, **ctx.constants)
        return dx, *sums.sum(0).split(sizes)
