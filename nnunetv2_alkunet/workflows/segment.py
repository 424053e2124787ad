"""`alkunet segment`: a `Segmenter` over the scans of a folder, with its results written for people and programs."""

import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from nnunetv2_alkunet import __version__
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.resuming import fingerprint
from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.formats.nodule_table import FAILED, Row, explain_misses, in_words, table_rows
from nnunetv2_alkunet.formats.points import Coordinates, read_points
from nnunetv2_alkunet.imaging import Scan
from nnunetv2_alkunet.nodules.outlining import LEAST_CONFIDENCE
from nnunetv2_alkunet.nodules.segmenter import Segmenter
from nnunetv2_alkunet.workflows.segment_folder import REPORT, TABLE, SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import Task, plan_tasks

_LISTED_AT_MOST, _MOST_HINTS = 20, 10
_MISTAKEN_FOR = {Coordinates.LPS: Coordinates.RAS, Coordinates.RAS: Coordinates.LPS}
_MOST_SCANS_AT_ONCE, _VOXELS_AT_ONCE = 4, 2**27


@dataclass(frozen=True)
class Segmentation:
    """`rows` are what it added to `nodules.csv`. `failed` gives the cause for each scan that could not be read.

    `scans` says whose each DICOM series is, and where a file of a folder lies. That is in no output.
    """

    folder: Path
    rows: list[Row] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    scans: dict[str, str] = field(default_factory=dict)

    def summary(self) -> str:
        several = len({row["scan"] for row in self.rows}) > 1
        lines = [f"{row['scan']}, " * several + in_words(row) for row in self.rows[:_LISTED_AT_MOST]]
        if len(self.rows) > len(lines):
            lines.append(f"and {len(self.rows) - len(lines)} more in {self.folder / TABLE}")
        lines += [f"scan {scan}" for scan in self.scans.values()]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes), f"See {self.folder / REPORT}"])


def segment(
    scan: str | Path,
    points: ArrayLike | str | Path,
    output: str | Path,
    *,
    coordinates: Coordinates | str | None = None,
    series: str | None = None,
    model: str | Path | None = None,
    least_confidence: float = LEAST_CONFIDENCE,
    overwrite: bool = False,
    identify: bool = False,
) -> Segmentation:
    """Outline and measure the nodule at each point, and write label images, `nodules.csv` and `report.html`.

    Args:
        scan: a CT file, a DICOM folder or zip, or a folder of scans. For an image in memory, use `Segmenter`.
        points: one (x, y, z), several, a table with `seriesuid,coordX,coordY,coordZ`, or a 3D Slicer point list.
        coordinates: `"lps"` (the default) or `"ras"` millimetres, or `"voxel"` indices from 0.
        series: which scan of a folder: a series UID, a file's name without its ending, or a patient ID, series
            number or folder that only one has.
        model: a file from `export`, or an nnU-Net model's folder; by default the built-in model.
        least_confidence: below this, a click counts as one on no nodule.
        identify: also write each scan's patient ID, study date, description and path.

    Bad points and headers raise before anything is written. Of several scans, one whose voxels cannot be used is
    listed in `failed`, and the others go on. The outputs appear together at the end, and an interrupted call resumes
    when it is repeated.

    >>> segment("ct.nii.gz", (30, 40, -80), "out").rows[0]["status"]
    'nodule'
    """
    if not isinstance(scan, str | Path):
        raise AlkunetError("segment reads and writes files. For an image in memory, use Segmenter().at(image, point).")
    given = read_points(points, coordinates)
    tasks, notes = plan_tasks(Path(scan), given, series, Path(output))
    whose = {task.name: str(task.scan) for task in tasks if task.scan.source != Path(scan)}
    result = Segmentation(Path(output), notes=notes, scans=whose)
    is_declared = isinstance(points, str | Path) and Path(points).suffix.lower() in (".json", ".fcsv")
    other = None if is_declared else _MISTAKEN_FOR.get(given.coordinates)
    inputs = [Path(each) for each in (model, points) if isinstance(each, str | Path)]
    folder = SegmentFolder(result.folder, tasks, inputs, overwrite=overwrite, identify=identify)
    graph: str | Path | bytes | None = model
    if model and Path(model).is_dir():
        from nnunetv2_alkunet.workflows.export import exported, find_checkpoints, with_card  # only this needs PyTorch

        graph = with_card(*exported(find_checkpoints(Path(model)))[:2])
    segmenter = Segmenter(graph, least_confidence=least_confidence)

    stop, total = Event(), sum(len(task.clicks_xyz_mm) for task in tasks)
    largest = max(math.prod(task.grid.size_xyz) for task in tasks)
    threads = min(cores(), _MOST_SCANS_AT_ONCE, max(1, _VOXELS_AT_ONCE // largest))
    with folder.writing(), tqdm(total=total, unit="point", leave=False, disable=None, delay=2) as progress:

        def on_point() -> None:
            if stop.is_set():
                raise CancelledError
            progress.update()

        causes = mapped_ahead(
            lambda task: _segment_scan(task, segmenter, folder, other, on_point), tasks, threads, stop=stop
        )
        for task, cause in zip(tasks, causes, strict=True):
            if cause and len(tasks) == 1:
                raise AlkunetError(cause)
            result.failed.update({task.name: cause} if cause else {})
            rows, notes = folder.add_to_report(task)
            result.rows.extend(rows)
            result.notes.extend(notes)
    return result


def _segment_scan(
    task: Task, segmenter: Segmenter, folder: SegmentFolder, other: Coordinates | None, on_point: Callable[[], None]
) -> str | None:
    """Stage one scan's outputs, unless an interrupted run has. Returns the cause if it has none."""
    clicks_xyz_mm, card = task.clicks_xyz_mm, segmenter.model.card
    settings = (clicks_xyz_mm.tolist(), segmenter.least_confidence, segmenter.model.checksum, __version__)
    if folder.has_staged(task, inputs := fingerprint(task.scan.files, settings, task.columns, other, folder.identify)):
        for _ in clicks_xyz_mm:
            on_point()
        return None
    try:
        scan, gaps = task.open(), dict[int, str]()
        found = segmenter.at_each(scan, clicks_xyz_mm, on_point=on_point, on_gap=gaps.__setitem__)
        misses = {index: clicks_xyz_mm[index] for index, nodule in enumerate(found) if not nodule}
        rows = table_rows(task.name, clicks_xyz_mm, found, card.name, card.was_trained_on(task.name, task.patient))
        explain_misses(rows, scan, gaps, _hints(segmenter, scan, misses, other) if other else {})
        folder.stage(task, card, rows, scan, list(dict.fromkeys(filter(None, found))), inputs)
    except AlkunetError as error:
        # The cause names paths, which may name patients, so it stays out of the folder.
        rows = table_rows(task.name, clicks_xyz_mm, [None] * len(clicks_xyz_mm), card.name, None)
        folder.stage(task, card, [row | {"status": FAILED, "note": "the scan is damaged or not in HU"} for row in rows])
        return str(error)
    return None


def _hints(segmenter: Segmenter, scan: Scan, misses: dict[int, np.ndarray], other: Coordinates) -> dict[int, str]:
    """For those of the first clicks on nothing whose numbers would hit a nodule in the `other` system."""
    turned = {index: Coordinates.RAS.to_lps_mm(point, scan.grid) for index, point in misses.items()}
    inside = [index for index in turned if scan.grid.contains(turned[index])][:_MOST_HINTS]
    found = segmenter.at_each(scan, [turned[index] for index in inside], on_gap=lambda *_: None) if inside else []
    hint = f"as {other.name} coordinates, the same numbers hit a nodule: if they are, pass --coordinates {other.value}"
    return {index: hint for index, nodule in zip(inside, found, strict=True) if nodule}
