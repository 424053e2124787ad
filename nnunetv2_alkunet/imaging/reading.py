"""Opening a CT or a mask in any of the usual formats."""

from pathlib import Path

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.imaging.dicom import DicomSeries, find_ct_series
from nnunetv2_alkunet.imaging.geometry import Box, Scan, Volume
from nnunetv2_alkunet.imaging.image_files import ItkFile, NiftiFile
from nnunetv2_alkunet.paths import is_nifti

IMAGE_ENDINGS = (".nii.gz", ".nii", ".mhd", ".mha", ".seg.nrrd", ".nrrd", ".nhdr")


def image_name(file: Path) -> str | None:
    """A file's name without its image ending; None for hidden files and those of other kinds."""
    ending = next((ending for ending in IMAGE_ENDINGS if file.name.lower().endswith(ending)), None)
    return file.name[: -len(ending)] if ending and not file.name.startswith(".") else None


def open_scan(path: str | Path, *, series_uid: str | None = None) -> Scan:
    """Open a NIfTI, MetaImage or NRRD file, or the CT series in a DICOM folder. Voxels are read when asked for.

    `series_uid` chooses among several series.
    """
    path = Path(path)
    if not path.is_dir():
        return _open_file(path)
    found, unreadable = find_ct_series(path)
    if unreadable:
        raise AlkunetError(unreadable[0])
    chosen = [series for series in found if series_uid in (None, series.uid)]
    if len(chosen) == 1:
        return chosen[0]
    if not found:
        raise AlkunetError(f"{path} holds no CT slices in DICOM. Name a folder that does, or an image file.")
    choices = ", ".join(f"{series.uid} ({len(series.slices)} slices)" for series in found)
    raise AlkunetError(f"{path} holds these CT series: {choices}. Choose one of them.")


def _open_file(file: Path) -> Scan:
    if not file.is_file():
        raise AlkunetError(f"{file} does not exist. Check the path.")
    if image_name(file) is None:
        raise AlkunetError(f"{file} ends in none of {', '.join(IMAGE_ENDINGS)}. For DICOM, name the folder.")
    return NiftiFile(file) if is_nifti(file) else ItkFile(file)


def read_volume(path: str | Path) -> Volume:
    """Read all of what `open_scan` opens."""
    scan = open_scan(path)
    return scan.read(scan.grid.whole)


def slice_thickness_mm(scan: Scan, box: Box) -> float:
    """The coarsest spacing of the scan, or the thickness of its DICOM slices in `box` if that is more."""
    return max(*scan.grid.spacing_xyz_mm, scan.thickness_mm(box) if isinstance(scan, DicomSeries) else 0)
