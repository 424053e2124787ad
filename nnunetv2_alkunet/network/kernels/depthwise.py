"""Depthwise 3-D convolution of any odd side and dilation, with its gradients.

The array is taken as rows (sample, z, y) by columns (x, lane). Then no thread idles whatever the width, and a tap is a
plain shift of the tile. The innermost loop goes along y, where the shifted tiles overlap and so come from the cache.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import VECTOR, kernel, read

COLUMNS = 64
PROGRAMS = 2048  # enough to fill a large card


@kernel
def _convolve(
    x: tl.tensor, taps: tl.tensor, y: tl.tensor, rows: int, depth: int, height: int, width: int, vectors: int,
    step: int, biased: int, SIDE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """`taps` is (side³ + 1, lanes), the last row being the bias. `step` is the dilation, negated for the gradient."""
    lanes = vectors * VECTOR
    columns = width * lanes
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    at_y, at_z = row % height, row // height % depth
    at = row.to(tl.int64) * columns + column
    tap = taps + column % lanes
    total = tl.zeros((ROWS, COLUMNS), tl.float32) + tl.load(tap + SIDE * SIDE * SIDE * lanes) * biased
    # In the deep stages, the outer taps miss the array altogether.
    reach_z = tl.minimum(SIDE // 2, (depth - 1) // tl.abs(step))
    reach_x = tl.minimum(SIDE // 2, (width - 1) // tl.abs(step))
    for kz in range(SIDE // 2 - reach_z, SIDE // 2 + reach_z + 1):
        dz = (kz - SIDE // 2) * step
        in_z = (row < rows) & (at_z + dz >= 0) & (at_z + dz < depth)
        for kx in range(SIDE // 2 - reach_x, SIDE // 2 + reach_x + 1):
            shift = (kx - SIDE // 2) * step * lanes
            in_x = (column >= -shift) & (column < columns - shift)
            for ky in tl.static_range(SIDE):
                dy = (ky - SIDE // 2) * step
                inside = in_z & (at_y + dy >= 0) & (at_y + dy < height) & in_x
                value = read(x + at + ((dz * height + dy) * columns + shift), inside)
                total += value * tl.load(tap + ((kz * SIDE + ky) * SIDE + kx) * lanes)
    tl.store(y + at, total, (row < rows) & (column < columns))


@kernel
def _tap_gradients(
    x: tl.tensor, dy: tl.tensor, sums: tl.tensor, span: int, rows: int, depth: int, height: int, width: int,
    vectors: int, step: int, SIDE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """A program sums one line of taps along y over a span of rows, into (spans, side³ + 1, columns)."""
    lanes = vectors * VECTOR
    columns = width * lanes
    kz, kx = tl.program_id(0) // SIDE, tl.program_id(0) % SIDE
    dz, shift = (kz - SIDE // 2) * step, (kx - SIDE // 2) * step * lanes
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    in_x = (column >= -shift) & (column < columns - shift)
    first = tl.program_id(2) * span
    end = tl.minimum(first + span, rows)
    bias = tl.zeros((ROWS, COLUMNS), tl.float32)
    totals = ()
    for _ in tl.static_range(SIDE):
        totals += (bias,)  # type: ignore[assignment]
    for start in range(first, end, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        at_y, at_z = row % height, row // height % depth
        at = row.to(tl.int64) * columns + column
        g = read(dy + at, (row < end) & (column < columns))
        in_z = (row < end) & (at_z + dz >= 0) & (at_z + dz < depth)
        bias += g
        updated = ()
        for ky in tl.static_range(SIDE):
            along = (ky - SIDE // 2) * step
            inside = in_z & (at_y + along >= 0) & (at_y + along < height) & in_x
            value = read(x + at + ((dz * height + along) * columns + shift), inside)
            updated += (totals[ky] + g * value,)  # type: ignore[assignment]
        totals = updated
    own = sums + tl.program_id(2).to(tl.int64) * (SIDE * SIDE * SIDE + 1) * columns + column
    for ky in tl.static_range(SIDE):
        tap = (kz * SIDE + ky) * SIDE + kx
        tl.store(own + tap * columns, tl.sum(totals[ky], 0, keep_dims=True), column < columns)
    if tl.program_id(0) == 0:
        tl.store(own + SIDE * SIDE * SIDE * columns, tl.sum(bias, 0, keep_dims=True), column < columns)


def _shape(x: Tensor, side: int) -> dict[str, int]:
    samples, depth, height, width, lanes = x.shape
    sizes = {"rows": samples * depth * height, "depth": depth, "height": height, "width": width}
    return {**sizes, "vectors": lanes // VECTOR.value, "SIDE": side, "COLUMNS": COLUMNS}


def _convolved(x: Tensor, taps: Tensor, side: int, step: int, *, biased: bool) -> Tensor:
    y, shape = torch.empty_like(x), _shape(x, side)
    across = triton.cdiv(x.shape[3:].numel(), COLUMNS)
    rows = 64 if shape["rows"] * across >= 64 * PROGRAMS // 4 else 16
    _convolve[triton.cdiv(shape["rows"], rows), across](x, taps, y, step=step, biased=int(biased), ROWS=rows, **shape)
    return y


class Depthwise(torch.autograd.Function):
    """For (samples, z, y, x, lanes), a weight (channels, 1, side, side, side) and a bias. The size is kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        taps = torch.cat([weight.flatten(1).T, bias[None]])
        if x.shape[-1] != len(bias):
            taps = F.pad(taps, (0, x.shape[-1] - len(bias)))
        ctx.save_for_backward(x, taps)
        ctx.weight_shape, ctx.dilation = weight.shape, dilation
        return _convolved(x, taps, weight.shape[-1], dilation, biased=True)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple:
        x, taps = ctx.saved_tensors
        dy, channels, side = dy.contiguous(), ctx.weight_shape[0], ctx.weight_shape[-1]
        shape, across, rows = _shape(x, side), triton.cdiv(x.shape[3:].numel(), COLUMNS), 16
        span = triton.cdiv(shape["rows"] * across * side**2, PROGRAMS * rows) * rows
        sums = x.new_empty(triton.cdiv(shape["rows"], span), len(taps), *x.shape[3:], dtype=torch.float32)
        _tap_gradients[side**2, across, len(sums)](x, dy, sums, span, step=ctx.dilation, ROWS=rows, **shape)
        d_taps = sums.sum((0, 2))[:, :channels]
        dx = _convolved(dy, taps, side, -ctx.dilation, biased=False)
        return dx, d_taps[:-1].T.reshape(ctx.weight_shape), d_taps[-1], None
