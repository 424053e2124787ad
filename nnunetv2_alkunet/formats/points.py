"""Clicks as they are given: numbers, a table, or a markups file of 3D Slicer."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import letters, read_numbers, read_table, read_text
from nnunetv2_alkunet.formats.luna_tables import AXES, SCAN, scan_of
from nnunetv2_alkunet.imaging import Grid
from nnunetv2_alkunet.imaging.geometry import as_points
from nnunetv2_alkunet.nodules.clicks import clicks_of

MOST_POINTS_A_SCAN = 5000
_SLICER_FORMS = [(first, *axes) for first in (SCAN, "label") for axes in ("lps", "ras")]
_SLICER_STATES = ("defined", "selected", "visible", "locked")
_TEXTS = ("label", "description")
_FCSV_TEXTS, _FCSV_STATUS, _FCSV_UNPLACED = slice(11, 13), slice(14, 15), (["0"], ["1"], ["3"])

CORRECTIONS = ("include_xyz", "exclude_xyz")

Cells = dict[str, str]


class Coordinates(str, Enum):
    LPS = "lps"
    RAS = "ras"
    VOXEL = "voxel"

    def to_lps_mm(self, points_xyz: np.ndarray, grid: Grid) -> np.ndarray:
        if self is Coordinates.VOXEL:
            return grid.to_point_mm(points_xyz)
        return points_xyz * (-1, -1, 1) if self is Coordinates.RAS else points_xyz

    def in_scan(self, given_xyz: np.ndarray, grid: Grid, name: str, what: str = "point") -> np.ndarray:
        """As LPS millimetres, all inside the scan."""
        if len(given_xyz) > MOST_POINTS_A_SCAN:
            raise AlkunetError(f"{name} has {len(given_xyz)} points. Keep the likeliest {MOST_POINTS_A_SCAN} at most.")
        points_xyz_mm = self.to_lps_mm(given_xyz, grid)
        for number, point_xyz_mm in enumerate(points_xyz_mm):
            if not grid.contains(point_xyz_mm):
                raise self._outside(number, given_xyz, grid, name, what)
        return points_xyz_mm

    def _outside(self, number: int, given_xyz: np.ndarray, grid: Grid, name: str, what: str) -> AlkunetError:
        corners_mm = grid.corners_mm()
        spans = zip("xyz", corners_mm.min(0), corners_mm.max(0), strict=True)
        extent = ", ".join(f"{axis} {low:.1f} to {high:.1f}" for axis, low, high in spans)
        others = [other for other in Coordinates if other is not self]
        if fitting := [other for other in others if grid.contains(other.to_lps_mm(given_xyz, grid))]:
            fix = f"As {fitting[0].name} coordinates it would fit: if they are, pass --coordinates {fitting[0].value}."
        else:
            fix = f"Neither {others[0].name} nor {others[1].name} coordinates would fit. Check that it is of this scan."
        return AlkunetError(
            f"{what} {number + 1} ({', '.join(f'{value:g}' for value in given_xyz[number])}), read as "
            f"{self.name}, lies outside {name}, whose {' × '.join(map(str, grid.size_xyz))} voxels span "
            f"{extent} mm in LPS. {fix}"
        )


@dataclass(frozen=True)
class Points:
    """Each scan's points, (n, 3). Those that name no scan are under None.

    `columns` has each point's other cells, or its label and description in 3D Slicer, in the same order.
    """

    of_scan: dict[str | None, np.ndarray]
    coordinates: Coordinates
    columns: dict[str | None, list[Cells]]


def read_points(points: ArrayLike | str | Path, coordinates: Coordinates | str | None = None) -> Points:
    """From one (x, y, z), several, or a file. Coordinates are LPS unless `coordinates` or Slicer's file says not."""
    try:
        declared = None if coordinates is None else Coordinates(coordinates.lower())
    except ValueError:
        raise AlkunetError(f"coordinates must be lps, ras or voxel, not {coordinates!r}.") from None
    if not isinstance(points, str | Path):
        given_xyz = as_points(points, "the points given")
        return Points({None: given_xyz}, declared or Coordinates.LPS, {None: [{} for _ in given_xyz]})
    file = Path(points)
    found = _read_markups(file) if file.suffix.lower() in (".json", ".fcsv") else _read_rows(file, declared)
    if declared not in (None, found.coordinates):
        raise AlkunetError(f"{file} says that its points are {found.coordinates.name}. Leave out --coordinates.")
    return found


def with_corrections(points: Points, include: ArrayLike | None, exclude: ArrayLike | None) -> Points:
    """As cells of each point. For several points, `include` and `exclude` have a list for each."""
    given_xyz = points.of_scan[None]
    lists: list[Any] = [
        [each] if each is not None and len(given_xyz) == 1 and not _is_list_of_lists(each) else each
        for each in (include, exclude)
    ]
    for cells, clicks in zip(points.columns[None], clicks_of(given_xyz, *lists), strict=True):
        for name, own_xyz in zip(CORRECTIONS, (clicks.include, clicks.exclude), strict=True):
            cells[name] = " | ".join(" ".join(map(str, point)) for point in own_xyz.tolist())
    return points


def corrections_in(cells: Cells, column: str) -> np.ndarray:
    """The points (n, 3) of a cell such as `70 78 -193 | 71 75 -190`."""
    text = next((cell for name, cell in cells.items() if letters(name) == letters(column)), "")
    points = [point.replace(", ", " ").split() for point in re.split("[|;]", text) if point.strip()]
    if any(len(point) != 3 for point in points):
        raise AlkunetError(
            f"'{text}' in the column {column} is not x, y and z with spaces between. Put | between two points."
        )
    numbers = read_numbers([{column: number} for point in points for number in point], [column], "the table of points")
    return np.reshape(numbers, (-1, 3))


def _is_list_of_lists(values: Any) -> bool:
    try:
        return np.ndim(values[0]) == 2 or not len(values[0])
    except (TypeError, IndexError, ValueError):
        return False


def _read_rows(file: Path, declared: Coordinates | None) -> Points:
    """A table in LUNA-16's form, or as Slicer exports control points: there the columns' names are the system's."""
    rows = read_table(file, [SCAN, *AXES], *_SLICER_FORMS, keep_spelling=True)
    if not rows:
        raise AlkunetError(f"{file} has no row under its header. Add a row for each point.")
    if {SCAN, *map(str.lower, AXES)} <= rows[0].keys():
        return _from_rows(rows, AXES, declared or Coordinates.LPS, file)
    axes = "lps" if set("lps") <= rows[0].keys() else "ras"
    placed = [
        {name: cell for name, cell in row.items() if name.lower() not in _SLICER_STATES}
        for row in rows
        if not any(name.lower() == "defined" and cell.lower() in ("0", "0.0", "false") for name, cell in row.items())
    ]
    if not placed:
        raise AlkunetError(f"{file} has no point that was placed. Place them in Slicer, and export it again.")
    return _from_rows(placed, list(axes), Coordinates(axes), file)


def _from_rows(rows: Sequence[Cells], axes: Sequence[str], coordinates: Coordinates, file: Path) -> Points:
    used = {SCAN, *map(str.lower, axes)}
    of_scan: dict[str | None, list[list[float]]] = {}
    columns: dict[str | None, list[Cells]] = {}
    for row, point_xyz in zip(rows, read_numbers(rows, axes, file), strict=True):
        scan = scan_of(row, axes[0], file) if SCAN in row else None
        of_scan.setdefault(scan, []).append(point_xyz)
        columns.setdefault(scan, []).append({name: str(cell) for name, cell in row.items() if name not in used})
    return Points({scan: np.array(own) for scan, own in of_scan.items()}, coordinates, columns)


def _read_markups(file: Path) -> Points:
    text = read_text(file)
    try:
        points, systems = _from_fcsv(text) if file.suffix.lower() == ".fcsv" else _from_markups_json(text)
        (system,) = systems
        coordinates = Coordinates({"0": "ras", "1": "lps"}.get(system, system.lower()))
    except json.JSONDecodeError as error:
        raise AlkunetError(
            f"{file} is no point list: its JSON is broken in line {error.lineno}. Save it from Slicer again."
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, csv.Error):
        raise AlkunetError(
            f"{file} is no point list of 3D Slicer in millimetres of one coordinate system. Save it from Slicer again."
        ) from None
    points_xyz = as_points([point["position"] for point in points], f"the points of {file}")
    filled = [name for name in _TEXTS if any(point.get(name) for point in points)]
    columns = [{name: str(point.get(name) or "") for name in filled} for point in points]
    return Points({None: points_xyz}, coordinates, {None: columns})


def _from_markups_json(text: str) -> tuple[list[dict[str, Any]], set[str]]:
    lists = [markup for markup in json.loads(text)["markups"] if markup["type"] == "Fiducial"]
    units = [markup.get("coordinateUnits", "mm") for markup in lists]
    if any(unit != "mm" and unit[:2] != ["mm", "UCUM"] for unit in units):
        raise ValueError
    points = [point for markup in lists for point in markup["controlPoints"]]
    placed = [{"position": None} | point for point in points if point.get("positionStatus", "defined") == "defined"]
    return placed, {markup.get("coordinateSystem", "LPS") for markup in lists}


def _from_fcsv(text: str) -> tuple[list[dict[str, Any]], set[str]]:
    rows = csv.reader(line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    placed = (row for row in rows if row[_FCSV_STATUS] not in _FCSV_UNPLACED)
    points = [{"position": row[1:4], **dict(zip(_TEXTS, row[_FCSV_TEXTS], strict=False))} for row in placed]
    return points, set(re.findall(r"^# *CoordinateSystem *= *(\w+)", "\n".join(text.splitlines()), re.MULTILINE))
