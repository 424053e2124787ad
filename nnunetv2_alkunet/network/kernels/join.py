"""Puts a transposed convolution's eight outputs a voxel in their places, beside the skip, in one pass."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import VECTOR, kernel, over_tiles, tile_at, tile_shape


@kernel
def _join(
    voxels: int, vectors: int, coarse: tl.tensor, skip: tl.tensor, joined: tl.tensor, part_vectors: int,
    height: int, width: int, SPLIT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """With SPLIT, the values move the other way: that is the gradient."""
    half, part = vectors * VECTOR, part_vectors * VECTOR
    voxel, lane, _, mask = tile_at(voxels, half, ROWS, COLUMNS)
    index = voxel.to(tl.int32)
    x, y, z = index % width, index // width % height, index // (width * height)  # z runs on through the samples
    parent = (z // 2 * (height // 2) + y // 2) * (width // 2) + x // 2
    in_coarse = coarse + (parent.to(tl.int64) * 8 + (z % 2 * 4 + y % 2 * 2 + x % 2)) * part + lane
    in_skip, in_joined = skip + voxel * part + lane, joined + voxel * 2 * half + lane
    in_part = mask & (lane < part)
    if SPLIT:
        tl.store(in_coarse, tl.load(in_joined, in_part), in_part)
        tl.store(in_skip, tl.load(in_joined + half, in_part), in_part)
    else:
        tl.store(in_joined, tl.load(in_coarse, in_part, other=0.0), mask)
        tl.store(in_joined + half, tl.load(in_skip, in_part, other=0.0), mask)


def _move(coarse: Tensor, skip: Tensor, joined: Tensor, *, split: bool) -> None:
    half = joined.shape[-1] // 2
    sizes = (skip.shape[-1] // VECTOR.value, *skip.shape[2:4])
    tile = tile_shape(half, widest=64)
    over_tiles(_join, skip.shape[:-1].numel(), half, coarse, skip, joined, *sizes, tile=tile, SPLIT=split)


class Join(torch.autograd.Function):
    """(samples, z, y, x, 8·part) and (samples, 2z, 2y, 2x, part) to (samples, 2z, 2y, 2x, lanes), a half each."""

    @staticmethod
    def forward(ctx: Any, coarse: Tensor, skip: Tensor, lanes: int) -> Tensor:
        joined = skip.new_empty(*skip.shape[:-1], lanes)
        _move(coarse, skip, joined, split=False)
        ctx.shapes = (coarse.shape, skip.shape)
        return joined

    @staticmethod
    def backward(ctx: Any, d_joined: Tensor) -> tuple:
        d_coarse, d_skip = (d_joined.new_empty(shape) for shape in ctx.shapes)
        _move(d_coarse, d_skip, d_joined.contiguous(), split=True)
        return d_coarse, d_skip, None
