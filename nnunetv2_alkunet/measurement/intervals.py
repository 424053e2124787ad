"""How far the reference volume may lie from a measured one, learnt from a model's held-out errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

COVERAGE_PERCENT = 90
FEWEST_CASES = 19  # with fewer, not even the smallest and the largest error enclose 90%
CASES_A_CLASS, MOST_CLASSES = 200, 4


@dataclass(frozen=True)
class VolumeIntervals:
    """Split conformal intervals in classes of size, since a voxel more or less matters most to a small nodule.

    Each class has its median volume and two factors. Between classes the factors are interpolated.
    """

    volumes_mm3: Sequence[float]
    low_factors: Sequence[float]
    high_factors: Sequence[float]

    @classmethod
    def calibrate(cls, measured_mm3: ArrayLike, reference_mm3: ArrayLike) -> "VolumeIntervals | None":
        """From nodules that the model was not trained on; None if too few. Missed ones get no interval anyway."""
        measured, reference = np.asarray(measured_mm3, float), np.asarray(reference_mm3, float)
        by_size = np.argsort(measured, kind="stable")[np.count_nonzero(measured == 0) :]
        if len(by_size) < FEWEST_CASES:
            return None
        rows = []
        for members in np.array_split(by_size, min(max(len(by_size) // CASES_A_CLASS, 1), MOST_CLASSES)):
            ratios = np.sort(reference[members] / measured[members])
            rank = (len(members) + 1) * (100 - COVERAGE_PERCENT) // 200
            rows.append((np.median(measured[members]), min(ratios[rank - 1], 1), max(ratios[-rank], 1)))
        return cls(*np.round(rows, 4).T.tolist())

    def around(self, volume_mm3: float) -> tuple[float, float]:
        low, high = (
            volume_mm3 * float(np.interp(math.log(volume_mm3), np.log(self.volumes_mm3), factors))
            for factors in (self.low_factors, self.high_factors)
        )
        return low, high
