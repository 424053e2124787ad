"""Reading NIfTI files, for scans and masks alike.

ITK is not used, since it gives zeros for NaN and for what a cut file lacks, and the voxels of `a.nii` for `a.nii.gz`.
"""

import gzip
import math
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import IO, Any

import imagecodecs
import nibabel
import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError, unreadable
from nnunetv2_alkunet.imaging.geometry import Grid

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_UNITS_MM = {1: 1000.0, 3: 0.001}  # metres and micrometres, in the low three bits of `xyzt_units`
_SCANNER, _SAME_SPACING = 1, 0.01
_BEST_GZIP_RATIO = 1032
_KINDS = {  # a header starts with its own length
    struct.pack(f"{order}i", kind.sizeof_hdr): kind
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header)
    for order in "<>"
}
_DAMAGE = (
    *(EOFError, KeyError, OverflowError, ValueError, gzip.BadGzipFile, zlib.error),
    *(nibabel.spatialimages.HeaderDataError, nibabel.wrapstruct.WrapStructError),
)


@dataclass(frozen=True)
class Header:
    """`placements` are 4×4 matrices from an (x, y, z) index to LPS millimetres.

    A file has none, one or two. The first is the one that ITK believes, and so 3D Slicer and nnU-Net.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int
    slope: float
    intercept: float
    spacing_xyz_mm: tuple[float, ...]
    placements: tuple[np.ndarray, ...]
    form_codes: tuple[int, int]  # of the sform and the qform

    @property
    def length(self) -> int:
        """Of the unpacked file, in bytes."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def grids(self) -> tuple[Grid, Grid | None]:
        first, *others = (Grid.at(self.shape, self.spacing_xyz_mm, each) for each in self.placements or [None])
        return first, next(iter(others), None)

    def require_one_spacing(self, file: Path) -> None:
        steps_mm = np.linalg.norm(self.placements[0][:3, :3], axis=0) if self.placements else self.spacing_xyz_mm
        if not np.allclose(steps_mm, self.spacing_xyz_mm, rtol=_SAME_SPACING, atol=0):
            first, second = (" × ".join(f"{mm:.4g}" for mm in each) for each in (self.spacing_xyz_mm, steps_mm))
            raise AlkunetError(
                f"{file} gives two voxel sizes, {first} mm (pixdim) and {second} mm (sform). Correct one."
            )

    def values(self, stored: np.ndarray) -> np.ndarray:
        if (self.slope, self.intercept) == (1, 0):
            return stored.astype(self.dtype.newbyteorder("="), copy=False)
        return (stored * np.float32(self.slope) + np.float32(self.intercept)).astype(np.float32, copy=False)


def read_header(file: Path) -> Header:
    with _reading(file), file.open("rb") as stored:
        stream = gzip.open(stored) if _is_packed(stored) else stored  # noqa: SIM115
        start = stream.read(4)
        kind = _KINDS.get(start)
        if kind is None:
            raise ValueError("it is not a NIfTI file")
        header = _parsed(kind, start + stream.read(kind.sizeof_hdr - len(start)))
    return header


def header_of(image: Any) -> Header:
    """Of a nibabel image in memory, as it would be saved."""
    return _parsed(nibabel.Nifti1Header, nibabel.Nifti1Image.from_image(image).header.binaryblock)


def read_voxels(file: Path, header: Header) -> np.ndarray:
    """All of them, with the last axis of `header.shape` first."""
    with _reading(file):
        with file.open("rb") as stream:
            packed = stream.read() if _is_packed(stream) else None
        content = _inflated(packed, header.length) if packed else np.fromfile(file, np.uint8)
        _require_length(len(content), header)
    return header.values(np.ndarray(header.shape[::-1], header.dtype, content, header.offset))


def keep_placements(file: Path, source: Header, to_source_index: np.ndarray) -> None:
    """Give the uncompressed NIfTI-1 `file` both placements of `source`. ITK writes the one that it believes twice.

    `to_source_index` is the 4×4 matrix from an index in `file` to one in `source`. Axes that are not quite square
    stay so in the sform, and ITK then goes by the qform, which can only be square.
    """
    grid, sform, qform, codes = source.grids[0], source.placements[0], source.placements[-1], source.form_codes
    if not np.allclose(sform, qform, atol=1e-3):
        sform, qform = source.placements[:: 1 if codes[0] == _SCANNER else -1]
    elif grid.squared != grid:
        codes = _SCANNER, _SCANNER
    else:
        return
    with file.open("rb+") as stream:
        header = nibabel.Nifti1Header(stream.read(nibabel.Nifti1Header.sizeof_hdr), check=False)
        spacing = header["pixdim"][1:].copy()
        header.set_sform(_RAS_TO_LPS @ sform @ to_source_index, codes[0])
        header.set_qform(_RAS_TO_LPS @ qform @ to_source_index, codes[1])
        header["pixdim"][1:] = spacing
        stream.seek(0)
        stream.write(header.binaryblock)


class Blocks:
    """Blocks of a large 3-D file, from a nameless temporary copy if it is compressed."""

    def __init__(self, file: Path, header: Header) -> None:
        self._header, stored = header, file.open("rb")
        self._stream: IO[bytes] = stored
        with _reading(file):
            if _is_packed(stored):
                with stored, gzip.open(stored) as stream:
                    self._stream = tempfile.TemporaryFile()  # noqa: SIM115
                    shutil.copyfileobj(stream, self._stream)
            _require_length(self._stream.seek(0, 2), header)

    def __getitem__(self, box_zyx: tuple[slice, ...]) -> np.ndarray:
        header = self._header
        stored = nibabel.fileslice.fileslice(self._stream, box_zyx, header.shape[2::-1], header.dtype, header.offset)
        return header.values(stored.copy())

    def __del__(self) -> None:
        self._stream.close()


@lru_cache(maxsize=64)
def _parsed(kind: type[nibabel.Nifti1Header], block: bytes) -> Header:
    """Cached, since a case's masks mostly have the same header, and parsing it takes as long as inflating a crop."""
    header = kind(block, check=False)
    if header["magic"] != kind.single_magic:
        raise ValueError("it is not a NIfTI file that holds its voxels")
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # the standard reads 0 as 1, and nibabel refuses it
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise ValueError("it does not have one plain number a voxel")
    to_mm = _UNITS_MM.get(int(header["xyzt_units"]) % 8, 1.0)
    spacing_xyz_mm = tuple(abs(float(zoom)) * to_mm or 1.0 for zoom in header.get_zooms()[:3])
    forms = [header.get_sform(coded=True), header.get_qform(coded=True)]
    affines = [affine for affine, code in forms[:: 1 if header["sform_code"] == _SCANNER else -1] if code]
    if not shape or min(shape) < 1 or not all(np.isfinite(numbers).all() for numbers in (spacing_xyz_mm, *affines)):
        raise ValueError("its header has no valid size, spacing or position")
    slope, intercept = header.get_slope_inter()
    offset = max(header.get_data_offset(), kind.single_vox_offset)
    placements = tuple(_RAS_TO_LPS * [to_mm, to_mm, to_mm, 1] @ affine for affine in affines)
    codes = int(header["sform_code"]), int(header["qform_code"])
    return Header(shape, dtype, offset, slope or 1, intercept or 0, spacing_xyz_mm, placements, codes)


def _inflated(packed: bytes, length: int) -> np.ndarray:
    """libdeflate is several times as fast as zlib, but reads only the first part of a file that is made of several."""
    length = min(length, _BEST_GZIP_RATIO * len(packed))  # so that a damaged header cannot ask for any amount of memory
    if int.from_bytes(packed[-4:], "little") == length % 2**32:
        content = np.empty(length, np.uint8)
        with suppress(RuntimeError):
            if len(imagecodecs.gzip_decode(packed, out=content.data)) == length:
                return content
    with gzip.open(BytesIO(packed)) as stream:
        start = bytearray(stream.read(length))
        stream.seek(0, 2)  # which reaches the checksum
    return np.frombuffer(start, np.uint8)


def _require_length(length: int, header: Header) -> None:
    if length < header.length:
        raise ValueError(f"it is cut short, at {length:,} of {header.length:,} bytes")


def _is_packed(stream: BufferedReader) -> bool:
    """By its content, since programs write either kind under either ending."""
    return stream.peek(2)[:2] == b"\x1f\x8b"


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except _DAMAGE as error:
        raise unreadable(file, error) from None
    except OSError as error:
        if error.filename != str(file):
            raise  # no fault of the file: the temporary folder is full
        raise AlkunetError(f"{file} cannot be read: {error.strerror}. Check the path.") from None
