"""`alkunet track`: a patient's nodules through two or more scans."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from numpy.typing import ArrayLike

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.formats.growth_table import growth_row
from nnunetv2_alkunet.formats.nodule_table import DETECTOR, NOT_FOUND, mask_rows, scan_row
from nnunetv2_alkunet.formats.points import Coordinates, read_points
from nnunetv2_alkunet.nodules.following import Sighting, Timeline
from nnunetv2_alkunet.nodules.nodule import Nodule, open_ct
from nnunetv2_alkunet.nodules.search import search
from nnunetv2_alkunet.nodules.segmenter import Segmenter
from nnunetv2_alkunet.report.growth import growth_exhibit
from nnunetv2_alkunet.report.nodules import MOST_PICTURED, detector_entry
from nnunetv2_alkunet.workflows.segment import load_segmenter
from nnunetv2_alkunet.workflows.segment_folder import SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import Task, task_for, tasks_at
from nnunetv2_alkunet.workflows.segment_run import Segmentation, stage_all
from nnunetv2_alkunet.workflows.segment_scan import in_training
from nnunetv2_alkunet.workflows.track_inputs import gather, in_order


def track(
    scans: Sequence[str | Path] | str | Path,
    output: str | Path,
    *,
    dates: Sequence[str | date] = (),
    points: ArrayLike | str | Path | None = None,
    coordinates: Coordinates | str | None = None,
    series: Sequence[str] = (),
    model: str | Path | None = None,
    detector: str | Path | None = None,
    least_confidence: float | None = None,
    overwrite: bool = False,
    identify: bool = False,
    with_ct: bool = False,
) -> Segmentation:
    """Follow a patient's nodules. Writes `growth.csv`, and for each scan what `segment` writes, with the same numbers.

    Args:
        scans: two or more CTs in any order, or one folder that holds them.
        dates: one for each scan, as `2024-03-31`. By default, DICOM's study dates.
        points: in the earliest scan. Only the nodules at them are followed, and nothing is searched for.
        series: names that choose among the scans of a folder.

    The other arguments and the result are as for `segment`.

    >>> result = track(["then.nii.gz", "now.nii.gz"], "grew", dates=["2024-01-10", "2025-01-10"], points=(28, 30, 30))
    >>> result.growth[0]["verdict"]
    'grown'
    """
    paths, result = list(map(Path, [scans] if isinstance(scans, str | Path) else scans)), Segmentation(Path(output))
    ordered, days = in_order(gather(paths, series, result.folder), dates)
    tasks = list(map(task_for, ordered))
    result.scans.update({task.name: f"{task.scan}, day {day}" for task, day in zip(tasks, days, strict=True)})
    segmenter = load_segmenter(model, detector, least_confidence, points, coordinates)
    clicked = (
        None if points is None else tasks_at(ordered[:1], read_points(points, coordinates), ordered[0].place)[0][0]
    )
    inputs = [Path(each) for each in (model, detector, points) if isinstance(each, str | Path)]
    folder = SegmentFolder(
        result.folder, tasks, inputs, overwrite=overwrite, identify=identify, with_ct=with_ct, with_growth=True
    )
    timeline = Timeline(segmenter.model, [open_ct(task.open()) for task in tasks], days)
    numbered = _at_points(timeline, segmenter, clicked, result) if clicked else _searched(timeline, segmenter, result)

    names, exhibits = [task.name for task in tasks], []
    for number, own in numbered.items():
        comparisons = {later: timeline.compare(own, later) for later in range(1, len(tasks))}
        rows = {later: growth_row(number, own, later, each, names, days) for later, each in comparisons.items() if each}
        result.growth.extend(rows.values())
        if number <= MOST_PICTURED // len(tasks):
            exhibits.append(growth_exhibit(number, own, timeline.scans, days, rows))
    run, uids = uuid.uuid4().hex, {number: f"2.25.{uuid.uuid4().int}" for number in numbered}
    card, detector_card = segmenter.model.card, None if clicked else segmenter.detector.card

    def stage(task: Task) -> None:
        index = tasks.index(task)
        nodules = {
            number: replace(nodule, tracking_uid=uids[number])
            for number, own in numbered.items()
            if (nodule := own[index].nodule)
        }
        rows = mask_rows(task.name, nodules) or [scan_row(task.name, NOT_FOUND, "")]
        about = {"model": card.name, "in_training": in_training(task, card, detector_card)}
        entries: dict = {"track": {"run": run, "scans": len(tasks)}}
        if detector_card:
            about[DETECTOR], entries["detector"] = (
                detector_card.name,
                detector_entry(detector_card, segmenter.least_to_find),
            )
        if not index:
            entries["track"] |= {"rows": result.growth, "exhibits": exhibits}
        folder.stage(task, card, [row | about for row in rows], timeline.scans[index], nodules, entries=entries)

    stage_all(folder, tasks, stage, result)
    return result


def _at_points(timeline: Timeline, segmenter: Segmenter, task: Task, result: Segmentation) -> dict[int, list[Sighting]]:
    """Each nodule has the number of its first point."""
    gaps: dict[int, str] = {}
    numbers: dict[Nodule, int] = {}
    for index, nodule in enumerate(task.outline(segmenter, timeline.scans[0], on_gap=gaps.__setitem__)):
        if nodule is None:
            result.notes.append(f"point {index + 1}: {gaps.get(index, 'no nodule in the earliest scan')}")
        elif (number := numbers.setdefault(nodule, index + 1)) != index + 1:
            result.notes.append(f"point {index + 1} lies on nodule {number}")
    if not numbers:
        raise AlkunetError(f"no point lies on a nodule in the earliest scan, {task.scan}. Give points in that scan.")
    return dict(zip(numbers.values(), timeline.follow_all([list(numbers)]), strict=True))


def _searched(timeline: Timeline, segmenter: Segmenter, result: Segmentation) -> dict[int, list[Sighting]]:
    found = []
    for day, scan, chest in zip(timeline.days, timeline.scans, timeline.chests, strict=True):
        own = search(segmenter.detector, segmenter.model, scan, segmenter.least_to_find, str, (chest.ct, chest.lungs))
        found.append(list(filter(None, own.found)))
        for index, cause in own.causes.items():
            place = ", ".join(f"{mm:.1f}" for mm in own.points_xyz_mm[index])
            result.notes.append(f"a finding of day {day} at ({place}) is left out: {cause}")
    return dict(enumerate(timeline.follow_all(found), start=1))
