"""Opening a CT or a mask in any of the usual formats, and writing one."""

import gzip
import math
import re
import shutil
import struct
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import SimpleITK as sitk

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.files import written_whole
from nnunetv2_alkunet.imaging.dicom import find_ct_series
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Scan, Volume

IMAGE_ENDINGS = (".nii.gz", ".nii", ".mhd", ".mha", ".seg.nrrd", ".nrrd", ".nhdr")
MAX_VOXELS = 2**31
LARGE_BYTES = 2**28
_LUNG_HU = (-1000, -200)
_HEADER_BYTES = 1 << 16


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
        return ImageFile(path)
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


def read_volume(path: str | Path) -> Volume:
    """Read all of what `open_scan` opens."""
    scan = open_scan(path)
    return scan.read(scan.grid.whole)


def write_volume(volume: Volume, file: str | Path) -> None:
    """Write in the format that the ending names, whole or not at all. A boolean mask becomes uint8."""
    with written_image(file) as partial:
        sitk.WriteImage(volume.to_image(), partial)


@contextmanager
def written_image(file: str | Path) -> Iterator[Path]:
    """`written_whole` for ITK, which leaves a cut NIfTI file on a full disk and does not complain."""
    with written_whole(file) as partial:
        try:
            yield partial
        except RuntimeError as error:
            raise OSError(f"{file} could not be written: {_cause(error)}") from None
        if partial.name.lower().endswith((".nii", ".nii.gz")) and not _ends_as_declared(partial):
            raise OSError(f"{file} could not be written: it came out cut short. Is the disk full?")


def _ends_as_declared(file: Path) -> bool:
    """For a NIfTI file just written here. Gzip ends with the unpacked size, which saves unpacking it."""
    is_packed = file.suffix.lower() == ".gz"
    try:
        with (gzip.open if is_packed else open)(file, "rb") as stream:
            rank, *sizes, bits, offset = struct.unpack("=40x8h16xh34xf", stream.read(112))
    except (EOFError, gzip.BadGzipFile, struct.error):
        return False
    needed = int(offset) + math.prod(sizes[:rank]) * bits // 8
    with file.open("rb") as stream:
        length = stream.seek(-4, 2) + 4
        return int.from_bytes(stream.read(), "little") == needed % 2**32 if is_packed else length == needed


def require_hounsfield(volume: Volume, source: str | Path) -> None:
    """Refuse a chest image without one voxel of lung's density: it was windowed, normalised or shifted."""
    low, high = _LUNG_HU
    if not any(np.any((plane >= low) & (plane <= high)) for plane in volume.voxels_zyx):
        raise AlkunetError(
            f"{source} is not in Hounsfield units: no voxel has the density of lung, {low} to {high}. "
            "Use the scan as it was before any windowing or normalisation."
        )


class ImageFile:
    """A 3-D image file. Uncompressed MetaImage is read a block at a time; the rest is read once and kept.

    From `LARGE_BYTES` on, NIfTI too is read in blocks, from a temporary copy if it is compressed.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        if not file.is_file():
            raise AlkunetError(f"{file} does not exist. Check the path.")
        if image_name(file) is None:
            raise AlkunetError(f"{file} ends in none of {', '.join(IMAGE_ENDINGS)}. For DICOM, name the folder.")
        self._reader = sitk.ImageFileReader()
        self._reader.SetFileName(str(file))
        try:
            self._reader.ReadImageInformation()
        except RuntimeError as error:
            raise _damaged(self.file, _cause(error)) from None
        self.grid = Grid.of(self._reader)
        if self._reader.GetDimension() != 3 or self._reader.GetNumberOfComponents() != 1:
            raise AlkunetError(f"{file} is not a 3-D image with one value a voxel. Save it as a single volume.")
        if math.prod(self.grid.size_xyz) > MAX_VOXELS:
            raise AlkunetError(f"{file} declares {self.grid}, over the limit of {MAX_VOXELS:,} voxels. Crop it.")
        axes = np.reshape(self.grid.direction, (3, 3))
        if not np.allclose(axes.T @ axes, np.eye(3), atol=1e-3) or min(self.grid.spacing_xyz_mm) <= 0:
            raise AlkunetError(f"{file} has skewed axes (gantry tilt) or a bad spacing. Resample it to a regular grid.")
        self._is_raw = self._check_raw_length()

    def read(self, box: Box) -> Volume:
        part = self.grid.part(box)
        if self._is_raw:
            return Volume(self._block(self._reader, box), part)
        if self._voxel_bytes * math.prod(self.grid.size_xyz) < LARGE_BYTES or box == self.grid.whole:
            return self._whole.read(box)
        if _is_nifti(self.file):
            return Volume(self._block(self._uncompressed_nifti, box), part)
        return Volume(self._finite(sitk.GetArrayViewFromImage(self._image)[box].copy()), part)

    @property
    def _voxel_bytes(self) -> int:
        return sitk.Image([1, 1], self._reader.GetPixelID()).GetSizeOfPixelComponent()

    @cached_property
    def _whole(self) -> Volume:
        require_whole_nifti(self.file)
        return Volume(self._finite(sitk.GetArrayFromImage(self._execute(self._reader))), self.grid)

    @cached_property
    def _image(self) -> sitk.Image:
        return self._execute(self._reader)

    @cached_property
    def _uncompressed_nifti(self) -> sitk.ImageFileReader:
        """ITK holds a NIfTI file twice over while it reads it whole, and unpacks it anew for each block."""
        reader, file = sitk.ImageFileReader(), self.file
        if file.suffix.lower() == ".gz":
            folder = tempfile.mkdtemp()
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            file = Path(folder, "scan.nii")
            with file.open("wb") as copy:
                require_whole_nifti(self.file, copy)
        else:
            require_whole_nifti(file)
        reader.SetFileName(str(file))
        return reader

    def _block(self, reader: sitk.ImageFileReader, box: Box) -> np.ndarray:
        reader.SetExtractIndex([int(axis.start) for axis in box[::-1]])
        reader.SetExtractSize(self.grid.part(box).size_xyz)
        return self._finite(sitk.GetArrayFromImage(self._execute(reader)))

    def _execute(self, reader: sitk.ImageFileReader) -> sitk.Image:
        try:
            return reader.Execute()
        except RuntimeError as error:
            raise _damaged(self.file, _cause(error)) from None

    def _finite(self, voxels_zyx: np.ndarray) -> np.ndarray:
        if voxels_zyx.dtype.kind == "f" and not np.isfinite(voxels_zyx).all():
            raise AlkunetError(f"{self.file} holds values that are not finite. Replace them: air is -1024 HU.")
        return voxels_zyx

    def _check_raw_length(self) -> bool:
        """Whether this is an uncompressed `.mhd` with one data file. Reading a block would miss a cut in it."""
        if self.file.suffix.lower() != ".mhd":
            return False
        with self.file.open(encoding="utf-8", errors="surrogateescape") as stream:
            header = dict(re.findall(r"^\s*(\w+)\s*=\s*(.*?)\s*$", stream.read(_HEADER_BYTES), re.MULTILINE))
        name = header.get("ElementDataFile", "LOCAL")
        if re.match(r"(LOCAL|LIST)\b|.*%", name, re.IGNORECASE):
            return False
        data = self.file.parent / name
        if not data.is_file():
            raise _damaged(self.file, f"its data file {name} is missing")
        if header.get("CompressedData", "False")[:1] in "Tt1":
            _require_bytes(self.file, data, data.stat().st_size, int(header.get("CompressedDataSize", 0)))
            return False
        _require_bytes(self.file, data, data.stat().st_size, math.prod(self.grid.size_xyz) * self._voxel_bytes)
        return True


def require_whole_nifti(file: Path, copy: BinaryIO | None = None) -> None:
    """ITK reads a cut NIfTI file without complaint, and leaves the missing voxels at zero. Other formats pass.

    `copy` receives the uncompressed bytes.
    """
    if not _is_nifti(file):
        return
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    try:
        reader.ReadImageInformation()
        with (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rb") as stream:
            if copy:
                shutil.copyfileobj(stream, copy)
            length = stream.seek(0, 2)
    except (RuntimeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise _damaged(file, _cause(error)) from None
    offset, bits = (int(float(reader.GetMetaData(key))) for key in ("vox_offset", "bitpix"))
    _require_bytes(file, file, length, offset + math.prod(reader.GetSize()) * bits // 8)


def _is_nifti(file: Path) -> bool:
    return file.name.lower().endswith((".nii", ".nii.gz"))


def _require_bytes(file: Path, data: Path, length: int, needed: int) -> None:
    if length < needed:
        raise _damaged(file, f"{data.name} is cut short, at {length:,} of {needed:,} bytes")


def _damaged(file: Path, cause: str) -> AlkunetError:
    return AlkunetError(f"{file} cannot be read: {cause}. Download or export it again.")


def _cause(itk_error: Exception) -> str:
    """ITK's last line, without the source location and the object's address."""
    return re.sub(r"^.*(ERROR|\(0x\w+\)): ", "", str(itk_error).strip().splitlines()[-1]).rstrip(".")
