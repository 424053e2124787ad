"""A 3³ convolution in half the multiplications, by Winograd's F(4, 3) along z (Lavin and Gray, 2016).

A tile is four slices. With its two neighbours it is mixed into six *points*, each of which gets a 2-D convolution of
its own; the six results mix into the tile's output. So four slices take 6 such convolutions in place of 12.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nnunetv2_alkunet.network.cpu import pairs

TILE, POINTS = 4, 6
PART = 2**20  # floats that a thread works on at a time, so that the points stay in its cache
# A row a point. The slice before the tile adds to the first point alone, and the slice after it to the last.
FROM_INPUT = ((0, -5, 0, 1), (-4, -4, 1, 1), (4, -4, -1, 1), (-2, -1, 2, 1), (2, -1, -2, 1), (4, 0, -5, 0))
FROM_OUTPUT = ((1, 0, 0, 0), (1, 1, 1, 1), (1, -1, 1, -1), (1, 2, 4, 8), (1, -2, 4, -8), (0, 0, 0, 1))
FROM_TAPS_24THS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))


class Winograd(torch.autograd.Function):
    """x is (batch, z, y, x, channels), and z is a multiple of the tile.

    Both gradients come from the points of the output's gradient: the input's is their convolution with the kernel
    turned round, and the weight's is that convolution's own gradient in the direction of x.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        y, kernels = x.new_empty(*x.shape[:-1], len(weight)), _kernels(weight, x.shape[3])
        for part in _parts(x, weight):
            _convolve(_input_points(x, part), kernels, _tiles(y)[part])
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        gradient, kernels = gradient.contiguous(), _kernels(pairs.turned(weight), x.shape[3])
        of_x, of_kernels = torch.empty_like(x), [torch.zeros_like(kernel) for kernel in kernels]
        for part in _parts(x, weight):
            points = _input_points(gradient, part)
            _convolve(points, kernels, _tiles(of_x)[part])
            directions = _mixed(FROM_OUTPUT, _tiles(x)[part]).flatten(1, 2)
            for total, *operands in zip(of_kernels, points, directions, kernels, strict=True):
                total += pairs.correlate(*operands)
        of_taps = torch.stack(of_kernels, dim=-1) @ (x.new_tensor(FROM_TAPS_24THS) / 24)
        return of_x, pairs.turned(pairs.weight_gradient(of_taps.movedim(-1, 2)))


def _tiles(x: Tensor) -> Tensor:
    return x.unflatten(1, (-1, TILE))


def _parts(x: Tensor, weight: Tensor) -> Iterator[tuple[slice, slice]]:
    """Samples and tiles: several whole samples, or a slab of one."""
    depth, floats = x.shape[1] // TILE, TILE * x.shape[2] * x.shape[3] * max(weight.shape[:2])
    tiles = max(2, PART * torch.get_num_threads() // floats)  # PyTorch keeps a batch of one from oneDNN
    samples, slabs = max(1, tiles // depth), max(1, depth // tiles)
    for first in range(0, len(x), samples):
        for slab in range(slabs):
            yield slice(first, first + samples), slice(slab * depth // slabs, (slab + 1) * depth // slabs)


def _mixed(matrix: tuple[tuple[int, ...], ...], tiles: Tensor) -> Tensor:
    """(samples, tiles, 4, ...) to (6, samples, tiles, ...)."""
    slices = tiles.flatten(3).flatten(0, 1)
    points = tiles.new_empty(POINTS, *tiles.shape[:2], *tiles.shape[3:])
    factors = tiles.new_tensor(matrix).expand(len(slices), -1, -1)
    torch.bmm(factors, slices, out=points.view(POINTS, len(slices), -1).transpose(0, 1))
    return points


def _input_points(x: Tensor, part: tuple[slice, slice]) -> Tensor:
    """(6, tiles of all the part's samples, y, x, channels)."""
    tiles, slab = _tiles(x)[part[0]], part[1]
    points = _mixed(FROM_INPUT, tiles[:, slab])
    before, after = tiles[:, max(0, slab.start - 1) : slab.stop - 1, -1], tiles[:, slab.start + 1 : slab.stop + 1, 0]
    points[0, :, points.shape[2] - before.shape[1] :].add_(before, alpha=4)
    points[-1, :, : after.shape[1]].add_(after)
    return points.flatten(1, 2)


def _kernels(weight: Tensor, width: int) -> list[Tensor]:
    taps = pairs.kernel_for(weight, width).permute(2, 0, 3, 4, 1)
    return list(torch.tensordot(weight.new_tensor(FROM_TAPS_24THS) / 24, taps, 1).movedim(-1, 2))


def _convolve(points: Tensor, kernels: list[Tensor], tiles: Tensor) -> None:
    """Fill `tiles` with the transpose of `FROM_OUTPUT` times the points' results, which is fastest written out."""
    r0, r1, r2, r3, r4, r5 = map(pairs.convolve, points, kernels)
    y0, y1, y2, y3 = tiles.flatten(0, 1).unbind(1)
    near_odd, far_odd = r1 - r2, r3 - r4
    near_even, far_even = r1.add_(r2), r3.add_(r4)
    torch.add(r0.add_(near_even), far_even, out=y0)
    torch.add(near_odd, far_odd, alpha=2, out=y1)
    torch.add(near_even, far_even, alpha=4, out=y2)
    torch.add(r5.add_(near_odd), far_odd, alpha=8, out=y3)
