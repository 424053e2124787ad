"""One view for training: cut from its case, and perhaps hollowed out or pasted into another."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunetv2_alkunet.core.cells import VIEW_SIDE
from nnunetv2_alkunet.imaging import AIR_HU
from nnunetv2_alkunet.training.devices import to_device

FADED_SHARE, FADED_TO, SMALLEST_FADED_VOXELS = 0.4, (0.15, 0.6), 7
LUNG_HU, LEAST_LUNG_SHARE = (-985, -600), 0.25
CAVITY_HU, CAVITY_RADII = -920.0, (0.45, 0.8)  # as shares of the nodule's


@dataclass(frozen=True)
class View:
    """HU and labels round a spot, which lies at `offset_zyx` from the middle. Lengths are in the view's voxels."""

    hu: Tensor
    labels: Tensor  # for clicks, the nodule's mask. For a detector, of every other voxel unless it is to be pasted
    offset_zyx: np.ndarray
    diameter: float = 0.0  # of the nodule, if it is one


def view_grid(
    volume: Tensor, matrix: np.ndarray, middle_zyx: np.ndarray, *, reflected: bool = True
) -> tuple[Tensor, Tensor]:
    """The voxel at d from the view's middle is the volume's at `middle_zyx + matrix @ d`, reflected at its edges.

    Returns those places as `grid_sample` takes them, from -1 to 1 along x, y and z, and how far each lay outside.
    """
    scale = 2 / np.maximum(np.array(volume.shape) - 1, 1)
    affine = to_device(np.column_stack([matrix, middle_zyx])[::-1] * scale[::-1, None], volume.device)
    along_z, along_y, along_x = affine.T[:3, :, None] * _steps(volume.device)
    grid = (along_z + affine[:, 3:] - 1)[:, :, None, None] + (along_y[:, :, None] + along_x[:, None])[:, None]
    beyond = grid - grid.clamp(-1, 1)
    return grid.sub_(beyond, alpha=1 + reflected).clamp_(-1, 1), beyond


def is_on_grid(matrix: np.ndarray) -> bool:
    """Whether it only mirrors and swaps axes."""
    return np.allclose(matrix, matrix.round()) and np.allclose(np.abs(matrix).sum(0), 1)


def sampled(image: Tensor, grid: Tensor, matrix: np.ndarray) -> Tensor:
    """The first channel at the places of `view_grid`."""
    mode = "nearest" if is_on_grid(matrix) else "bilinear"
    return F.grid_sample(image[None], grid.movedim(0, 3)[None], mode, align_corners=True)[0, 0]


def nearest_labels(labels: Tensor, grid: Tensor, step: int) -> Tensor:
    """At each `step`th place of `view_grid`."""
    sparse = grid[:, ::step, ::step, ::step]
    z, y, x = (((sparse[2 - axis] + 1) * (side - 1) / 2).round().long() for axis, side in enumerate(labels.shape))
    return labels[z, y, x]


def fill_with_air(hu: Tensor, beyond: Tensor) -> None:
    """In place of the reflection, as at a scan's end."""
    hu.masked_fill_(beyond.abs().amax(0) > 0.01, AIR_HU)


def hollow(view: View, rng: np.random.Generator) -> None:
    """In place: a cavity, since few real nodules have one."""
    radius, steps = view.diameter / 2 * rng.uniform(*CAVITY_RADII), _steps(view.hu.device)
    centre_zyx, radii_zyx = view.offset_zyx + rng.normal(0, 0.5, 3), radius * rng.uniform(0.85, 1.15, 3)
    z, y, x = (((steps - at) / side).square() for at, side in zip(centre_zyx, radii_zyx, strict=True))
    within = (radius * (1 - (z[:, None, None] + y[:, None] + x).sqrt()) / 1.5 + 0.5).clamp(0, 1)
    view.hu.lerp_(view.hu.new_tensor(CAVITY_HU), within)


def pasted(nodule: View, host: View, rng: np.random.Generator) -> View:
    """The host as it is, unless lung surrounds enough of the nodule for it to be seen. Some fade to ground glass."""
    weight = smoothed(smoothed((nodule.labels == 1).float()))
    rim_hu = host.hu[(weight > 0) & (weight < 0.3)]
    if not (rim_hu.clamp(*LUNG_HU) == rim_hu).float().mean() >= LEAST_LUNG_SHARE:
        return host
    weight = (2.5 * weight).clamp(max=1)
    if nodule.diameter >= SMALLEST_FADED_VOXELS and rng.random() < FADED_SHARE:
        weight *= rng.uniform(*FADED_TO)
    hu = host.hu + weight * (nodule.hu - host.hu).clamp(min=0)
    return View(hu, host.labels.maximum(nodule.labels[::2, ::2, ::2]), nodule.offset_zyx, nodule.diameter)


def smoothed(volume: Tensor) -> Tensor:
    for axis in range(3):
        volume = (volume.roll(1, axis) + 2 * volume + volume.roll(-1, axis)) / 4
    return volume


def _steps(device: torch.device) -> Tensor:
    return torch.arange(VIEW_SIDE, device=device) - (VIEW_SIDE - 1) / 2
