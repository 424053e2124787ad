"""`alkunet froc`."""

from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.cli.evaluate import Overwrite


def run(
    candidates: Annotated[Path, typer.Argument(help="A table with seriesuid,coordX,coordY,coordZ,probability.")],
    annotations: Annotated[Path, typer.Option(help="The nodules, as in LUNA-16's annotations.csv.")],
    excluded: Annotated[Path | None, typer.Option(help="Findings that count neither way, in the same form.")] = None,
    scans: Annotated[
        Path | None, typer.Option(help="The scans that were searched: seriesuids.csv, or segment's nodules.csv.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Folder for the curve and its chart.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a detector by LUNA16's rule: sensitivity at each rate of false findings, and CPM."""
    from nnunetv2_alkunet.report.terminal import print_froc
    from nnunetv2_alkunet.workflows.froc import FIGURES, froc

    print_froc(froc(candidates, annotations, excluded=excluded, scans=scans, output=output, overwrite=overwrite))
    if output:
        typer.echo(f"Wrote {output / FIGURES}, with the curve and its chart")
