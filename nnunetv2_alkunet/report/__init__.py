"""Rendering: tables, figures and self-contained HTML pages. `report.compare` is the package's `compare`."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "compare":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("nnunetv2_alkunet").compare
