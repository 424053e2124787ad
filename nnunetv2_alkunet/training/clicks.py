"""Training for clicks: small views round a point that is on a nodule, or on something that is none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from nnunetv2_alkunet.core.cells import VIEW_SIDE
from nnunetv2_alkunet.imaging import Box
from nnunetv2_alkunet.imaging.masks import TOUCHING
from nnunetv2_alkunet.training.click_views import against_wall, with_second
from nnunetv2_alkunet.training.devices import to_device
from nnunetv2_alkunet.training.intensity import degrade
from nnunetv2_alkunet.training.placement import draw_turns
from nnunetv2_alkunet.training.spots import Spot, SpotBatches, drawn, vary_density
from nnunetv2_alkunet.training.views import View, fill_with_air, hollow, is_on_grid, sampled, view_grid

# Each of these is the share of views that it applies to.
EMPTY_SHARE, MASS_SHARE, HAZE_SHARE, PAIR_SHARE, LARGE_SHARE, FAINT_SHARE = 0.17, 0.07, 0.04, 0.08, 0.13, 0.07
MISSED_SHARE, HOLLOWED_SHARE = 0.05, 0.05
ANYWHERE_SHARES, FITTED_SHARES = (0.2, 0.5), (0.8, 0.45)  # of small and large nodules; of centred views and others
WALLED_SHARE, IN_AIR_SHARE, DENSER_SHARE, THICKENED_SHARE = 0.06, 0.2, 0.15, 0.18
IN_SCAN_SHARE, FROM_AFAR_SHARE, WIDER_SHARE, MEDIAL_SHARE = 0.5, 0.2, 0.25, 0.5

MISS_VOXELS, JITTER_VOXELS = 2.5, 0.6  # standard deviations
FILLED_SHARES = (0.45, 0.85)  # of a view's side that a large nodule spans once it fits: either side of `segment`'s
MASS_FILLED_SHARES, MASS_STEPS, HAZE_STEPS = (0.45, 0.85), (1.0, 3.2), (1.0, 1.8)
FAINT_HU, SMALLEST_DONOR_VOXELS, SMALLEST_HOLLOWED_VOXELS, MOST_HOSTS = -500, 10.0, 10, 4
PAIR_DISTANCES = (0.45, 1.6)  # between two centres, in sums of the radii
STRETCH = 1.15  # the most, along each axis of a view that is turned
CANDIDATES, CLEARANCE_VOXELS, INSET_VOXELS = (2, 30, 150, 600), 4, 8
LARGE_VOXELS, PROMINENCE_VOXELS, WIDER_STEPS = 14, (3, 3, 7), (1.0, 1.8)
COARSE_VOXELS, PARENCHYMA_HU, WALL_HU = 4, (-960, -550), -150


@dataclass(frozen=True)
class _Shape:
    """A nodule's own voxels: a mask in `box` of its case."""

    box: Box
    mask: Tensor
    voxels_zyx: np.ndarray
    mean_hu: float

    @property
    def extent(self) -> int:
        return int(np.ptp(self.voxels_zyx, axis=0).max()) + 1


@dataclass(frozen=True, kw_only=True)
class ClickBatches(SpotBatches):
    """Views like those that `segment` cuts, with the click at voxel 16. Only the nodule at the click is labelled."""

    window_hu: tuple[float, float]

    def make(self, first: int, length: int, size_zyx: Sequence[int]) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([*self.seed, 0, first])
        shares = {
            self._of_no_nodule: EMPTY_SHARE,
            self._of_mass: MASS_SHARE,
            self._of_haze: HAZE_SHARE,
            self._of_pair: PAIR_SHARE,
            lambda rng: self._of_nodule(rng, self._diameters**2): LARGE_SHARE,
            lambda rng: self._of_nodule(rng, self._faintness): FAINT_SHARE,
        }
        makers = [*shares, self._of_nodule]
        views = [makers[kind](rng) for kind in self._kinds([*shares.values()], length, rng)]
        hu, masks = (torch.stack(each)[:, None] for each in zip(*((v.hu, v.labels) for v in views), strict=True))
        if self._is_augmented:
            vary_density(hu, rng, DENSER_SHARE)
            degrade(hu, rng, unit=self.deviation_hu, thickened_share=THICKENED_SHARE)
        # Interpolation has blurred the masks. Their edge is put a little outside the half, or small ones would shrink.
        return (hu.clamp(*self.window_hu) - self.mean_hu) / self.deviation_hu, (3 * masks - 0.9).clamp(0, 1)

    def _of_nodule(self, rng: np.random.Generator, weights: np.ndarray | None = None) -> View:
        """A large one is first seen too close, and then from far enough to fit."""
        index = drawn(np.ones(len(self.nodules)) if weights is None else weights, rng)
        fitting = max(self._shapes[index].extent / VIEW_SIDE / rng.uniform(*FILLED_SHARES), 1)
        anywhere = rng.random() < ANYWHERE_SHARES[self._shapes[index].extent >= LARGE_VOXELS]
        view = self._cut_nodule(index, fitting if rng.random() < FITTED_SHARES[anywhere] else 1, rng, anywhere=anywhere)
        if self._is_augmented and view.diameter >= SMALLEST_HOLLOWED_VOXELS and rng.random() < HOLLOWED_SHARE:
            hollow(view, rng)
        return view

    def _of_pair(self, rng: np.random.Generator) -> View:
        own, other = self._of_nodule(rng, self._diameters), drawn(self._diameters, rng)
        direction = rng.normal(size=3)
        distance = rng.uniform(*PAIR_DISTANCES) * (own.diameter + self._diameters[other]) / 2
        offset_zyx = own.offset_zyx + distance * direction / np.linalg.norm(direction)
        return with_second(own, self._cut_nodule(other, 1, rng, offset_zyx=offset_zyx))

    def _of_haze(self, rng: np.random.Generator) -> View:
        return self._of_mass(rng, as_haze=True)

    def _of_mass(self, rng: np.random.Generator, *, as_haze: bool = False) -> View:
        """Real masses are few. So a nodule is pasted into a scan's view from afar, where it stands for one."""
        is_donor = self._diameters >= min(SMALLEST_DONOR_VOXELS, self._diameters.max())
        if not self.lungs:
            return self._of_nodule(rng, self._faintness if as_haze else is_donor)
        index = drawn(is_donor * self._diameters, rng)
        fitting = self._shapes[index].extent / VIEW_SIDE / rng.uniform(*MASS_FILLED_SHARES)
        nodule = self._cut_nodule(index, fitting, rng, anywhere=rng.random() < ANYWHERE_SHARES[1])
        for _ in range(MOST_HOSTS):
            case, centres_zyx, depths = self.lungs[rng.integers(len(self.lungs))]
            step = rng.uniform(*(HAZE_STEPS if as_haze else MASS_STEPS))
            depth = step * nodule.diameter / 2 * rng.uniform(0.5, 2.5 if as_haze else 1.3)
            suits = np.abs(depths - min(depth, depths.max())) <= COARSE_VOXELS
            medial = suits & (np.abs(centres_zyx[:, 2] / self.cases.shape_zyx[case, 2] - 0.5) < 0.2)
            centre_zyx = centres_zyx[drawn(medial if medial.any() and rng.random() < MEDIAL_SHARE else suits, rng)]
            matrix = step * self._turn(rng)
            host = self._cut(Spot(case, centre_zyx - matrix @ nodule.offset_zyx, 0), matrix, rng)
            if view := against_wall(nodule, host, rng, as_haze=as_haze):
                return view
        return self._of_nodule(rng, is_donor)

    def _of_no_nodule(self, rng: np.random.Generator) -> View:
        """Mostly on what stands out among some candidates: a vessel, a rib or the pleura."""
        in_scan = bool(self.lungs) and rng.random() < IN_SCAN_SHARE
        count, step = (
            rng.choice(CANDIDATES),
            rng.uniform(*WIDER_STEPS) if in_scan and rng.random() < WIDER_SHARE else 1.0,
        )
        if in_scan:
            case, centres_zyx, _ = self.lungs[rng.integers(len(self.lungs))]
            candidates_zyx = centres_zyx[rng.integers(len(centres_zyx), size=count)] + rng.uniform(-2, 2, (count, 3))
        else:
            case = int(rng.integers(len(self.cases)))
        shape_zyx = self.cases.shape_zyx[case]
        if in_scan and rng.random() < FROM_AFAR_SHARE:
            step, candidates_zyx = rng.uniform(*MASS_STEPS), shape_zyx * rng.uniform(0.15, 0.85, (min(count, 12), 3))
        elif not in_scan:
            inset = np.minimum(INSET_VOXELS, shape_zyx // 4)
            candidates_zyx = rng.uniform(inset, shape_zyx - 1 - inset, (count, 3))
        candidates_zyx = np.rint(candidates_zyx).clip(0, shape_zyx - 1).astype(int)
        (image,), labels = self.cases.whole(case)
        around = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]) * round(rng.choice(PROMINENCE_VOXELS) * step)
        z, y, x = to_device((candidates_zyx[:, None] + around).clip(0, shape_zyx - 1).astype(int), image.device).unbind(
            2
        )
        prominence = image[z[:, 0], y[:, 0], x[:, 0]] - image[z[:, 1:], y[:, 1:], x[:, 1:]].mean(1)
        for centre_zyx in candidates_zyx[prominence.argsort(descending=True).cpu().numpy()]:
            near = tuple(slice(max(at - CLEARANCE_VOXELS, 0), at + CLEARANCE_VOXELS + 1) for at in centre_zyx)
            if not (labels[near] > 0).any():
                return self._cut(Spot(case, centre_zyx, 0), step * self._turn(rng), rng)
        return self._of_nodule(rng)

    def _cut_nodule(
        self,
        index: int,
        step: float,
        rng: np.random.Generator,
        *,
        anywhere: bool = False,
        offset_zyx: np.ndarray | None = None,
    ) -> View:
        """Clicked at its centre, `anywhere` in it, or now and then beside it; or seen at an offset."""
        spot, shape, matrix = self.nodules[index], self._shapes[index], step * self._turn(rng)
        click_zyx = rng.choice(shape.voxels_zyx) if anywhere else spot.centre_zyx
        click_zyx = click_zyx + step * rng.normal(0, MISS_VOXELS if rng.random() < MISSED_SHARE else JITTER_VOXELS, 3)
        click_zyx = np.rint(click_zyx if offset_zyx is None else spot.centre_zyx - matrix @ offset_zyx)
        view = self._cut(replace(spot, diameter=shape.extent), matrix, rng, click_zyx)
        corner_zyx = np.array([side.start for side in shape.box])
        grid, _ = view_grid(shape.mask, matrix, _middle(click_zyx - corner_zyx, matrix), reflected=False)
        inverse = np.linalg.inv(matrix)
        diameter = spot.diameter * float(np.cbrt(abs(np.linalg.det(inverse))))
        return View(view.hu, sampled(shape.mask[None], grid, matrix), inverse @ (spot.centre_zyx - click_zyx), diameter)

    def _cut(
        self, spot: Spot, matrix: np.ndarray, rng: np.random.Generator, click_zyx: np.ndarray | None = None
    ) -> View:
        walls = self._walls(spot, spot.diameter / 2, rng, WALLED_SHARE)
        image = self.cases.whole(spot.case)[0][(slice(None), *walls)]
        click_zyx = (spot.centre_zyx if click_zyx is None else click_zyx) - [side.start for side in walls]
        grid, beyond = view_grid(image[0], matrix, _middle(click_zyx, matrix))
        hu = self.hu_of(sampled(image, grid, matrix))
        if rng.random() < IN_AIR_SHARE:
            fill_with_air(hu, beyond)
        return View(hu, torch.zeros_like(hu), np.zeros(3))

    def _turn(self, rng: np.random.Generator) -> np.ndarray:
        turn = draw_turns(1, rng)[0] if self._is_augmented else np.eye(3)
        return turn if is_on_grid(turn) else turn * STRETCH ** rng.uniform(-1, 1, 3)

    @cached_property
    def _shapes(self) -> list[_Shape]:
        """In the order of `nodules`. Each mask has a frame of zeros."""
        shapes = []
        for case in range(len(self.cases)):
            (image,), labels = self.cases.whole(case)
            pieces_zyx, _ = ndimage.label(labels.cpu().numpy() == 1, TOUCHING)
            for number, box in enumerate(ndimage.find_objects(pieces_zyx), 1):
                mask = torch.from_numpy(pieces_zyx[box] == number).to(image.device)
                voxels_zyx = np.argwhere(pieces_zyx[box] == number) + [side.start for side in box]
                framed = tuple(slice(side.start - 1, side.stop + 1) for side in box)
                mean_hu = float(self.hu_of(image[box][mask].mean()))
                shapes.append(_Shape(framed, F.pad(mask.float(), (1,) * 6), voxels_zyx, mean_hu))
        return shapes

    @cached_property
    def _faintness(self) -> np.ndarray:
        """Weights that favour ground glass. Small solid nodules are faint too, by blur."""
        return np.array([1e-6 + (shape.mean_hu < FAINT_HU) for shape in self._shapes]) * self._diameters

    @cached_property
    def lungs(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each roomy case: places (n, 3) in its lung, far from its nodules, and their distances from tissue."""
        lungs = []
        for case in np.flatnonzero(self._is_roomy).tolist():
            image, labels = self.cases.whole(case)
            hu = self.hu_of(F.avg_pool3d(image, COARSE_VOXELS))[0].cpu().numpy()
            marked = F.max_pool3d((labels == 1).float()[None], COARSE_VOXELS)[0].cpu().numpy() > 0
            is_lung = (hu > PARENCHYMA_HU[0]) & (hu < PARENCHYMA_HU[1])
            is_lung = ndimage.binary_closing(ndimage.binary_opening(is_lung), iterations=4) & ~ndimage.binary_dilation(
                marked, iterations=8
            )
            depths = COARSE_VOXELS * (ndimage.distance_transform_edt(~ndimage.binary_opening(hu > WALL_HU)) - 0.5)
            if is_lung.any():
                lungs.append((case, (np.argwhere(is_lung) + 0.5) * COARSE_VOXELS, depths[is_lung]))
        return lungs


def _middle(click_zyx: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A view's middle lies half a voxel before its click."""
    return click_zyx - matrix.sum(1) / 2
