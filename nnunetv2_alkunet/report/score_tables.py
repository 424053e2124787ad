"""The tables of means and of differences, from the records of `evaluation.statistics` for one label."""

from collections.abc import Iterable, Mapping, Sequence
from math import isfinite, isnan
from typing import Any

from nnunetv2_alkunet.evaluation import metrics
from nnunetv2_alkunet.evaluation.metrics import UNDEFINED, Metric
from nnunetv2_alkunet.evaluation.statistics import CONFIDENCE, fold_means, model_pairs, paired_differences
from nnunetv2_alkunet.report.table import Table

Records = Sequence[dict[str, Any]]
Columns = Mapping[str, Mapping[str, str]]
"""Further columns: each one's title, and its cell for each model."""


def distinct(records: Records, key: str) -> list[Any]:
    return list(dict.fromkeys(record[key] for record in records))


def mean_and_deviation(record: Mapping[str, Any], metric: Metric) -> str:
    spread = "" if isnan(record["deviation"]) else f" ± {metric.format(record['deviation'])}"
    return metric.format(record["mean"]) + spread


def list_folds(folds: Iterable[int]) -> str:
    folds = sorted(folds)
    unbroken = len(folds) > 2 and folds[-1] - folds[0] == len(folds) - 1
    return f"{folds[0]}–{folds[-1]}" if unbroken else ", ".join(map(str, folds)) or UNDEFINED


def overlap_table(means: Records, before: Columns) -> Table:
    """The paper's Table 1."""
    note = (
        "DSC, SEN and PPV are the foreground's, a case at a time. Two-class scores average background and foreground; "
        "background is nearly always right, so they are far higher and must not be set beside foreground scores."
    )
    return _means_table("overlap", "Overlap", means, (*metrics.OVERLAP, *metrics.TWO_CLASS), note, before)


def shape_table(means: Records, tolerance_mm: float) -> Table:
    note = (
        f"Surface Dice has a tolerance of {tolerance_mm:g} mm. Distances are undefined for a missed case, which is "
        "counted in brackets and scores 0 on surface Dice. Volume bias is the prediction less the reference."
    )
    shown = [metrics.IOU, *metrics.SURFACE, *metrics.VOLUME, *metrics.NODULES]
    if any(record["mean"] for record in means if record["metric"] == metrics.AT_IGNORED.key):
        shown.append(metrics.AT_IGNORED)
        note += " A component that reaches beyond ignored voxels is false, though it may be a nodule with no label."
    return _means_table("shape", "Surfaces, volumes and nodule counts", means, shown, note, {})


def _means_table(name: str, title: str, means: Records, shown: Sequence[Metric], note: str, before: Columns) -> Table:
    found = {(record["model"], record["metric"]): record for record in means}

    def cell(record: Mapping[str, Any], metric: Metric) -> str:
        undefined = f" ({record['undefined']} undefined)" if record["undefined"] else ""
        return mean_and_deviation(record, metric) + undefined

    rows = [
        [model, *(cells[model] for cells in before.values()), *(cell(found[model, m.key], m) for m in shown)]
        for model in distinct(means, "model")
    ]
    over_folds = any(len(record["by_fold"]) > 1 for record in means)
    spread = "Mean ± standard deviation over folds." if over_folds else "Means over cases."
    keys = [metric.key for metric in shown]
    records = [
        {key: value for key, value in record.items() if key != "by_fold"}
        for record in means
        if record["metric"] in keys
    ]
    header = ["Model", *before, *(metric.title for metric in shown)]
    return Table(name, title, header, rows, f"{spread} {note}", records=records)


def fold_table(means: Records) -> Table:
    by_model = {record["model"]: record["by_fold"] for record in means if record["metric"] == metrics.DSC.key}
    folds = sorted(set().union(*by_model.values()))
    rows = [
        [model, *(metrics.DSC.format(scores[fold]) if fold in scores else UNDEFINED for fold in folds)]
        for model, scores in by_model.items()
    ]
    records = [
        {"model": model, "fold": fold, metrics.DSC.key: score}
        for model, scores in by_model.items()
        for fold, score in scores.items()
    ]
    return Table("folds", "DSC (%) by fold", ["Model", *(f"Fold {fold}" for fold in folds)], rows, records=records)


def difference_table(differences: Records, name: str = "differences", title: str = "Paired differences") -> Table:
    by_key = {metric.key: metric for metric in metrics.ALL}
    rows = []
    for record in differences:
        metric = by_key[record["metric"]]
        difference, low, high = (metric.format(record[key], signed=True) for key in ("difference", "low", "high"))
        interval = f"{low} to {high}" if isfinite(record["low"]) else UNDEFINED
        sample = [list_folds(record["folds"]), str(record["cases"]), str(record["patients"])]
        rows.append([record["model"], record["against"], metric.name, difference, interval, *sample, record["verdict"]])
    count = differences[0]["comparisons"]
    holding = f"are widened so that all {count} hold together" if count > 1 else "hold"
    note = (
        f"The model less the other, in percentage points. The intervals resample patients, and {holding} with "
        f"{CONFIDENCE:.0%} confidence. They cover the choice of patients, not the luck of "
        "one training run. No detectable difference does not mean equal: the interval shows what is still possible."
    )
    header = ["Model", "Against", "Score", "Difference", "Interval", "Folds", "Cases", "Patients", "Verdict"]
    records = [record | {"folds": " ".join(map(str, record["folds"]))} for record in differences]
    return Table(name, title, header, rows, note, (0, 1, 2, 8), records)


def result_tables(scores: Any, against: str | None = None) -> list[Table]:
    """Means, folds and paired differences, from per-case scores of one label alone."""
    means = fold_means(scores, (*metrics.OVERLAP, *metrics.TWO_CLASS))
    differences = paired_differences(scores, model_pairs(list(scores["model"].unique()), against))
    sample = {
        "Folds": {record["model"]: list_folds(record["by_fold"]) for record in means},
        "Cases": {record["model"]: str(record["cases"]) for record in means},
    }
    return [overlap_table(means, sample), fold_table(means), *([difference_table(differences)] if differences else [])]
