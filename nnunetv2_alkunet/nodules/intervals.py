"""How far the reference volume may lie from a measured one, learnt from a model's held-out errors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

COVERAGE_PERCENT = 90
FEWEST_CASES = 19  # with fewer, not even the smallest and the largest error enclose 90%
CASES_A_CLASS, MOST_CLASSES = 200, 4
_SAME_THICKNESS = 1.02
_POWER, _LEAST_SPREAD = 1.7, 0.5


@dataclass(frozen=True)
class VolumeIntervals:
    """Split conformal intervals in classes of size, since a voxel more or less matters most to a small nodule.

    Each class has its median volume and two factors. Between classes the factors are interpolated. They hold for
    measured volumes within `range_mm3`, in slices of up to `thickest_mm`. `thicker` takes over beyond that.
    The factors are those of an outline of `usual_quality`. Their logarithms grow as the quality falls.
    """

    volumes_mm3: Sequence[float]
    low_factors: Sequence[float]
    high_factors: Sequence[float]
    range_mm3: Sequence[float]
    thickest_mm: float
    thicker: "VolumeIntervals | None" = None
    usual_quality: float | None = None

    @classmethod
    def from_dict(cls, entries: Mapping[str, Any]) -> "VolumeIntervals":
        return cls(**{**entries, "thicker": entries.get("thicker") and cls.from_dict(entries["thicker"])})

    @classmethod
    def calibrate(
        cls, measured_mm3: ArrayLike, reference_mm3: ArrayLike, thickest_mm: float, qualities: ArrayLike | None = None
    ) -> "VolumeIntervals | None":
        """From nodules that the model was not trained on; None if too few. Missed ones get no interval anyway."""
        measured, reference = np.asarray(measured_mm3, float), np.asarray(reference_mm3, float)
        by_size = np.argsort(measured, kind="stable")[np.count_nonzero(measured == 0) :]
        if len(by_size) < FEWEST_CASES:
            return None
        known = None if qualities is None else np.asarray(qualities, float)
        usual, rows = None if known is None else round(float(np.median(known[by_size])), 4), []
        for members in np.array_split(by_size, min(max(len(by_size) // CASES_A_CLASS, 1), MOST_CLASSES)):
            spreads = 1 if known is None else _spread(known[members], usual)
            ratios = np.sort((reference[members] / measured[members]) ** (1 / spreads))
            rank = (len(members) + 1) * (100 - COVERAGE_PERCENT) // 200
            rows.append((np.median(measured[members]), min(ratios[rank - 1], 1), max(ratios[-rank], 1)))
        volumes_mm3, low_factors, high_factors = np.round(rows, 4).T.tolist()
        return cls(
            volumes_mm3, low_factors, high_factors, measured[by_size[[0, -1]]].tolist(), thickest_mm, None, usual
        )

    def why_none(self, volume_mm3: float, slice_mm: float) -> str | None:
        """What lies beyond the calibration, in words; None if nothing does."""
        if slice_mm > _SAME_THICKNESS * self.thickest_mm:
            thick = f"its slices are over {self.thickest_mm:g} mm thick"
            return self.thicker.why_none(volume_mm3, slice_mm) if self.thicker else thick
        smallest_mm3, largest_mm3 = self.range_mm3
        if not smallest_mm3 <= volume_mm3 <= largest_mm3:
            return f"it is {'smaller' if volume_mm3 < smallest_mm3 else 'larger'} than any nodule in the calibration"
        return None

    def around(self, volume_mm3: float, slice_mm: float = 0.0, quality: float | None = None) -> tuple[float, float]:
        """Between two calibrated thicknesses, the interval takes in both of theirs."""
        spread = float(_spread(quality, self.usual_quality))
        low, high = (
            volume_mm3 * float(np.interp(math.log(volume_mm3), np.log(self.volumes_mm3), factors)) ** spread
            for factors in (self.low_factors, self.high_factors)
        )
        if self.thicker and slice_mm > _SAME_THICKNESS * self.thickest_mm:
            # A clean outline does not make up for what thick slices hide, so there a quality can only widen it.
            capped = quality and min(quality, self.thicker.usual_quality or 1)
            thick_low, thick_high = self.thicker.around(volume_mm3, slice_mm, capped)
            return min(low, thick_low), max(high, thick_high)
        return low, high


def _spread(quality: Any, usual: float | None) -> Any:
    return 1 if quality is None or usual is None else np.maximum(((1 - quality) / (1 - usual)) ** _POWER, _LEAST_SPREAD)
