"""A 3-D image in a file: checked from its header, and read when voxels are asked for."""

import math
import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import SimpleITK as sitk

from nnunetv2_alkunet.errors import AlkunetError, unreadable
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Volume
from nnunetv2_alkunet.limits import require_voxel_limit
from nnunetv2_alkunet.paths import require_utf8_name

LARGE_BYTES = 2**28
_HEADER_BYTES = 1 << 16
_SAME_SPACING = 0.01


class NiftiFile:
    """It is read once and kept; from `LARGE_BYTES` on, a block at a time."""

    def __init__(self, file: Path) -> None:
        from nnunetv2_alkunet import nifti  # nibabel takes a quarter of a second to import

        self.file, self._nifti, self._header = file, nifti, nifti.read_header(file)
        self._lock = Lock()
        size, spacing_mm = self._header.shape, self._header.spacing_xyz_mm
        if len(size) < 3 or max(size[3:], default=1) > 1:
            raise _not_a_volume(file)
        placement = next(iter(self._header.placements), np.diag([*spacing_mm, 1]))
        steps_mm = np.linalg.norm(placement[:3, :3], axis=0)
        with np.errstate(all="ignore"):
            direction = placement[:3, :3] / steps_mm
        self.grid = Grid(size[:3], spacing_mm, tuple(placement[:3, 3].tolist()), tuple(direction.ravel().tolist()))
        _require_regular(self.grid, file)
        if not np.allclose(steps_mm, spacing_mm, rtol=_SAME_SPACING, atol=0):
            first, second = (" × ".join(f"{mm:.4g}" for mm in each) for each in (spacing_mm, steps_mm))
            raise AlkunetError(
                f"{file} gives two voxel sizes, {first} mm (pixdim) and {second} mm (sform). Correct its header."
            )

    def read(self, box: Box) -> Volume:
        is_kept = self._header.length < LARGE_BYTES or box == self.grid.whole
        with self._lock:  # blocks come from one stream
            voxels_zyx = self._whole[box] if is_kept else _finite(self._blocks[box], self.file)
        return Volume(voxels_zyx, self.grid.part(box))

    @cached_property
    def _whole(self) -> np.ndarray:
        return _finite(self._nifti.read_voxels(self.file, self._header).reshape(self.grid.shape_zyx), self.file)

    @cached_property
    def _blocks(self) -> Any:
        return self._nifti.Blocks(self.file, self._header)


class ItkFile:
    """MetaImage or NRRD. An uncompressed `.mhd` is read a block at a time; the rest is read once and kept."""

    def __init__(self, file: Path) -> None:
        require_utf8_name(file)
        fields = _mhd_fields(file)
        if fields and fields.get("NDims") != "3":  # ITK crashes on some other values
            raise _not_a_volume(file)
        self.file, reader = file, _reader_of(file)
        try:
            reader.ReadImageInformation()
        except RuntimeError as error:
            raise unreadable(file, error) from None
        self.grid, self._pixel_type = Grid.of(reader), reader.GetPixelID()
        if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1:
            raise _not_a_volume(file)
        require_voxel_limit(self.grid.size_xyz, file)
        _require_regular(self.grid, file)
        self._lock = Lock()
        self._is_raw = bool(fields) and self._check_raw_length(fields)

    def read(self, box: Box) -> Volume:
        part = self.grid.part(box)
        if self._is_raw:
            reader = _reader_of(self.file)  # a reader holds its block's place, so threads cannot share one
            reader.SetExtractIndex([int(axis.start) for axis in box[::-1]])
            reader.SetExtractSize(part.size_xyz)
            voxels_zyx = sitk.GetArrayFromImage(self._execute(reader))
        else:
            with self._lock:
                voxels_zyx = sitk.GetArrayViewFromImage(self._image)[box].copy()
        return Volume(_finite(voxels_zyx, self.file), part)

    @cached_property
    def _image(self) -> sitk.Image:
        return self._execute(_reader_of(self.file))

    def _execute(self, reader: sitk.ImageFileReader) -> sitk.Image:
        try:
            return reader.Execute()
        except RuntimeError as error:
            raise unreadable(self.file, error) from None

    def _check_raw_length(self, header: Mapping[str, str]) -> bool:
        """Whether this is an uncompressed `.mhd` with one data file. Reading a block would miss a cut in it."""
        name = header.get("ElementDataFile", "LOCAL")
        if re.match(r"(LOCAL|LIST)\b|.*%", name, re.IGNORECASE):
            return False
        data = self.file.parent / name
        if not os.path.isfile(data):  # noqa: PTH113 (pathlib raises for a name that is too long)
            raise unreadable(self.file, f"its data file {name} is missing")
        is_raw = header.get("CompressedData", "False")[:1] not in "Tt1"
        if is_raw:
            voxel_bytes = sitk.Image([1, 1], self._pixel_type).GetSizeOfPixelComponent()
            needed = math.prod(self.grid.size_xyz) * voxel_bytes
        else:
            needed = int(size) if (size := header.get("CompressedDataSize", "")).isdecimal() else 0
        if (length := data.stat().st_size) < needed:
            raise unreadable(self.file, f"{data.name} is cut short, at {length:,} of {needed:,} bytes")
        return is_raw


def _reader_of(file: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    return reader


def _mhd_fields(file: Path) -> dict[str, str]:
    if file.suffix.lower() != ".mhd":
        return {}
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        return dict(re.findall(r"^[ \t]*(\w+)[ \t]*[=:][ \t]*(.*?)[ \t]*$", stream.read(_HEADER_BYTES), re.MULTILINE))


def _not_a_volume(file: Path) -> AlkunetError:
    return AlkunetError(f"{file} is not a 3-D image with one value a voxel. Save it as a single volume.")


def _require_regular(grid: Grid, file: Path) -> None:
    if not grid.is_regular:
        raise AlkunetError(f"{file} has skewed axes (gantry tilt) or a bad spacing. Resample it to a regular grid.")


def _finite(voxels_zyx: np.ndarray, file: Path) -> np.ndarray:
    if voxels_zyx.dtype.kind == "f" and not np.isfinite(voxels_zyx).all():
        raise AlkunetError(f"{file} holds values that are not finite. Replace them: air is -1024 HU.")
    return voxels_zyx
