"""How each score is named and shown."""

from dataclasses import dataclass
from math import isnan

UNDEFINED = "–"


@dataclass(frozen=True)
class Metric:
    """`key` is the score's name in files. `scale` turns it into `unit`."""

    key: str
    name: str
    unit: str
    scale: float = 1.0
    higher_is_better: bool = True

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})"

    def format(self, value: float, *, signed: bool = False) -> str:
        return UNDEFINED if isnan(value) else f"{value * self.scale:{'+' if signed else ''}.2f}"


DSC, SEN, PPV = OVERLAP = (
    Metric("Dice", "DSC", "%", 100),
    Metric("SEN", "SEN", "%", 100),
    Metric("PPV", "PPV", "%", 100),
)
TWO_CLASS = tuple(Metric(f"{metric.key}_two_class", f"Two-class {metric.name}", "%", 100) for metric in OVERLAP)
IOU = Metric("IoU", "IoU", "%", 100)
SURFACE = (
    Metric("HD95_mm", "HD95", "mm", higher_is_better=False),
    Metric("ASSD_mm", "ASSD", "mm", higher_is_better=False),
    Metric("surface_Dice", "Surface Dice", "%", 100),
)
VOLUME = (
    Metric("volume_error_mm3", "Volume bias", "mm³"),
    Metric("volume_abs_error_percent", "Absolute volume error", "%", higher_is_better=False),
)
NODULES = (
    Metric("nodules_found", "Nodules found", "per case"),
    Metric("nodules_missed", "Nodules missed", "per case", higher_is_better=False),
    Metric("nodules_false", "False nodules", "per case", higher_is_better=False),
)
AT_IGNORED = Metric("nodules_false_touching_ignored", "Of these, at ignored voxels", "per case", higher_is_better=False)
"""Shown only where it is not 0."""
ALL = (*OVERLAP, IOU, *SURFACE, *VOLUME, *NODULES, AT_IGNORED, *TWO_CLASS)
