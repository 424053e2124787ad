"""An exported model: an ONNX graph from HU to logits, and the card that says how to use it."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.inference.onnx_session import open_session
from nnunetv2_alkunet.measurement import VolumeIntervals
from nnunetv2_alkunet.patients import LIDC_PATIENT
from nnunetv2_alkunet.training.views import middle_of
from nnunetv2_alkunet.versions import require_readable

BUILT_IN = Path(__file__).with_name("built_in.onnx")
METADATA_KEY = "alkunet"
FORMAT_VERSION = 2
CT_SCHEME = "CTNormalization"
# Kinds of name that mean the same everywhere: the column of cases.csv that holds each, and its form.
PUBLIC_NAMES = {
    "lidc_patients": ("patient", re.compile(r"LIDC-IDRI-\d{4}(?!\d)", re.IGNORECASE)),
    "lidc_series": ("series_uid", re.compile(r"1\.3\.6\.1\.4\.1\.14519\.5\.2\.1\.6279\.6001\.\d+")),
}
DICOM_PATIENTS = "dicom_patients"
# Version 1 does not say what its intervals were calibrated on. These are the limits of LUNA16's nodules and slices.
_LIMITS_OF_VERSION_1 = {"range_mm3": [0, 20_000], "thickest_mm": 2.5}


@dataclass(frozen=True, kw_only=True)
class Card:
    """What the file says of itself, as JSON under the metadata key `alkunet`."""

    name: str
    folds: Sequence[str]
    size_xyz: Sequence[int]
    spacing_xyz_mm: Sequence[float]
    normalization: Sequence[str]  # nnU-Net's scheme for each channel; the graph holds those that are CT windows
    mirror_axes_zyx: Sequence[int]
    labels: Mapping[str, Any]
    has_regions: bool = False  # then each logit goes through a sigmoid of its own
    has_presence: bool = False  # the logits' sum round the click says whether a nodule is there
    lung_masked: bool = False
    credit: str = ""
    trained_on: Sequence[str] | None = None  # `digest` of each case, patient and series; None if they are not known
    lists_all: Sequence[str] = ()  # kinds of name of which `trained_on` has all, so that any other is known to be new
    scores: Mapping[str, Any] = field(default_factory=dict)
    intervals: VolumeIntervals | None = None

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str, source: Path | str) -> "Card":
        try:
            entries = json.loads(text)
            version = require_readable(entries.pop("format_version"), FORMAT_VERSION, source)
            intervals, limits = entries.pop("intervals"), _LIMITS_OF_VERSION_1 if version == 1 else {}
            return cls(**entries, intervals=intervals and VolumeIntervals.from_dict(intervals | limits))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise AlkunetError(f"{source} has no card of an ALKU-Net. Write it with alkunet export.") from None

    def was_trained_on(self, name: str, patient_id: str = "") -> bool | None:
        """Whether the scan with this file name or series UID, and this DICOM patient ID, was trained on.

        None unless that is known: a name that is not listed may be another one for a scan that is.
        """
        if self.trained_on is None:
            return None
        text = f"{name} {patient_id}"
        public = {kind: form.findall(text) for kind, (_, form) in PUBLIC_NAMES.items()}
        names = [name, name.removesuffix("_0000"), patient_id, *(each for found in public.values() for each in found)]
        names += [f"LIDC-IDRI-{number}" for number in LIDC_PATIENT.findall(text)]
        if any(digest(each) in self.trained_on for each in names if each):
            return True
        is_known = any(patient_id if kind == DICOM_PATIENTS else public.get(kind) for kind in self.lists_all)
        return False if is_known else None


def digest(name: str) -> str:
    """Stands for a patient or a series, so that passing a model on does not pass on a list of them."""
    return hashlib.sha256(name.strip().casefold().encode(errors="replace")).hexdigest()[:12]


class ExportedModel:
    """Runs a file that `alkunet export` wrote, or its bytes, on the CPU. By default, the built-in model."""

    def __init__(self, file: str | Path | bytes = BUILT_IN) -> None:
        self.source = "the model" if isinstance(file, bytes) else Path(file)
        if isinstance(self.source, Path) and not self.source.is_file():
            raise AlkunetError(f"{self.source} is no file. Name an .onnx file that alkunet export wrote.")
        graph = file if isinstance(file, bytes) else Path(file).read_bytes()
        try:
            # One thread, as the network's steps are too small to share. Mirrored views run side by side.
            self._session = open_session(graph, 1)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise AlkunetError(f"{self.source} is no ONNX model, or is cut short ({error}). Export it again.") from None
        self.card = Card.from_json(self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, ""), self.source)

    def require_plain_ct(self) -> None:
        """Refuse a model that would misread a CT as it comes from the scanner."""
        if self.card.lung_masked:
            raise AlkunetError(
                f"{self.source} was trained on lung-masked crops, and has never seen a chest wall. "
                "Use a model of a dataset that was converted without --lung-masks."
            )
        if list(self.card.normalization) != [CT_SCHEME]:
            raise AlkunetError(
                f"{self.source} takes channels normalised by {', '.join(self.card.normalization)}, not one CT in HU. "
                'Use a model of a dataset whose only channel is named "CT".'
            )

    def logits(self, images: np.ndarray) -> np.ndarray:
        """(batch, channels, z, y, x) to (batch, heads, z, y, x): the mean of the folds."""
        return self._session.run(None, {"image": np.ascontiguousarray(images, np.float32)})[0]

    def look(self, hu_zyx: np.ndarray, *, mirrored: bool) -> tuple[np.ndarray, float | None]:
        """Each voxel's probability of not being background, and that of a nodule in the middle, if the model tells."""
        axes = [axis - 3 for axis in self.card.mirror_axes_zyx] if mirrored else []
        # Of three axes' eight mirrorings, the four of an even number still show each axis both ways equally often.
        counts = range(0, len(axes) + 1, 2 if len(axes) == 3 else 1)
        flips = [flip for count in counts for flip in combinations(axes, count)]

        def flipped_logits(flip: tuple[int, ...]) -> np.ndarray:
            return np.flip(self.logits(np.flip(hu_zyx, flip)[None, None])[0], flip)

        with ThreadPoolExecutor(len(flips)) as pool:
            logits = np.mean(list(pool.map(flipped_logits, flips)), axis=0)
        if not np.isfinite(logits).all():
            raise AlkunetError(f"{self.source} gives values that are not finite. Train and export it again.")
        odds = logits.max(0) if self.card.has_regions else np.logaddexp.reduce(logits[1:]) - logits[0]
        presence = float(_sigmoid(logits.sum(0)[middle_of(hu_zyx.shape)].mean())) if self.card.has_presence else None
        return _sigmoid(odds), presence


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
