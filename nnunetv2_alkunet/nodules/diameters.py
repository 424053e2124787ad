"""Diameters of a mask, as calipers would take them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist, squareform

from nnunetv2_alkunet.imaging import Volume
from nnunetv2_alkunet.imaging.lungs import anatomical_order

# Calipers rest on the voxels that stick out most, and those are barely inside. At their faces, half a voxel from
# their centres, round shapes would read too large, and at their centres too small.
EDGE_VOXELS = 0.25
PLANES = ("axial", "coronal", "sagittal")
_SAME_LENGTH_MM = 1e-3


@dataclass(frozen=True, eq=False)
class Calipers:
    """The largest diameter in any slice of one plane, and that slice's width at right angles to it.

    `ends_xyz_mm` (2, 2, 3) has the two ends of each.
    """

    plane: str
    long_mm: float
    short_mm: float
    ends_xyz_mm: np.ndarray

    @property
    def mean_mm(self) -> float:
        return (self.long_mm + self.short_mm) / 2


def calipers_in(mask: Volume, plane: str) -> Calipers:
    """Of a mask that is not empty. The plane's slices are those of the grid that lie most nearly in it."""
    slices_mm, _ = _outlines_mm(mask, plane)
    lengths_mm = [squareform(pdist(points)) for points in slices_mm]
    long_mm = max(float(each.max()) for each in lengths_mm)
    normal = np.reshape(mask.grid.direction, (3, 3))[:, 2 - _axis_across(mask, plane)]
    choices = []
    # Each of the longest chords is tried, so that the order of storage does not choose among them.
    for points, own_mm in zip(slices_mm, lengths_mm, strict=True):
        for first, second in np.argwhere(np.triu(own_mm) > long_mm - _SAME_LENGTH_MM):
            along = (points[second] - points[first]) / own_mm[first, second]
            across = np.cross(normal, along)
            across /= np.linalg.norm(across)
            sideways_mm = (points - points[first]) @ across
            extremes = [sideways_mm.argmin(), sideways_mm.argmax()]
            foot = points[first] + along * ((points[extremes] - points[first]) @ along).mean()
            ends = np.array([points[[first, second]], foot + np.outer(sideways_mm[extremes], across)])
            choices.append(Calipers(plane, long_mm, float(np.ptp(sideways_mm)), ends))
    return max(choices, key=lambda each: each.short_mm)


def largest_calipers(mask: Volume) -> Calipers:
    """In the plane that gives the largest mean. Of equals, the axial one."""
    return max((calipers_in(mask, plane) for plane in PLANES), key=lambda each: round(each.mean_mm, 3))


def longest_mm(mask: Volume) -> float:
    """The largest diameter in any direction."""
    outlines_mm, faces_mm = _outlines_mm(mask, PLANES[0])
    # A slice's thickness counts at its middle only: at its rim, a thick slice would stick out of a round nodule.
    points = np.vstack([*outlines_mm, *faces_mm])
    return float(pdist(points[ConvexHull(points).vertices]).max())


def _axis_across(mask: Volume, plane: str) -> int:
    return anatomical_order(mask.grid)[0][PLANES.index(plane)]


def _outlines_mm(mask: Volume, plane: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each slice, in LPS: the corners of its convex outline, and the middles of its two faces."""
    axis = _axis_across(mask, plane)
    slices, outlines_mm, faces_mm = np.moveaxis(mask.voxels_zyx, axis, 0), [], []
    for height in np.flatnonzero(slices.any((1, 2))):
        centres = np.argwhere(slices[height])
        edges = (centres[:, None] + EDGE_VOXELS * np.vstack([np.eye(2), -np.eye(2)])).reshape(-1, 2)
        corners = np.insert(edges[ConvexHull(edges).vertices], axis, height, axis=1)
        faces = np.insert([centres.mean(0)] * 2, axis, [height - 0.5, height + 0.5], axis=1)
        outlines_mm.append(mask.grid.to_point_mm(corners[:, ::-1]))
        faces_mm.append(mask.grid.to_point_mm(faces[:, ::-1]))
    return outlines_mm, faces_mm
