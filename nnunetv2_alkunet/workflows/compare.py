"""Comparing models: from folders of predictions to `report.html`, `comparison.json` and the tables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from math import nan
from pathlib import Path
from statistics import fmean
from typing import Any

from nnunetv2_alkunet import baselines
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import write_json
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.datasets import roots
from nnunetv2_alkunet.datasets.patients import CASES_NAME, read_pattern
from nnunetv2_alkunet.datasets.training_log import TrainingLog, read_training
from nnunetv2_alkunet.evaluation.case import Scoring
from nnunetv2_alkunet.evaluation.comparison import compare_scores
from nnunetv2_alkunet.evaluation.models import ModelPredictions
from nnunetv2_alkunet.evaluation.readers import RADIOLOGIST
from nnunetv2_alkunet.evaluation.reference import Reference, find_splits
from nnunetv2_alkunet.evaluation.score_table import write_scores
from nnunetv2_alkunet.evaluation.statistics import model_pairs
from nnunetv2_alkunet.evaluation.study import score_models
from nnunetv2_alkunet.imaging.structures import Names
from nnunetv2_alkunet.report.comparison import with_nulls, write_report

SHARED_RECIPE = (
    "The baselines ({}) were trained with ALKU-Net's recipe. The paper gave each the recipe of its own publication, so "
    "they may do better than they do here."
)
_REPORT, _FIGURES, _SCORES, _TABLES = "report.html", "comparison.json", "scores.csv", "tables"
_TABLE_FILE = re.compile(
    r"(overlap|differences|shape|folds|ratings|sizes|training|(differences_from_)?radiologists)"
    r"(_label[_\d]+)?\.(csv|md|tex)"
)


def compare(
    reference_dir: str | Path,
    models: Mapping[str, str | Path],
    output_dir: str | Path,
    *,
    against: str | None = None,
    folds: Sequence[int] | None = None,
    dataset_json: Mapping[str, Any] | str | Path | None = None,
    splits_file: str | Path | None = None,
    cases_csv: str | Path | None = None,
    patients: str | None = None,
    tolerance_mm: float = 1.0,
    by_index: bool = False,
    structure: Names = None,
    cautions: Sequence[str] = (),
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score models on the same cases, and write `report.html`, `comparison.json`, `scores.csv` and `tables/`.

    Args:
        reference_dir: reference masks. Beside them are sought `dataset.json`, `splits_final.json`, `cases.csv`,
            `readersTr` and `imagesTr`; each adds to the report, and none is needed.
        models: each model's name, and a folder of predictions or an nnU-Net model folder with `fold_<k>/validation`.
        against: compare each model with this one only, which narrows the intervals. By default every pair is
            compared, or each of more than five models with the first.
        folds: score the validation cases of these folds only.
        dataset_json, splits_file, cases_csv: in place of those beside the references.
        patients: with no table, where a case's name holds its patient, as in `{patient}_*`.
        tolerance_mm, by_index, structure, overwrite: as for `evaluate`.
        cautions: sentences for the top of the report, beside its own.

    Returns:
        The content of `comparison.json`, with NaN where that has null.

    Raises:
        AlkunetError: as `evaluate` does, and if the models were scored on different cases or folds.

    >>> compare("references", {"mine": "predictions"}, "comparison")["means"][0]["metric"]
    'Dice'
    """
    output_dir, folders = Path(output_dir), {name: Path(folder) for name, folder in models.items()}
    _check_names(list(folders), against)
    inputs = [Path(each) for each in (dataset_json, splits_file, cases_csv) if isinstance(each, str | Path)]
    outputs = comparison_outputs(output_dir, inputs, overwrite=overwrite)
    reference = Reference.open(reference_dir, dataset_json, *folders.values())
    study = score_models(
        reference,
        folders,
        Scoring(reference.labels(structure), tolerance_mm=tolerance_mm, by_index=by_index, structure=structure),
        folds=folds,
        splits_file=Path(splits_file) if splits_file else find_splits(reference),
        cases_csv=Path(cases_csv) if cases_csv else None if patients else reference.beside(CASES_NAME),
        pattern=patients
        or read_pattern(reference.beside("dataset.json"), reference.in_twin(roots.RAW, "dataset.json")),
    )
    trainings = {model.name: list(map(read_training, model.fold_folders.values())) for model in study.models}
    cautions = [*cautions, *study.cautions]
    described = [_describe(model, trainings[model.name], cautions) for model in study.models]
    if shared := [model["model"] for model in described if (model["network"] or "").startswith(baselines.__name__)]:
        cautions.append(SHARED_RECIPE.format(", ".join(shared)))
    findings = compare_scores(replace(study, cautions=cautions), described, against)
    with outputs.writing():
        write_json(with_nulls(findings), outputs.staged / _FIGURES)
        write_scores(study.scores.astype({"fold": "Int64"}).to_dict("records"), outputs.staged / _SCORES)
        write_report(study, findings, trainings, outputs.staged / _REPORT, outputs.staged / _TABLES)
        outputs.publish_all(last=_REPORT, also_clear=_earlier_tables(output_dir))
    return findings


def _check_names(names: Sequence[str], against: str | None) -> None:
    if not names:
        raise AlkunetError("There is no model to compare. Give at least one, as NAME=DIR.")
    for name in names:
        if not name.strip() or not name.isprintable() or name == RADIOLOGIST:
            raise AlkunetError(f"A model cannot be called {name!r}. Give it another name.")
    model_pairs(names, against)


def comparison_outputs(folder: Path, inputs: Sequence[Path] = (), *, overwrite: bool = False) -> Outputs:
    """Raises if files are in the way. Those of an earlier comparison give way unasked, edited or not."""
    outputs = Outputs(folder, "compare", inputs)
    names = [_REPORT, _FIGURES, _SCORES, *_earlier_tables(folder)]
    outputs.check(names, overwrite=overwrite or (folder / _FIGURES).exists())
    return outputs


def _earlier_tables(folder: Path) -> list[str]:
    if (folder / _TABLES).is_file():
        return [_TABLES]
    return [f"{_TABLES}/{file.name}" for file in folder.glob(f"{_TABLES}/*") if _TABLE_FILE.fullmatch(file.name)]


def _describe(model: ModelPredictions, trainings: Sequence[TrainingLog], cautions: list[str]) -> dict[str, Any]:
    record = {
        "model": model.name,
        "folder": str(model.folder),
        "trainer": None,
        "configuration": None,
        **dict.fromkeys(("network", "patch_size", "macs_a_patch", "macs_at_paper_size")),
        "parameters": trainings[0].parameters if trainings else None,
        "epochs": sorted({training.epoch_count for training in trainings if training.epoch_count}),
        "training_seconds": fmean(training.seconds for training in trainings) if trainings else nan,
        "devices": sorted({training.device for training in trainings if training.device}),
    }
    folder = next((fold.parent for fold in model.fold_folders.values()), None)
    if folder and len(parts := folder.resolve().name.split("__")) == 3:  # <trainer>__<plans>__<configuration>
        record["trainer"], _, record["configuration"] = parts
        from nnunetv2_alkunet.prediction.costs import CANNOT_BUILD, count_cost  # it needs PyTorch

        try:
            record |= asdict(count_cost(folder, parts[0], parts[2]))
        except CANNOT_BUILD as error:
            cause = str(error).partition("\n")[0][:200]
            cautions.append(f"The network of {model.name} could not be built here to count its operations: {cause}")
    return record
