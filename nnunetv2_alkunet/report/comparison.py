"""Comparing models: from folders of predictions to `report.html`, `comparison.json` and the tables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any

from nnunetv2_alkunet import homes
from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.evaluation.case import Scoring
from nnunetv2_alkunet.evaluation.labels import Region
from nnunetv2_alkunet.evaluation.readers import RADIOLOGIST
from nnunetv2_alkunet.evaluation.reference import Reference
from nnunetv2_alkunet.evaluation.score_table import write_scores
from nnunetv2_alkunet.evaluation.splits import find_splits
from nnunetv2_alkunet.evaluation.statistics import model_pairs
from nnunetv2_alkunet.evaluation.study import Study, score_models
from nnunetv2_alkunet.files import write_json
from nnunetv2_alkunet.outputs import Outputs
from nnunetv2_alkunet.patients import CASES_NAME, read_pattern
from nnunetv2_alkunet.report import charts, gallery, pictures
from nnunetv2_alkunet.report.findings import find
from nnunetv2_alkunet.report.page import write_page
from nnunetv2_alkunet.report.score_tables import difference_table, fold_table, list_folds, overlap_table, shape_table
from nnunetv2_alkunet.report.study_tables import (
    case_table,
    cost_columns,
    of_label,
    reader_table,
    subgroup_tables,
    training_table,
)
from nnunetv2_alkunet.report.table import Table
from nnunetv2_alkunet.report.training import read_training
from nnunetv2_alkunet.tables import write_table

PICTURED_CASES = 12
_FORMS = (".csv", ".md", ".tex")
_REPORT, _FIGURES, _SCORES, _TABLES = "report.html", "comparison.json", "scores.csv", "tables"
_TABLE_FILE = re.compile(
    r"(overlap|differences|shape|folds|ratings|sizes|training|(differences_from_)?radiologists)"
    r"(_label[_\d]+)?\.(csv|md|tex)"
)


@dataclass(frozen=True)
class _Chapter:
    """The report's part on one label."""

    label_name: str
    tables: Mapping[str, Table]
    cases: Table
    fold_chart: str | None
    volume_chart: str | None
    exhibits: Sequence[gallery.Exhibit]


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
        tolerance_mm, by_index, overwrite: as for `evaluate`.
        cautions: sentences for the top of the report, beside its own.

    Returns:
        The content of `comparison.json`, with NaN where that has null.

    Raises:
        AlkunetError: as `evaluate` does, and if the models were scored on different cases or folds.
    """
    output_dir, folders = Path(output_dir), {name: Path(folder) for name, folder in models.items()}
    _check_names(list(folders), against)
    inputs = [Path(each) for each in (dataset_json, splits_file, cases_csv) if isinstance(each, str | Path)]
    outputs = comparison_outputs(output_dir, inputs, overwrite=overwrite)
    reference = Reference.open(reference_dir, dataset_json, *folders.values())
    study = score_models(
        reference,
        folders,
        Scoring(reference.labels, tolerance_mm=tolerance_mm, by_index=by_index),
        folds=folds,
        splits_file=Path(splits_file) if splits_file else find_splits(reference),
        cases_csv=Path(cases_csv) if cases_csv else None if patients else reference.beside(CASES_NAME),
        pattern=patients
        or read_pattern(reference.beside("dataset.json"), reference.in_twin(homes.RAW, "dataset.json")),
    )
    trainings = {model.name: list(map(read_training, model.fold_folders.values())) for model in study.models}
    findings = find(replace(study, cautions=[*cautions, *study.cautions]), trainings, against)
    chapters = [_chapter(study, findings, region) for region in study.scoring.labels.names]
    histories = {name: [training.epochs for training in folds] for name, folds in trainings.items()}
    trained = [model for model in findings["models"] if model["trainer"] or model["epochs"]]
    training = training_table(trained) if trained else None
    training_chart = charts.training_chart(histories) if any(map(any, histories.values())) else None

    tables = [table for chapter in chapters for table in chapter.tables.values()] + ([training] if training else [])
    with outputs.writing():
        page = outputs.staged / _REPORT
        write_json(_with_nulls(findings), page.with_name(_FIGURES))
        write_scores(study.scores.astype({"fold": "Int64"}).to_dict("records"), page.with_name(_SCORES))
        write_page(
            "comparison.html",
            page,
            findings=findings,
            folds=list_folds(findings["folds"]),
            chapters=chapters,
            training=training,
            training_chart=training_chart,
            downloads=_write_tables(tables, page.with_name(_TABLES)),
            colours={"reference": pictures.REFERENCE_COLOUR, "prediction": pictures.PREDICTION_COLOUR},
        )
        outputs.publish_all(last=_REPORT, also_clear=_earlier_tables(output_dir))
    return findings


def label_tables(findings: Mapping[str, Any], label: str) -> list[Table]:
    """The tables of one label, from the result of `compare`."""
    means = of_label(findings["means"], label)
    tables = [overlap_table(means, cost_columns(findings["models"]))]
    if differences := of_label(findings["differences"], label):
        tables.append(difference_table(differences))
    tables.append(shape_table(means, findings["surface_Dice_tolerance_mm"]))
    if findings["folds"]:
        tables.append(fold_table(means))
    if agreement := of_label(findings["radiologists"], label):
        differences = of_label(findings["differences_from_radiologists"], label)
        title = "Paired differences from the radiologists"
        tables += [reader_table(agreement), difference_table(differences, "differences_from_radiologists", title)]
    return tables + subgroup_tables(of_label(findings["subgroups"], label))


def _chapter(study: Study, findings: Mapping[str, Any], region: Region) -> _Chapter:
    names = study.scoring.labels.names
    scores = study.scores[study.scores["label"] == str(region)]
    suffix = (
        "" if len(names) == 1 else "_label_" + "_".join(map(str, region if isinstance(region, tuple) else [region]))
    )
    dice = gallery.dice_worst_first(scores)
    chosen = gallery.choose_cases(dice, max(1, PICTURED_CASES // len(names)))
    return _Chapter(
        names[region],
        {table.name: replace(table, name=table.name + suffix) for table in label_tables(findings, str(region))},
        case_table(dice, scores),
        charts.fold_chart(scores) if len(findings["folds"]) > 1 else None,
        charts.volume_chart(scores) if chosen else None,
        [gallery.exhibit(study, region, case, reason, dice.loc[case]) for case, reason in chosen.items()],
    )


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


def _write_tables(tables: Sequence[Table], folder: Path) -> dict[str, dict[str, bytes]]:
    """Write each table's forms, and return their content by the table's name and the form's ending."""
    for table in tables:
        write_table(_with_nulls(table.records), folder / f"{table.name}.csv")
        for ending, text in ((".md", table.markdown()), (".tex", table.latex())):
            (folder / f"{table.name}{ending}").write_text(text, encoding="utf-8")
    return {table.name: {end: (folder / f"{table.name}{end}").read_bytes() for end in _FORMS} for table in tables}


def _with_nulls(value: Any) -> Any:
    """JSON has no NaN, and a spreadsheet would take it for text."""
    if isinstance(value, Mapping):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_nulls(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
