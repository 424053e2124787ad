"""Scores and comparisons in the terminal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from nnunetv2_alkunet.evaluation import metrics
from nnunetv2_alkunet.report.table import Table

if TYPE_CHECKING:
    from nnunetv2_alkunet.evaluation.froc import Froc

_LEFT_TO_THE_PAGE = ("Two-class", "Parameters", "GMAC", "Folds", "Cases", "Patients")
_TWO_CLASS = "Two-class scores average background and foreground. All others are the foreground's."


def print_summary(summary: Mapping[str, Any]) -> None:
    several, rows = len(summary["mean"]) > 1, []
    for metric in metrics.ALL:
        overall = summary["foreground_mean"].get(metric.key)
        if overall is not None and (overall or metric is not metrics.AT_IGNORED):
            undefined = [summary["undefined"][region][metric.key] for region in summary["mean"]]
            means = [metric.format(mean[metric.key]) for mean in summary["mean"].values()]
            cells = [mean + f" ({count} undefined)" * bool(count) for mean, count in zip(means, undefined, strict=True)]
            rows.append([metric.title, *cells, *[metric.format(overall)] * several])
    header = ["Score", *summary["label_names"].values(), *["Mean of labels"] * several]
    _print(Table("", "", header, rows), f"Means over {len(summary['metric_per_case'])} cases", caption=_TWO_CLASS)


def print_comparison(findings: Mapping[str, Any]) -> None:
    from nnunetv2_alkunet.report.comparison import label_tables  # it loads pandas, which a summary need not wait for

    for label, name in findings["labels"].items():
        for table in label_tables(findings, label):
            if table.name in ("overlap", "differences"):
                _print(table, f"{table.title}: {name}", without=_LEFT_TO_THE_PAGE)
    for caution in findings["cautions"]:
        Console().print(Text(f"Caution: {caution}"))


def print_froc(curve: "Froc") -> None:
    rows = [[f"{rate:g}", str(estimate)] for rate, estimate in curve.sensitivities.items()]
    table = Table("", "", ["False findings a scan", "Sensitivity, % (95% CI)"], [*rows, ["CPM", str(curve.cpm)]])
    _print(table, f"{curve.nodules} nodules in {curve.scans} scans")


def _print(table: Table, title: str, *, caption: str | None = None, without: tuple[str, ...] = ()) -> None:
    kept = [index for index, column in enumerate(table.header) if not column.startswith(without)]
    shown = rich.table.Table(
        title=Text(title), caption=caption, box=box.SIMPLE_HEAD, collapse_padding=True, min_width=48
    )
    for index in kept:
        side: Any = "left" if index in table.text_columns else "right"
        shown.add_column(Text(table.header[index]), justify=side, overflow="fold")
    for row in table.rows:
        shown.add_row(*(Text(row[index]) for index in kept))
    Console().print(shown)
