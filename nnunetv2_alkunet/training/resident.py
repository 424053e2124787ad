"""Cases of any sizes, held on the device end to end, and batches of patches cut from them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nnunetv2_alkunet.training.devices import to_device

OUTSIDE = -1  # nnU-Net's label for what lies beyond a case, or beyond its non-zero region


@dataclass(frozen=True)
class Case:
    """A preprocessed case: image (channels, z, y, x) and labels (z, y, x)."""

    image: np.ndarray
    labels: np.ndarray
    foreground_zyx: Sequence[np.ndarray] = ()  # some voxels (n, 3) of each class or region that it holds
    annotated_zyx: np.ndarray | None = None  # with an ignore label: some voxels that are not ignored


@dataclass(frozen=True)
class Placements:
    """Where patches lie: the voxel at offset d from patch k's middle is `centre_zyx[k] + matrix[k] @ d` of its case."""

    case: np.ndarray
    centre_zyx: np.ndarray
    matrix: np.ndarray


class ResidentCases:
    """One flat array holds every voxel, so that a single gather cuts a whole batch from cases of unequal sizes."""

    def __init__(self, cases: Iterable[Case], device: torch.device) -> None:
        self.device = device
        images, labels, shapes = [], [], []
        self.foreground_zyx: list[Sequence[np.ndarray]] = []
        self.annotated_zyx: list[np.ndarray | None] = []
        for case in cases:
            images.append(torch.from_numpy(case.image).flatten(1).to(device, torch.float32))
            labels.append(torch.from_numpy(case.labels).flatten().to(device, torch.int16))
            shapes.append(case.labels.shape)
            self.foreground_zyx.append(case.foreground_zyx)
            self.annotated_zyx.append(case.annotated_zyx)
        # Voxel 0 stands for everything outside.
        self._image = torch.cat([images[0].new_zeros(len(images[0]), 1), *images], dim=1)
        self._labels = torch.cat([labels[0].new_full((1,), OUTSIDE), *labels])
        self.shape_zyx: np.ndarray = np.array(shapes)
        self._first_voxel = 1 + np.cumsum([0, *self.shape_zyx.prod(1)[:-1]])

    def __len__(self) -> int:
        return len(self.shape_zyx)

    def whole(self, case: int) -> tuple[Tensor, Tensor]:
        """A case's image (channels, z, y, x) and labels (z, y, x), not copied."""
        shape = self.shape_zyx[case].tolist()
        voxels = slice(self._first_voxel[case], self._first_voxel[case] + math.prod(shape))
        return self._image[:, voxels].unflatten(1, shape), self._labels[voxels].view(shape)

    def cut(self, placements: Placements, size_zyx: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Images (n, channels, *size) and labels (n, 1, *size). Patches on the voxel grid are copied, not resampled."""
        count, middle = len(placements.case), (np.array(size_zyx) - 1) / 2
        corner = placements.centre_zyx - placements.matrix @ middle
        on_grid = (np.abs(placements.matrix) == np.eye(3)).all((1, 2)) & (corner % 1 == 0).all(1)
        image = self._image.new_empty(count, len(self._image), *size_zyx)
        labels = self._labels.new_empty(count, *size_zyx)
        for chosen, method in ((on_grid, self._copied), (~on_grid, self._resampled)):
            if chosen.any():
                rows = to_device(np.flatnonzero(chosen), self.device)
                cut_image, cut_labels = method(
                    placements.case[chosen], corner[chosen], placements.matrix[chosen], size_zyx
                )
                image.index_copy_(0, rows, cut_image.transpose(0, 1))
                labels.index_copy_(0, rows, cut_labels)
        return image, labels[:, None]

    def _copied(
        self, case: np.ndarray, corner: np.ndarray, matrix: np.ndarray, size: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        start, sign = self._each(corner.astype(int)), self._each(matrix.diagonal(0, 1, 2).astype(int))
        voxel = self._flat(case, [start[axis] + sign[axis] * steps for axis, steps in enumerate(self._steps(size))])
        return self._image[:, voxel], self._labels[voxel]

    def _resampled(
        self, case: np.ndarray, corner: np.ndarray, matrix: np.ndarray, size: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        """Trilinear. A voxel takes the label with the most weight among its eight neighbours, as in nnU-Net."""
        start, rows, (z, y, x) = self._each(corner), self._each(matrix), self._steps(size)
        neighbours, shares = [], []
        for axis in range(3):
            position = start[axis] + rows[axis, 0] * z + rows[axis, 1] * y + rows[axis, 2] * x
            below = position.floor()
            pair = (*(2 if other == axis else 1 for other in range(3)), *position.shape)
            neighbours.append(torch.stack([below, below + 1]).long().view(pair))
            shares.append(torch.stack([below + 1 - position, position - below]).view(pair))
        voxel = self._flat(case, neighbours).flatten(0, 2)
        weight = (shares[0] * shares[1] * shares[2]).flatten(0, 2)
        return (self._image[:, voxel] * weight).sum(1), VOTE[self.device.type](self._labels[voxel], weight)

    def _flat(self, case: np.ndarray, index_zyx: Sequence[Tensor]) -> Tensor:
        shape, first = self._each(self.shape_zyx[case]), self._each(self._first_voxel[case])
        z, y, x = index_zyx
        in_z, in_y, in_x = ((index >= 0) & (index < length) for index, length in zip(index_zyx, shape, strict=True))
        return ((z * shape[1] + y) * shape[2] + first + x).mul_(in_z & in_y & in_x)

    def _each(self, values: np.ndarray) -> Tensor:
        """(n, ...) to (..., n, 1, 1, 1) on the device: one value for all the voxels of a patch."""
        return to_device(values, self.device).movedim(0, -1)[..., None, None, None]

    def _steps(self, size: Sequence[int]) -> list[Tensor]:
        z, y, x = (torch.arange(length, device=self.device) for length in size)
        return [z[:, None, None], y[:, None], x]


def _vote(labels: Tensor, weight: Tensor) -> Tensor:
    """Along the first axis, the label with the most weight."""
    best_label, best_weight = labels[0], torch.zeros_like(weight[0])
    for label in labels:
        total = (weight * (labels == label)).sum(0)
        best_label, best_weight = torch.where(total > best_weight, label, best_label), total.maximum(best_weight)
    return best_label


def _vote_where_contested(labels: Tensor, weight: Tensor) -> Tensor:
    contested = (labels.amin(0) != labels.amax(0)).flatten().nonzero()[:, 0]
    return labels[0].put(contested, _vote(labels.flatten(1)[:, contested], weight.flatten(1)[:, contested]))


VOTE = {"cuda": _vote, "cpu": _vote_where_contested}  # to learn where labels differ, a GPU would have to be waited for
