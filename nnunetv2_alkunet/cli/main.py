"""The entry point: gathers the subcommands and prints a user's mistake as one line."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from _alkunet_hook import share_cores
from nnunetv2_alkunet import __version__
from nnunetv2_alkunet.cli import (
    benchmark,
    compare,
    convert,
    demo,
    evaluate,
    export,
    froc,
    measure,
    options,
    predict,
    segment,
    track,
    view,
)
from nnunetv2_alkunet.core.errors import AlkunetError, error_line

_OBJECTS_BETWEEN_COLLECTIONS = 10_000

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"nnunetv2_alkunet {__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it and stop.")
    ] = False,
) -> None:
    """ALKU-Net for nnU-Net v2. Planning and training go through nnU-Net's own commands."""


app.command("segment", cls=options.WithLists)(segment.run)
app.command("view")(view.run)
app.command("measure")(measure.run)
app.command("track", cls=options.WithLists)(track.run)
app.command("predict", context_settings={"allow_extra_args": True})(predict.run)
for _module in (evaluate, froc, compare, benchmark, export, demo):
    app.command(_module.__name__.rpartition(".")[2])(_module.run)
app.add_typer(convert.app, name="convert")


def main() -> None:
    share_cores()
    # Imports make a great many lasting objects. Searching them for cycles, as they come and again at the exit, would
    # take over a third of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        app()
    except (AlkunetError, OSError) as error:
        sys.exit(error_line(error))
