"""A comparison's main tables in the terminal."""

from collections.abc import Mapping
from typing import Any

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from nnunetv2_alkunet.report.comparison import label_tables
from nnunetv2_alkunet.report.table import Table

_LEFT_TO_THE_PAGE = ("Two-class", "Parameters", "GMAC", "Folds", "Cases", "Patients")


def print_comparison(findings: Mapping[str, Any]) -> None:
    console = Console()
    for label, name in findings["labels"].items():
        for table in label_tables(findings, label):
            if table.name in ("overlap", "differences"):
                console.print(_narrow(table, f"{table.title}: {name}"))
    for caution in findings["cautions"]:
        console.print(Text(f"Caution: {caution}"))


def _narrow(table: Table, title: str) -> rich.table.Table:
    kept = [index for index, column in enumerate(table.header) if not column.startswith(_LEFT_TO_THE_PAGE)]
    shown = rich.table.Table(title=Text(title), box=box.SIMPLE_HEAD, collapse_padding=True)
    for index in kept:
        shown.add_column(
            table.header[index], justify="left" if index in table.text_columns else "right", overflow="fold"
        )
    for row in table.rows:
        shown.add_row(*(Text(row[index]) for index in kept))
    return shown
