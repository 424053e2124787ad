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
    "nnUNetTrainerALKUNetDetector": "detector",
}
_SUFFIXES = {
    "epochs": r"([1-9]\d*)epochs?",
    "steps_per_epoch": r"([1-9]\d*)steps?",
    "batch_size": r"batch([1-9]\d*)",
    "width": r"width([1-9]\d*)",
    "no_validation": r"noval()",
}


@cache
def find_class(name: str) -> type | None:
    _print_errors_as_lines()
    if name == "ALKUNetPlanner":
        return import_module(f"{__package__}.planner").ALKUNetPlanner
    base_name, *suffixes = name.split("_")
    found = ((key, re.fullmatch(form, suffix)) for suffix in suffixes for key, form in _SUFFIXES.items())
    named = {key: int(match[1] or 1) for key, match in found if match}
    if base_name not in TRAINER_MODULES or len(named) < len(suffixes):
        return None
    base = getattr(import_module(f"{__package__}.{TRAINER_MODULES[base_name]}"), base_name)
    return type(name, (base,), {"named": named}) if named else base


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
