"""A model's folds as one ONNX graph from HU to logits, with its card, checked against PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from nnunetv2_alkunet.core import corrections
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.network.clicks import ClickNet
from nnunetv2_alkunet.nodules.card import DETECTOR_KEY, METADATA_KEY, Card, Zoom
from nnunetv2_alkunet.nodules.detector_card import DetectorCard
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.prediction.models import TrainedModel, load_model
from nnunetv2_alkunet.prediction.onnx_graph import to_onnx
from nnunetv2_alkunet.training.checkpoints import fold_of, read_checkpoint

LARGEST_FILE_BYTES = 2**31 - 2**24  # ONNX's own limit, less room for the graph
LARGEST_DIFFERENCE = 1e-3  # the mean one from PyTorch's logits, as a share of their mean size
TEMPERATURE = 4.0
FILLED_SHARE = 0.6  # a network that knows its view's middle shuns the view's edge, so it needs room


class Exported(nn.Module):
    """What the graph computes: the CT windows, the plans' order of axes, and the mean of the folds' logits."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.networks = nn.ModuleList(model.networks).eval()
        self.order = [0, 1, *(2 + axis for axis in model.plans.transpose_forward)]
        self.windows = model.ct_windows

    def forward(self, image: Tensor) -> Tensor:
        channels = [image[:, number : number + 1] for number in range(len(self.windows))]
        for number, window in enumerate(self.windows):
            if window:
                clipped = channels[number].clamp(window["percentile_00_5"], window["percentile_99_5"])
                channels[number] = (clipped - window["mean"]) / max(window["std"], 1e-8)
        if isinstance(self.networks[0], ClickNet):  # the maps of corrections may follow the CT, or be left out
            blank = torch.zeros_like(image[:, :1])
            channels.append(torch.cat([image, *[blank] * corrections.CHANNELS], dim=1)[:, 1 : 1 + corrections.CHANNELS])
        normalised = torch.cat(channels, dim=1).permute(self.order)
        logits = torch.stack([network(normalised) for network in self.networks]).mean(0)
        return logits.permute(np.argsort(self.order).tolist())


def to_graph(checkpoint_files: Sequence[Path], *, half: bool = False) -> tuple[onnx.ModelProto, Card]:
    model, folder = load_model(checkpoint_files), checkpoint_files[0].parent.parent
    if len(model.configuration.patch_size) != 3:
        raise AlkunetError(f"{folder} is a 2-D model, which cannot be exported. Train 3d_fullres.")
    network, card = Exported(model).eval(), _describe(model, checkpoint_files)
    if 4 * sum(weights.numel() for weights in network.parameters()) > LARGEST_FILE_BYTES:
        raise AlkunetError(f"the folds of {folder} exceed the 2 GB that an ONNX file can hold. Choose fewer with -f.")
    if half:
        network.half().float()
    shape = (model.channels, *card.size_xyz[::-1])
    graph = onnx.load_from_string(to_onnx(network, shape, any_channels=card.takes_corrections))
    if half:
        store_as_half(graph.graph)

    image = np.random.default_rng(0).normal(-500, 400, (1, *shape)).astype(np.float32)
    with torch.no_grad():
        expected = network(torch.from_numpy(image)).numpy()
    require_same_logits(ExportedModel(with_card(graph, card)).logits(image), expected, folder)
    return graph, card


def require_same_logits(logits: np.ndarray, expected: np.ndarray, folder: Path) -> None:
    difference = np.abs(logits - expected).mean() / np.abs(expected).mean()
    if not difference <= LARGEST_DIFFERENCE:
        raise AlkunetError(
            f"{folder} gives other logits in ONNX than in PyTorch (by {difference:.2%}), so nothing was "
            "written. Check that its training loss stayed finite."
        )


def with_card(graph: onnx.ModelProto, card: Card | DetectorCard) -> bytes:
    onnx.helper.set_model_props(graph, {METADATA_KEY if isinstance(card, Card) else DETECTOR_KEY: card.to_json()})
    return graph.SerializeToString()


def provenance_of(model: TrainedModel, checkpoint_files: Sequence[Path]) -> dict[str, Any]:
    """The fields of a card that the checkpoints alone tell."""
    stored = read_checkpoint(checkpoint_files[0])
    trainer, configuration = stored["trainer_name"], stored["init_args"]["configuration"]
    return {
        "name": f"{model.plans.dataset_name}/{trainer}__{model.plans.plans_name}__{configuration}",
        "folds": [fold_of(file) for file in checkpoint_files],
        "credit": str(model.dataset_json.get("reference", "")),
    }


def _describe(model: TrainedModel, checkpoint_files: Sequence[Path]) -> Card:
    backward = model.plans.transpose_backward
    from_afar = all(read_checkpoint(file).get("alkunet", {}).get("has_seen_scans") for file in checkpoint_files)
    takes_corrections = isinstance(model.networks[0], ClickNet)
    side_mm = np.multiply(model.configuration.patch_size, model.configuration.spacing).min()
    zoom = Zoom.suiting(side_mm, from_afar=from_afar)
    card = Card(
        **provenance_of(model, checkpoint_files),
        size_xyz=[int(model.configuration.patch_size[axis]) for axis in backward[::-1]],
        spacing_xyz_mm=[float(model.configuration.spacing[axis]) for axis in backward[::-1]],
        normalization=model.configuration.normalization_schemes,
        mirror_axes_zyx=sorted(model.plans.transpose_forward[axis] for axis in model.mirror_axes),
        labels=model.dataset_json["labels"],
        has_regions=model.labels.has_regions,
        has_presence=model.is_for_clicks,
        takes_corrections=takes_corrections,
        asks_detector=from_afar,
        lung_masked=bool(model.conversion.get("lung_masks")),
        zoom=zoom,
    )
    if not takes_corrections:
        return card  # as the first release exported such a model, so that it measures the same
    return replace(card, temperature=TEMPERATURE, zoom=replace(zoom, filled_share=FILLED_SHARE))


def store_as_half(graph: onnx.GraphProto) -> None:
    """Each array that float16 holds exactly is stored so, and cast back, which a runtime does once as it loads."""
    for weights in graph.initializer:
        values, name = numpy_helper.to_array(weights), weights.name
        if values.dtype == np.float32 and np.array_equal(values, values.astype(np.float16)):
            weights.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            graph.node.insert(0, onnx.helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))
