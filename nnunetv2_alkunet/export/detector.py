"""A detector's folds as one ONNX graph, and its card, calibrated on the cases that they did not see."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from tqdm import tqdm

from nnunetv2_alkunet.core.cells import VIEW_SIDE
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation.froc import Froc, Matched, match
from nnunetv2_alkunet.export.calibration import usual_thickest_mm
from nnunetv2_alkunet.export.graph import provenance_of, require_same_logits, store_as_half, with_card
from nnunetv2_alkunet.export.training_data import TrainingData
from nnunetv2_alkunet.imaging import Volume, read_volume
from nnunetv2_alkunet.imaging.balls import balls_in
from nnunetv2_alkunet.imaging.lung_box import NoLungError, lung_box
from nnunetv2_alkunet.nodules.detector import INPUTS, Detector
from nnunetv2_alkunet.nodules.detector_card import DECIMALS, DetectorCard
from nnunetv2_alkunet.prediction.models import load_model
from nnunetv2_alkunet.prediction.onnx_graph import traced

FALSE_A_SCAN = 1
Places = dict[str, np.ndarray]  # each case's candidates: x, y, z and the logit


class _Looks(nn.Module):
    """The first look is of the first fold, as it takes the time. The second is the mean of all."""

    def __init__(self, networks: Sequence[Any]) -> None:
        super().__init__()
        self.first, self.seconds = networks[0].first_look, nn.ModuleList(each.second_look for each in networks)

    def forward(self, volume: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        return self.first(volume), torch.stack([look(views) for look in self.seconds]).mean(0)


def to_graph(checkpoint_files: Sequence[Path], *, half: bool = False) -> tuple[onnx.ModelProto, DetectorCard]:
    model = load_model(checkpoint_files)
    network, card = _Looks(model.networks).eval(), DetectorCard(**provenance_of(model, checkpoint_files))
    for layers in list(network.modules()):
        if isinstance(layers, nn.Sequential):
            _fold_norms(layers)
    if half:
        network.half().float()
    hu = np.random.default_rng(0).normal(-500, 400, (1, 1, *[VIEW_SIDE] * 3)).astype(np.float32)
    free = {"volume": [0, 2, 3, 4], "views": [0], "cells": [0, 2, 3, 4], "answers": [0]}
    graph = onnx.load_from_string(traced(network, dict.fromkeys(INPUTS, hu.shape), free))
    if half:
        store_as_half(graph.graph)
    exported = Detector(with_card(graph, card))
    with torch.no_grad():
        expected = network(torch.from_numpy(hu), torch.from_numpy(hu))
    for look, logits in zip((exported.first_look, exported.second_look), expected, strict=True):
        require_same_logits(look(hu), logits.numpy(), checkpoint_files[0].parent.parent)
    return graph, card


def _fold_norms(layers: nn.Sequential) -> None:
    """Each into the convolution before it, so that rounding to float16 applies to the weights that are stored."""
    for index, layer in enumerate(layers):
        if isinstance(layer, nn.BatchNorm3d):
            layers[index - 1] = nn.utils.fuse_conv_bn_eval(layers[index - 1], layer)  # type: ignore[type-var]
            layers[index] = nn.Identity()


def cross_validate(
    card: DetectorCard, files: Sequence[Path], data: TrainingData, *, half: bool
) -> tuple[DetectorCard, dict[str, list[list[float]]]]:
    """The card with its calibration, and each held-out case's candidates with their confidences."""
    held_out = {file: data.held_out(file) for file in files}
    if not any(data.is_whole(case) for cases in held_out.values() for case in cases):
        raise AlkunetError(
            f"no case that these folds held out is a whole scan, so false findings cannot be counted. Train a fold "
            f"that holds one out, or leave out --cross-validate. They have 'yes' under 'whole' in {data.table}."
        )
    places: Places = {}
    matched: dict[str, Matched] = {}
    slices_mm = []
    for file, cases in held_out.items():
        detector = Detector(with_card(*to_graph([file], half=half)))
        for case in tqdm(cases, file.parent.name, leave=False, unit="case", disable=None):
            image, labels = (read_volume(each) for each in data.files_of(case))
            places[case], matched[case] = _search(detector, image, labels, is_whole=data.is_whole(case))
            slices_mm.append(data.slice_mm(case, image))
    card = calibrated(card, matched, {case: data.patient(case) for case in matched})
    card = replace(card, thickest_mm=usual_thickest_mm(slices_mm))
    return card, {
        case: np.column_stack([own[:, :3].round(2), card.confidences(own[:, 3])]).tolist()
        for case, own in places.items()
    }


def _search(detector: Detector, image: Volume, labels: Volume, *, is_whole: bool) -> tuple[np.ndarray, Matched]:
    """As `Segmenter.find` would. A case that shows no lung is an error there, and its nodules are missed here."""
    try:
        found = detector.candidates(*lung_box(image))
        places = np.column_stack([found.centres_xyz_mm, found.logits])
    except NoLungError:
        places = np.empty((0, 4))
    centres_zyx, diameters = balls_in(labels.voxels_zyx == 1)
    diameters_mm = diameters * np.cbrt(labels.grid.voxel_mm3)
    nodules = np.column_stack([labels.grid.to_point_mm(centres_zyx[:, ::-1]), diameters_mm])
    last_xyz = np.subtract(labels.grid.size_xyz, 1)
    x, y, z = np.rint(labels.grid.to_index_xyz(places[:, :3])).clip(0, last_xyz).astype(int).T
    on_ignored = places[labels.voxels_zyx[z, y, x] > 1, :3]
    matched = match(places, nodules, np.insert(on_ignored, 3, 1e-3, axis=1))  # each is an excluded finding of its own
    return places, matched if is_whole else replace(matched, false=None)


def calibrated(card: DetectorCard, matched: Mapping[str, Matched], patients: Mapping[str, str]) -> DetectorCard:
    """Platt's scaling, in which both kinds of finding weigh by how many of them a patient has."""
    curve = Froc.of(list(matched.values()))
    nodules = np.concatenate([each.nodules for each in matched.values()])
    false = np.concatenate([each.false for each in matched.values() if each.false is not None])
    kinds = ((nodules[nodules > -np.inf], -1, len(set(patients.values()))), (false, 1, curve.scans))

    def loss(line: np.ndarray) -> float:
        entropy = sum(np.logaddexp(0, sign * (line[0] * own + line[1])).sum() / count for own, sign, count in kinds)
        return float(entropy + 1e-3 * np.sum((line - (1, 0)) ** 2))  # finite even where the two kinds lie apart

    slope, intercept = minimize(loss, [1, 0], bounds=[(0.1, None), (None, None)]).x.round(4).tolist()
    card = replace(card, slope=slope, intercept=intercept)
    of_nodules, of_false = (np.sort(card.confidences(own))[::-1] for own in (nodules, false))
    # Halfway to the next false finding: any threshold up to there keeps as many.
    kept, dropped = np.append(of_false, np.zeros(FALSE_A_SCAN * curve.scans + 1))[FALSE_A_SCAN * curve.scans - 1 :][:2]
    return replace(
        card,
        least_confidence=max(round(float(kept + dropped) / 2, DECIMALS), 10**-DECIMALS),
        held_out={"scans": curve.scans, "nodules": of_nodules.tolist(), "false": of_false[of_false > 0].tolist()},
    )
