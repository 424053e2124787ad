"""How well radiologists agree with one another, and the models with them.

A label that includes a reader's own outline flatters that reader. So each reader is scored against the consensus of
the others, and each model against the same masks.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.evaluation.boxes import occupied_boxes
from nnunetv2_alkunet.evaluation.case import Scoring, check_values
from nnunetv2_alkunet.evaluation.labels import select
from nnunetv2_alkunet.evaluation.overlap import dice_sen_ppv
from nnunetv2_alkunet.evaluation.reference import Reference
from nnunetv2_alkunet.imaging import Volume
from nnunetv2_alkunet.imaging.masks import require_same_grid

RADIOLOGIST = "Radiologist"
OTHERS, ONE_OTHER = "the others' consensus", "one other radiologist"


def find_readers(reference: Reference) -> dict[str, list[Path]]:
    """The outlines in `readersTr` of each case that has two or more."""
    folder = reference.beside("readersTr")
    files = defaultdict(list)
    for name, file in (reference.masks_in(folder) if folder else {}).items():
        if match := re.fullmatch(r"(.+)_reader\d+", name):
            files[match[1]].append(file)
    return {case: outlines for case, outlines in files.items() if len(outlines) > 1}


def score_against_readers(
    reference: Volume, readers: Sequence[Volume], predictions: Mapping[str, Volume], scoring: Scoring
) -> list[dict[str, Any]]:
    """One case's rows of `label`, `model`, `against` and the overlap scores, each a mean over the readers left out.

    The others' consensus is what at least half of them marked.
    """
    volumes = [reference, *readers, *predictions.values()]
    for reader in readers:
        require_same_grid(reference, reader, by_index=scoring.by_index)
    boxes = occupied_boxes(*(volume.voxels_zyx for volume in volumes))
    voxels = np.concatenate(
        [np.empty((len(volumes), 0), np.uint8)]
        + [np.stack([volume.voxels_zyx[box].ravel() for volume in volumes]) for box in boxes],
        axis=1,
    )
    if scoring.labels.ignore is not None:
        voxels = voxels[:, voxels[0] != scoring.labels.ignore]
    outlines, predicted = voxels[1 : 1 + len(readers)], voxels[1 + len(readers) :]
    for reader, values in zip(readers, outlines, strict=True):
        check_values(reader, values, scoring.labels)

    rows = []
    for region in scoring.labels.names:
        marked = select(outlines, region)
        others = 2 * (marked.sum(axis=0) - marked) >= len(readers) - 1
        pairs = {
            (RADIOLOGIST, ONE_OTHER): list(permutations(marked, 2)),
            (RADIOLOGIST, OTHERS): list(zip(others, marked, strict=True)),
        }
        for name, mask in zip(predictions, select(predicted, region), strict=True):
            pairs[name, OTHERS] = [(consensus, mask) for consensus in others]
        for (name, against), masks in pairs.items():
            rows.append({"label": str(region), "model": name, "against": against, **_mean_overlap(masks)})
    return rows


def _mean_overlap(pairs: Sequence[tuple[np.ndarray, ...]]) -> dict[str, float]:
    scores = []
    for true, predicted in pairs:
        tp = np.count_nonzero(true & predicted)
        scores.append(dice_sen_ppv(int(tp), int(np.count_nonzero(predicted) - tp), int(np.count_nonzero(true) - tp)))
    defined = {key: [score[key] for score in scores if not np.isnan(score[key])] for key in scores[0]}
    return {key: sum(values) / len(values) if values else np.nan for key, values in defined.items()}
