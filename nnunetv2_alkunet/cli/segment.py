"""`alkunet segment`."""

from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.cli import options


def run(
    scan: Annotated[Path, typer.Argument(help="A CT file, a DICOM folder or zip, or a folder of scans.")],
    output: options.Output,
    point: options.Point = None,
    include: Annotated[
        list[float] | None, typer.Option(metavar="X Y Z", help="Is part of the nodule at the --point before it.")
    ] = None,
    exclude: Annotated[list[float] | None, typer.Option(metavar="X Y Z", help="Is no part of that nodule.")] = None,
    points: options.Points = None,
    coordinates: options.Coordinates = None,
    series: options.Series = None,
    model: options.Model = None,
    detector: options.Detector = None,
    least_confidence: options.LeastConfidence = None,
    overwrite: options.Overwrite = False,
    identify: options.Identify = False,
    with_ct: options.WithCt = False,
) -> None:
    """Find, outline and measure every nodule, or only the one at each click. Needs no GPU and no training."""
    given = options.points_from(point, points)

    from nnunetv2_alkunet.workflows.segment import segment

    result = segment(
        scan,
        given,
        output,
        include=options.corrections_from(include, point),
        exclude=options.corrections_from(exclude, point),
        coordinates=coordinates,
        series=series,
        model=model,
        least_confidence=least_confidence,
        detector=detector,
        overwrite=overwrite,
        identify=identify,
        with_ct=with_ct,
    )
    options.finish(result, "segmented")
