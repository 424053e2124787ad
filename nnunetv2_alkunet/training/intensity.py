"""nnU-Net's intensity augmentation, for a batch on the device.

Parameters are drawn on the host, which therefore knows which volumes a transform touches without asking the device.
Each transform takes volumes (n, z, y, x) and one row of parameters for each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunetv2_alkunet.training.devices import to_device

SPACE = (1, 2, 3)
TINY = 1e-7
THICKENED_SHARE, BLURRED_SHARE, NOISY_SHARE = 0.12, 0.08, 0.2  # of the views that are degraded


@dataclass(frozen=True)
class Change:
    """A transform, the volumes that get it (indices into samples × channels), and their parameters."""

    transform: Callable[[Tensor, np.ndarray], Tensor]
    volumes: np.ndarray
    parameters: np.ndarray


def draw_changes(
    samples: int, channels: int, rng: np.random.Generator, *, in_plane: bool, noise_source: torch.Generator
) -> list[Change]:
    """With nnU-Net's probabilities and ranges, in its order."""
    count = samples * channels

    def change(transform: Callable, sample_chance: float, channel_chance: float, parameters: np.ndarray) -> Change:
        chosen = (rng.random((samples, 1)) < sample_chance) & (rng.random((samples, channels)) < channel_chance)
        return Change(transform, np.flatnonzero(chosen), parameters[chosen.ravel()])

    def either_side_of_one(low: float, high: float) -> np.ndarray:
        return 1 + (rng.choice([low, high], count) - 1) * rng.random(count)

    resolution = rng.uniform(0.5, 1, (count, 1)).repeat(3, axis=1)
    if in_plane:
        resolution[:, 0] = 1
    return [
        change(partial(add_noise, source=noise_source), 0.1, 1, rng.uniform(0, 0.1, samples).repeat(channels)),
        change(blur, 0.2, 0.5, rng.uniform(0.5, 1, (count, 3))),
        change(scale_brightness, 0.15, 1, either_side_of_one(0.75, 1.25)),
        change(scale_contrast, 0.15, 1, either_side_of_one(0.75, 1.25)),
        change(lower_resolution, 0.25, 0.5, resolution),
        change(inverted_gamma, 0.1, 1, either_side_of_one(0.7, 1.5)),
        change(gamma, 0.3, 1, either_side_of_one(0.7, 1.5)),
    ]


def apply_changes(images: Tensor, changes: Sequence[Change]) -> None:
    """Change images (samples, channels, z, y, x) in place."""
    volumes = images.view(-1, *images.shape[2:])
    for change in changes:
        if len(change.volumes):
            rows = to_device(change.volumes, images.device)
            volumes.index_copy_(0, rows, change.transform(volumes.index_select(0, rows), change.parameters))


def degrade(
    images: Tensor, rng: np.random.Generator, *, unit: float = 1.0, thickened_share: float = THICKENED_SHARE
) -> None:
    """In place: thick slices, a softer kernel, and noise, which the window cuts off as it does real noise.

    `unit` is the plans' deviation in the images' own units.
    """
    count, floor = len(images), images.amin((2, 3, 4), keepdim=True)
    noise = partial(add_noise, source=torch.Generator(images.device).manual_seed(int(rng.integers(2**63))))
    changes = []
    for transform, share, parameters in (
        (thicken_slices, thickened_share, np.column_stack([rng.uniform(2, 5, count), rng.random(count)])),
        (blur, BLURRED_SHARE, rng.uniform(0.4, 0.8, (count, 1)).repeat(3, axis=1)),
        (noise, NOISY_SHARE, unit * rng.uniform(0, 0.25, count)),
    ):
        chosen = np.flatnonzero(rng.random(count) < share)
        changes.append(Change(transform, chosen, parameters[chosen]))
    apply_changes(images, changes)
    images.clamp_(min=floor)


def thicken_slices(volumes: Tensor, thickness_and_phase: np.ndarray) -> Tensor:
    """Average slabs of so many voxels along z, and interpolate linearly between their centres."""
    thickness, phase = thickness_and_phase.T[:, :, None, None]
    z = np.arange(volumes.shape[1])
    distance = np.abs((z[:, None] - 1 + phase) * thickness - z)  # (n, slab, z)
    average, spread = ((thickness + 1) / 2 - distance).clip(0, 1), (1 - distance / thickness).clip(0)
    weight = average.sum(2, keepdims=True)
    matrix = spread.transpose(0, 2, 1) @ (average / weight.clip(1e-9))
    matrix /= matrix.sum(2, keepdims=True)
    return (to_device(matrix, volumes.device) @ volumes.flatten(2)).view_as(volumes)


def add_noise(volumes: Tensor, deviation: np.ndarray, *, source: torch.Generator) -> Tensor:
    return volumes + _each(deviation, volumes) * torch.randn(volumes.shape, generator=source, device=volumes.device)


def blur(volumes: Tensor, sigma_zyx: np.ndarray) -> Tensor:
    """A Gaussian cut at about three sigma, with the volume reflected at its edges."""
    radius = ((6 * sigma_zyx + 0.5) // 2).astype(int)[..., None]
    reach = int(radius.max())
    offset = np.arange(-reach, reach + 1)
    taps = np.exp(-0.5 * (offset / sigma_zyx[..., None]) ** 2) * (np.abs(offset) <= radius)
    weights = to_device(taps / taps.sum(-1, keepdims=True), volumes.device)
    shifts = [_reflected_shifts(length, reach, volumes.device) for length in volumes.shape[1:]]
    return _along_axes(volumes, [torch.tensordot(weights[:, axis], shifts[axis], 1) for axis in range(3)])


def scale_brightness(volumes: Tensor, factor: np.ndarray) -> Tensor:
    return volumes * _each(factor, volumes)


def scale_contrast(volumes: Tensor, factor: np.ndarray) -> Tensor:
    """About the mean, keeping the range."""
    mean = volumes.mean(SPACE, keepdim=True)
    scaled = (volumes - mean) * _each(factor, volumes) + mean
    return scaled.clamp(volumes.amin(SPACE, keepdim=True), volumes.amax(SPACE, keepdim=True))


def lower_resolution(volumes: Tensor, scale_zyx: np.ndarray) -> Tensor:
    """Down by the nearest voxel, and linearly up again."""
    matrices = [
        torch.stack([_down_and_up(length, max(1, round(length * scale)), volumes.device) for scale in scales])
        for length, scales in zip(volumes.shape[1:], scale_zyx.T.tolist(), strict=True)
    ]
    return _along_axes(volumes, matrices)


def gamma(volumes: Tensor, exponent: np.ndarray) -> Tensor:
    """A power curve over the volume's range, keeping its mean and deviation."""
    deviation, mean = torch.std_mean(volumes, SPACE, keepdim=True)
    low = volumes.amin(SPACE, keepdim=True)
    extent = volumes.amax(SPACE, keepdim=True) - low
    curved = ((volumes - low) / extent.clamp(min=TINY)) ** _each(exponent, volumes) * extent
    new_deviation, new_mean = torch.std_mean(curved, SPACE, keepdim=True)
    return (curved - new_mean) * (deviation / new_deviation.clamp(min=TINY)) + mean


def inverted_gamma(volumes: Tensor, exponent: np.ndarray) -> Tensor:
    return -gamma(-volumes, exponent)


def _each(values: np.ndarray, volumes: Tensor) -> Tensor:
    return to_device(values, volumes.device)[:, None, None, None]


def _along_axes(volumes: Tensor, matrices_zyx: Sequence[Tensor]) -> Tensor:
    """Multiply each volume along each axis by its own matrix (n, output, input)."""
    for matrix in matrices_zyx:  # each turn moves the axis that it has done to the back
        volumes = (volumes.flatten(2).mT @ matrix.mT).unflatten(1, volumes.shape[2:])
    return volumes


@cache
def _reflected_shifts(length: int, reach: int, device: torch.device) -> Tensor:
    source = np.pad(np.arange(length), reach, mode="reflect")
    return to_device(np.eye(length)[np.lib.stride_tricks.sliding_window_view(source, length)], device)


@cache
def _down_and_up(length: int, coarse: int, device: torch.device) -> Tensor:
    down = F.interpolate(torch.eye(length)[None], coarse, mode="nearest-exact")
    return to_device(F.interpolate(down, length, mode="linear")[0].T.contiguous(), device)
