"""Filling in what is dense within a lung or on its pleura: vessels, nodules and masses."""

import math
from typing import Literal

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging.lung_air import grown

STEP_MM = 4.0
_BALL_MM, _WIDE_BALL_MM = 24, 60  # radii
_LEAST_APART_MM, _LEAST_SHARE_OF_BOTH = 70, 0.1


def depth_in_filled(lungs: np.ndarray) -> np.ndarray:
    """How many voxels each voxel lies within the filled lungs; negative outside.

    The axes are nearest the patient's z, y and x, from the feet up, in voxels of about `STEP_MM`. Each lung is filled
    on its own, so that the mediastinum stays out.
    """
    depth, sides = np.full(lungs.shape, -1, np.float32), _sides(lungs)
    for number, tight in enumerate(ndimage.find_objects(sides), start=1):
        box = tuple(slice(max(axis.start - 2, 0), axis.stop + 2) for axis in tight)
        lung = sides[box] == number
        closed = _closed(lung, _BALL_MM)
        if max(lung.shape) * STEP_MM > 3 * _BALL_MM:  # there is room for a mass that the ball rolls into
            outward = 0 if sides.max() == 1 else 1 if number == 2 else -1
            if (masses := _masses(lung | (closed > 0), outward)).any():
                closed = _closed(lung | masses, _BALL_MM)
        depth[box] = np.maximum(depth[box], closed)
    return depth


def _sides(lungs: np.ndarray) -> np.ndarray:
    """1 and 2, in the order of the last axis, for two lungs. They are worn down until they part. Else all is 1."""
    cores = lungs
    while cores.any() and not cores.all():
        parts, _ = ndimage.label(cores)
        sizes = np.bincount(parts[cores])
        two = np.argsort(sizes)[-2:]
        if sizes[two[0]] > _LEAST_SHARE_OF_BOTH * sizes.sum():
            (first_x, first), (second_x, second) = sorted((np.nonzero(parts == each)[2].mean(), each) for each in two)
            if (second_x - first_x) * STEP_MM > _LEAST_APART_MM:
                away = [ndimage.distance_transform_cdt(parts != each, "taxicab") for each in (first, second)]
                return lungs * (1 + (away[1] < away[0]))
        cores = ~grown(~cores)
    return lungs.astype(np.uint8)


def _masses(lung: np.ndarray, outward: int) -> np.ndarray:
    """The thick dents that a wide ball leaves, but for the diaphragm's and the heart's.

    The one has none of this lung below it, and the other none on its inner side.
    `outward` is the step along the last axis that leads away from the other lung, or 0 if there is none.
    """
    dents = (_closed(lung, _WIDE_BALL_MM, "constant") > 0) & ~lung
    masses = ~grown(~dents) & np.logical_or.accumulate(lung, axis=0)
    if outward:
        masses[..., ::outward] &= np.logical_or.accumulate(lung[..., ::outward], axis=2)
    for _ in range(round(_BALL_MM / STEP_MM)):
        masses = grown(masses) & dents
    return masses


def _closed(mask: np.ndarray, radius_mm: float, beyond: Literal["edge", "constant"] = "edge") -> np.ndarray:
    """The depth within what a ball cannot reach from outside the mask.

    By default what touches the edge goes on beyond it. That makes hollows, which a wide ball would fill.
    """
    radius = radius_mm / STEP_MM
    reach = math.ceil(radius) + 1
    is_near = ndimage.distance_transform_edt(~np.pad(mask, reach, beyond)) <= radius
    if is_near.all():
        return np.ones(mask.shape)
    # The quarter centres the cut on the mask's own surface, which lies between voxels.
    return ndimage.distance_transform_edt(is_near)[(slice(reach, -reach),) * 3] - radius - 0.25
