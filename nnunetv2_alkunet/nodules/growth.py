"""A change in volume: its interval, its doubling time, and a verdict."""

import math
from dataclasses import dataclass

from nnunetv2_alkunet.nodules.density import SOLID
from nnunetv2_alkunet.nodules.nodule import Nodule

GROWN, SHRUNK, STABLE, UNKNOWN, NEW, VANISHED = "grown", "shrunk", "stable", "cannot tell", "new", "vanished"
# Each is the half-width of an interval, in logarithms of the ratio of volumes. They add in squares.
REPEAT_SCANS = math.log(1.25)  # between two scans on one day, as docs/measuring.md cites it
SUBSOLID, A_COARSENESS, A_MISMATCH = 0.15, 0.35, 0.5
EDGE_MM, SMALL_MM = 1.5, 8
FINE_ENOUGH = 0.25  # slices of so many diameters cost nothing
WIDEST_FOR_STABLE = math.log(1.75)


@dataclass(frozen=True)
class Change:
    """`ratio` is the later volume over the earlier, and `spread` the factor that its interval reaches either way."""

    ratio: float
    spread: float
    days: int

    @classmethod
    def between(cls, earlier: Nodule, later: Nodule, ratio: float, days: int) -> "Change":
        """The interval is wider for a small or subsolid nodule, and in slices that are thick for it or unequal."""
        pair = earlier, later
        diameter_mm = max(each.measurements.mean_diameter_mm for each in pair)
        thin_mm, thick_mm = sorted(each.slice_mm for each in pair)
        half_width = math.hypot(
            REPEAT_SCANS,
            SUBSOLID * any(each.measurements.type != SOLID for each in pair),
            EDGE_MM * max(1 / diameter_mm - 1 / SMALL_MM, 0),
            A_COARSENESS * max(thick_mm / diameter_mm - FINE_ENOUGH, 0),
            A_MISMATCH * (thick_mm - thin_mm) / diameter_mm,
        )
        return cls(ratio, math.exp(half_width), days)

    @property
    def percents(self) -> tuple[float, float, float]:
        """The change, and the ends of its interval."""
        change, low, high = (100 * (self.ratio * factor - 1) for factor in (1, 1 / self.spread, self.spread))
        return change, low, high

    @property
    def verdict(self) -> str:
        """Stable only if the interval holds no change, and rules out a large one."""
        size, half_width = abs(math.log(self.ratio)), math.log(self.spread)
        if size > half_width:
            return GROWN if self.ratio > 1 else SHRUNK
        return STABLE if size + half_width <= WIDEST_FOR_STABLE else UNKNOWN

    @property
    def doubling_days(self) -> float | None:
        """Of exponential growth, and negative where the nodule shrank. None unless the change is sure."""
        return self.days / math.log2(self.ratio) if self.days and self.verdict in (GROWN, SHRUNK) else None
