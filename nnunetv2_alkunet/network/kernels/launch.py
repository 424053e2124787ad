"""What the kernels share: how they are declared, and how an array is cut into tiles."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

VECTOR = tl.constexpr(8)  # lanes in one 16-byte access; every activation has a multiple of this
TILE = 2048  # values that a program holds at a time


def kernel(function: Callable[..., Any]) -> Any:
    """`triton.jit`, compiled once for all values of the `int` parameters, so that a new size costs no compiling.

    Widths are passed as a count of vectors, from which the compiler still sees that accesses are aligned.
    """
    sizes = [name for name, kind in function.__annotations__.items() if kind is int]
    return triton.jit(function, do_not_specialize=sizes)


def round_up(count: int, multiple: int = VECTOR.value) -> int:
    return -(-count // multiple) * multiple


def tile_shape(lanes: int, *, widest: int | None = None) -> dict[str, int]:
    """ROWS voxels by COLUMNS lanes: all the lanes, or `widest` at a time."""
    columns = triton.next_power_of_2(min(lanes, widest or lanes))
    return {"ROWS": max(1, TILE // columns), "COLUMNS": columns}


@triton.jit
def tile_at(voxels: int, lanes: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple:
    """This program's voxels and lanes of a (voxels, lanes) array, their offsets, and which of them exist."""
    voxel = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    lane = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return voxel, lane, voxel * lanes + lane, (voxel < voxels) & (lane < lanes)


@triton.jit
def read(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The values as float32, and zero where masked."""
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


def over_tiles(function: Any, voxels: int, lanes: int, *arguments: Any, tile: dict[str, int], **constants: Any) -> None:
    """Launch a kernel that starts with `tile_at`, and whose first parameters are the array's voxels and vectors."""
    grid = (triton.cdiv(voxels, tile["ROWS"]), triton.cdiv(lanes, tile["COLUMNS"]))
    function[grid](voxels, lanes // VECTOR.value, *arguments, **tile, **constants)
