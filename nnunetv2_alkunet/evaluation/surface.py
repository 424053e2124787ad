"""Distances between the surfaces of two masks, defined as in MONAI."""

from collections.abc import Sequence
from math import nan

import numpy as np
from scipy import ndimage, spatial

_ROUNDING = 1 + 1e-6
"""Spacings are stored in single precision, and a voxel at exactly the tolerance is within it."""


def surface_indices(mask: np.ndarray, grid_shape: Sequence[int]) -> np.ndarray:
    """The (n, 3) indices of the voxels that have a face outside `mask`. A grid of one slice has outlines instead."""
    faces = ndimage.generate_binary_structure(3, 1)
    faces = faces[tuple(slice(None) if size > 1 else slice(1, 2) for size in grid_shape)]
    return np.argwhere(mask & ~ndimage.binary_erosion(mask, faces))


def surface_scores(reference_mm: np.ndarray, prediction_mm: np.ndarray, tolerance_mm: float) -> dict[str, float]:
    """Scores of two surfaces, given as (n, 3) points.

    From each point take the distance to the nearest point of the other surface. `HD95_mm` is the larger of the two
    directions' 95th percentiles, `ASSD_mm` the mean of all distances, and `surface_Dice` the share of them within the
    tolerance. With one surface empty the distances are undefined and surface Dice is 0.
    """
    if not (len(reference_mm) and len(prediction_mm)):
        return {"HD95_mm": nan, "ASSD_mm": nan, "surface_Dice": 0.0 if len(reference_mm) + len(prediction_mm) else nan}
    directed = [
        spatial.KDTree(target).query(source)[0]
        for source, target in ((reference_mm, prediction_mm), (prediction_mm, reference_mm))
    ]
    both = np.concatenate(directed)
    return {
        "HD95_mm": float(max(np.percentile(distances, 95) for distances in directed)),
        "ASSD_mm": float(both.mean()),
        "surface_Dice": float(np.mean(both <= tolerance_mm * _ROUNDING)),
    }
