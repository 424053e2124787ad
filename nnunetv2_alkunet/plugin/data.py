"""Reading nnU-Net's preprocessed cases: one at a time, or all onto the device if they fit there."""

import math
import os
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.label_handling.label_handling import LabelManager

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.threads import mapped_ahead
from nnunetv2_alkunet.training.anchors import anchors_of
from nnunetv2_alkunet.training.devices import free_bytes
from nnunetv2_alkunet.training.resident import OUTSIDE, Case, ResidentCases

DEFAULT_SHARE = 0.3  # of free memory. Loading needs as much again for a moment, and the network needs the rest.
READERS = 4


class _TooLargeError(Exception):
    pass


def image_and_properties(dataset: Any, name: str) -> tuple[np.ndarray, dict[str, Any]]:
    """The properties are read from their file, since nnU-Net's versions hand them out in different ways."""
    properties = pickle.loads(Path(dataset.source_folder, f"{name}.pkl").read_bytes())
    return np.array(dataset.load_case(name)[0][:]), properties


def load_resident(
    datasets: Sequence[Any], device: torch.device, *, channels: int, usual_shape: Sequence[float], classes: LabelManager
) -> list[ResidentCases] | None:
    """Each of nnU-Net's `datasets` on the device, or None if together they are too large."""
    voxel_bytes = 4 * channels + 2
    voxels_left = _share() * free_bytes(device) / voxel_bytes
    if sum(len(dataset.identifiers) for dataset in datasets) * math.prod(usual_shape) > voxels_left:
        return None

    def within_limit(dataset: Any) -> Iterator[Case]:
        nonlocal voxels_left
        for case in mapped_ahead(lambda name: _read(dataset, name, classes), dataset.identifiers, READERS):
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


def _read(dataset: Any, name: str, classes: LabelManager) -> Case:
    image, (labels,) = (np.array(stored[:]) for stored in dataset.load_case(name)[:2])
    if not np.isfinite(image).all():
        raise AlkunetError(f"the case {name} holds NaN or infinite values: mend its image, and preprocess again")
    targets = classes.foreground_regions if classes.has_regions else classes.foreground_labels
    groups = [np.atleast_1d(target).tolist() for target in targets]
    if classes.has_ignore_label:
        *foreground, annotated = anchors_of(labels, [*groups, [OUTSIDE, *map(int, classes.all_labels)]])
    else:
        foreground, annotated = anchors_of(labels, groups), None
    return Case(image, labels, [voxels for voxels in foreground if len(voxels)], annotated)
