"""Opening a CT or a mask: a file in any of the usual formats, a DICOM folder, or an image in memory."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.paths import is_nifti
from nnunetv2_alkunet.imaging.choosing import FoundScan, choose_scan, passed_over
from nnunetv2_alkunet.imaging.dicom import DicomSeries, find_ct_series
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Scan, Volume
from nnunetv2_alkunet.imaging.image_files import (
    ImageFile,
    ItkFile,
    NiftiFile,
    PictureFile,
    not_a_volume,
    require_finite,
    voxels_of,
)

Image = Any
"""A path, a `Scan` or `Volume`, a SimpleITK image or a nibabel image."""

IMAGE_ENDINGS = (".nii.gz", ".nii", ".mhd", ".mha", ".seg.nrrd", ".nrrd", ".nhdr", ".gipl")
PICTURE_ENDINGS = (".tif", ".tiff", ".png", ".bmp")
log = logging.getLogger(__package__)


def image_name(file: Path, endings: tuple[str, ...] = IMAGE_ENDINGS) -> str | None:
    """A file's name without its image ending; None for hidden files and those of other kinds."""
    name = file.name
    ending = next(filter(name.lower().endswith, endings), None)
    return name[: -len(ending)] if ending and not name.startswith(".") else None


def open_scan(image: Image, *, series_uid: str | None = None) -> Scan:
    """Open a NIfTI, MetaImage or NRRD file, the CT series in a DICOM folder, zip or file, or an image in memory.

    A file's voxels are read when they are asked for. `series_uid` chooses among several series; a patient ID, a series
    number or a folder's name serves too, if only one has it.

    >>> open_scan("ct.nii.gz").grid.size_xyz
    (90, 80, 40)
    """
    if isinstance(image, Volume | ImageFile | DicomSeries):
        return image
    if not isinstance(image, str | Path):
        volume = _require_regular(_in_memory(image), "the image")
        require_finite(volume.voxels_zyx, "the image")
        return volume
    if (path := Path(image)).is_dir() or (path.is_file() and not image_name(path)):
        return _open_series(path, series_uid)
    file = open_image(path, IMAGE_ENDINGS)
    if not file.is_3d:
        raise not_a_volume(path)
    _require_regular(file, path)
    if isinstance(file, NiftiFile):
        file.header.require_one_spacing(path)
    return file


def _open_series(path: Path, choice: str | None) -> DicomSeries:
    found, unreadable = find_ct_series(path)
    if not found:
        raise nothing_found(path, unreadable, "no CT slices in DICOM")
    scans = [FoundScan(series.name, series, path) for series in found]
    chosen = choose_scan(scans, choice, path, "its name")
    for note in passed_over([scan for scan in scans if scan is not chosen and choice is None], unreadable):
        log.warning("%s", note)
    assert isinstance(chosen.source, DicomSeries)
    return chosen.source


def nothing_found(path: Path, unreadable: Sequence[str], what: str) -> AlkunetError:
    if unreadable:
        return AlkunetError(unreadable[0])
    if path.is_dir():
        return AlkunetError(f"{path} holds {what}. Check the path.")
    return AlkunetError(f"{path} holds no CT slices in DICOM, and ends in none of {', '.join(IMAGE_ENDINGS)}.")


def read_volume(image: Image) -> Volume:
    """Read all of what `open_scan` opens.

    >>> read_volume("ct.nii.gz").voxels_zyx.shape
    (40, 80, 90)
    """
    scan = open_scan(image)
    return scan.read(scan.grid.whole)


def read_as_stored(image: Image) -> Volume:
    """Read any image or mask that nnU-Net takes, also 2-D, skewed or a picture. An array has voxels of 1 mm."""
    if isinstance(image, str | Path):
        return open_image(Path(image)).read_as_stored()
    if isinstance(image, np.ndarray) and image.ndim in (2, 3):
        return Volume(image.reshape(-1, *image.shape[-2:]), Grid.at(image.shape[::-1]))
    return image if isinstance(image, Volume) else _in_memory(image)


def open_image(file: Path, endings: tuple[str, ...] = IMAGE_ENDINGS + PICTURE_ENDINGS) -> ImageFile:
    if not file.is_file():
        raise AlkunetError(f"{file} does not exist. Check the path.")
    if image_name(file, endings) is None:
        raise AlkunetError(f"{file} ends in none of {', '.join(endings)}. Save it in one of those formats.")
    return NiftiFile(file) if is_nifti(file) else ItkFile(file) if image_name(file) else PictureFile(file)


def slice_thickness_mm(scan: Scan, box: Box) -> float:
    """The coarsest spacing of the scan, or the thickness of its DICOM slices in `box` if that is more."""
    return max(*scan.grid.spacing_xyz_mm, scan.thickness_mm(box) if isinstance(scan, DicomSeries) else 0)


def slice_number(scan: Scan, point_xyz_mm: ArrayLike) -> int:
    """Of the slice nearest a point, as viewers show it: DICOM's instance or frame number, or the axial one from 1."""
    index_xyz = np.rint(scan.grid.to_index_xyz(point_xyz_mm)).clip(0, np.subtract(scan.grid.size_xyz, 1)).astype(int)
    if isinstance(scan, DicomSeries):
        index = int(scan.stack.slice_of_plane[index_xyz[2]])
        return index + 1 if (number := scan.ordered[index].number) is None else number
    return int(index_xyz[np.abs(scan.grid.direction[6:]).argmax()]) + 1


def _in_memory(image: Any) -> Volume:
    if hasattr(image, "GetDirection"):
        voxels, grid, other_grid = voxels_of(image), Grid.of(image), None
    elif hasattr(image, "dataobj"):
        from nnunetv2_alkunet.imaging import nifti

        voxels, (grid, other_grid) = np.asanyarray(image.dataobj).T, nifti.header_of(image).grids
    else:
        raise AlkunetError(
            f"{type(image).__name__} has no place in a patient. Give a path, or a SimpleITK or nibabel image."
        )
    if voxels.size != np.prod(grid.size_xyz):
        raise not_a_volume("the image")
    return Volume(voxels.reshape(grid.shape_zyx), grid, None, other_grid)


def _require_regular(scan: Any, source: Path | str) -> Any:
    if not scan.grid.is_regular:
        raise AlkunetError(f"{source} has skewed axes (gantry tilt) or a bad spacing. Resample it to a regular grid.")
    return scan
