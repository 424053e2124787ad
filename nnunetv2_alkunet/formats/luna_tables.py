"""Tables in LUNA-16's form: a scan, a place in LPS millimetres, and perhaps one more number."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import read_numbers, read_table, read_text
from nnunetv2_alkunet.core.workbooks import WORKBOOK_ENDINGS

SCAN, AXES = "seriesuid", ("coordX", "coordY", "coordZ")
PROBABILITY, DIAMETER = "probability", "diameter_mm"
_BARE_NAME = re.compile(r"[\w.-]+")  # any other line of a list with no header may be a title
CANDIDATE_COLUMNS = (SCAN, *AXES, PROBABILITY)


def read_places(file: Path, *more: str) -> dict[str, list[list[float]]]:
    """For each scan, in their order, its rows' x, y and z and the numbers in `more` columns."""
    rows = read_table(file, [SCAN, *AXES, *more])
    places: dict[str, list[list[float]]] = {}
    for row, numbers in zip(rows, read_numbers(rows, [*AXES, *more], file), strict=True):
        places.setdefault(scan_of(row, AXES[0], file), []).append(numbers)
    return places


def scan_of(row: Mapping[str, str], first_axis: str, file: Path) -> str:
    if not row[SCAN]:
        raise AlkunetError(f"{file}: the row with {first_axis} {row[first_axis.lower()]} has no {SCAN}. Fill it in.")
    if row[SCAN].casefold() == "total":
        raise AlkunetError(f"{file} has a row '{row[SCAN]}', which would be taken for a scan. Delete it.")
    return str(row[SCAN])


def candidate_rows(of_scan: Mapping[str, Sequence[Sequence[float]]]) -> list[dict[str, Any]]:
    """From each scan's x, y, z and probabilities."""
    return [dict(zip(CANDIDATE_COLUMNS, (name, *row), strict=True)) for name, own in of_scan.items() for row in own]


def read_scan_names(file: Path) -> set[str]:
    """From a column `seriesuid` or `scan`, or from a list with no header, as LUNA-16's is."""
    try:
        names = {str(row.get(SCAN) or row.get("scan", "")) for row in read_table(file, [SCAN], ["scan"])}
    except AlkunetError:
        if file.suffix.lower() in WORKBOOK_ENDINGS:
            raise
        lines = [list(filter(None, map(str.strip, cells))) for cells in csv.reader(read_text(file).splitlines())]
        if any(len(cells) > 1 or not all(map(_BARE_NAME.fullmatch, cells)) for cells in lines):
            raise
        names = {cell for cells in lines for cell in cells}
    if not (names := names - {""}):
        raise AlkunetError(f"{file} names no scan. List each one that was searched.")
    return names
