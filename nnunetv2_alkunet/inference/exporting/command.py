"""`alkunet export`: a trained model as one ONNX file that needs neither PyTorch nor the plans."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.files import read_json
from nnunetv2_alkunet.inference.exporting import validation
from nnunetv2_alkunet.inference.exporting.graph import to_graph, with_card
from nnunetv2_alkunet.inference.exporting.training_data import TrainingData
from nnunetv2_alkunet.inference.models import find_checkpoints
from nnunetv2_alkunet.inference.segmenting.model import Card, ExportedModel
from nnunetv2_alkunet.outputs import Outputs
from nnunetv2_alkunet.tables import write_table
from nnunetv2_alkunet.training.checkpoints import FINAL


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
    if output.exists() and not overwrite:
        raise AlkunetError(f"{output} exists. Choose another name, or pass --overwrite.")
    outputs = Outputs(output.parent, output.name)
    outputs.check([table.name] * cross_validate, overwrite=overwrite)
    files = find_checkpoints(model_dir, folds, checkpoint)
    graph, card = to_graph(files, half=half)
    data = TrainingData.find(card.name.split("/")[0], dataset, required=cross_validate)
    card, rows = replace(card, credit=credit or card.credit, scores=_stored_scores(model_dir)), []
    if data:
        card = replace(card, trained_on=data.digests(files), lists_all=data.lists_all(files))
    if data and cross_validate:
        rows = _cross_validate(model_dir, checkpoint, data, half=half)
        card = replace(card, scores=validation.summarise(rows), intervals=validation.calibrate(rows))
    with outputs.writing():
        (outputs.staged / output.name).write_bytes(with_card(graph, card))
        if rows:
            write_table(rows, outputs.staged / table.name)
        outputs.publish_all(last=output.name)
    return card


def _stored_scores(model_dir: Path) -> dict[str, Any]:
    """The mean over the cases of the numbered folds' own validation."""
    files = sorted(model_dir.glob("fold_[0-9]*/validation/summary.json"))
    try:
        summaries = [read_json(file) for file in files]
        cases = [len(summary["metric_per_case"]) for summary in summaries]
        dice = [summary["foreground_mean"]["Dice"] for summary in summaries]
    except (KeyError, TypeError) as error:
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
    rows: list[validation.Row] = []
    for file, cases in {file: data.held_out(file) for file in files}.items():
        model = ExportedModel(with_card(*to_graph([file], half=half)))
        model.require_plain_ct()
        (fold,) = model.card.folds
        for case in tqdm(cases, f"fold {fold}", leave=False, unit="case", disable=None):
            image, reference = validation.read_case(data.folder, case, data.file_ending)
            click_xyz_mm = validation.central_click(reference)
            rows.append(
                {
                    "case": case,
                    "fold": fold,
                    **validation.score_click(model, image, reference, click_xyz_mm),
                    "reference_mm3": data.volume_mm3(case, reference),
                    "slice_mm": data.slice_mm(case, reference),
                    validation.THICK_VOLUME: validation.thick_volume_mm3(model, image, click_xyz_mm, len(rows)),
                }
            )
    return rows
