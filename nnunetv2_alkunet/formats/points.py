"""Clicks as they are given: numbers, a table, or a markups file of 3D Slicer."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import read_numbers, read_table
from nnunetv2_alkunet.imaging import Grid
from nnunetv2_alkunet.imaging.geometry import as_points

MOST_POINTS_A_SCAN = 5000
_COLUMNS = ("coordX", "coordY", "coordZ")


class Coordinates(str, Enum):
    LPS = "lps"
    RAS = "ras"
    VOXEL = "voxel"

    def to_lps_mm(self, points_xyz: np.ndarray, grid: Grid) -> np.ndarray:
        if self is Coordinates.VOXEL:
            return grid.to_point_mm(points_xyz)
        return points_xyz * (-1, -1, 1) if self is Coordinates.RAS else points_xyz

    def in_scan(self, given_xyz: np.ndarray, grid: Grid, name: str) -> np.ndarray:
        """As LPS millimetres, all inside the scan."""
        if len(given_xyz) > MOST_POINTS_A_SCAN:
            raise AlkunetError(f"{name} has {len(given_xyz)} points. Keep the likeliest {MOST_POINTS_A_SCAN} at most.")
        points_xyz_mm = self.to_lps_mm(given_xyz, grid)
        for number, point_xyz_mm in enumerate(points_xyz_mm):
            if not grid.contains(point_xyz_mm):
                raise self._outside(number, given_xyz, grid, name)
        return points_xyz_mm

    def _outside(self, number: int, given_xyz: np.ndarray, grid: Grid, name: str) -> AlkunetError:
        corners_mm = grid.corners_mm()
        spans = zip("xyz", corners_mm.min(0), corners_mm.max(0), strict=True)
        extent = ", ".join(f"{axis} {low:.1f} to {high:.1f}" for axis, low, high in spans)
        others = [other for other in Coordinates if other is not self]
        if fitting := [other for other in others if grid.contains(other.to_lps_mm(given_xyz, grid))]:
            fix = f"As {fitting[0].name} coordinates it would fit: if they are, pass --coordinates {fitting[0].value}."
        else:
            fix = f"Neither {others[0].name} nor {others[1].name} coordinates would fit. Check that it is of this scan."
        return AlkunetError(
            f"point {number + 1} ({', '.join(f'{value:g}' for value in given_xyz[number])}), read as "
            f"{self.name}, lies outside {name}, whose {' × '.join(map(str, grid.size_xyz))} voxels span "
            f"{extent} mm in LPS. {fix}"
        )


@dataclass(frozen=True)
class Points:
    """Each scan's points, (n, 3). Those that name no scan are under None."""

    of_scan: dict[str | None, np.ndarray]
    coordinates: Coordinates


def read_points(points: ArrayLike | str | Path, coordinates: Coordinates | str | None = None) -> Points:
    """From one (x, y, z), several, or a file. Coordinates are LPS unless `coordinates` or a markups file says not."""
    try:
        declared = None if coordinates is None else Coordinates(coordinates.lower())
    except ValueError:
        raise AlkunetError(f"coordinates must be lps, ras or voxel, not {coordinates!r}.") from None
    if not isinstance(points, str | Path):
        return Points({None: as_points(points, "the points given")}, declared or Coordinates.LPS)
    file = Path(points)
    if file.suffix.lower() not in (".json", ".fcsv"):
        if not (of_scan := read_annotations(file)):
            raise AlkunetError(f"{file} has no row under its header. Add a row for each point.")
        return Points({name: np.array(own) for name, own in of_scan.items()}, declared or Coordinates.LPS)
    positions, own = _read_markups(file)
    if declared not in (None, own):
        raise AlkunetError(f"{file} says that its points are {own.name}. Leave out --coordinates.")
    return Points({None: as_points(positions, f"the points of {file}")}, own)


def _read_markups(file: Path) -> tuple[Sequence, Coordinates]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        positions, systems = _from_fcsv(text) if file.suffix.lower() == ".fcsv" else _from_markups_json(text)
        (system,) = systems
        return positions, Coordinates({"0": "ras", "1": "lps"}.get(system, system.lower()))
    except OSError as error:
        raise AlkunetError(f"{file} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, LookupError, TypeError, AttributeError, csv.Error):
        raise AlkunetError(
            f"{file} is no point list of 3D Slicer in millimetres of one coordinate system. Save it from Slicer again."
        ) from None


def _from_markups_json(text: str) -> tuple[Sequence, set[str]]:
    lists = [markup for markup in json.loads(text)["markups"] if markup["type"] == "Fiducial"]
    if any(markup.get("coordinateUnits", "mm") != "mm" for markup in lists):
        raise ValueError
    points = [point for markup in lists for point in markup["controlPoints"]]
    positions = [point["position"] for point in points if point.get("positionStatus", "defined") == "defined"]
    return positions, {markup.get("coordinateSystem", "LPS") for markup in lists}


def _from_fcsv(text: str) -> tuple[Sequence, set[str]]:
    rows = csv.reader(line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    return [row[1:4] for row in rows], set(re.findall(r"^# *CoordinateSystem *= *(\w+)", text, re.MULTILINE))


def read_annotations(file: Path) -> dict[str, list[list[float]]]:
    """Each series' points, in their order, from a table in the form of LUNA-16's `annotations.csv`."""
    rows = read_table(file, ["seriesuid", *_COLUMNS])
    points_of_series: dict[str, list[list[float]]] = {}
    for row, point_xyz in zip(rows, read_numbers(rows, _COLUMNS, file), strict=True):
        if not row["seriesuid"]:
            raise AlkunetError(f"{file}: the row with coordX {row['coordx']} has no seriesuid. Fill it in.")
        points_of_series.setdefault(row["seriesuid"], []).append(point_xyz)
    return points_of_series
