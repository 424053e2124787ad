"""A summary as a table in the terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nnunetv2_alkunet.evaluation import metrics


def print_summary(summary: Mapping[str, Any]) -> None:
    table = Table(
        title=f"Means over {len(summary['metric_per_case'])} cases",
        caption="Two-class scores average background and foreground. All others are the foreground's.",
        box=box.SIMPLE_HEAD,
        min_width=48,
    )
    table.add_column("Score")
    for name in summary["label_names"].values():
        table.add_column(Text(name), justify="right", overflow="fold")
    several = len(summary["mean"]) > 1
    if several:
        table.add_column("Mean of labels", justify="right")
    for metric in metrics.ALL:
        overall = summary["foreground_mean"].get(metric.key)
        if overall is None or (metric is metrics.AT_IGNORED and not overall):
            continue
        cells = []
        for region, mean in summary["mean"].items():
            undefined = summary["undefined"][region][metric.key]
            cells.append(metric.format(mean[metric.key]) + (f" ({undefined} undefined)" if undefined else ""))
        table.add_row(metric.title, *cells, *[metric.format(overall)] * several)
    Console().print(table)
