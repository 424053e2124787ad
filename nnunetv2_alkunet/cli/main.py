"""The entry point: gathers the subcommands and prints a user's mistake as one line."""

import importlib
import pkgutil
import sys

import typer

from nnunetv2_alkunet import cli
from nnunetv2_alkunet.errors import AlkunetError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _describe() -> None:
    """ALKU-Net for nnU-Net v2. Planning and training go through nnU-Net's own commands."""


for _module in pkgutil.iter_modules(cli.__path__):
    if _module.name != "main":
        importlib.import_module(f"{cli.__name__}.{_module.name}").register(app)


def main() -> None:
    try:
        app()
    except (AlkunetError, OSError) as error:
        sys.exit(f"error: {error}")
