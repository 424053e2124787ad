"""What a detector's networks see and say. Training and finding both go by this."""

import numpy as np

VIEW_SIDE = 32
CELL_SIDE = 4  # the first look gives one answer for each cube of so many voxels
LOGIT, OFFSET_ZYX, LOG_DIAMETER, ANSWERS = 0, slice(1, 4), 4, 5  # of an answer; lengths are in cells
FITTED_VOXELS = 16  # the second look shrinks a larger nodule to this diameter
COARSE_MM, SMALLEST_COARSE_MM = 3.0, 18.0  # masses are looked for in these voxels, from this diameter on
WINDOW_HU = (-1024, 600)


def cell_centres_zyx(cells_zyx: np.ndarray) -> np.ndarray:
    """In voxels, of the cells with these indices."""
    return cells_zyx * CELL_SIDE + (CELL_SIDE - 1) / 2


def fitting_mm(diameter_mm: np.ndarray) -> np.ndarray:
    """The size of the second look's voxels."""
    return np.maximum(diameter_mm / FITTED_VOXELS, 1)
