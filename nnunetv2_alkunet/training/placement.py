"""Drawing where patches lie: nnU-Net's sampling, rotation, scaling and mirroring, plus random shifts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from batchgeneratorsv2.transforms.spatial.spatial import create_affine_matrix_3d
from scipy.spatial.transform import Rotation

from nnunetv2_alkunet.training.resident import Placements, ResidentCases

ROTATION_PROBABILITY = 0.2
SCALING_PROBABILITY, SCALES = 0.2, (0.7, 1.4)
SHIFT_PROBABILITY, SHIFT_SHARE = 0.5, 1 / 12  # of the patch's side
TURNED_SHARE = 0.5


def largest_shift(patch_zyx: Sequence[int]) -> np.ndarray:
    """Without shifts, a case the size of the patch would always be seen from the same place."""
    return np.round(np.array(patch_zyx) * SHIFT_SHARE).astype(int)


def draw_turns(count: int, rng: np.random.Generator, *, any_way_up_share: float = 0.0) -> np.ndarray:
    """Mirrorings and swaps of x and y. Half also turn and scale; the rest stay on the grid, and so stay sharp."""
    free = rng.random(count) < TURNED_SHARE
    about_z = np.where(free, rng.uniform(0, 360, count), 90 * rng.integers(4, size=count))
    tilts = rng.uniform(-20, 20, (count, 2)) * free[:, None]
    if any_way_up_share:
        tilts[:, 0] += 90 * (rng.random(count) < any_way_up_share)
    turn = Rotation.from_euler("xyz", np.column_stack([about_z, tilts]), degrees=True).as_matrix()  # "x" is axis 0
    scale = 1.25 ** (rng.uniform(-1, 1, count) * free)
    return turn * scale[:, None, None] * rng.choice([-1, 1], (count, 1, 3))


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Patches as they are, for validation."""

    patch_zyx: Sequence[int]
    foreground_share: float  # of each batch is centred on foreground, as far as the case's edges allow

    def draw(self, cases: ResidentCases, batches: np.ndarray, rng: np.random.Generator) -> Placements:
        """One placement for each entry of `batches`, which is (batches, batch size) indices of cases."""
        case, patch, batch_size = batches.ravel(), np.array(self.patch_zyx), batches.shape[1]
        slack = cases.shape_zyx[case] - patch
        low = np.minimum(slack // 2, 0)  # a case smaller than the patch sits in its middle
        high = np.maximum(slack, low)
        corner = rng.integers(low, high, endpoint=True)
        for row, index in enumerate(case):
            anchors, classes = cases.annotated_zyx[index], cases.foreground_zyx[index]
            if classes and row % batch_size >= round(batch_size * (1 - self.foreground_share)):
                anchors = classes[rng.integers(len(classes))]
            if anchors is not None and len(anchors):
                corner[row] = anchors[rng.integers(len(anchors))] - patch // 2
        centre = corner.clip(low, high) + (patch - 1) / 2
        return Placements(case, centre, np.tile(np.eye(3), (len(case), 1, 1)))


@dataclass(frozen=True, kw_only=True)
class AugmentedSampling(Sampling):
    """Patches for training. `in_plane` keeps the first axis as it is, which nnU-Net does for very flat patches."""

    rotation_radians: tuple[float, float]
    in_plane: bool
    mirror_axes: Sequence[int]

    def draw(self, cases: ResidentCases, batches: np.ndarray, rng: np.random.Generator) -> Placements:
        plain, count = super().draw(cases, batches, rng), batches.size
        reach = largest_shift(self.patch_zyx)
        shift = rng.integers(-reach, reach, (count, 3), endpoint=True) * (rng.random((count, 1)) < SHIFT_PROBABILITY)
        angles = rng.uniform(*self.rotation_radians, (count, 3)) * (rng.random((count, 1)) < ROTATION_PROBABILITY)
        scales = np.where(rng.random((count, 1)) < SCALING_PROBABILITY, rng.uniform(*SCALES, (count, 1)), np.ones(3))
        if self.in_plane:
            angles[:, 1:], scales[:, 0] = 0, 1
        for axis in self.mirror_axes:
            scales[:, axis] *= rng.choice([-1, 1], count)
        matrix = np.array([create_affine_matrix_3d(*pair) for pair in zip(angles, scales, strict=True)])
        return Placements(plain.case, plain.centre_zyx + shift, matrix)
