"""`alkunet export`: a trained model as one ONNX file that needs neither PyTorch nor the plans."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.datasets.description import NATIVE
from nnunetv2_alkunet.export import calibration, detector, validation
from nnunetv2_alkunet.export.graph import to_graph, with_card
from nnunetv2_alkunet.export.training_data import TrainingData, origin_of
from nnunetv2_alkunet.formats.luna_tables import candidate_rows
from nnunetv2_alkunet.nodules.card import Card
from nnunetv2_alkunet.nodules.detector_card import DetectorCard
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.prediction.models import find_checkpoints, is_detector
from nnunetv2_alkunet.training.checkpoints import FINAL

_CROPS_FOR_LEVELS = 200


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
) -> Card | DetectorCard:
    """Write the mean of a model's folds as an ONNX graph from HU to logits, checked against PyTorch.

    Args:
        folds: by default all numbered folds that are finished, or else fold `all`.
        dataset: the raw dataset that it was trained on; by default the one in `nnUNet_raw`, if it is there.
        cross_validate: click on each numbered fold's held-out nodules as `segment` would. That gives the card's
            scores, its calibration, and `<output>_cases.csv`. A detector searches the held-out cases instead. That
            gives its calibration and threshold, and their candidates in that table.
        half: store the weights as float16, which halves the file. It still computes in float32.
        credit: for the training data, shown in each report; by default `reference` in dataset.json.

    >>> export(model_folder, "model.onnx").folds
    ['0']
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
    graph, card, data = exported(files, dataset, needs_dataset=cross_validate, half=half)
    card, rows = replace(card, credit=credit or card.credit), []
    if data and cross_validate and isinstance(card, DetectorCard):
        card, found = detector.cross_validate(card, _numbered_folds(model_dir, checkpoint), data, half=half)
        rows = candidate_rows(found)
    elif data and cross_validate and isinstance(card, Card):
        levels, rows = _cross_validate(_numbered_folds(model_dir, checkpoint), data, half=half)
        learnt = {"quality": calibration.quality_from(rows), "intervals": calibration.intervals_from(rows), **levels}
        card = replace(card, scores=calibration.summarise(rows), **learnt)
    with outputs.writing():
        (outputs.staged / output.name).write_bytes(with_card(graph, card))
        if rows:
            write_table(rows, outputs.staged / table.name)
        outputs.publish_all(last=output.name)
    return card


def exported(
    files: Sequence[Path],
    dataset: str | Path | None = None,
    *,
    needs_dataset: bool = False,
    half: bool = False,
) -> tuple[Any, Card | DetectorCard, TrainingData | None]:
    """The graph of these checkpoints, its card with all that is known without cross-validating, and their dataset."""
    card: Card | DetectorCard
    if not is_detector(files[0]):
        graph, card = to_graph(files, half=half)
        card = replace(card, scores=_stored_scores(files[0].parent.parent))
    else:
        graph, card = detector.to_graph(files, half=half)
    if data := TrainingData.find(card.name.split("/")[0], dataset, required=needs_dataset):
        card = replace(card, trained_on=data.digests(files), lists_all=data.lists_all(files))
    for origin in filter(None, map(origin_of, files)):
        card = replace(
            card,
            trained_on=card.trained_on and sorted({*card.trained_on, *origin["trained_on"]}),
            lists_all=[kind for kind in card.lists_all if kind in origin["lists_all"]],
            credit=card.credit if origin["credit"] in card.credit else f"{card.credit} {origin['credit']}".strip(),
        )
    return graph, card, data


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


def _numbered_folds(model_dir: Path, checkpoint: str) -> list[Path]:
    files = sorted(model_dir.glob(f"fold_[0-9]*/{checkpoint}"))
    if not files:
        raise AlkunetError(f"{model_dir} has no numbered fold, so no case is held out. Train fold 0, or all five.")
    return files


def _cross_validate(
    files: Sequence[Path], data: TrainingData, *, half: bool
) -> tuple[dict[str, Any], list[validation.Row]]:
    """The folds' mean levels, and a row for each held-out crop. A fold's levels come from its own training crops."""
    rows: list[validation.Row] = []
    levels = []
    for file, held_out in {file: data.crops_among(data.held_out(file)) for file in files}.items():
        graph, card = to_graph([file], half=half)
        model = ExportedModel(with_card(graph, replace(card, lung_masked=card.lung_masked and not data.is_lung_masked)))
        model.require_plain_ct()
        (fold,), seen = card.folds, data.crops_among(sorted(data.trained_on(file)))
        some = seen[:: len(seen) // _CROPS_FOR_LEVELS + 1] if (data.folder / NATIVE).is_dir() else []
        levels.append(calibration.levels_for(model, (validation.Crop.read(data, case) for case in some)))
        model.card = replace(model.card, **levels[-1])  # type: ignore[arg-type]
        done = {row["case"] for row in rows}
        cases = [case for case in held_out if case not in done]  # several folds may hold one out
        crops = (validation.Crop.read(data, case) for case in cases)
        scored = mapped_ahead(partial(validation.score_crop, model), crops, cores())
        for case, scores in zip(
            tqdm(cases, f"fold {fold}", leave=False, unit="case", disable=None), scored, strict=True
        ):
            rows.append({"case": case, "patient": data.patient(case), "fold": fold, **scores})
    return {name: round(float(np.mean([each[name] for each in levels])), 2) for name in levels[0]}, rows
