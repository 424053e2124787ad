"""Searching a scan: the detector's candidates, and a measured outline of each that is confident."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.evaluation.froc import MOST_CANDIDATES
from nnunetv2_alkunet.imaging import GapError, Scan, Volume, require_no_gap
from nnunetv2_alkunet.imaging.lung_box import lung_box
from nnunetv2_alkunet.nodules.detector import Detector
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.nodules.nodule import Nodule, source_of
from nnunetv2_alkunet.nodules.outlining import Outline, merge, outline_found

NO_OUTLINE = "the detector found a nodule here, but the model draws no outline of it"


@dataclass(frozen=True, eq=False)
class Search:
    """All that a search gave. No two candidates are of one nodule.

    Attributes:
        lungs: a coarse boolean mask.
        points_xyz_mm, confidences, diameters_mm: of the candidates, the likeliest first. They go
            well below the threshold.
        found: for each of the first ones, which reach `least_confidence`, its nodule, or None.
        causes: why there is None, by the candidate's index.
    """

    lungs: Volume
    least_confidence: float
    points_xyz_mm: np.ndarray
    confidences: np.ndarray
    diameters_mm: np.ndarray
    found: Sequence[Nodule | None]
    causes: Mapping[int, str]

    @property
    def candidates(self) -> list[list[float]]:
        """x, y, z and the confidence of as many as LUNA16 takes."""
        return np.column_stack([self.points_xyz_mm.round(2), self.confidences])[:MOST_CANDIDATES].tolist()


def search(
    detector: Detector,
    model: ExportedModel,
    scan: Scan,
    least_confidence: float,
    on_step: Callable[[], object],
    box: tuple[Volume, Volume] | None = None,
) -> Search:
    """`box` is what `lung_box` gives, for whoever has it already."""
    ct, lungs = box or lung_box(scan, source_of(scan))
    on_step()
    candidates = detector.candidates(ct, lungs)
    del ct
    points_xyz_mm, confidences = candidates.centres_xyz_mm, detector.card.confidences(candidates.logits)
    # The corners of a box round an oblique scan lie outside it.
    is_kept = np.array([scan.grid.contains(point) for point in points_xyz_mm], bool)
    confident = np.flatnonzero(is_kept & (confidences >= least_confidence))
    order = confident[np.argsort(scan.grid.to_index_xyz(points_xyz_mm[confident])[:, 2])].tolist()

    def outline(index: int) -> Outline | None:
        on_step()
        return outline_found(model, scan, points_xyz_mm[index], candidates.diameters_mm[index])

    outlines = dict(sorted(zip(order, mapped_ahead(outline, order, cores()), strict=True), key=lambda each: each[0]))
    owners: dict[Outline, int] = {}
    for index, whole in zip(outlines, merge(list(outlines.values())), strict=True):
        outlines[index] = whole
        is_kept[index] = whole is None or owners.setdefault(whole, index) == index
    for whole in owners:
        is_kept &= (confidences >= least_confidence) | ~_holds(whole, points_xyz_mm)

    found: dict[int, Nodule | str] = {}
    for index in filter(is_kept.__getitem__, reversed(order)):
        try:
            if whole := outlines[index]:
                whole = replace(whole, confidence=float(confidences[index]))
                found[index] = Nodule.of(scan, whole, model.card.intervals)
            else:
                require_no_gap(scan, points_xyz_mm[index])
                found[index] = NO_OUTLINE
        except GapError as error:
            found[index] = str(error)
    ranked = [found[index] for index in sorted(found)]
    return Search(
        lungs,
        least_confidence,
        points_xyz_mm[is_kept],
        confidences[is_kept],
        candidates.diameters_mm[is_kept],
        [None if isinstance(each, str) else each for each in ranked],
        {rank: each for rank, each in enumerate(ranked) if isinstance(each, str)},
    )


def _holds(outline: Outline, points_xyz_mm: np.ndarray) -> np.ndarray:
    """For each point, whether its voxel is in the mask."""
    padded_xyz = np.pad(outline.mask.voxels_zyx.T, 1)
    index_xyz = np.rint(outline.mask.grid.to_index_xyz(points_xyz_mm)).astype(int) + 1
    return padded_xyz[tuple(index_xyz.clip(0, np.subtract(padded_xyz.shape, 1)).T)]
