"""The classes that nnU-Net can ask for by name. Nothing heavy is imported until one is."""

import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import TracebackType

from nnunetv2_alkunet.core.errors import error_line

TRAINER_MODULES = {
    "nnUNetTrainerALKUNet": "trainer",
    "nnUNetTrainerALKUNetFast": "fast",
    "nnUNetTrainerALKUNetClick": "click",
}
TRAINER_NAME = re.compile(rf"(?P<base>{'|'.join(TRAINER_MODULES)})(?:_(?P<epochs>[1-9]\d*)epochs?)?")


@cache
def find_class(name: str) -> type | None:
    _print_errors_as_lines()
    if name == "ALKUNetPlanner":
        return import_module(f"{__package__}.planner").ALKUNetPlanner
    match = TRAINER_NAME.fullmatch(name)
    if not match:
        return None
    base = getattr(import_module(f"{__package__}.{TRAINER_MODULES[match['base']]}"), match["base"])
    if not match["epochs"]:
        return base
    return type(name, (base,), {"named_epochs": int(match["epochs"])})


@cache
def _print_errors_as_lines() -> None:
    """In nnU-Net's own commands, as in `alkunet`. Other programs keep their way with errors."""
    earlier = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if line := error_line(error):
            print(line, file=sys.stderr)
        else:
            earlier(kind, error, traceback)

    if Path(sys.argv[0]).name.startswith("nnUNetv2_"):
        sys.excepthook = show
