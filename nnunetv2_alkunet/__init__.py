"""ALKU-Net for nnU-Net v2. The names here load on first use, so importing the package imports no torch."""

from importlib import import_module
from typing import Any

import _alkunet_hook  # noqa: F401 (for installs whose .pth file Python does not read)
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.onnx_session import switch_off_telemetry

import_module(f"{__name__}.export")
del globals()["export"]  # Python binds a subpackage's name when it first loads, and this name is the function's
switch_off_telemetry()

__version__ = "0.2.0.dev0"
_MODULES = {
    "ALKUNet": "network",
    "Segmenter": "nodules.segmenter",
    "benchmark": "experiment",
    "evaluate": "evaluation",
    **dict.fromkeys(("Nodule", "measure"), "nodules.nodule"),
    **{name: f"workflows.{name}" for name in ("compare", "demo", "export", "froc", "predict", "segment", "track")},
    "measure_files": "workflows.measure",
}
__all__ = ["AlkunetError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
