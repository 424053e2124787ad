"""All the scores of one case."""

from dataclasses import dataclass
from math import isfinite

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation.boxes import Box, occupied_boxes
from nnunetv2_alkunet.evaluation.labels import Labels, Region, select
from nnunetv2_alkunet.evaluation.overlap import overlap_scores, volume_scores
from nnunetv2_alkunet.imaging import Volume
from nnunetv2_alkunet.imaging.masks import require_same_grid
from nnunetv2_alkunet.imaging.structures import Names

Scores = dict[str, float]


@dataclass(frozen=True)
class Scoring:
    """How cases are scored. `tolerance_mm` is surface Dice's; `by_index` trusts the reference's header alone."""

    labels: Labels
    overlap_only: bool = False
    tolerance_mm: float = 1.0
    by_index: bool = False
    structure: Names = None

    def __post_init__(self) -> None:
        if not (isfinite(self.tolerance_mm) and self.tolerance_mm >= 0):
            raise AlkunetError(f"The tolerance is {self.tolerance_mm} mm. Give a distance of 0 or more.")


@dataclass(frozen=True)
class _Piece:
    """One occupied box of a case, for one region. `scored` is the prediction without its ignored voxels."""

    box: Box
    reference: np.ndarray
    prediction: np.ndarray
    scored: np.ndarray
    ignored: np.ndarray | None


def score_case(reference: Volume, prediction: Volume, scoring: Scoring) -> dict[Region, Scores]:
    """The scores of each label or region. Voxels that the reference marks as ignored count for nothing."""
    require_same_grid(reference, prediction, by_index=scoring.by_index)
    labels = scoring.labels
    pieces: dict[Region, list[_Piece]] = {region: [] for region in labels.names}
    scored_voxels = reference.voxels_zyx.size
    for box in occupied_boxes(reference.voxels_zyx, prediction.voxels_zyx):
        true, predicted = reference.voxels_zyx[box], prediction.voxels_zyx[box]
        ignored = None if labels.ignore is None else true == labels.ignore
        for volume, voxels in ((reference, true), (prediction, predicted)):
            check_values(volume, voxels if ignored is None else voxels[~ignored], labels)
        scored_voxels -= 0 if ignored is None else int(np.count_nonzero(ignored))
        for region, found in pieces.items():
            mask = select(predicted, region)
            found.append(_Piece(box, select(true, region), mask, mask if ignored is None else mask & ~ignored, ignored))
    scores = {region: _overlap(found, scored_voxels) for region, found in pieces.items()}
    if not scoring.overlap_only:
        voxel_mm3 = reference.grid.voxel_mm3
        for region, score in scores.items():
            score |= volume_scores(score["n_ref"] * voxel_mm3, score["n_pred"] * voxel_mm3)
            score |= _shape_scores(pieces[region], reference, scoring.tolerance_mm)
    return scores


def check_values(volume: Volume, voxels: np.ndarray, labels: Labels) -> None:
    """Raise if `voxels`, a part of `volume`, hold anything but labels."""
    if voxels.dtype.kind == "u" and voxels.max(initial=0) < len(labels.values) == labels.values[-1] + 1:
        return
    unknown = np.unique(voxels[~np.isin(voxels, labels.values)])
    if len(unknown):
        shown = ", ".join(f"{value:g}" for value in unknown[:5]) + (" and more" if len(unknown) > 5 else "")
        raise AlkunetError(
            f"{volume.file or 'A mask'} holds {shown}, and the labels are {', '.join(map(str, labels.values))}. "
            "Write masks with these values, or declare the others in dataset.json."
        )


def _overlap(pieces: list[_Piece], scored_voxels: int) -> Scores:
    tp = sum(int(np.count_nonzero(piece.reference & piece.scored)) for piece in pieces)
    fp = sum(int(np.count_nonzero(piece.scored)) for piece in pieces) - tp
    fn = sum(int(np.count_nonzero(piece.reference)) for piece in pieces) - tp
    return overlap_scores(tp, fp, fn, scored_voxels - tp - fp - fn)


def _shape_scores(pieces: list[_Piece], reference: Volume, tolerance_mm: float) -> Scores:
    # Importing SciPy takes as long as the overlap of several hundred cases.
    from nnunetv2_alkunet.evaluation.nodules import COUNTS, count_nodules
    from nnunetv2_alkunet.evaluation.surface import surface_indices, surface_scores

    counts = np.zeros(len(COUNTS), int)
    true, predicted = [np.empty((0, 3))], [np.empty((0, 3))]
    for piece in pieces:
        counts += count_nodules(piece.reference, piece.prediction, piece.ignored)
        corner = [cut.start for cut in piece.box]
        true.append(surface_indices(piece.reference, reference.voxels_zyx.shape) + corner)
        predicted.append(surface_indices(piece.scored, reference.voxels_zyx.shape) + corner)
    true_mm, predicted_mm = (
        np.concatenate(indices) * reference.grid.spacing_xyz_mm[::-1] for indices in (true, predicted)
    )
    return surface_scores(true_mm, predicted_mm, tolerance_mm) | dict(zip(COUNTS, counts.tolist(), strict=True))
