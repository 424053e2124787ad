"""The options that `segment`, `measure`, `track` and `view` share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from nnunetv2_alkunet.core.errors import AlkunetError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_POINT, _CORRECTIONS, _DATES = "--point", ("--include", "--exclude"), "--dates"

Output = Annotated[Path, typer.Option("-o", "--output", help="Folder for the masks, the table and the report.")]
Point = Annotated[list[float] | None, typer.Option(metavar="X Y Z", help="A click. Repeat it for more.")]
Points = Annotated[
    Path | None, typer.Option(help="A table with seriesuid,coordX,coordY,coordZ, or a 3D Slicer point list.")
]
Coordinates = Annotated[
    str | None, typer.Option(metavar="lps|ras|voxel", help="Of the points. Default: LPS millimetres.")
]
Series = Annotated[
    str | None, typer.Option(help="Which scan of a folder: its UID, file, patient ID, series number or folder.")
]
Model = Annotated[Path | None, typer.Option(help="A file from alkunet export, or a model's folder. Default: built in.")]
Detector = Annotated[Path | None, typer.Option(help="The same for the detector, which finds the nodules.")]
LeastConfidence = Annotated[
    float | None,
    typer.Option(help="Below this there is no nodule. Default: about one false finding a scan, or 0.5 at a click."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a scan's earlier outputs.")]
Identify = Annotated[
    bool, typer.Option("--identify", help="Also write each scan's patient ID, date, description and path.")
]
WithCt = Annotated[bool, typer.Option("--with-ct", help="Also write each CT on its mask's grid, for radiomics.")]


class WithLists(TyperCommand):
    """Typer has no option that repeats and takes several values, so each value becomes an option of its own.

    A correction gets the index of the `--point` before it as a first value.
    """

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:  # type: ignore[override]
        rewritten, left, points = [], list(arguments), 0
        while left:
            word, values = left.pop(0), []
            if word == _DATES:
                while left and re.fullmatch(r"\d[\d./-]{5,9},?", left[0]) and not Path(left[0]).is_file():
                    values.append(left.pop(0).rstrip(","))
                if not values:
                    raise AlkunetError("--dates takes a date for each scan, such as --dates 2024-03-31 2025-04-02")
            elif word in (_POINT, *_CORRECTIONS):
                while left and _NUMBER.fullmatch(number := left[0].replace("−", "-").rstrip(",")):
                    values.append(number)
                    left.pop(0)
                if not values or len(values) % 3:
                    raise AlkunetError(
                        f"{word} takes three numbers with spaces between, such as {word} 72.3 76.9 -190.5"
                    )
                if word == _POINT:
                    points += len(values) // 3
                elif not points:
                    raise AlkunetError(f"{word} corrects the --point before it, and there is none. Give that first.")
                else:
                    values = [value for point in _grouped(values, 3) for value in (str(points - 1), *point)]
            rewritten += [f"{word}={value}" for value in values] or [word]
        return super().parse_args(context, rewritten)


def points_from(numbers: list[float] | None, file: Path | None) -> Any:
    if numbers and file:
        raise AlkunetError("give either --point X Y Z or --points FILE")
    return file or _grouped(numbers or [], 3) or None


def corrections_from(values: list[float] | None, numbers: list[float] | None) -> list[list[list[float]]] | None:
    """For each `--point`, its points."""
    rows = _grouped(values or [], 4)
    return [[row[1:] for row in rows if row[0] == index] for index in range(len(numbers or []) // 3)] if rows else None


def finish(result: Any, what: str) -> None:
    """Print a `Segmentation`, and end with an error if any scan failed."""
    typer.echo(result.summary())
    if result.failed:
        causes = "".join(f"\n  {cause}" for cause in result.failed.values())
        raise AlkunetError(f"{len(result.failed)} scans were not {what}:{causes}")


def _grouped(values: list[Any], size: int) -> list[list[Any]]:
    return [values[start : start + size] for start in range(0, len(values), size)]
