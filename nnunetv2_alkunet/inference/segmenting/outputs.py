"""The files in the output folder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from threading import Lock

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.imaging import DicomSeries, write_volume
from nnunetv2_alkunet.inference.segmenting.nodules import Nodule, label_image
from nnunetv2_alkunet.inference.segmenting.scans import Task
from nnunetv2_alkunet.measurement.slicer import write_seg_nrrd
from nnunetv2_alkunet.outputs import Outputs
from nnunetv2_alkunet.paths import require_utf8_name
from nnunetv2_alkunet.resuming import Record

TABLE, REPORT = "nodules.csv", "report.html"
LABELS, SLICER, DICOM_SEG, DICOM_SR = ".nii.gz", ".seg.nrrd", ".seg.dcm", ".sr.dcm"
_ONE_DICOM_WRITER = Lock()  # it silences warnings, which is not safe from several threads at once
_SIDE_BY_SIDE_BYTES = 2**27  # each writer takes a copy of the labels


def names_of(task: Task) -> dict[str, str]:
    endings = [LABELS, SLICER, *([DICOM_SEG, DICOM_SR] if isinstance(task.source, DicomSeries) else [])]
    return {ending: f"{task.stem}{ending}" for ending in endings}


def checked_outputs(folder: Path, tasks: Sequence[Task], inputs: Sequence[Path], *, overwrite: bool) -> Outputs:
    """The table and the report take in further scans unasked. A scan's own results are replaced only on request."""
    outputs = Outputs(folder, "segment", [*inputs, *(file for task in tasks for file in task.files)])
    names = [name for task in tasks for name in names_of(task).values()]
    for name in names:
        require_utf8_name(folder / name)
    if len({name.casefold() for name in names}) < len(names):
        raise AlkunetError("two scans' names differ only in case or in signs, and would share outputs. Rename one.")
    outputs.check([*names, TABLE, REPORT], overwrite=overwrite)
    if not overwrite and (earlier := next((name for name in names if (folder / name).exists()), None)):
        raise AlkunetError(f"{folder / earlier} exists. Give -o another folder, or pass --overwrite.")
    return outputs


def earlier_results(outputs: Outputs) -> dict[str, Record]:
    """Of the scans that the folder holds already. One is gone when the table and all its files are."""
    return {
        key: record
        for key, record in outputs.published.records.items()
        if record.result and any((outputs.folder / name).exists() for name in (TABLE, *record.files))
    }


def write_scan(task: Task, nodules: Sequence[Nodule], folder: Path, model_name: str) -> tuple[list[str], list[str]]:
    """The label image in each format. Returns the files' names, and notes on what could not be written."""
    files, labels = {end: folder / name for end, name in names_of(task).items()}, label_image(nodules, task.grid)
    notes = []
    # Compressing leaves the interpreter free for the DICOM files.
    with ThreadPoolExecutor(1) as pool:
        images = [
            pool.submit(
                write_volume, labels, files[LABELS], source=task.source if isinstance(task.source, Path) else None
            ),
            pool.submit(write_seg_nrrd, labels, len(nodules), files[SLICER]),
        ]
        if labels.voxels_zyx.nbytes > _SIDE_BY_SIDE_BYTES:
            wait(images)
        if isinstance(task.source, DicomSeries):
            for ending in (DICOM_SEG, DICOM_SR):
                files[ending].unlink(missing_ok=True)  # an earlier run's must not pass for this one's
            if nodules:
                from nnunetv2_alkunet.measurement.dicom_objects import write_dicom  # half a second to import

                measurements = [nodule.measurements for nodule in nodules]
                try:
                    with _ONE_DICOM_WRITER:
                        write_dicom(task.source, labels, measurements, model_name, files[DICOM_SEG], files[DICOM_SR])
                except AlkunetError as error:
                    notes.append(str(error))
        for image in images:
            image.result()
    return [file.name for file in files.values() if file.exists()], notes
