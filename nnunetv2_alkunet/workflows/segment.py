"""`alkunet segment`: a `Segmenter` over the scans of a folder, with its results written for people and programs."""

from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from numpy.typing import ArrayLike
from tqdm import tqdm

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.formats.nodule_table import Row, in_words
from nnunetv2_alkunet.formats.points import Coordinates, read_points
from nnunetv2_alkunet.nodules.segmenter import Segmenter
from nnunetv2_alkunet.workflows.segment_folder import REPORT, TABLE, SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import plan_tasks
from nnunetv2_alkunet.workflows.segment_scan import ScanWork

_LISTED_AT_MOST = 20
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
    points: ArrayLike | str | Path | None = None,
    output: str | Path | None = None,
    *,
    coordinates: Coordinates | str | None = None,
    series: str | None = None,
    model: str | Path | None = None,
    detector: str | Path | None = None,
    least_confidence: float | None = None,
    overwrite: bool = False,
    identify: bool = False,
) -> Segmentation:
    """Outline and measure every nodule, or the one at each point. Writes label images, `nodules.csv` and `report.html`.

    Args:
        scan: a CT file, a DICOM folder or zip, or a folder of scans. For an image in memory, use `Segmenter`.
        points: one (x, y, z), several, a table with `seriesuid,coordX,coordY,coordZ`, or a 3D Slicer point list.
            Without any, the detector searches each scan, and `candidates.csv` is written too.
        output: the folder to write into.
        coordinates: `"lps"` (the default) or `"ras"` millimetres, or `"voxel"` indices from 0.
        series: which scan of a folder: a series UID, a file's name without its ending, or a patient ID, series
            number or folder that only one has.
        model: a file from `export`, or an nnU-Net model's folder; by default the built-in model.
        detector: the same for the detector.
        least_confidence: as for `Segmenter`.
        identify: also write each scan's patient ID, study date, description and path.

    Bad points and headers raise before anything is written. Of several scans, one whose voxels cannot be used is
    listed in `failed`, and the others go on. The outputs appear together at the end, and an interrupted call resumes
    when it is repeated.

    >>> segment("ct.nii.gz", (30, 40, -80), "out").rows[0]["status"]
    'nodule'
    >>> len(segment("ct.nii.gz", output="found").rows)
    2
    """
    if not isinstance(scan, str | Path):
        raise AlkunetError("segment reads and writes files. For an image in memory, use Segmenter().at(image, point).")
    if output is None:
        raise AlkunetError("segment needs a folder to write into: give `output`.")
    if points is None and coordinates:
        raise AlkunetError("--coordinates is for points, and none are given. Give some, or leave it out.")
    if points is not None and detector:
        raise AlkunetError("with points, nothing is searched for. Leave out either them or --detector.")
    given = None if points is None else read_points(points, coordinates)
    tasks, notes = plan_tasks(Path(scan), given, series, Path(output))
    whose = {task.name: str(task.scan) for task in tasks if task.scan.source != Path(scan)}
    result = Segmentation(Path(output), notes=notes, scans=whose)
    is_declared = isinstance(points, str | Path) and Path(points).suffix.lower() in (".json", ".fcsv")
    other = _MISTAKEN_FOR.get(given.coordinates) if given and not is_declared else None
    inputs = [Path(each) for each in (model, detector, points) if isinstance(each, str | Path)]
    folder = SegmentFolder(result.folder, tasks, inputs, overwrite=overwrite, identify=identify)
    segmenter = Segmenter(_exported(model), detector=_exported(detector), least_confidence=least_confidence)

    stop, total = Event(), sum(1 if task.clicks_xyz_mm is None else len(task.clicks_xyz_mm) for task in tasks)
    threads = min(cores(), _MOST_SCANS_AT_ONCE, max(1, _VOXELS_AT_ONCE // max(1, *(task.voxels for task in tasks))))
    unit = "point" if given else "scan"
    with folder.writing(), tqdm(total=total, unit=unit, leave=False, disable=None, delay=2) as progress:

        def advance(steps: int = 1) -> None:
            if stop.is_set():
                raise CancelledError
            progress.update(steps)

        work = ScanWork(segmenter, folder, least_confidence, other, advance)
        causes = mapped_ahead(work.stage, tasks, threads, stop=stop)
        for task, cause in zip(tasks, causes, strict=True):
            if cause and len(tasks) == 1:
                raise AlkunetError(cause)
            result.failed.update({task.name: cause} if cause else {})
            rows, notes = folder.add_to_report(task)
            result.rows.extend(rows)
            result.notes.extend(notes)
    return result


def _exported(model: str | Path | None) -> str | Path | bytes | None:
    if not model or not Path(model).is_dir():
        return model
    from nnunetv2_alkunet.workflows.export import exported, find_checkpoints, with_card  # only this needs PyTorch

    return with_card(*exported(find_checkpoints(Path(model)))[:2])
