"""The per-case CSV: one row for each case and label, with an empty cell where a score is undefined."""

from collections.abc import Mapping
from math import isnan, nan
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import require_readable
from nnunetv2_alkunet.core.tables import letters, read_numbers, read_table, write_table
from nnunetv2_alkunet.evaluation import metrics
from nnunetv2_alkunet.evaluation.case import Scores
from nnunetv2_alkunet.evaluation.labels import Region

FORMAT_VERSION = 1
_DECIMALS = 6


def score_table_beside(summary_file: Path) -> Path:
    return summary_file.with_name(f"{summary_file.stem}_cases.csv")


def score_rows(scores: Mapping[str, Mapping[Region, Scores]]) -> list[dict[str, Any]]:
    return [
        {"case": case, "label": str(region), **values}
        for case, by_region in scores.items()
        for region, values in by_region.items()
    ]


def write_scores(rows: list[dict[str, Any]], file: Path) -> None:
    def cell(value: Any) -> Any:
        return value if not isinstance(value, float) else None if isnan(value) else round(value, _DECIMALS)

    write_table(
        [{**{key: cell(value) for key, value in row.items()}, "format_version": FORMAT_VERSION} for row in rows], file
    )


def read_scores(file: Path) -> list[dict[str, Any]]:
    """The rows of a per-case CSV, with those of the shown metrics that it holds."""
    # The version comes first, since a later one may have other columns.
    for version in read_numbers(read_table(file, ["format_version"]), ["format_version"], file):
        require_readable(float(version[0]), FORMAT_VERSION, file)
    required = (*metrics.OVERLAP, *metrics.TWO_CLASS)
    rows = read_table(file, ["case", "label", *(metric.key for metric in required)])
    if not rows:
        raise AlkunetError(f"{file} has no rows. Write it again with `alkunet evaluate`.")
    spelling = {letters(metric.key): metric.key.lower() for metric in metrics.ALL}
    rows = [{spelling.get(letters(column), column): cell for column, cell in row.items()} for row in rows]
    keys = [metric.key for metric in metrics.ALL if metric.key.lower() in rows[0]]
    filled = [{column: cell or "0" for column, cell in row.items()} for row in rows]
    scores = []
    for row, numbers in zip(rows, read_numbers(filled, keys, file), strict=True):
        values = {key: number if row[key.lower()] else nan for key, number in zip(keys, numbers, strict=True)}
        if any(values[metric.key] < 0 or values[metric.key] > 1 for metric in required):
            raise AlkunetError(f"{file}: the row '{row['case']}' has a score outside 0 to 1. Write it again.")
        scores.append({"case": row["case"], "label": row["label"].removesuffix(".0"), **values})
    return scores
