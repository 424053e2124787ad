"""Diameters of a mask, as calipers would take them."""

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist, squareform

from nnunetv2_alkunet.imaging import Volume

# Calipers rest on the voxels that stick out most, and those are barely inside. At their faces, half a voxel from
# their centres, round shapes would read too large, and at their centres too small.
EDGE_VOXELS = 0.25
_SAME_LENGTH_MM = 1e-3


def diameters_mm(mask: Volume) -> tuple[float, float, float]:
    """The long axis, the short axis and the longest diameter in 3-D of a mask that is not empty.

    The long axis is the largest diameter in any axial slice, and the short axis is that slice's width at right angles
    to it. Axial slices are those across the grid's axis that runs most nearly from feet to head.
    """
    axis = 2 - int(np.abs(mask.grid.direction[6:]).argmax())
    slices = np.moveaxis(mask.voxels_zyx, axis, 0)
    in_plane_mm = list(mask.grid.spacing_xyz_mm[::-1])
    step_mm = in_plane_mm.pop(axis)

    axes, surface_mm = [], []
    for height in np.flatnonzero(slices.any((1, 2))):
        centres = np.argwhere(slices[height])
        edges = centres[:, None] + EDGE_VOXELS * np.vstack([np.eye(2), -np.eye(2)])
        outline_mm = _corners(edges.reshape(-1, 2) * in_plane_mm)
        axes += _long_and_short(outline_mm)
        surface_mm += [(height * step_mm, *point) for point in outline_mm]
        # A slice's thickness counts at its middle only: at its rim, a thick slice would stick out of a round nodule.
        surface_mm += [((height + side) * step_mm, *centres.mean(0) * in_plane_mm) for side in (-0.5, 0.5)]
    long_mm = max(long for long, _ in axes)
    short_mm = max(short for long, short in axes if long > long_mm - _SAME_LENGTH_MM)
    return long_mm, short_mm, float(pdist(_corners(np.array(surface_mm))).max())


def _corners(points: np.ndarray) -> np.ndarray:
    return points[ConvexHull(points).vertices]


def _long_and_short(outline_mm: np.ndarray) -> list[tuple[float, float]]:
    """For each of the longest chords, so that the order of storage does not choose among them."""
    lengths_mm = squareform(pdist(outline_mm))
    axes = []
    for first, second in np.argwhere(lengths_mm > lengths_mm.max() - _SAME_LENGTH_MM):
        down, right = (outline_mm[second] - outline_mm[first]) / lengths_mm[first, second]
        axes.append((float(lengths_mm[first, second]), float(np.ptp(outline_mm @ (right, -down)))))
    return axes
