"""What an exported model says of itself, and all that is tuned to its weights."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import require_readable
from nnunetv2_alkunet.datasets.patients import LIDC_PATIENT
from nnunetv2_alkunet.nodules.intervals import VolumeIntervals

METADATA_KEY, DETECTOR_KEY = "alkunet", "alkunet_detector"
FORMAT_VERSION = 4
CT_SCHEME = "CTNormalization"
# Kinds of name that mean the same everywhere: the column of cases.csv that holds each, and its form.
PUBLIC_NAMES = {
    "lidc_patients": ("patient", re.compile(r"LIDC-IDRI-\d{4}(?!\d)", re.IGNORECASE)),
    "lidc_series": ("series_uid", re.compile(r"1\.3\.6\.1\.4\.1\.14519\.5\.2\.1\.6279\.6001\.\d+")),
}
DICOM_PATIENTS = "dicom_patients"
WIDEST_VIEW_MM, THICK_MM = 137, 5.0
# Version 1 does not say what its intervals were calibrated on. These are the limits of LUNA16's nodules and slices.
_LIMITS_OF_VERSION_1 = {"range_mm3": [0, 20_000], "thickest_mm": 2.5}
_ZOOM_OF_VERSION_1 = {"first_steps": [0, 4, 7], "wide_doubt": 25}


@dataclass(frozen=True, kw_only=True)
class Zoom:
    """How views widen round a large nodule. Each step makes the voxels `factor` times as large.

    Attributes:
        filled_share: a nodule that spans more of a view's side is looked at from further away.
        first_steps: where to start again if nothing is found amid dense tissue. From within, a mass looks like liver.
        dense_share: so much of a view must be tissue for that.
        scanned_share: so much of a view from afar must lie in the scan. A small crop amid air looks like a mass too.
            With 0, as before version 4, an outline that was found is therefore never checked from afar.
        wide_doubt: divides the odds of a nodule from `wide_steps` on. Only models of versions 1 and 2 have one.
    """

    factor: float = 1.2
    most_steps: int = 8
    filled_share: float = 0.72
    first_steps: Sequence[int] = (0,)
    dense_share: float = 0.3
    scanned_share: float = 0.0
    wide_steps: int = 4
    wide_doubt: float = 1.0

    def within(self, steps: float) -> float:
        return min(max(steps, 0), self.most_steps)

    def widening(self, steps: float) -> float:
        return self.factor**steps

    @classmethod
    def suiting(cls, side_mm: float, *, from_afar: bool = False) -> "Zoom":
        """Out to `WIDEST_VIEW_MM`. A model that has seen scans `from_afar` starts there too."""
        most_steps = min(max(round(math.log(WIDEST_VIEW_MM / side_mm, cls.factor)), 2), cls.most_steps)
        first_steps = [0, most_steps // 2, most_steps - 1] if from_afar else [0]
        return cls(most_steps=most_steps, first_steps=first_steps, dense_share=0.15, scanned_share=0.5)


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Where a model's weights come from."""

    name: str
    folds: Sequence[str]
    credit: str = ""
    trained_on: Sequence[str] | None = None  # `digest` of each case, patient and series; None if they are not known
    lists_all: Sequence[str] = ()  # kinds of name of which `trained_on` has all, so that any other is known to be new

    def was_trained_on(self, name: str, patient_id: str = "") -> bool | None:
        """Whether the scan with this file name or series UID, and this DICOM patient ID, was trained on.

        None unless that is known: a name that is not listed may be another one for a scan that is.
        """
        if self.trained_on is None:
            return None
        text = f"{name} {patient_id}"
        names = [name, name.removesuffix("_0000"), patient_id, *public_names(text)]
        if any(digest(each) in self.trained_on for each in names if each):
            return True
        is_known = any(
            patient_id if kind == DICOM_PATIENTS else PUBLIC_NAMES[kind][1].search(text) for kind in self.lists_all
        )
        return False if is_known else None


@dataclass(frozen=True, kw_only=True)
class Card(Provenance):
    """What the file says of itself, as JSON under the metadata key `alkunet`."""

    size_xyz: Sequence[int]
    spacing_xyz_mm: Sequence[float]
    normalization: Sequence[str]  # nnU-Net's scheme for each channel; the graph holds those that are CT windows
    mirror_axes_zyx: Sequence[int]
    labels: Mapping[str, Any]
    has_regions: bool = False  # then each logit goes through a sigmoid of its own
    has_presence: bool = False  # the logits' sum round the click says whether a nodule is there
    takes_corrections: bool = False  # as two more channels
    level: float = 0.0  # is added to the logits, so that volumes are right on the scan's own grid
    thick_level: float = 0.0  # is added to that in slices of `THICK_MM`, and in part from half of that on
    temperature: float = 1.0  # divides the logits before they are interpolated: saturated ones lose where the edge lies
    asks_detector: bool = False  # it was trained on whole chests, so the detector may overrule it at a vessel
    lung_masked: bool = False
    scores: Mapping[str, Any] = field(default_factory=dict)
    intervals: VolumeIntervals | None = None
    quality: Mapping[str, float] | None = None  # the weight of each of `quality.signs_of`
    zoom: Zoom = Zoom()

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str, source: Path | str) -> "Card":
        try:
            entries = json.loads(text)
            version = require_readable(entries.pop("format_version"), FORMAT_VERSION, source)
            intervals, limits = entries.pop("intervals"), _LIMITS_OF_VERSION_1 if version == 1 else {}
            zoom = Zoom(**(_ZOOM_OF_VERSION_1 if version == 1 else entries.pop("zoom")))
            return cls(**entries, zoom=zoom, intervals=intervals and VolumeIntervals.from_dict(intervals | limits))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise AlkunetError(f"{source} has no card of an ALKU-Net. Write it with alkunet export.") from None


def public_names(text: str) -> list[str]:
    """The patients and series of LIDC-IDRI that `text` names, however it spells them."""
    patients = [f"LIDC-IDRI-{number}" for number in LIDC_PATIENT.findall(text)]
    return patients + PUBLIC_NAMES["lidc_series"][1].findall(text)


def digest(name: str) -> str:
    """Stands for a patient or a series, so that passing a model on does not pass on a list of them."""
    return hashlib.sha256(name.strip().casefold().encode(errors="replace")).hexdigest()[:12]
