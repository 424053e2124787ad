"""Tables of points in scans, in the form of LUNA-16's `annotations.csv`."""

from pathlib import Path

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.tables import read_numbers, read_table

_COORDINATES = ("coordX", "coordY", "coordZ")


def read_annotations(file: Path) -> dict[str, list[list[float]]]:
    """Each series' points, in the table's order."""
    rows = read_table(file, ["seriesuid", *_COORDINATES])
    points_of_series: dict[str, list[list[float]]] = {}
    for row, point_xyz in zip(rows, read_numbers(rows, _COORDINATES, file), strict=True):
        if not row["seriesuid"]:
            raise AlkunetError(f"{file}: the row with coordX {row['coordx']} has no seriesuid. Fill it in.")
        points_of_series.setdefault(row["seriesuid"], []).append(point_xyz)
    return points_of_series
