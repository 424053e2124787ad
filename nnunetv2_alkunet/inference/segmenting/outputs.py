"""The files in the output folder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.imaging import DicomSeries, write_volume
from nnunetv2_alkunet.inference.segmenting.nodules import Nodule, label_image
from nnunetv2_alkunet.inference.segmenting.scans import Task
from nnunetv2_alkunet.measurement.slicer import write_seg_nrrd

TABLE, REPORT = "nodules.csv", "report.html"
LABELS, SLICER, DICOM_SEG, DICOM_SR = ".nii.gz", ".seg.nrrd", ".seg.dcm", ".sr.dcm"
_SIDE_BY_SIDE_BYTES = 2**27  # each writer takes a copy of the labels


def files_of(task: Task, folder: Path) -> dict[str, Path]:
    endings = [LABELS, SLICER, *([DICOM_SEG, DICOM_SR] if isinstance(task.source, DicomSeries) else [])]
    return {ending: folder / f"{task.stem}{ending}" for ending in endings}


def check_folder(folder: Path, tasks: Sequence[Task], inputs: Sequence[Path], *, overwrite: bool) -> None:
    """Refuse to replace an input in any case, and other files unless asked to."""
    if folder.exists() and not folder.is_dir():
        raise AlkunetError(f"{folder} is a file. Give -o a folder.")
    files = [folder / TABLE, folder / REPORT, *(file for task in tasks for file in files_of(task, folder).values())]
    if len({file.name.casefold() for file in files}) < len(files):
        raise AlkunetError("two scans' names differ only in case or in signs, and would share outputs. Rename one.")
    existing = [file for file in files if file.exists()]
    given = [*inputs, *(task.source for task in tasks if isinstance(task.source, Path))]
    identities = {(status.st_dev, status.st_ino) for status in map(Path.stat, given)}
    for file in existing:
        if (file.stat().st_dev, file.stat().st_ino) in identities:
            raise AlkunetError(f"{file} is an input, and an output would replace it. Give -o another folder.")
    if existing and not overwrite:
        raise AlkunetError(f"{existing[0]} exists. Give -o another folder, or pass --overwrite.")


def write_scan(task: Task, nodules: Sequence[Nodule], folder: Path, model_name: str) -> list[str]:
    """The label image in each format. Returns notes on what could not be written."""
    files, labels = files_of(task, folder), label_image(nodules, task.grid)
    notes = []
    # Compressing leaves the interpreter free for the DICOM files.
    with ThreadPoolExecutor(1) as pool:
        images = [
            pool.submit(write_volume, labels, files[LABELS]),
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
                    write_dicom(task.source, labels, measurements, model_name, files[DICOM_SEG], files[DICOM_SR])
                except AlkunetError as error:
                    notes.append(str(error))
        for image in images:
            image.result()
    return notes
