"""What an exported detector says of itself: how its scores become confidences, and what it missed when held out."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import require_readable
from nnunetv2_alkunet.nodules.card import DETECTOR_KEY, Provenance
from nnunetv2_alkunet.nodules.model import sigmoid

FORMAT_VERSION = 1
DECIMALS = 5  # of a confidence


@dataclass(frozen=True, kw_only=True)
class DetectorCard(Provenance):
    """The file's JSON under the metadata key `alkunet_detector`. The defaults are for one that was not calibrated.

    Attributes:
        slope, intercept: from the second look's logit to that of the confidence.
        least_confidence: gave one false finding a scan on the held-out scans.
        held_out: the confidences of the held-out `nodules` (0 if not found), and of the `false` findings in `scans`.
        thickest_mm: of the slices that nine in ten of those were seen in.
    """

    slope: float = 1.0
    intercept: float = 0.0
    least_confidence: float = 0.8
    held_out: Mapping[str, Any] | None = None
    thickest_mm: float | None = None

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * logits + self.intercept).round(DECIMALS)

    def record_in_words(self, least_confidence: float) -> str:
        """How many held-out nodules that threshold misses, and how many false findings it keeps."""
        if not self.held_out:
            return "The detector was exported without --cross-validate, so it is not known how many nodules it misses."
        nodules, scans = self.held_out["nodules"], self.held_out["scans"]
        missed = sum(not each or each < least_confidence for each in nodules)
        false = sum(each >= least_confidence for each in self.held_out["false"])
        return (
            f"At a confidence of {least_confidence:.2g} or more, the detector missed {missed} of {len(nodules)} "
            f"nodules ({missed / len(nodules):.0%}) of patients that it had not seen. It made {false} false findings "
            f"in {scans} such scans."
        )

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], source: Path | str) -> "DetectorCard":
        try:
            entries = json.loads(metadata[DETECTOR_KEY])
            require_readable(entries.pop("format_version"), FORMAT_VERSION, source)
            return cls(**entries)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise AlkunetError(
                f"{source} has no card of a detector. Export a model of nnUNetTrainerALKUNetDetector; one that "
                "outlines goes to --model."
            ) from None
