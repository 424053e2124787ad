"""Where a place in one CT of a patient lies in another: the lungs are registered, and then the vessels round it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from scipy import fft, ndimage

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Grid, Volume, resample

WINDOW_HU, DETAIL_HU = (-1000, -450), 150
COARSEST_MM, FINEST_MM, FEWEST_VOXELS = 8, 3, 12
ITERATIONS, STIFFNESS_VOXELS, LEAST_OVERLAP = (40, 12), 1.5, 0.5
SURROUNDINGS_MM, LOCAL_STEP_MM, SEARCH_VOXELS, COST_A_MM = 14, 1.5, 6, 0.008
LANDMARKS, LEAST_LIKENESS = 15, 0.5


@dataclass(frozen=True, eq=False)
class Chest:
    """What `lung_box` gives."""

    ct: Volume
    lungs: Volume

    def shrunk(self, step: int) -> Volume:
        """In a window that weighs the vessels as much as the chest wall."""
        windowed = Volume(self.ct.voxels_zyx.clip(*WINDOW_HU), self.ct.grid).to_image()
        image = sitk.BinShrink(windowed, np.minimum(step, self.ct.grid.size_xyz).tolist())
        return Volume(sitk.GetArrayFromImage(image).astype(np.float32), Grid.of(image))

    def near(self, point_xyz_mm: np.ndarray, reach: int) -> np.ndarray:
        """A cube of so many voxels to each side of the point, with NaN beyond the scan."""
        grid = Grid((2 * reach + 1,) * 3, (LOCAL_STEP_MM,) * 3, tuple(point_xyz_mm - reach * LOCAL_STEP_MM))
        block = self.ct.read(self.ct.grid.box_around(grid) or (slice(0, 1),) * 3)
        smooth_zyx = ndimage.gaussian_filter(block.voxels_zyx.clip(*WINDOW_HU), 1, output=np.float32)
        return resample(Volume(smooth_zyx, block.grid), grid, fill=np.nan).voxels_zyx


@dataclass(frozen=True, eq=False)
class Registration:
    """From `first` to `later`. Both methods are good to some millimetres, and `match_locally` does the rest."""

    first: Chest
    later: Chest

    def to_later(self, point_xyz_mm: np.ndarray) -> np.ndarray:
        shift_xyz_mm, field = self._solution
        index_zyx = Grid.of(field).to_index_xyz(point_xyz_mm)[::-1, None]
        parts = np.moveaxis(sitk.GetArrayViewFromImage(field), -1, 0)
        rest_xyz_mm = [ndimage.map_coordinates(part, index_zyx, order=1, mode="nearest")[0] for part in parts]
        return point_xyz_mm + shift_xyz_mm + rest_xyz_mm

    def to_first(self, point_xyz_mm: np.ndarray) -> np.ndarray:
        guess_xyz_mm = point_xyz_mm - self._solution[0]
        for _ in range(8):
            guess_xyz_mm = guess_xyz_mm + point_xyz_mm - self.to_later(guess_xyz_mm)
        return guess_xyz_mm

    @cached_property
    def likeness(self) -> float:
        """The median correlation of the lungs' vessels round places that both scans show. Two people's differ."""
        lungs = self.first.lungs
        depth_mm = ndimage.distance_transform_edt(np.pad(lungs.voxels_zyx, 1), lungs.grid.spacing_xyz_mm[::-1])
        deep_zyx = np.argwhere(depth_mm >= min(1.4 * SURROUNDINGS_MM, 0.7 * depth_mm.max())) - 1
        points_xyz_mm = lungs.grid.to_point_mm(np.random.default_rng(0).permutation(deep_zyx)[: 4 * LANDMARKS, ::-1])
        pairs = [
            (point, guess) for point in points_xyz_mm if self.later.ct.grid.contains(guess := self.to_later(point))
        ]
        return float(np.median([match_locally(self.first, self.later, *pair)[1] for pair in pairs[:LANDMARKS]] or 0))

    def require_alike(self, first: str, later: str) -> None:
        if self.likeness < LEAST_LIKENESS:
            raise AlkunetError(
                f"the lungs of {first} and {later} could not be registered: their vessels correlate at "
                f"{self.likeness:.2f}, where {LEAST_LIKENESS} is needed. Check that they show the same part of one "
                "patient's chest, and that neither is mirrored."
            )

    @cached_property
    def _solution(self) -> tuple[np.ndarray, sitk.Image]:
        """A shift, and the smooth field that Thirion's demons add to it."""
        shift_xyz_mm, field = None, None
        coarsest = min(COARSEST_MM, max(min(self.first.ct.grid.size_xyz) // FEWEST_VOXELS, 1))
        for step, iterations in zip((coarsest, max(coarsest // 2, FINEST_MM)), ITERATIONS, strict=True):
            fixed, moving = self.first.shrunk(step), self.later.shrunk(step)
            shift_xyz_mm = _shift_between(fixed, moving) if shift_xyz_mm is None else shift_xyz_mm
            moved_zyx = resample(moving, fixed.grid.moved(shift_xyz_mm), fill=np.nan).voxels_zyx
            # What only the first scan shows must pull nowhere.
            moved = Volume(np.where(np.isnan(moved_zyx), fixed.voxels_zyx, moved_zyx), fixed.grid)
            demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
            demons.SetNumberOfIterations(iterations)
            demons.SetStandardDeviations(STIFFNESS_VOXELS)
            images = fixed.to_image(), moved.to_image()
            field = demons.Execute(
                *images, *[sitk.Resample(field, images[0], useNearestNeighborExtrapolator=True)] if field else []
            )
        assert shift_xyz_mm is not None and field is not None
        return shift_xyz_mm, field


def _shift_between(fixed: Volume, moving: Volume) -> np.ndarray:
    """By correlation over what both show, so that either may be a part of the other.

    The chest wall alone would let a small scan slide along it. So the fine detail within the lung counts as much.
    """
    margins = np.array(fixed.grid.shape_zyx) - 1
    least, likeness = LEAST_OVERLAP * min(fixed.voxels_zyx.size, moving.voxels_zyx.size), np.zeros(())
    for seen in (np.asarray, _detail):
        around_zyx = np.pad(seen(moving.voxels_zyx), np.column_stack([margins, margins]), constant_values=np.nan)
        likeness = likeness + _correlations(seen(fixed.voxels_zyx), around_zyx, least)
    index_zyx, _ = _peak(likeness)
    return moving.grid.to_point_mm((index_zyx - margins)[::-1]) - fixed.grid.origin_xyz_mm


def _detail(hu_zyx: np.ndarray) -> np.ndarray:
    """What is brighter than its surroundings and thin: vessels and nodules, and no wall."""
    return ndimage.white_tophat(hu_zyx, 3).clip(max=DETAIL_HU)


def match_locally(
    source: Chest, target: Chest, point_xyz_mm: np.ndarray, guess_xyz_mm: np.ndarray, radius_mm: float = 0.0
) -> tuple[np.ndarray, float]:
    """The place near the guess whose surroundings are most like the point's, and their correlation.

    What lies within `radius_mm` of the point is left out, since a nodule may have come, gone or grown.
    """
    reach = round((SURROUNDINGS_MM + radius_mm) / LOCAL_STEP_MM)
    template_zyx, around_zyx = source.near(point_xyz_mm, reach), target.near(guess_xyz_mm, reach + SEARCH_VOXELS)
    template_zyx[_distances_mm(reach) < radius_mm] = np.nan
    likeness = _correlations(template_zyx, around_zyx, LEAST_OVERLAP * np.isfinite(template_zyx).sum())
    index_zyx, best = _peak(likeness - COST_A_MM * _distances_mm(SEARCH_VOXELS))
    return guess_xyz_mm + LOCAL_STEP_MM * (index_zyx[::-1] - SEARCH_VOXELS), float(likeness[best])


def _correlations(template: np.ndarray, around: np.ndarray, least_voxels: float) -> np.ndarray:
    """Pearson's, at each place where the template fits, over the voxels that are NaN in neither (Padfield, 2012)."""
    shape = [fft.next_fast_len(size, real=True) for size in around.shape]
    valid = tuple(slice(large - small + 1) for large, small in zip(around.shape, template.shape, strict=True))
    ours, theirs = (
        [fft.rfftn(np.nan_to_num(part), shape) for part in (1.0 * np.isfinite(each), each, each**2)]
        for each in (template.astype(float), around.astype(float))
    )
    count, a, b, aa, bb, ab = (
        fft.irfftn(ours[first].conj() * theirs[second], shape)[valid]
        for first, second in ((0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 1))
    )
    count = count.clip(1)
    spreads = (aa - a**2 / count).clip(count) * (bb - b**2 / count).clip(count)
    return np.where(count >= least_voxels, (ab - a * b / count) / np.sqrt(spreads), 0)


def _peak(values: np.ndarray) -> tuple[np.ndarray, tuple[int, ...]]:
    """Where the highest lies: between the voxels, by a parabola along each axis, and as an index."""
    best = np.array(np.unravel_index(values.argmax(), values.shape))
    padded, steps = np.pad(values, 1, mode="reflect"), np.eye(3, dtype=int)
    before, after = (padded[tuple((best + 1 + sign * steps).T)] for sign in (-1, 1))
    return best + (after - before) / 2 / (2 * values.max() - before - after).clip(1e-9), tuple(best)


def _distances_mm(reach: int) -> np.ndarray:
    return LOCAL_STEP_MM * np.linalg.norm(np.indices((2 * reach + 1,) * 3) - reach, axis=0)
