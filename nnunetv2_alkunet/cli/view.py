"""`alkunet view`."""

from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.cli import options


def run(
    scan: Annotated[Path, typer.Argument(help="A CT file, a DICOM folder or zip, or a folder of scans.")],
    output: options.Output,
    prior: Annotated[Path | None, typer.Option(help="An earlier CT of the patient, to show beside it.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On this machine's loopback. Default: any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the address, or only print it.")] = True,
    series: options.Series = None,
    model: options.Model = None,
    detector: options.Detector = None,
    least_confidence: options.LeastConfidence = None,
    identify: options.Identify = False,
    with_ct: options.WithCt = False,
) -> None:
    """Look at scans in the browser: review what the detector finds, correct it, and save it."""
    from nnunetv2_alkunet.viewer.server import serve
    from nnunetv2_alkunet.viewer.worklist import Worklist
    from nnunetv2_alkunet.workflows.segment import load_segmenter

    segmenter = load_segmenter(model, detector, least_confidence)
    worklist = Worklist(scan, output, segmenter, series=series, prior=prior, identify=identify, with_ct=with_ct)
    serve(worklist, port, opens_browser=browser)
