"""Training for clicks: small views round a point that is on a nodule, beside it, or on something else.

A case is a crop round one nodule, so a view without that nodule must be cut from the slab between it and the crop's
edge, and filled up by reflection. Views of nodules are cut from such slabs too, so that reflection tells nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.cropping import middle_of
from nnunetv2_alkunet.training.batches import ResidentBatches
from nnunetv2_alkunet.training.devices import to_device
from nnunetv2_alkunet.training.intensity import SPACE, degrade
from nnunetv2_alkunet.training.objective import Objective
from nnunetv2_alkunet.training.placement import AugmentedSampling, draw_turns
from nnunetv2_alkunet.training.resident import Placements

LARGEST_CASE_SIDE = 96
EMPTY_SHARE = 0.27  # of clicks are on no nodule, where the case has room for one
SLAB_SIDE, THINNEST_SLAB, CLEARANCE = 18, 10, 2  # voxels
CANDIDATES = 48  # most empty clicks go to the brightest spot among so many: a vessel, a rib or the pleura
LABEL_CUT = 0.47  # at a half, interpolation would shrink small nodules
PRESENCE_WEIGHT = 0.1
LARGE_SHARE = 0.12  # of views go to nodules drawn by their size, since large ones are few and differ most
FILLED_SHARES = (0.5, 0.85)  # of a view's side that a large nodule spans once it fits: either side of `segment`'s

# Each of these is the share of views that it applies to.
ANYWHERE_INSIDE_SHARE, MISSED_SHARE, SLAB_SHARE, IN_AIR_SHARE = 0.3, 0.1, 0.5, 0.12
BRIGHTEST_SHARE, EMPTY_ZOOMED_SHARE, FITTED_SHARE = 0.6, 0.12, 0.7
MISS_VOXELS, JITTER_VOXELS = 2.5, 0.6  # standard deviations


class ClickObjective(Objective):
    """Dice + cross-entropy for the outline, and cross-entropy for whether a nodule lies at the click at all.

    The softmax sees only the difference of the two logits. Their sum is free, and its mean round the click is trained
    as the logit of presence. So doubt about a faint nodule does not shrink its outline.
    """

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        middle = (slice(None), slice(None), *middle_of(logits.shape[2:]))
        presence = logits[middle].float().sum(1).mean(SPACE)
        present = target[middle].flatten(1).amax(1).float()
        return super().forward(logits, target) + PRESENCE_WEIGHT * F.binary_cross_entropy_with_logits(presence, present)


@dataclass(frozen=True)
class Views:
    """Voxel d from view k's click is `click + matrix[k] @ d` of its case, reflected into `low_zyx` to `high_zyx`."""

    case: np.ndarray
    candidates_zyx: np.ndarray  # (n, CANDIDATES, 3): the click is the one that stands out most
    matrix: np.ndarray
    low_zyx: np.ndarray
    high_zyx: np.ndarray
    in_air: np.ndarray  # these views have air in place of the reflection, as at a scan's end


@dataclass(frozen=True, kw_only=True)
class ClickBatches(ResidentBatches):
    """Batches of views like those that `segment` cuts."""

    air: float  # its value after normalisation

    def make(self, first: int, length: int, size_zyx: Sequence[int]) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([*self.seed, 0, first])
        case, areas = self._cases_of(first, length).ravel(), (np.ptp(self._boxes_zyx, axis=1).max(1) + 1.0) ** 2
        by_size = rng.choice(len(areas), len(case), p=areas / areas.sum())
        case = np.where(rng.random(len(case)) < LARGE_SHARE, by_size, case)
        images, labels = self.cut(self.draw(case, size_zyx, rng), size_zyx)
        if isinstance(self.sampling, AugmentedSampling):
            degrade(images, rng)
        return images, labels

    def draw(self, case: np.ndarray, size_zyx: Sequence[int], rng: np.random.Generator) -> Views:
        count, rows = len(case), np.arange(len(case))
        first, last = self._boxes_zyx[case].transpose(1, 0, 2)
        low, high = np.zeros((count, 3)), self.cases.shape_zyx[case] - 1.0

        def some(share: float) -> np.ndarray:
            return rng.random(count) < share

        # On a nodule: its centre, as after re-centring, or any of its voxels, or a miss.
        inside = np.array([rng.choice(self.cases.foreground_zyx[each][0]) for each in case])
        click = np.where(some(ANYWHERE_INSIDE_SHARE)[:, None], inside, (first + last) / 2)
        offsets = rng.normal(size=(count, 3)) * np.where(some(MISSED_SHARE), MISS_VOXELS, JITTER_VOXELS)[:, None]
        click = np.rint(click + offsets)

        # The slab lies across one axis: beyond the nodule for an empty click, and else round it.
        axis, above = rng.integers(3, size=count), some(0.5)
        before, after, end = first[rows, axis] - CLEARANCE, last[rows, axis] + CLEARANCE, high[rows, axis]
        empty = some(EMPTY_SHARE) & (np.where(above, end - after, before) >= THINNEST_SLAB)
        start = click[rows, axis] - rng.integers(CLEARANCE, SLAB_SIDE - CLEARANCE, count, endpoint=True)
        round_it = np.minimum(start, before).clip(0), np.maximum(start + SLAB_SIDE, after).clip(max=end)
        beyond_it = np.where(above, after, 0), np.where(above, end, before)
        slab = np.where(empty, beyond_it, np.where(some(SLAB_SHARE), round_it, (0 * end, end)))
        low[rows, axis], high[rows, axis] = slab

        inset = (high - low) // 4
        inset[rows, axis] = CLEARANCE
        anywhere = np.rint(rng.uniform(low + inset, np.maximum(high - inset, low + inset), (CANDIDATES, count, 3)))
        anywhere = np.where(some(BRIGHTEST_SHARE)[:, None], anywhere, anywhere[0])
        candidates = np.where(empty[:, None], anywhere, click).transpose(1, 0, 2)

        # A large nodule is first seen too close, and then from far enough to fit. What is no nodule may be, too.
        fitting = (((last - first + 1) / size_zyx).max(1) / rng.uniform(*FILLED_SHARES, count)).clip(1)
        empty_zoom = np.where(some(EMPTY_ZOOMED_SHARE), rng.uniform(1, 2, count), 1)
        zoom = np.where(empty, empty_zoom, np.where(some(FITTED_SHARE), fitting, 1))
        matrix = zoom[:, None, None] * np.eye(3)
        if isinstance(self.sampling, AugmentedSampling):
            matrix = matrix @ draw_turns(count, rng)
        return Views(case, candidates, matrix, low, high, some(IN_AIR_SHARE))

    def cut(self, views: Views, size_zyx: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Images (n, 1, *size) and labels (n, 1, *size), with the click at voxel `size // 2`."""
        device = self.cases.device
        sources = self._stack.index_select(0, to_device(views.case, device))
        click = _most_prominent(sources[:, :1], to_device(views.candidates_zyx, device))
        steps = torch.cartesian_prod(*(torch.arange(side, device=device) - side // 2 for side in size_zyx)).float()
        low, span = (to_device(each[:, None], device) for each in (views.low_zyx, views.high_zyx - views.low_zyx))
        offset = steps @ to_device(views.matrix, device).mT + (click - low)
        values = _sampled(sources, low + span - (offset.remainder(2 * span) - span).abs())
        air = ((offset < -0.5) | (offset > span + 0.5)).any(2) & to_device(views.in_air[:, None], device)
        images, labels = torch.where(air, self.air, values[:, 0]), (values[:, 1] > LABEL_CUT) & ~air
        return images.view(-1, 1, *size_zyx), labels.view(-1, 1, *size_zyx).to(torch.int16)

    @cached_property
    def _stack(self) -> Tensor:
        """(cases, image and mask, z, y, x), each case from the corner on."""
        size = self.cases.shape_zyx.max(0)
        if size.max() > LARGEST_CASE_SIDE:
            raise AlkunetError(
                f"training for clicks needs crops of up to {LARGEST_CASE_SIDE} voxels a side round one nodule each, "
                f"and these cases have up to {size.max()}: convert the dataset without --whole-scans"
            )
        stack = torch.empty(len(self.cases), 2, *size, device=self.cases.device)
        for start in range(0, len(stack), 64):
            case = np.arange(start, min(start + 64, len(stack)))
            whole = Placements(case, np.tile((size - 1) / 2, (len(case), 1)), np.tile(np.eye(3), (len(case), 1, 1)))
            images, labels = self.cases.cut(whole, size.tolist())
            stack[start : start + 64] = torch.cat([images, labels > 0], dim=1)
        return stack

    @cached_property
    def _boxes_zyx(self) -> np.ndarray:
        """(cases, first and last voxel of the nodule, 3)."""
        if lacking := sum(not classes for classes in self.cases.foreground_zyx):
            raise AlkunetError(f"training for clicks needs a nodule in each case, and {lacking} have none: remove them")
        return np.array([(voxels.min(0), voxels.max(0)) for voxels, *_ in self.cases.foreground_zyx])


def _sampled(sources: Tensor, index_zyx: Tensor) -> Tensor:
    """Sources (n, channels, z, y, x) at positions (n, m, 3), trilinearly: (n, channels, m)."""
    grid = (index_zyx * to_device(2 / (np.array(sources.shape[2:]) - 1), sources.device) - 1).flip(2)
    return F.grid_sample(sources, grid[:, None, None], padding_mode="border", align_corners=True)[:, :, 0, 0]


def _most_prominent(images: Tensor, candidates_zyx: Tensor) -> Tensor:
    """Of each image's candidates, the one that is brightest against points three voxels away: (n, 1, 3)."""
    star = to_device(np.vstack([np.zeros(3), 3 * np.eye(3), -3 * np.eye(3)]), images.device)
    values = _sampled(images, (candidates_zyx[:, :, None] + star).flatten(1, 2)).view(len(images), -1, len(star))
    best = (values[:, :, 0] - values[:, :, 1:].mean(2)).argmax(1)
    return candidates_zyx.take_along_dim(best[:, None, None], dim=1)
