"""`alkunet demo`."""

from pathlib import Path
from typing import Annotated

import typer


def run(folder: Annotated[Path, typer.Argument(help="Where all of it goes.")] = Path("demo")) -> None:
    """Make phantom CT scans, then convert, plan, train, predict, score and picture them. Needs no GPU."""
    from nnunetv2_alkunet import demo

    demo(folder)
