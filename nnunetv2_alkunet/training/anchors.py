"""Voxels to centre patches on, taken from a case's labels."""

import math
from collections.abc import Sequence

import numpy as np

MOST_ANCHORS = 10_000  # of one class in one case
MOST_CANDIDATES = 1_000_000  # are listed at a time, so a class that fills a scan needs little memory
SEED = 1234  # with this, a class within that number gets the anchors that nnU-Net's own loader has


def anchors_of(labels: np.ndarray, groups: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """For each group of label values, some of its voxels (n, 3), drawn evenly. They depend on the arguments alone."""
    rng, anchors = np.random.RandomState(SEED), []
    for group in groups:
        chosen = rng.permutation(_candidates(labels.ravel(), group, rng))[:MOST_ANCHORS]
        anchors.append(np.column_stack(np.unravel_index(chosen, labels.shape)).astype(np.int32))
    return anchors


def _candidates(labels: np.ndarray, group: Sequence[int], rng: np.random.RandomState) -> np.ndarray:
    """The indices of all the group's voxels, or of a random share of them if they are too many."""
    count = sum(np.count_nonzero(labels == value) for value in group)
    parts = []
    for value in group:
        for start in range(0, len(labels), MOST_CANDIDATES):
            found = start + np.flatnonzero(labels[start : start + MOST_CANDIDATES] == value)
            if count > MOST_CANDIDATES:
                found = rng.choice(found, math.ceil(len(found) * MOST_CANDIDATES / count))
            parts.append(found)
    return np.concatenate(parts)
