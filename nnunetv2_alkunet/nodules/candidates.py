"""From a CT in 1 mm voxels to places that may be nodules. Training looks for its hardest negatives the same way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.core import cells
from nnunetv2_alkunet.core.cells import CELL_SIDE, LOG_DIAMETER, LOGIT, OFFSET_ZYX, VIEW_SIDE
from nnunetv2_alkunet.imaging import AIR_HU, Volume

Network = Callable[[np.ndarray], np.ndarray]
"""From HU, (n, 1, z, y, x), to answers, (n, answers, z, y, x)."""

ALL_FLIPS = tuple(flip for count in range(4) for flip in combinations(range(3), count))
LEAST_LOGIT = -7.0
NEAREST_MM = 4.0  # two findings that are closer are one
_TILE_VOXELS, _HALO_CELLS, _VIEWS_AT_ONCE = 2**23, 3, 16


@dataclass(frozen=True)
class Candidates:
    """Places as arrays. Indexing picks some of them."""

    centres_xyz_mm: np.ndarray
    diameters_mm: np.ndarray
    logits: np.ndarray

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, chosen: Any) -> "Candidates":
        return Candidates(self.centres_xyz_mm[chosen], self.diameters_mm[chosen], self.logits[chosen])

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))

    def best(self, most: int) -> "Candidates":
        return self[np.argsort(-self.logits, kind="stable")[:most]]

    def distinct(self) -> "Candidates":
        """The likeliest first, without those that lie within a likelier one or hold its centre."""
        ranked = self.best(len(self))
        is_kept = np.ones(len(ranked), bool)
        for index in range(len(ranked)):
            if is_kept[index]:
                later = ranked[index + 1 :]
                apart_mm = np.linalg.norm(later.centres_xyz_mm - ranked.centres_xyz_mm[index], axis=1)
                radii_mm = np.maximum(later.diameters_mm, ranked.diameters_mm[index]) / 2
                is_kept[index + 1 :] &= apart_mm > np.maximum(radii_mm, NEAREST_MM)
        return ranked[is_kept]


def first_look(network: Network, ct: Volume, *, tile_voxels: int = _TILE_VOXELS) -> Candidates:
    """The network's peaks in the CT as it is, and those of masses in a coarser copy."""
    found = []
    for step, smallest_mm in ((1, 0.0), (round(cells.COARSE_MM), cells.SMALLEST_COARSE_MM)):
        answers = _answers(network, ct.voxels_zyx[::step, ::step, ::step], tile_voxels)
        logits = answers[LOGIT]
        is_peak = (logits > LEAST_LOGIT) & (logits == ndimage.maximum_filter(logits, 3))
        peaks = answers[:, is_peak].T
        index_zyx = step * (cells.cell_centres_zyx(np.argwhere(is_peak)) + CELL_SIDE * peaks[:, OFFSET_ZYX])
        own = _candidates(ct, index_zyx, peaks, step)
        found.append(own[own.diameters_mm >= smallest_mm])
    return Candidates.joined(found)


def _answers(network: Network, hu_zyx: np.ndarray, tile_voxels: int) -> np.ndarray:
    """In slabs, which overlap by as much as an answer depends on. So their thickness changes nothing."""
    depth, height, width = -(-np.array(hu_zyx.shape) // CELL_SIDE)
    thickness, slabs = max(tile_voxels // (height * width * CELL_SIDE**3), 1), []
    for start in range(0, depth, thickness):
        first, last = max(start - _HALO_CELLS, 0), min(start + thickness + _HALO_CELLS, depth)
        part = hu_zyx[CELL_SIDE * first : CELL_SIDE * last]
        slab = np.full(CELL_SIDE * np.array([last - first, height, width]), AIR_HU, np.float32)
        slab[: len(part), : part.shape[1], : part.shape[2]] = part
        slabs.append(network(slab[None, None])[0, :, start - first : start - first + thickness])
    return np.concatenate(slabs, axis=1)


def second_look(
    network: Network, ct: Volume, candidates: Candidates, flips: Sequence[tuple[int, ...]] = ((),)
) -> Candidates:
    """Each candidate as the network sees it from close by: the mean of its answers on these mirrorings of a view.

    Those along an odd number of axes also swap x and y, which tells more than mirroring alone.
    """
    if not len(candidates):
        return candidates
    steps = cells.fitting_mm(candidates.diameters_mm)
    middles_zyx = np.floor(ct.grid.to_index_xyz(candidates.centres_xyz_mm)[:, ::-1]) + 0.5
    answers, count = np.zeros((len(candidates), cells.ANSWERS)), max(_VIEWS_AT_ONCE // len(flips), 1)
    for start in range(0, len(candidates), count):
        some = slice(start, start + count)
        views = np.stack([_view(ct.voxels_zyx, *each) for each in zip(middles_zyx[some], steps[some], strict=True)])
        orders = [(0, 2, 1) if len(flip) % 2 else (0, 1, 2) for flip in flips]
        turned = [
            np.flip(view, flip).transpose(order) for flip, order in zip(flips, orders, strict=True) for view in views
        ]
        given = network(np.stack(turned)[:, None]).reshape(len(flips), len(views), -1)
        for own, flip, order in zip(given, flips, orders, strict=True):
            own[:, OFFSET_ZYX] = own[:, OFFSET_ZYX][:, order] * [-1 if axis in flip else 1 for axis in range(3)]
        answers[some] = given.mean(0)
    return _candidates(ct, middles_zyx + CELL_SIDE * steps[:, None] * answers[:, OFFSET_ZYX], answers, steps)


def _view(hu_zyx: np.ndarray, middle_zyx: np.ndarray, step: float) -> np.ndarray:
    """Linear interpolation, one axis after the other, with air beyond the edge."""
    places = middle_zyx[:, None] + step * (np.arange(VIEW_SIDE) - (VIEW_SIDE - 1) / 2)
    starts, stops = np.floor(places[:, 0]).astype(int), np.ceil(places[:, -1]).astype(int) + 1
    view = np.full(stops - starts, AIR_HU, np.float32)
    low, high = starts.clip(0), np.minimum(stops, hu_zyx.shape)
    view[tuple(map(slice, low - starts, high - starts))] = hu_zyx[tuple(map(slice, low, high))]
    for along in places - starts[:, None] if step != 1 else ():
        below, above = view[np.floor(along).astype(int)], view[np.ceil(along).astype(int)]
        view = np.moveaxis(below + (along % 1).astype(np.float32)[:, None, None] * (above - below), 0, 2)
    return view


def _candidates(ct: Volume, index_zyx: np.ndarray, answers: np.ndarray, steps: Any) -> Candidates:
    inside_xyz = index_zyx[:, ::-1].clip(0, np.subtract(ct.grid.size_xyz, 1))
    diameters_mm = steps * CELL_SIDE * np.exp(answers[:, LOG_DIAMETER].clip(max=np.log(VIEW_SIDE / CELL_SIDE)))
    return Candidates(ct.grid.to_point_mm(inside_xyz), diameters_mm, answers[:, LOGIT].astype(float))
