"""Sums over each sample's voxels, for kernels that need them.

A program walks a span of one sample. A first pass leaves up to four sums for each span and lane, and PyTorch adds the
spans up. So, unlike with atomics, the result does not depend on the order in which programs run.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nnunetv2_alkunet.network.kernels.launch import VECTOR, read, round_up, tile_shape

PROGRAMS = 1024  # enough to fill a large card


class Spans:
    """Launches over arrays (samples, z, y, x, ...) whose first `channels` lanes are in use, of `lanes` at most."""

    def __init__(self, like: Tensor, channels: int, lanes: int) -> None:
        samples, voxels, tile = len(like), like.shape[1:-1].numel(), tile_shape(lanes, widest=64)
        across = triton.cdiv(lanes, tile["COLUMNS"])
        span = triton.cdiv(voxels * samples * across, PROGRAMS * tile["ROWS"]) * tile["ROWS"]
        self._grid = (triton.cdiv(voxels, span), across, samples)
        self._used, self._device = round_up(channels), like.device
        self._layout = {"voxels": voxels, "span": span, "used_vectors": self._used // VECTOR.value, **tile}

    def run(self, function: Any, *arguments: Any, **constants: Any) -> None:
        function[self._grid](*arguments, **self._layout, **constants)

    def summed(self, function: Any, *arguments: Any, **constants: Any) -> Tensor:
        """Run a kernel that fills its first parameter through `store_sums`, and return (samples, 4, used lanes)."""
        sums = torch.empty(self._grid[2], self._grid[0], 4, self._used, dtype=torch.float32, device=self._device)
        self.run(function, sums, *arguments, **constants)
        return sums.sum(1)


@triton.jit
def own_span(voxels: int, span: int, COLUMNS: tl.constexpr) -> tuple:
    """The first voxel of this program's sample, its own first and end voxel in that sample, and its lanes."""
    first = tl.program_id(0) * span
    lane = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return tl.program_id(2).to(tl.int64) * voxels, first, tl.minimum(first + span, voxels), lane


@triton.jit
def store_sums(sums: tl.tensor, tiles: tl.tuple, lane: tl.tensor, used: int) -> None:
    own = sums + (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * 4 * used + lane
    for index in tl.static_range(len(tiles)):
        tl.store(own + index * used, tl.sum(tiles[index], 0, keep_dims=True), lane < used)


@triton.jit
def mean_of(sums: tl.tensor, index: tl.constexpr, lane: tl.tensor, used: int, voxels: int) -> tl.tensor:
    """One of the sums that `Spans.summed` returned, as a mean. It is zero for lanes that do not exist."""
    return read(sums + (tl.program_id(2) * 4 + index) * used + lane, (lane >= 0) & (lane < used)) / voxels
