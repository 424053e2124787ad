"""A comparison as `report.html`, and its tables as files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.datasets.training_log import TrainingLog
from nnunetv2_alkunet.evaluation.labels import Region
from nnunetv2_alkunet.evaluation.study import Study
from nnunetv2_alkunet.imaging import pictures
from nnunetv2_alkunet.report import charts, gallery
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

PICTURED_CASES = 12
_FORMS = (".csv", ".md", ".tex")


@dataclass(frozen=True)
class _Chapter:
    """The report's part on one label."""

    label_name: str
    tables: Mapping[str, Table]
    cases: Table
    fold_chart: str | None
    volume_chart: str | None
    exhibits: Sequence[gallery.Exhibit]


def write_report(
    study: Study, findings: Mapping[str, Any], trainings: Mapping[str, Sequence[TrainingLog]], page: Path, folder: Path
) -> None:
    """Write the page, and its tables into `folder`."""
    chapters = [_chapter(study, findings, region) for region in study.scoring.labels.names]
    histories = {name: [training.epochs for training in folds] for name, folds in trainings.items()}
    trained = [model for model in findings["models"] if model["trainer"] or model["epochs"]]
    training = training_table(trained) if trained else None
    training_chart = charts.training_chart(histories) if any(map(any, histories.values())) else None

    tables = [table for chapter in chapters for table in chapter.tables.values()] + ([training] if training else [])
    write_page(
        "comparison.html",
        page,
        findings=findings,
        folds=list_folds(findings["folds"]),
        chapters=chapters,
        training=training,
        training_chart=training_chart,
        downloads=_write_tables(tables, folder),
        colours={"reference": pictures.REFERENCE_COLOUR, "prediction": pictures.PREDICTION_COLOUR},
    )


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


def _write_tables(tables: Sequence[Table], folder: Path) -> dict[str, dict[str, bytes]]:
    """Write each table's forms, and return their content by the table's name and the form's ending."""
    for table in tables:
        write_table(with_nulls(table.records), folder / f"{table.name}.csv")
        for ending, text in ((".md", table.markdown()), (".tex", table.latex())):
            (folder / f"{table.name}{ending}").write_text(text, encoding="utf-8")
    return {table.name: {end: (folder / f"{table.name}{end}").read_bytes() for end in _FORMS} for table in tables}


def with_nulls(value: Any) -> Any:
    """JSON has no NaN, and a spreadsheet would take it for text."""
    if isinstance(value, Mapping):
        return {key: with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_nulls(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
