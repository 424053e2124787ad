"""Following nodules through a patient's scans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.imaging import GapError, Scan, require_no_gap
from nnunetv2_alkunet.imaging.lung_box import lung_box
from nnunetv2_alkunet.nodules import lung_rads
from nnunetv2_alkunet.nodules.growth import GROWN, NEW, UNKNOWN, VANISHED, Change
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.nodules.nodule import Nodule, source_of
from nnunetv2_alkunet.nodules.outlining import LEAST_CONFIDENCE, shared_voxels
from nnunetv2_alkunet.nodules.paired import contrast_kept, counterpart
from nnunetv2_alkunet.nodules.registration import Chest, Registration, match_locally

CLEARANCE_MM, FARTHEST_MM, CLOSE_LIKENESS = 2.0, 3.0, 0.85
THERE_FROM = 0.5  # a share of the nodule's contrast
OUT_OF_VIEW, NO_OUTLINE = "its place is not in this scan", "something lies at its place, but the model draws no outline"


@dataclass(frozen=True, eq=False)
class Sighting:
    """A nodule's place in one scan. `size` compares its volumes. With no nodule and no `doubt`, it is absent."""

    point_xyz_mm: np.ndarray
    nodule: Nodule | None = None
    size: float = 1.0
    doubt: str = ""


@dataclass(frozen=True)
class Comparison:
    """Of a later scan with the scan `since`, the first that shows the nodule."""

    since: int
    verdict: str
    change: Change | None = None
    note: str = ""


class Timeline:
    """A patient's scans in the order of their dates, registered to the first. `days` count from that."""

    def __init__(self, model: ExportedModel, scans: Sequence[Scan], days: Sequence[int]) -> None:
        self.model, self.scans, self.days = model, scans, days
        self.chests = list(mapped_ahead(lambda scan: Chest(*lung_box(scan, source_of(scan))), scans, cores()))
        self._registrations = [Registration(self.chests[0], chest) for chest in self.chests[1:]]
        for scan, registration in zip(scans[1:], self._registrations, strict=True):
            registration.require_alike(source_of(scans[0]), source_of(scan))

    def place(self, point_xyz_mm: np.ndarray, source: int, target: int) -> np.ndarray:
        """Roughly where a point of one scan lies in another."""
        if source:
            point_xyz_mm = self._registrations[source - 1].to_first(point_xyz_mm)
        return self._registrations[target - 1].to_later(point_xyz_mm) if target else point_xyz_mm

    def follow(self, nodule: Nodule, source: int) -> list[Sighting]:
        """A nodule of the scan `source` in each scan."""
        own = Sighting(nodule.measurements.centre_xyz_mm, nodule)
        return [own if index == source else self._sighting(nodule, source, index) for index in range(len(self.scans))]

    def follow_all(self, found: Sequence[Sequence[Nodule]]) -> list[list[Sighting]]:
        """Each nodule once, though it is among those `found` in several scans. No two share a nodule."""
        tracks: list[list[Sighting]] = []
        for source, nodules in enumerate(found):
            fresh = [each for each in nodules if not any(_overlap(each, track[source].nodule) for track in tracks)]
            for track in mapped_ahead(lambda each, source=source: self.follow(each, source), fresh, cores()):  # type: ignore[misc]
                for index, sighting in enumerate(track):
                    if index != source and any(_overlap(sighting.nodule, other[index].nodule) for other in tracks):
                        track[index] = Sighting(sighting.point_xyz_mm, doubt="it cannot be told from another nodule")
                tracks.append(track)
        return [self._with_courses(track) for track in tracks]

    def compare(self, track: Sequence[Sighting], later: int, earlier: int | None = None) -> Comparison | None:
        """By default with the first scan that shows the nodule. None if neither that nor `later` does."""
        since = next((index for index in range(later) if track[index].nodule), None) if earlier is None else earlier
        now = track[later]
        if since is None:
            if now.nodule is None:
                return None
            doubt = track[later - 1].doubt
            return Comparison(later - 1, UNKNOWN if doubt else NEW, note=doubt and f"in the scan before, {doubt}")
        then = track[since]
        if then.nodule is None or now.nodule is None:
            return Comparison(since, UNKNOWN if now.doubt else VANISHED, note=now.doubt)
        change = Change.between(then.nodule, now.nodule, now.size / then.size, self.days[later] - self.days[since])
        if any(each.is_cut_off for each in (then.nodule, now.nodule)):
            return Comparison(since, UNKNOWN, note="an outline is cut off")
        return Comparison(since, change.verdict, change)

    def _sighting(self, nodule: Nodule, source: int, target: int) -> Sighting:
        """By its surroundings. Where those are too plain, by a close likeness that takes in the nodule."""
        centre_xyz_mm, radius_mm = nodule.measurements.centre_xyz_mm, nodule.measurements.longest_3d_mm / 2
        guess_xyz_mm = self.place(centre_xyz_mm, source, target)
        if not self.scans[target].grid.contains(guess_xyz_mm):
            return Sighting(guess_xyz_mm, doubt=OUT_OF_VIEW)
        match = partial(match_locally, self.chests[source], self.chests[target], centre_xyz_mm, guess_xyz_mm)
        sighting = self._at(nodule, self.scans[target], match(radius_mm + CLEARANCE_MM)[0])
        if not sighting.nodule:
            point_xyz_mm, likeness = match()
            if likeness >= CLOSE_LIKENESS and np.linalg.norm(point_xyz_mm - sighting.point_xyz_mm) > CLEARANCE_MM:
                second = self._at(nodule, self.scans[target], point_xyz_mm)
                return second if second.nodule else sighting
        return sighting

    def _at(self, nodule: Nodule, scan: Scan, point_xyz_mm: np.ndarray) -> Sighting:
        centre_xyz_mm, radius_mm = nodule.measurements.centre_xyz_mm, nodule.measurements.longest_3d_mm / 2
        if not scan.grid.contains(point_xyz_mm):
            return Sighting(point_xyz_mm, doubt=OUT_OF_VIEW)
        try:
            require_no_gap(scan, point_xyz_mm)
            kept = contrast_kept(nodule, scan, point_xyz_mm - centre_xyz_mm)
            other = counterpart(self.model, nodule, scan, point_xyz_mm - centre_xyz_mm)
            if other and (kept >= THERE_FROM or (other.outline.confidence or 0) >= LEAST_CONFIDENCE):
                found = Nodule.of(scan, other.outline, self.model.card.intervals)
                reach_mm = FARTHEST_MM + abs(found.measurements.longest_3d_mm / 2 - radius_mm) + radius_mm / 2
                if np.linalg.norm(found.measurements.centre_xyz_mm - point_xyz_mm) <= reach_mm:
                    return Sighting(point_xyz_mm, found, other.ratio)
        except GapError:
            return Sighting(point_xyz_mm, doubt="slices are missing at its place")
        return Sighting(point_xyz_mm, doubt="" if kept < THERE_FROM else NO_OUTLINE)

    def _with_courses(self, track: list[Sighting]) -> list[Sighting]:
        """Lung-RADS goes by the scan before."""
        for later in range(1, len(track)):
            before, now = track[later - 1], track[later]
            if now.nodule and not before.doubt:
                course = lung_rads.Course.NEW
                if before.nodule:
                    comparison = self.compare(track, later, later - 1)
                    course = lung_rads.course_of(
                        before.nodule.measurements.size,
                        now.nodule.measurements.size,
                        self.days[later] - self.days[later - 1],
                        has_grown=bool(comparison and comparison.verdict == GROWN),
                    )
                track[later] = replace(now, nodule=replace(now.nodule, course=course))
        return track


def _overlap(first: Nodule | None, second: Nodule | None) -> bool:
    """Whether they are one nodule: half of the smaller lies in the larger."""
    if not (first and second):
        return False
    return 2 * shared_voxels(first, second) >= min(int(each.mask.voxels_zyx.sum()) for each in (first, second))
