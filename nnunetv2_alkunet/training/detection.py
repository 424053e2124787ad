"""Training a detector: views of nodules, of what it mistakes for nodules, and of nodules pasted elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from nnunetv2_alkunet.core import cells
from nnunetv2_alkunet.training.detection_loss import target_of
from nnunetv2_alkunet.training.intensity import degrade
from nnunetv2_alkunet.training.placement import draw_turns
from nnunetv2_alkunet.training.spots import Spot, SpotBatches, drawn, vary_density
from nnunetv2_alkunet.training.views import View, fill_with_air, hollow, nearest_labels, pasted, sampled, view_grid

# Each of these is the share of views that it applies to.
NODULE_SHARE, PASTED_SHARE, MASS_SHARE, ANYWHERE_SHARE = 0.36, 0.06, 0.05, 0.08  # the rest are of mistakes
WARPED_SHARE, ANY_WAY_UP_SHARE, MISPLACED_SHARE, HOLLOWED_SHARE = 0.45, 0.25, 0.3, 0.08
FROM_AFAR_SHARE, IN_AIR_SHARE = 0.3, 0.3

RANK_OFFSET = 400  # the mistake of rank r is drawn in proportion to 1 / (r + this)
JITTER_VOXELS, SMALLEST_HOLLOWED_VOXELS = 2.0, 10
WARP, CLOSEST_ZOOM = 0.12, 0.6
MASS_STEPS_MM, MASS_VOXELS, SMALLEST_DONOR_MM, MOST_HOSTS = (1.2, 4.0), (8, 22), 9.0, 3


@dataclass(frozen=True, kw_only=True)
class DetectionBatches(SpotBatches):
    """`mistakes` are the worst first, and the trainer renews them."""

    mistakes: list[Spot] = field(default_factory=list)

    def make(self, first: int, length: int, size_zyx: Sequence[int]) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([*self.seed, 0, first])
        kinds = self._kinds([NODULE_SHARE, PASTED_SHARE, MASS_SHARE, ANYWHERE_SHARE], length, rng)
        makers = (self._of_nodule, self._of_pasted, self._of_mass, self._of_anywhere, self._of_mistake)
        views = [makers[kind](rng) for kind in kinds]
        hu = torch.stack([view.hu for view in views])[:, None]
        if self._is_augmented:
            vary_density(hu, rng)
            degrade(hu, rng, unit=self.deviation_hu)
        offsets_zyx, diameters = np.array([view.offset_zyx for view in views]), [view.diameter for view in views]
        return hu, target_of(torch.stack([view.labels for view in views]), offsets_zyx, np.array(diameters))

    def _of_nodule(self, rng: np.random.Generator) -> View:
        view = self._cut(self.nodules[rng.integers(len(self.nodules))], rng, is_nodule=True)
        if self._is_augmented and view.diameter >= SMALLEST_HOLLOWED_VOXELS and rng.random() < HOLLOWED_SHARE:
            hollow(view, rng)
        return view

    def _of_mistake(self, rng: np.random.Generator) -> View:
        if not self.mistakes:
            return self._of_anywhere(rng)
        return self._cut(self.mistakes[drawn(1 / (np.arange(len(self.mistakes)) + RANK_OFFSET), rng)], rng)

    def _of_anywhere(self, rng: np.random.Generator, *, for_mass: bool = False) -> View:
        """Only a case with room for it is seen from afar."""
        shapes, is_roomy = self.cases.shape_zyx, self._is_roomy
        case = drawn(is_roomy if for_mass and is_roomy.any() else shapes.prod(1), rng)
        step = rng.uniform(*MASS_STEPS_MM) if is_roomy[case] and (for_mass or rng.random() < FROM_AFAR_SHARE) else 1
        centre_zyx = np.rint(shapes[case] * rng.uniform(0.12, 0.88, 3) - 0.5)
        return self._cut(Spot(case, centre_zyx, step * cells.FITTED_VOXELS), rng)

    def _of_pasted(self, rng: np.random.Generator) -> View:
        donor = self.nodules[drawn(self._diameters, rng)]
        return pasted(self._cut(donor, rng, is_nodule=True, with_mask=True), self._of_mistake(rng), rng)

    def _of_mass(self, rng: np.random.Generator) -> View:
        """Real masses are few. So a nodule is pasted into a view from afar, where it stands for one."""
        donor = self.nodules[drawn(self._diameters >= min(SMALLEST_DONOR_MM, self._diameters.max()), rng)]
        step = max(donor.diameter / rng.uniform(*MASS_VOXELS), CLOSEST_ZOOM)
        nodule = self._cut(donor, rng, is_nodule=True, with_mask=True, step=step)
        for _ in range(MOST_HOSTS):
            if (view := pasted(nodule, self._of_anywhere(rng, for_mass=True), rng)).diameter:
                break
        return view

    def _cut(
        self, spot: Spot, rng: np.random.Generator, *, is_nodule: bool = False, with_mask: bool = False, step: float = 0
    ) -> View:
        matrix, middle_zyx = self._place(spot, rng, step, may_miss=is_nodule and not with_mask)
        z, y, x = self._walls(spot, spot.diameter / 2 * is_nodule, rng)
        image, labels = (each[..., z, y, x] for each in self.cases.whole(spot.case))
        grid, beyond = view_grid(labels, matrix, middle_zyx - [z.start, y.start, x.start])
        hu, marks = self.hu_of(sampled(image, grid, matrix)), nearest_labels(labels, grid, 1 if with_mask else 2)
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
