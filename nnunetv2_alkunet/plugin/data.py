"""Reading nnU-Net's preprocessed cases onto the device, if they fit there."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from nnunetv2_alkunet.devices import free_bytes
from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.threads import mapped_ahead
from nnunetv2_alkunet.training.resident import OUTSIDE, Case, ResidentCases

DEFAULT_SHARE = 0.3  # of free memory. Loading needs as much again for a moment, and the network needs the rest.
READERS = 4


class _TooLargeError(Exception):
    pass


def load_resident(
    datasets: Sequence[Any], device: torch.device, *, channels: int, usual_shape: Sequence[float]
) -> list[ResidentCases] | None:
    """Each of nnU-Net's `datasets` on the device, or None if together they are too large."""
    voxel_bytes = 4 * channels + 2
    voxels_left = _share() * free_bytes(device) / voxel_bytes
    if sum(len(dataset.identifiers) for dataset in datasets) * math.prod(usual_shape) > voxels_left:
        return None

    def within_limit(dataset: Any) -> Iterator[Case]:
        nonlocal voxels_left
        for case in mapped_ahead(lambda name: _read(dataset, name), dataset.identifiers, READERS):
            voxels_left -= case.labels.size
            if voxels_left < 0:
                raise _TooLargeError
            yield case

    try:
        return [ResidentCases(within_limit(dataset), device) for dataset in datasets]
    except _TooLargeError:
        return None


def _share() -> float:
    text = os.environ.get("ALKUNET_RESIDENT_SHARE", DEFAULT_SHARE)
    try:
        return float(text)
    except ValueError:
        raise AlkunetError(f"ALKUNET_RESIDENT_SHARE must be a number such as 0.3, not {text!r}") from None


def _read(dataset: Any, name: str) -> Case:
    image, labels, _, properties = dataset.load_case(name)
    image = np.array(image[:])
    if not np.isfinite(image).all():
        raise AlkunetError(f"the case {name} holds NaN or infinite values: mend its image, and preprocess again")
    foreground, annotated = [], None
    for key, voxels in properties["class_locations"].items():
        if len(voxels):
            voxels_zyx = np.asarray(voxels)[:, 1:].astype(np.int32)
            if isinstance(key, tuple) and OUTSIDE in key:
                annotated = voxels_zyx
            else:
                foreground.append(voxels_zyx)
    return Case(image, np.array(labels[:])[0], foreground, annotated)
