"""Which of the scans under a path are searched, or have points."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.formats.points import CORRECTIONS, Points, corrections_in
from nnunetv2_alkunet.imaging import Scan, open_scan
from nnunetv2_alkunet.imaging.choosing import FoundScan, choose_scan, listed, match_scans, passed_over, usable
from nnunetv2_alkunet.imaging.scan_folders import find_scans
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.nodules.segmenter import Segmenter


@dataclass(frozen=True, eq=False)
class Task:
    """One scan and its clicks. `columns` has each click's other cells in the table of points.

    One without clicks is searched. Its `voxels` are 0 if its header is bad, which `open` then says.
    """

    scan: FoundScan
    voxels: int
    columns: Sequence[dict[str, str]] = ()
    clicks: Sequence[Clicks] = ()

    @property
    def clicks_xyz_mm(self) -> np.ndarray:
        return np.array([each.point for each in self.clicks])

    @property
    def name(self) -> str:
        return self.scan.name

    @property
    def patient(self) -> str:
        return self.scan.series.patient if self.scan.series else ""

    def open(self) -> Scan:
        """A scan whose voxels are let go with it."""
        return replace(self.scan.series) if self.scan.series else open_scan(self.scan.source)

    def outline(self, segmenter: Segmenter, scan: Scan, **callbacks: Any) -> list[Nodule | None]:
        include, exclude = [each.include for each in self.clicks], [each.exclude for each in self.clicks]
        return segmenter.at_each(scan, self.clicks_xyz_mm, include=include, exclude=exclude, **callbacks)


def plan_tasks(path: Path, points: Points | None, series: str | None, output: Path) -> tuple[list[Task], list[str]]:
    """A task for each scan with points, checked against its header, and notes for the terminal."""
    scans, unreadable = find_scans(path, output)
    notes = passed_over(scans if series is None else [], unreadable)
    if series is not None or (points and None in points.of_scan):
        scans = [choose_scan(scans, series, path, "--series")]
    if points is None:
        return list(map(task_for, usable(scans))), notes
    tasks, more = tasks_at(scans, points, path)
    return tasks, notes + more


def tasks_at(scans: Sequence[FoundScan], points: Points, path: Path) -> tuple[list[Task], list[str]]:
    notes = []
    matches = match_scans(scans, [key for key in points.of_scan if key is not None])
    keys_of_scan, elsewhere = defaultdict(list), []
    for key in points.of_scan:
        if scan := scans[0] if key is None else matches.get(key):
            keys_of_scan[scan].append(key)
        else:
            elsewhere.append(key)
    if not keys_of_scan:
        raise AlkunetError(
            f"no seriesuid in the table, such as {elsewhere[0]}, is a scan in {path}. It must be the name of one of "
            f"these, or a patient ID, series number or folder that only one has:{listed(scans)}"
        )
    if elsewhere:
        notes.append(
            f"passed over the points of {len(elsewhere)} seriesuid that match no scan here, such as {elsewhere[0]}"
        )

    tasks = []
    for scan, keys in keys_of_scan.items():
        grid = Task(scan, 0).open().grid
        given_xyz = np.vstack([points.of_scan[key] for key in keys])
        columns = [cells for key in keys for cells in points.columns[key]]
        points_xyz_mm = points.coordinates.in_scan(given_xyz, grid, str(scan.place))
        clicks = [
            Clicks(
                point,
                *(
                    points.coordinates.in_scan(corrections_in(cells, name), grid, str(scan.place), "correction")
                    for name in CORRECTIONS
                ),
            )
            for point, cells in zip(points_xyz_mm, columns, strict=True)
        ]
        for each in clicks:
            each.require_consistent(grid)
        tasks.append(Task(scan, math.prod(grid.size_xyz), columns, clicks))
    return tasks, notes


def task_for(scan: FoundScan) -> Task:
    """Without clicks."""
    try:
        return Task(scan, math.prod(Task(scan, 0).open().grid.size_xyz))
    except AlkunetError:
        return Task(scan, 0)
