"""`alkunet segment`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from nnunetv2_alkunet.core.errors import AlkunetError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class WithPoints(TyperCommand):
    """Typer has no option that repeats and takes three values, so each number becomes a `--point` of its own."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:  # type: ignore[override]
        rewritten, left = [], list(arguments)
        while left:
            word = left.pop(0)
            if word != "--point":
                rewritten.append(word)
                continue
            numbers = []
            while left and _NUMBER.fullmatch(number := left[0].replace("−", "-").rstrip(",")):
                numbers.append(number)
                left.pop(0)
            if not numbers or len(numbers) % 3:
                raise AlkunetError("--point takes three numbers with spaces between, such as --point 72.3 76.9 -190.5")
            rewritten += [f"--point={number}" for number in numbers]
        return super().parse_args(context, rewritten)


def run(
    scan: Annotated[Path, typer.Argument(help="A CT file, a DICOM folder or zip, or a folder of scans.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the masks, the table and the report.")],
    point: Annotated[list[float] | None, typer.Option(metavar="X Y Z", help="A click. Repeat it for more.")] = None,
    points: Annotated[
        Path | None, typer.Option(help="A table with seriesuid,coordX,coordY,coordZ, or a 3D Slicer point list.")
    ] = None,
    coordinates: Annotated[
        str | None, typer.Option(metavar="lps|ras|voxel", help="Of the points. Default: LPS millimetres.")
    ] = None,
    series: Annotated[
        str | None, typer.Option(help="Which scan of a folder: its UID, file, patient ID, series number or folder.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="A file from alkunet export, or a model's folder. Default: built in.")
    ] = None,
    detector: Annotated[Path | None, typer.Option(help="The same for the detector, which finds the nodules.")] = None,
    least_confidence: Annotated[
        float | None,
        typer.Option(help="Below this there is no nodule. Default: about one false finding a scan, or 0.5 at a click."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a scan's earlier outputs.")] = False,
    identify: Annotated[
        bool, typer.Option("--identify", help="Also write each scan's patient ID, date, description and path.")
    ] = False,
) -> None:
    """Find, outline and measure every nodule, or only the one at each click. Needs no GPU and no training."""
    if point and points:
        raise AlkunetError("give either --point X Y Z or --points FILE")

    from nnunetv2_alkunet.workflows.segment import segment

    numbers = point or []
    result = segment(
        scan,
        points or [numbers[start : start + 3] for start in range(0, len(numbers), 3)] or None,
        output,
        coordinates=coordinates,
        series=series,
        model=model,
        least_confidence=least_confidence,
        detector=detector,
        overwrite=overwrite,
        identify=identify,
    )
    typer.echo(result.summary())
    if result.failed:
        causes = "".join(f"\n  {cause}" for cause in result.failed.values())
        raise AlkunetError(f"{len(result.failed)} scans were not segmented:{causes}")
