"""`alkunet export`: a trained model as one ONNX file that needs neither PyTorch nor the plans."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from tqdm import tqdm

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.files import written_whole
from nnunetv2_alkunet.inference.models import Model, find_checkpoints, load_model
from nnunetv2_alkunet.inference.onnx_graph import to_onnx
from nnunetv2_alkunet.inference.segmenting import validation
from nnunetv2_alkunet.inference.segmenting.model import CT_SCHEME, METADATA_KEY, Card, ExportedModel
from nnunetv2_alkunet.inference.segmenting.training_data import TrainingData
from nnunetv2_alkunet.tables import write_table
from nnunetv2_alkunet.training.checkpoints import FINAL, read_checkpoint

CLICK_TRAINER = "nnUNetTrainerALKUNetClick"
LARGEST_FILE_BYTES = 2**31 - 2**24  # ONNX's own limit, less room for the graph
LARGEST_DIFFERENCE = 1e-3  # the mean one from PyTorch's logits, as a share of their mean size


def export(
    model_dir: str | Path,
    output: str | Path,
    *,
    folds: Sequence[int | str] | None = None,
    checkpoint: str = FINAL,
    dataset: str | Path | None = None,
    cross_validate: bool = False,
    half: bool = False,
    credit: str | None = None,
    overwrite: bool = False,
) -> Card:
    """Write the mean of a model's folds as an ONNX graph from HU to logits, checked against PyTorch.

    Args:
        folds: by default all numbered folds that are finished, or else fold `all`.
        dataset: the raw dataset that it was trained on; by default the one in `nnUNet_raw`, if it is there.
        cross_validate: click on each numbered fold's held-out nodules as `segment` would. That gives the card's
            scores, the volume intervals, and `<output>_cases.csv`.
        half: store the weights as float16, which halves the file. It still computes in float32.
        credit: for the training data, shown in each report; by default `reference` in dataset.json.
    """
    model_dir, output = Path(model_dir), Path(output)
    table = output.with_name(f"{output.stem}_cases.csv")
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise AlkunetError(f"{output} is no name for an exported model. Give -o a file that ends in .onnx.")
    for file in [output, table] if cross_validate else [output]:
        if file.exists() and not overwrite:
            raise AlkunetError(f"{file} exists. Choose another name, or pass --overwrite.")
    files = find_checkpoints(model_dir, folds, checkpoint)
    graph, card = to_graph(files, half=half)
    data = TrainingData.find(card.name.split("/")[0], dataset, required=cross_validate)
    card = replace(card, trained_on=data.digests(card.folds) if data else None, scores=_stored_scores(model_dir))
    card, rows = replace(card, credit=credit or card.credit), []
    if data and cross_validate:
        rows = _cross_validate(model_dir, checkpoint, data, half=half)
        card = replace(card, scores=validation.summarise(rows), intervals=validation.calibrate(rows))
    with written_whole(output) as partial:
        partial.write_bytes(with_card(graph, card))
    if rows:
        write_table(rows, table)
    return card


class Exported(nn.Module):
    """What the graph computes: the CT windows, the plans' order of axes, and the mean of the folds' logits."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.networks = nn.ModuleList(model.networks).eval()
        self.order = [0, 1, *(2 + axis for axis in model.plans.transpose_forward)]
        self.windows = [
            model.plans.foreground_intensity_properties_per_channel[str(channel)] if scheme == CT_SCHEME else None
            for channel, scheme in enumerate(model.configuration.normalization_schemes)
        ]

    def forward(self, image: Tensor) -> Tensor:
        channels = [image[:, number : number + 1] for number in range(len(self.windows))]
        for number, window in enumerate(self.windows):
            if window:
                clipped = channels[number].clamp(window["percentile_00_5"], window["percentile_99_5"])
                channels[number] = (clipped - window["mean"]) / max(window["std"], 1e-8)
        normalised = torch.cat(channels, dim=1).permute(self.order)
        logits = torch.stack([network(normalised) for network in self.networks]).mean(0)
        return logits.permute(np.argsort(self.order).tolist())


def to_graph(checkpoint_files: Sequence[Path], *, half: bool) -> tuple[onnx.ModelProto, Card]:
    model, folder = load_model(checkpoint_files), checkpoint_files[0].parent.parent
    if len(model.configuration.patch_size) != 3:
        raise AlkunetError(f"{folder} is a 2-D model, which cannot be exported. Train 3d_fullres.")
    network, card = Exported(model).eval(), _describe(model, checkpoint_files)
    if 4 * sum(weights.numel() for weights in network.parameters()) > LARGEST_FILE_BYTES:
        raise AlkunetError(f"the folds of {folder} exceed the 2 GB that an ONNX file can hold. Choose fewer with -f.")
    if half:
        network.half().float()
    shape = (model.channels, *card.size_xyz[::-1])
    graph = onnx.load_from_string(to_onnx(network, shape))
    if half:
        _store_as_half(graph.graph)

    image = np.random.default_rng(0).normal(-500, 400, (1, *shape)).astype(np.float32)
    with torch.no_grad():
        expected = network(torch.from_numpy(image)).numpy()
    logits = ExportedModel(with_card(graph, card)).logits(image)
    difference = np.abs(logits - expected).mean() / np.abs(expected).mean()
    if not difference <= LARGEST_DIFFERENCE:
        raise AlkunetError(
            f"{folder} gives other logits in ONNX than in PyTorch (by {difference:.2%}), so nothing was "
            "written. Check that its training loss stayed finite."
        )
    return graph, card


def with_card(graph: onnx.ModelProto, card: Card) -> bytes:
    onnx.helper.set_model_props(graph, {METADATA_KEY: card.to_json()})
    return graph.SerializeToString()


def _describe(model: Model, checkpoint_files: Sequence[Path]) -> Card:
    stored, backward = read_checkpoint(checkpoint_files[0]), model.plans.transpose_backward
    trainer, configuration = stored["trainer_name"], stored["init_args"]["configuration"]
    return Card(
        name=f"{model.plans.dataset_name}/{trainer}__{model.plans.plans_name}__{configuration}",
        folds=[file.parent.name.removeprefix("fold_") for file in checkpoint_files],
        size_xyz=[int(model.configuration.patch_size[axis]) for axis in backward[::-1]],
        spacing_xyz_mm=[float(model.configuration.spacing[axis]) for axis in backward[::-1]],
        normalization=model.configuration.normalization_schemes,
        mirror_axes_zyx=sorted(model.plans.transpose_forward[axis] for axis in model.mirror_axes),
        labels=model.dataset_json["labels"],
        has_regions=model.labels.has_regions,
        has_presence=trainer.startswith(CLICK_TRAINER),
        lung_masked=bool(model.dataset_json.get("conversion", {}).get("lung_masks")),
        credit=str(model.dataset_json.get("reference", "")),
    )


def _store_as_half(graph: onnx.GraphProto) -> None:
    """Each array that float16 holds exactly is stored so, and cast back, which a runtime does once as it loads."""
    for weights in graph.initializer:
        values, name = numpy_helper.to_array(weights), weights.name
        if values.dtype == np.float32 and np.array_equal(values, values.astype(np.float16)):
            weights.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            graph.node.insert(0, onnx.helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))


def _stored_scores(model_dir: Path) -> dict[str, Any]:
    """The mean over the cases of the numbered folds' own validation."""
    files = sorted(model_dir.glob("fold_[0-9]*/validation/summary.json"))
    try:
        summaries = [json.loads(file.read_bytes()) for file in files]
        cases = [len(summary["metric_per_case"]) for summary in summaries]
        dice = [summary["foreground_mean"]["Dice"] for summary in summaries]
    except (ValueError, KeyError) as error:
        raise AlkunetError(f"a validation/summary.json in {model_dir} is damaged ({error!r}). Delete it.") from None
    if not files or not np.isfinite(dice).all():
        return {}
    return {
        "method": "nnU-Net's validation",
        "folds": [file.parent.parent.name.removeprefix("fold_") for file in files],
        "cases": sum(cases),
        "Dice": round(float(np.average(dice, weights=cases)), 4),
    }


def _cross_validate(model_dir: Path, checkpoint: str, data: TrainingData, *, half: bool) -> list[validation.Row]:
    files = sorted(model_dir.glob(f"fold_[0-9]*/{checkpoint}"))
    if not files:
        raise AlkunetError(f"{model_dir} has no numbered fold, so no case is held out. Train fold 0, or all five.")
    data.require_crops()
    rows = []
    for file in files:
        model = ExportedModel(with_card(*to_graph([file], half=half)))
        model.require_plain_ct()
        (fold,) = model.card.folds
        for case in tqdm(data.cases(fold, "val"), f"fold {fold}", leave=False, unit="case", disable=None):
            image, reference = validation.read_case(data.folder, case, data.file_ending)
            scores = validation.score_click(model, image, reference, validation.central_click(reference))
            rows.append({"case": case, "fold": fold, **scores, "reference_mm3": data.volume_mm3(case, reference)})
    return rows
