"""A detector's free-response curve, by LUNA16's rule (Setio et al., 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from nnunetv2_alkunet.core.errors import AlkunetError

RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # false findings a scan. CPM is the mean sensitivity at these
MOST_CANDIDATES = 100
UNKNOWN_DIAMETER_MM = 10
RESAMPLES = 1000


@dataclass(frozen=True)
class Matched:
    """One scan's scores: of each nodule's best candidate, or -inf without one, and of the false findings.

    Where only its nodules are known, as in crops, its false findings are None, and it is not counted as a scan.
    """

    nodules: np.ndarray
    false: np.ndarray | None


def match(candidates: ArrayLike, nodules: ArrayLike, excluded: ArrayLike = ()) -> Matched:
    """Each is rows of x, y, z and a fourth number: a candidate's score, or else a diameter.

    A candidate within a nodule's radius finds it. One within an excluded finding's radius counts neither way, and the
    rest are false. Only the best `MOST_CANDIDATES` count, and none that ties with a worse one.
    """
    found, true, neither = (np.array(rows, float).reshape(-1, 4) for rows in (candidates, nodules, excluded))
    if len(found) > MOST_CANDIDATES:
        found = found[found[:, 3] > np.sort(found[:, 3])[-MOST_CANDIDATES - 1]]

    def within(balls: np.ndarray) -> np.ndarray:
        return cdist(found[:, :3], balls[:, :3]) < np.where(balls[:, 3] < 0, UNKNOWN_DIAMETER_MM, balls[:, 3]) / 2

    hits = within(true)
    best = np.where(hits, found[:, 3:], -np.inf).max(0, initial=-np.inf)
    return Matched(best, found[~hits.any(1) & ~within(neither).any(1), 3])


@dataclass(frozen=True)
class Estimate:
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.value:.1f} ({100 * self.low:.1f} to {100 * self.high:.1f})"


@dataclass(frozen=True)
class Froc:
    """`sensitivities` are at each of `RATES`. The curve has a point for each score, the highest first."""

    scans: int
    nodules: int
    sensitivities: dict[float, Estimate]
    cpm: Estimate
    thresholds: np.ndarray
    false_a_scan: np.ndarray
    sensitivity: np.ndarray

    @classmethod
    def of(cls, scans: Sequence[Matched]) -> "Froc":
        """The intervals are percentiles over resamples of the scans. Those with and without `false` are drawn apart."""
        is_whole = np.array([scan.false is not None for scan in scans])
        parts = [(scan.nodules, scan.false if scan.false is not None else np.empty(0)) for scan in scans]
        counts = np.array([list(map(len, pair)) for pair in parts]).reshape(-1, 2)
        if not is_whole.any() or not counts[:, 0].any():
            raise AlkunetError("a curve needs at least one whole scan and one nodule, and these scans have none.")
        scores = np.concatenate([each for pair in parts for each in pair])
        scan_of, is_false = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 2)
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > -np.inf)]
        scores, scan_of, is_false = scores[order], scan_of[order], is_false[order]
        is_last = np.diff(scores, append=-np.inf) < 0

        def curve(times_drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            false, found = (np.cumsum(times_drawn[scan_of] * kind)[is_last] for kind in (is_false, 1 - is_false))
            return false / is_whole.sum(), found / (times_drawn @ counts[:, 0])

        def at_rates(times_drawn: np.ndarray) -> np.ndarray:
            values = _interpolated(RATES, *curve(times_drawn))
            return np.append(values, values.mean())

        random, draws = np.random.default_rng(0), np.zeros((RESAMPLES, len(scans)))
        for members in (is_whole, ~is_whole):
            if count := members.sum():
                draws[:, members] = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        resampled = [at_rates(draw) for draw in draws if draw @ counts[:, 0]]
        rows = np.vstack([at_rates(np.ones(len(scans))), np.percentile(resampled, [2.5, 97.5], axis=0)]).T.tolist()
        *estimates, cpm = (Estimate(*row) for row in rows)
        sensitivities = dict(zip(RATES, estimates, strict=True))
        totals = int(is_whole.sum()), int(counts[:, 0].sum())
        return cls(*totals, sensitivities, cpm, scores[is_last], *curve(np.ones(len(scans))))

    def sensitivity_at(self, rates: ArrayLike) -> np.ndarray:
        return _interpolated(rates, self.false_a_scan, self.sensitivity)


def _interpolated(rates: Any, false_a_scan: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    return np.interp(rates, np.insert(false_a_scan, 0, 0), np.insert(sensitivity, 0, 0))
