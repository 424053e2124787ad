"""ALKU-Net for nnU-Net v2. The names here load on first use, so importing the package imports no torch."""

from importlib import import_module
from typing import Any

import _alkunet_hook  # noqa: F401 (for installs whose .pth file Python does not read)
from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.telemetry import switch_off_telemetry

switch_off_telemetry()

_MODULES = {
    "ALKUNet": "network",
    "predict": "inference.prediction",
    "evaluate": "evaluation",
    "compare": "report",
    "benchmark": "experiment",
    "segment": "inference.segmenting.command",
    "export": "inference.exporting.command",
    "demo": "cli.demo",
}
__all__ = ["AlkunetError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
