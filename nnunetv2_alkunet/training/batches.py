"""Batches from cases on the device, in the form that nnU-Net's loader gives them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from nnunetv2_alkunet.training.intensity import apply_changes, draw_changes
from nnunetv2_alkunet.training.placement import AugmentedSampling, Sampling
from nnunetv2_alkunet.training.resident import OUTSIDE, ResidentCases

Batch = dict[str, Tensor]
BLOCK_VOXELS = {"cuda": 2**23, "cpu": 2**19}  # made in one go: many for a GPU's launches, few for a processor's cache


@dataclass(frozen=True, kw_only=True)
class ResidentBatches:
    """An endless series of batches. Each depends on the seed and its number alone, so a run can go on anywhere."""

    cases: ResidentCases
    sampling: Sampling
    batch_size: int
    seed: Sequence[int]
    encode_labels: Callable[[Tensor], Tensor]
    masked_channels: Sequence[int] = ()  # are zero outside the case's non-zero region, as their normalisation wants

    def series(self, first: int, size_zyx: Sequence[int]) -> Iterator[Batch]:
        """From batch number `first` on: the middle `size_zyx` voxels of each patch."""
        length = self.block_length(size_zyx)
        for block in count(first // length):
            images, labels = self.make(block * length, length, size_zyx)
            targets = self.targets(labels)
            pairs = list(zip(images.split(self.batch_size), targets.split(self.batch_size), strict=True))
            yield from ({"data": data, "target": target} for data, target in pairs[max(0, first - block * length) :])

    def block_length(self, size_zyx: Sequence[int]) -> int:
        return max(1, BLOCK_VOXELS[self.cases.device.type] // (self.batch_size * int(np.prod(size_zyx))))

    def targets(self, labels: Tensor) -> Tensor:
        return self.encode_labels(labels.clamp(min=0))

    def make(self, first: int, length: int, size_zyx: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The images and labels of `length` batches."""
        rng = np.random.default_rng([*self.seed, 0, first])
        placements = self.sampling.draw(self.cases, self._cases_of(first, length), rng)
        off_grid = (np.array(self.sampling.patch_zyx) - size_zyx) % 2 / 2
        images, labels = self.cases.cut(replace(placements, centre_zyx=placements.centre_zyx - off_grid), size_zyx)
        if isinstance(self.sampling, AugmentedSampling):
            noise = torch.Generator(images.device).manual_seed(int(rng.integers(2**63)))
            changes = draw_changes(
                len(images), images.shape[1], rng, in_plane=self.sampling.in_plane, noise_source=noise
            )
            apply_changes(images, changes)
            for channel in self.masked_channels:
                images[:, channel].masked_fill_(labels[:, 0] == OUTSIDE, 0)
        return images, labels

    def _cases_of(self, first: int, length: int) -> np.ndarray:
        """Cases come in shuffled passes, so all are seen equally often."""
        passes, place = np.divmod(first * self.batch_size + np.arange(length * self.batch_size), len(self.cases))
        orders = [
            np.random.default_rng([*self.seed, 1, each]).permutation(len(self.cases)) for each in np.unique(passes)
        ]
        return np.array(orders)[passes - passes[0], place].reshape(length, self.batch_size)


def middles(batches: Iterator[Batch], size_zyx: Sequence[int]) -> Iterator[Batch]:
    """The middle `size_zyx` voxels of each patch from nnU-Net's loader."""
    while True:
        batch = next(batches)
        lengths = zip(batch["data"].shape[2:], size_zyx, strict=True)
        z, y, x = (slice((full - size) // 2, (full - size) // 2 + size) for full, size in lengths)
        yield {key: batch[key][:, :, z, y, x] for key in ("data", "target")}
