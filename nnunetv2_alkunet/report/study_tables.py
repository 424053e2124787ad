"""The tables that only a full comparison has: training, subgroups, radiologists and single cases."""

from collections.abc import Collection
from math import isnan
from typing import Any

import pandas as pd

from nnunetv2_alkunet.evaluation.comparison import PAPER_SIDE
from nnunetv2_alkunet.evaluation.metrics import DSC, OVERLAP, UNDEFINED
from nnunetv2_alkunet.evaluation.subgroups import DIAMETER, RATINGS, THICKNESS
from nnunetv2_alkunet.report.score_tables import Columns, Records, distinct, mean_and_deviation
from nnunetv2_alkunet.report.table import Table


def cost_columns(models: Records) -> Columns:
    """Table 1's columns of size and time, as far as any model has them."""
    columns = {
        "Parameters (M)": {model["model"]: _scaled(model["parameters"], 1e6) for model in models},
        f"GMAC at {PAPER_SIDE}³": {model["model"]: _scaled(model["macs_at_paper_size"], 1e9, 1) for model in models},
        "Training a fold": {model["model"]: _duration(model["training_seconds"]) for model in models},
    }
    return {title: cells for title, cells in columns.items() if set(cells.values()) != {UNDEFINED}}


def training_table(models: Records) -> Table:
    rows = [
        [
            model["model"],
            model["trainer"] or UNDEFINED,
            model["configuration"] or UNDEFINED,
            "×".join(map(str, model["patch_size"] or ())) or UNDEFINED,
            _scaled(model["macs_a_patch"], 1e9, 1),
            ", ".join(map(str, model["epochs"])) or UNDEFINED,
            _duration(model["training_seconds"]),
            ", ".join(model["devices"]) or UNDEFINED,
        ]
        for model in models
    ]
    header = ["Model", "Trainer", "Configuration", "Patch", "GMAC a patch", "Epochs", "Training a fold", "Device"]
    note = (
        "Times are means over folds, without the final validation, and compare only on one device. A GMAC is 10⁹ "
        "multiply-accumulates of a forward pass; the paper calls them FLOPs."
    )
    records = [
        {key: " ".join(map(str, value)) if isinstance(value, list | tuple) else value for key, value in model.items()}
        for model in models
    ]
    return Table("training", "Networks and training", header, rows, note, (0, 1, 2, 7), records)


def subgroup_tables(subgroups: Records) -> list[Table]:
    """The paper's Table 2, and the same by size and slice thickness."""
    spread = "Mean ± standard deviation over cases."
    rated = (
        f"{spread} A level is the readers' mean with halves rounded up; for calcification and internal structure it is "
        "their commonest rating, or the lowest of equally common ones. LIDC warns that its sites used different scales "
        "for spiculation and lobulation in about 100 scans."
    )
    sized = f"{spread} The diameter is that of a sphere with the reference's whole volume."
    tables = [
        _subgroup_table("ratings", "DSC (%) by the radiologists' ratings", subgroups, RATINGS, rated),
        _subgroup_table("sizes", "DSC (%) by size and slice thickness", subgroups, (DIAMETER, THICKNESS), sized),
    ]
    return [table for table in tables if table.rows]


def _subgroup_table(name: str, title: str, subgroups: Records, shown: Collection[str], note: str) -> Table:
    records = [record for record in subgroups if record["characteristic"] in shown]
    cells: dict[tuple[str, str, str], list[str]] = {}
    for record in records:
        if record["metric"] == DSC.key:
            key = (record["characteristic"], record["level"], str(record["cases"]))
            cells.setdefault(key, []).append(mean_and_deviation(record, DSC))
    header = ["Characteristic", "Level", "Cases", *distinct(records, "model")]
    return Table(name, title, header, [[*key, *row] for key, row in cells.items()], note, (0, 1), records)


def reader_table(agreement: Records) -> Table:
    rows = [
        [record["model"], record["against"], str(record["cases"]), *(m.format(record[m.key]) for m in OVERLAP)]
        for record in agreement
    ]
    note = (
        "Each radiologist is left out in turn, and the others' consensus is what at least half of them marked. Scores "
        "are averaged over the turns, then over cases. The models learned from a consensus, which a radiologist does "
        "not aim at, so a higher score shows closeness to the panel and not a truer outline."
    )
    header = ["Outlines by", "Against", "Cases", *(metric.title for metric in OVERLAP)]
    return Table("radiologists", "Models and radiologists on one reference", header, rows, note, (0, 1), agreement)


def case_table(dice: pd.DataFrame, scores: pd.DataFrame) -> Table:
    about = scores.drop_duplicates("case").set_index("case").loc[dice.index]
    rows = [
        [str(case), UNDEFINED if isnan(fold) else f"{fold:.0f}", f"{volume_mm3:.0f}", *map(DSC.format, values)]
        for case, fold, volume_mm3, values in zip(
            dice.index, about["fold"], about["volume_ref_mm3"], dice.to_numpy().tolist(), strict=True
        )
    ]
    return Table("cases", "DSC (%) of every case, worst first", ["Case", "Fold", "Volume (mm³)", *dice.columns], rows)


def _scaled(value: Any, unit: float, decimals: int = 2) -> str:
    return UNDEFINED if value is None else f"{value / unit:.{decimals}f}"


def _duration(seconds: float) -> str:
    if isnan(seconds):
        return UNDEFINED
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.1f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def of_label(records: Records, label: str) -> list[dict[str, Any]]:
    return [record for record in records if record["label"] == label]
