"""Cutting the empty space out of masks, so that a whole scan costs what its nodules cost."""

from collections.abc import Sequence

import numpy as np

from nnunetv2_alkunet.imaging import Box

SMALL_BOX_VOXELS = 16**3
"""Cutting a box of this size further costs more than it saves."""


def occupied_boxes(*volumes: np.ndarray) -> list[Box]:
    """Boxes that together hold every non-zero voxel of the volumes, with an empty plane between any two of them.

    So no connected component crosses a box's face, and a voxel on the face has background beyond it.
    """
    rank = volumes[0].ndim
    boxes = []
    pending = [(tuple(slice(0, size) for size in volumes[0].shape), 0, 0)]
    while pending:
        box, axis, tight_axes = pending.pop()
        parts = [volume[box] for volume in volumes]
        if tight_axes == rank or (tight_axes and parts[0].size <= SMALL_BOX_VOXELS):
            boxes.append(box)
            continue
        runs = _runs(parts, axis)
        for start, stop in runs:
            cut = slice(box[axis].start + start, box[axis].start + stop)
            smaller = (*box[:axis], cut, *box[axis + 1 :])
            pending.append((smaller, (axis + 1) % rank, tight_axes + 1 if len(runs) == 1 else 1))
    return boxes


def _runs(parts: Sequence[np.ndarray], axis: int) -> list[list[int]]:
    """The start and stop of each run of planes along `axis` that hold anything."""
    others = tuple(other for other in range(parts[0].ndim) if other != axis)
    occupied = np.zeros(parts[0].shape[axis] + 2, bool)
    for part in parts:
        # Bytes need no conversion to be tested, which is most of the time of `any`.
        occupied[1:-1] |= part.max(others) > 0 if part.dtype == np.uint8 else part.any(others)
    return np.flatnonzero(occupied[1:] != occupied[:-1]).reshape(-1, 2).tolist()
