"""`alkunet track`."""

from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.cli import options


def run(
    scans: Annotated[list[Path], typer.Argument(help="Two or more CTs of one patient, or one folder that holds them.")],
    output: options.Output,
    dates: Annotated[
        list[str] | None, typer.Option(metavar="D D ...", help="Each scan's, as 2024-03-31. Default: DICOM's.")
    ] = None,
    point: options.Point = None,
    points: options.Points = None,
    coordinates: options.Coordinates = None,
    series: Annotated[list[str] | None, typer.Option(help="Which scan of a folder. Repeat it for each.")] = None,
    model: options.Model = None,
    detector: options.Detector = None,
    least_confidence: options.LeastConfidence = None,
    overwrite: options.Overwrite = False,
    identify: options.Identify = False,
    with_ct: options.WithCt = False,
) -> None:
    """Follow every nodule, or those at points in the earliest scan, and say whether each has grown."""
    given = options.points_from(point, points)

    from nnunetv2_alkunet.workflows.track import track

    result = track(
        scans,
        output,
        dates=dates or (),
        points=given,
        coordinates=coordinates,
        series=series or (),
        model=model,
        detector=detector,
        least_confidence=least_confidence,
        overwrite=overwrite,
        identify=identify,
        with_ct=with_ct,
    )
    options.finish(result, "followed")
