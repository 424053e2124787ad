"""`alkunet measure`."""

from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.cli import options


def run(
    scan: Annotated[Path, typer.Argument(help="A CT file, a DICOM folder or zip, or a folder of scans.")],
    mask: Annotated[Path, typer.Argument(help="A label image, DICOM-SEG, RTSTRUCT or .seg.nrrd, or a folder of them.")],
    output: options.Output,
    label: Annotated[list[int] | None, typer.Option(help="A value that is a nodule. Default: all above 0.")] = None,
    structure: Annotated[list[str] | None, typer.Option(help="The nodules' name in the file. * is any text.")] = None,
    series: options.Series = None,
    overwrite: options.Overwrite = False,
    identify: options.Identify = False,
    with_ct: options.WithCt = False,
) -> None:
    """Measure the nodules of anyone's mask, and write what segment writes."""
    from nnunetv2_alkunet.workflows.measure import measure_files

    result = measure_files(
        scan,
        mask,
        output,
        labels=label or (),
        structure=structure,
        series=series,
        overwrite=overwrite,
        identify=identify,
        with_ct=with_ct,
    )
    options.finish(result, "measured")
