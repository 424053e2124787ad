"""Training a detector: views of nodules, of what it mistakes for nodules, and of nodules pasted elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nnunetv2_alkunet.core import cells
from nnunetv2_alkunet.core.cells import VIEW_SIDE
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import AIR_HU
from nnunetv2_alkunet.imaging.balls import balls_in
from nnunetv2_alkunet.training.batches import ResidentBatches
from nnunetv2_alkunet.training.detection_loss import target_of
from nnunetv2_alkunet.training.detection_views import View, fill_with_air, hollow, pasted, sample
from nnunetv2_alkunet.training.devices import to_device
from nnunetv2_alkunet.training.intensity import degrade
from nnunetv2_alkunet.training.placement import AugmentedSampling, draw_turns

# Each of these is the share of views that it applies to.
NODULE_SHARE, PASTED_SHARE, MASS_SHARE, ANYWHERE_SHARE = 0.36, 0.06, 0.05, 0.08  # the rest are of mistakes
WARPED_SHARE, ANY_WAY_UP_SHARE, MISPLACED_SHARE, HOLLOWED_SHARE = 0.45, 0.25, 0.3, 0.08
FROM_AFAR_SHARE, WALLED_SHARE, IN_AIR_SHARE, DENSER_SHARE = 0.3, 0.2, 0.3, 0.4

RANK_OFFSET = 400  # the mistake of rank r is drawn in proportion to 1 / (r + this)
JITTER_VOXELS, EDGE_VOXELS, SMALLEST_HOLLOWED_VOXELS = 2.0, 5, 10
WARP, CLOSEST_ZOOM = 0.12, 0.6
MASS_STEPS_MM, MASS_VOXELS, SMALLEST_DONOR_MM, MOST_HOSTS = (1.2, 4.0), (8, 22), 9.0, 3
ROOMY_VOXELS = 100
LUNG_SHIFTS_HU, TISSUE_SHIFTS_HU = (-50, 130), (-80, 120)


@dataclass(frozen=True)
class Spot:
    """A nodule, or a mistake, in the voxels of its case."""

    case: int
    centre_zyx: np.ndarray
    diameter: float


@dataclass(frozen=True, kw_only=True)
class DetectionBatches(ResidentBatches):
    """Views in HU. `mistakes` are the worst first, and the trainer renews them."""

    mean_hu: float
    deviation_hu: float
    mistakes: list[Spot] = field(default_factory=list)

    def make(self, first: int, length: int, size_zyx: Sequence[int]) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([*self.seed, 0, first])
        # Evenly spread, so that each batch has the same mixture for its batch norms.
        places = (np.arange(self.batch_size) + rng.random((length, 1))).ravel() / self.batch_size
        kinds = np.searchsorted(np.cumsum([NODULE_SHARE, PASTED_SHARE, MASS_SHARE, ANYWHERE_SHARE]), places)
        makers = (self._of_nodule, self._of_pasted, self._of_mass, self._of_anywhere, self._of_mistake)
        views = [makers[kind](rng) for kind in kinds]
        hu = torch.stack([view.hu for view in views])[:, None]
        if self._is_augmented:
            _vary_density(hu, rng)
            degrade(hu, rng, unit=self.deviation_hu)
        offsets_zyx, diameters = np.array([view.offset_zyx for view in views]), [view.diameter for view in views]
        return hu, target_of(torch.stack([view.labels for view in views]), offsets_zyx, np.array(diameters))

    def block_length(self, size_zyx: Sequence[int]) -> int:
        return 1  # so that each batch has the newest mistakes, also in a run that was resumed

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
            raise AlkunetError("training a detector needs nodules on both sides of the split, and one side has none")
        return spots

    @property
    def _is_augmented(self) -> bool:
        return isinstance(self.sampling, AugmentedSampling)

    @cached_property
    def _diameters(self) -> np.ndarray:
        return np.array([spot.diameter for spot in self.nodules])

    def _of_nodule(self, rng: np.random.Generator) -> View:
        view = self._cut(self.nodules[rng.integers(len(self.nodules))], rng, is_nodule=True)
        if self._is_augmented and view.diameter >= SMALLEST_HOLLOWED_VOXELS and rng.random() < HOLLOWED_SHARE:
            hollow(view, rng)
        return view

    def _of_mistake(self, rng: np.random.Generator) -> View:
        if not self.mistakes:
            return self._of_anywhere(rng)
        return self._cut(self.mistakes[_drawn(1 / (np.arange(len(self.mistakes)) + RANK_OFFSET), rng)], rng)

    def _of_anywhere(self, rng: np.random.Generator, *, for_mass: bool = False) -> View:
        """Only a case with room for it is seen from afar."""
        shapes = self.cases.shape_zyx
        is_roomy = shapes.min(1) >= ROOMY_VOXELS
        case = _drawn(is_roomy if for_mass and is_roomy.any() else shapes.prod(1), rng)
        step = rng.uniform(*MASS_STEPS_MM) if is_roomy[case] and (for_mass or rng.random() < FROM_AFAR_SHARE) else 1
        centre_zyx = np.rint(shapes[case] * rng.uniform(0.12, 0.88, 3) - 0.5)
        return self._cut(Spot(case, centre_zyx, step * cells.FITTED_VOXELS), rng)

    def _of_pasted(self, rng: np.random.Generator) -> View:
        donor = self.nodules[_drawn(self._diameters, rng)]
        return pasted(self._cut(donor, rng, is_nodule=True, with_mask=True), self._of_mistake(rng), rng)

    def _of_mass(self, rng: np.random.Generator) -> View:
        """Real masses are few. So a nodule is pasted into a view from afar, where it stands for one."""
        donor = self.nodules[_drawn(self._diameters >= min(SMALLEST_DONOR_MM, self._diameters.max()), rng)]
        step = max(donor.diameter / rng.uniform(*MASS_VOXELS), CLOSEST_ZOOM)
        nodule = self._cut(donor, rng, is_nodule=True, with_mask=True, step=step)
        for _ in range(MOST_HOSTS):
            if (view := pasted(nodule, self._of_anywhere(rng, for_mass=True), rng)).diameter:
                break
        return view

    def _cut(
        self, spot: Spot, rng: np.random.Generator, *, is_nodule: bool = False, with_mask: bool = False, step: float = 0
    ) -> View:
        """A view that reaches past its case is filled by reflection or with air.

        That is the lot of most mistakes in crops. So others are walled in too, and reflection tells nothing.
        """
        matrix, middle_zyx = self._place(spot, rng, step, may_miss=is_nodule and not with_mask)
        room = spot.diameter / 2 * is_nodule + rng.uniform(EDGE_VOXELS, VIEW_SIDE / 2, (2, 3))
        room[rng.random((2, 3)) >= WALLED_SHARE] = np.inf
        low = (spot.centre_zyx - room[0]).clip(0).astype(int)
        high = np.minimum(spot.centre_zyx + room[1] + 1, self.cases.shape_zyx[spot.case]).astype(int)
        z, y, x = map(slice, low, high)
        image, labels = (each[..., z, y, x] for each in self.cases.whole(spot.case))
        values, marks, beyond = sample(image, labels, matrix, middle_zyx - low, label_step=1 if with_mask else 2)
        hu = self.hu_of(values)
        if rng.random() < IN_AIR_SHARE:
            fill_with_air(hu, beyond)
        inverse = np.linalg.inv(matrix)
        diameter = spot.diameter * float(np.cbrt(abs(np.linalg.det(inverse)))) * is_nodule
        return View(hu, marks, inverse @ (spot.centre_zyx - middle_zyx), diameter)

    def _place(
        self, spot: Spot, rng: np.random.Generator, step: float, *, may_miss: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the middle of its view. By default, a voxel is as large as in the second look."""
        fitting = cells.fitting_mm(np.array(spot.diameter))
        matrix, jitter = (step or fitting) * np.eye(3), JITTER_VOXELS
        if self._is_augmented:
            matrix = matrix @ draw_turns(1, rng, any_way_up_share=ANY_WAY_UP_SHARE)[0]
            if rng.random() < WARPED_SHARE:
                matrix = matrix @ (np.eye(3) + rng.normal(0, WARP, (3, 3)).clip(-2 * WARP, 2 * WARP))
            if may_miss and rng.random() < MISPLACED_SHARE:
                # The first look may mark one lobe of a nodule, and take that for its size.
                matrix = matrix * max(rng.uniform(CLOSEST_ZOOM, 1), 1 / fitting)
                jitter = max(jitter, min(spot.diameter, cells.FITTED_VOXELS) / 3)
        return matrix, np.floor(spot.centre_zyx + matrix @ rng.uniform(-jitter, jitter, 3)) + 0.5


def _drawn(weights: np.ndarray, rng: np.random.Generator) -> int:
    sums = np.cumsum(weights)
    return int(np.searchsorted(sums, rng.random() * sums[-1], side="right"))


def _vary_density(hu: Tensor, rng: np.random.Generator) -> None:
    """In place: the lung's with the breath, and the soft tissue's with contrast medium."""
    is_varied = rng.random((2, len(hu))) < DENSER_SHARE
    lung_hu, tissue_hu = is_varied * [rng.uniform(*span, len(hu)) for span in (LUNG_SHIFTS_HU, TISSUE_SHIFTS_HU)]
    gain, shift = (to_device(each, hu.device).view(-1, 1, 1, 1, 1) for each in ((lung_hu - tissue_hu) / 900, tissue_hu))
    hu.clamp_(min=AIR_HU).mul_(1 - gain).add_(shift)
