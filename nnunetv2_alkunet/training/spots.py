"""What the detector's batches and those for clicks share: the cases' nodules, and views round any spot."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from nnunetv2_alkunet.core.cells import VIEW_SIDE
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import AIR_HU, Box
from nnunetv2_alkunet.imaging.balls import balls_in
from nnunetv2_alkunet.training.batches import ResidentBatches
from nnunetv2_alkunet.training.devices import to_device
from nnunetv2_alkunet.training.placement import AugmentedSampling

WALLED_SHARE, DENSER_SHARE = 0.2, 0.4
EDGE_VOXELS, ROOMY_VOXELS = 5, 100
LUNG_SHIFTS_HU, TISSUE_SHIFTS_HU = (-50, 130), (-80, 120)


@dataclass(frozen=True)
class Spot:
    """A nodule, or a place with none, in the voxels of its case."""

    case: int
    centre_zyx: np.ndarray
    diameter: float


@dataclass(frozen=True, kw_only=True)
class SpotBatches(ResidentBatches):
    """Views are cut one by one, in HU."""

    mean_hu: float
    deviation_hu: float

    def block_length(self, size_zyx: Sequence[int]) -> int:
        return 1  # so that a detector's batch has the newest mistakes, also in a run that was resumed

    def targets(self, labels: Tensor) -> Tensor:
        return labels

    def hu_of(self, normalised: Tensor) -> Tensor:
        return normalised * self.deviation_hu + self.mean_hu

    @cached_property
    def nodules(self) -> list[Spot]:
        spots = [
            Spot(case, *ball)
            for case in range(len(self.cases))
            for ball in zip(*balls_in(self.cases.whole(case)[1].cpu().numpy() == 1), strict=True)
        ]
        if not spots:
            raise AlkunetError("this training needs nodules on both sides of the split, and one side has none")
        return spots

    @property
    def _is_augmented(self) -> bool:
        return isinstance(self.sampling, AugmentedSampling)

    @cached_property
    def _diameters(self) -> np.ndarray:
        return np.array([spot.diameter for spot in self.nodules])

    @cached_property
    def _is_roomy(self) -> np.ndarray:
        """For each case: whether it can be seen from afar."""
        return self.cases.shape_zyx.min(1) >= ROOMY_VOXELS

    def _kinds(self, shares: Sequence[float], length: int, rng: np.random.Generator) -> np.ndarray:
        """For each view, the index of its share, or one more. Each batch gets the same mixture."""
        places = (np.arange(self.batch_size) + rng.random((length, 1))).ravel() / self.batch_size
        return np.searchsorted(np.cumsum(shares), places)

    def _walls(self, spot: Spot, radius: float, rng: np.random.Generator, share: float = WALLED_SHARE) -> Box:
        """A view that reaches past its case is filled by reflection or with air.

        That is the lot of most views of no nodule in crops. So others are walled in too, and reflection tells nothing.
        """
        room = radius + rng.uniform(EDGE_VOXELS, VIEW_SIDE / 2, (2, 3))
        room[rng.random((2, 3)) >= share] = np.inf
        low = (spot.centre_zyx - room[0]).clip(0).astype(int)
        high = np.minimum(spot.centre_zyx + room[1] + 1, self.cases.shape_zyx[spot.case]).astype(int)
        return tuple(map(slice, low, high))


def drawn(weights: np.ndarray, rng: np.random.Generator) -> int:
    sums = np.cumsum(weights)
    return int(np.searchsorted(sums, rng.random() * sums[-1], side="right"))


def vary_density(hu: Tensor, rng: np.random.Generator, share: float = DENSER_SHARE) -> None:
    """In place: the lung's with the breath, and the soft tissue's with contrast medium."""
    is_varied = rng.random((2, len(hu))) < share
    lung_hu, tissue_hu = is_varied * [rng.uniform(*span, len(hu)) for span in (LUNG_SHIFTS_HU, TISSUE_SHIFTS_HU)]
    gain, shift = (to_device(each, hu.device).view(-1, 1, 1, 1, 1) for each in ((lung_hu - tissue_hu) / 900, tissue_hu))
    hu.clamp_(min=AIR_HU).mul_(1 - gain).add_(shift)
