"""`alkunet segment`: a `Segmenter` over the scans of a folder, with its results written for people and programs."""

from concurrent.futures import CancelledError
from pathlib import Path
from threading import Event

from numpy.typing import ArrayLike
from tqdm import tqdm

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.formats.points import Coordinates, read_points, with_corrections
from nnunetv2_alkunet.nodules.segmenter import Segmenter
from nnunetv2_alkunet.workflows.segment_folder import SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import plan_tasks
from nnunetv2_alkunet.workflows.segment_run import Segmentation, stage_all
from nnunetv2_alkunet.workflows.segment_scan import ScanWork

_MISTAKEN_FOR = {Coordinates.LPS: Coordinates.RAS, Coordinates.RAS: Coordinates.LPS}


def segment(
    scan: str | Path,
    points: ArrayLike | str | Path | None = None,
    output: str | Path | None = None,
    *,
    include: ArrayLike | None = None,
    exclude: ArrayLike | None = None,
    coordinates: Coordinates | str | None = None,
    series: str | None = None,
    model: str | Path | None = None,
    detector: str | Path | None = None,
    least_confidence: float | None = None,
    overwrite: bool = False,
    identify: bool = False,
    with_ct: bool = False,
) -> Segmentation:
    """Outline and measure every nodule, or the one at each point. Writes label images, `nodules.csv` and `report.html`.

    Args:
        scan: a CT file, a DICOM folder or zip, or a folder of scans. For an image in memory, use `Segmenter`.
        points: one (x, y, z), several, a table with `seriesuid,coordX,coordY,coordZ`, or a 3D Slicer point list.
            Without any, the detector searches each scan, and `candidates.csv` is written too.
        output: the folder to write into.
        include, exclude: corrections: points that are in the nodule, and points that are not. For several `points`, a
            list for each. A table has them in the columns `include_xyz` and `exclude_xyz`.
        coordinates: `"lps"` (the default) or `"ras"` millimetres, or `"voxel"` indices from 0.
        series: which scan of a folder: a series UID, a file's name without its ending, or a patient ID, series
            number or folder that only one has.
        model: a file from `export`, or an nnU-Net model's folder; by default the built-in model.
        detector: the same for the detector.
        least_confidence: as for `Segmenter`.
        identify: also write each scan's patient ID, study date, description and path.
        with_ct: also write each CT as `ct/<name>.nii.gz`, on the grid of its mask.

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
    given = None if points is None else read_points(points, coordinates)
    if include is not None or exclude is not None:
        if not given or isinstance(points, str | Path):
            raise AlkunetError(
                "corrections go with points that are given as numbers. A table takes them in its "
                "columns include_xyz and exclude_xyz."
            )
        given = with_corrections(given, include, exclude)
    segmenter = load_segmenter(model, detector, least_confidence, points, coordinates)
    tasks, notes = plan_tasks(Path(scan), given, series, Path(output))
    whose = {task.name: str(task.scan) for task in tasks if task.scan.source != Path(scan)}
    result = Segmentation(Path(output), notes=notes, scans=whose)
    is_declared = isinstance(points, str | Path) and Path(points).suffix.lower() in (".json", ".fcsv")
    other = _MISTAKEN_FOR.get(given.coordinates) if given and not is_declared else None
    inputs = [Path(each) for each in (model, detector, points) if isinstance(each, str | Path)]
    folder = SegmentFolder(
        result.folder, tasks, inputs, overwrite=overwrite, identify=identify, with_ct=with_ct, with_candidates=not given
    )
    stop, total = Event(), sum(len(task.clicks) or 1 for task in tasks)
    with tqdm(total=total, unit="point" if given else "scan", leave=False, disable=None, delay=2) as progress:

        def advance(steps: int = 1) -> None:
            if stop.is_set():
                raise CancelledError
            progress.update(steps)

        stage_all(folder, tasks, ScanWork(segmenter, folder, least_confidence, other, advance).stage, result, stop)
    return result


def load_segmenter(
    model: str | Path | None,
    detector: str | Path | None,
    least_confidence: float | None,
    points: object = None,
    coordinates: object = None,
) -> Segmenter:
    """From a command's options, which must suit each other."""
    if points is None and coordinates:
        raise AlkunetError("--coordinates is for points, and none are given. Give some, or leave it out.")
    if points is not None and detector:
        raise AlkunetError("with points, nothing is searched for. Leave out either them or --detector.")
    return Segmenter(_exported(model), detector=_exported(detector), least_confidence=least_confidence)


def _exported(model: str | Path | None) -> str | Path | bytes | None:
    if not model or not Path(model).is_dir():
        return model
    from nnunetv2_alkunet.workflows.export import exported, find_checkpoints, with_card  # only this needs PyTorch

    return with_card(*exported(find_checkpoints(Path(model)))[:2])
