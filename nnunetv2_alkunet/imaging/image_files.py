"""An image in a file: known from its header, and read when voxels are asked for. A 2-D image is one slice."""

import math
import os
import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from threading import Lock, RLock
from types import SimpleNamespace
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError, unreadable
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.core.paths import require_utf8_name
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Volume, require_voxel_limit

LARGE_BYTES = 2**28
_HEADER_BYTES = 1 << 16
_FREE_TEXT = re.compile(r"#|content: |[^:\0]*:=")
_LINE_BYTES, _LONGEST_FIELD = 2**20, 512
_ONE_VIEW = Lock()  # taking the first view of a copied image gives it a buffer of its own


class ImageFile:
    """It is read once and kept, unless its format gives blocks."""

    def __init__(self, file: Path, size: tuple[int, ...], grid: Grid, other_grid: Grid | None = None) -> None:
        require_voxel_limit(size, file)
        if len(size) < 2 or max(size[3:], default=1) > 1:
            raise not_a_volume(file)
        self.file, self.is_3d, self.grid, self.other_grid = file, len(size) > 2, grid, other_grid
        self._lock = RLock()
        self._voxels: np.ndarray | None = None

    def read(self, box: Box) -> Volume:
        with self._lock:
            return Volume(require_finite(self._block(box), self.file), self.grid.part(box))

    def read_as_stored(self) -> Volume:
        """All of it, with whatever values it has."""
        return Volume(self._whole, self.grid, self.file, self.other_grid)

    def _block(self, box: Box) -> np.ndarray:
        return self._whole[box]

    @property
    def _whole(self) -> np.ndarray:
        # Before Python 3.12, `cached_property` has one lock for all files, so threads would read them in turn.
        with self._lock:
            if self._voxels is None:
                self._voxels = self._read_whole()
            return self._voxels

    def _read_whole(self) -> np.ndarray:
        raise NotImplementedError


class NiftiFile(ImageFile):
    """From `LARGE_BYTES` on, it gives blocks."""

    def __init__(self, file: Path) -> None:
        from nnunetv2_alkunet.imaging import nifti  # nibabel takes a quarter of a second to import

        self._nifti, self.header = nifti, nifti.read_header(file)
        self._opened: Any = None
        super().__init__(file, self.header.shape, *self.header.grids)

    def _block(self, box: Box) -> np.ndarray:
        return self._whole[box] if self.header.length < LARGE_BYTES or box == self.grid.whole else self._blocks[box]

    def _read_whole(self) -> np.ndarray:
        return self._nifti.read_voxels(self.file, self.header).reshape(self.grid.shape_zyx)

    @property
    def _blocks(self) -> Any:
        with self._lock:
            self._opened = self._opened or self._nifti.Blocks(self.file, self.header)
            return self._opened


class ItkFile(ImageFile):
    """MetaImage, NRRD or GIPL. An uncompressed `.mhd` gives blocks."""

    def __init__(self, file: Path) -> None:
        import SimpleITK as sitk

        require_utf8_name(file)
        if file.suffix.lower() in (".nrrd", ".nhdr"):
            nrrd_header(file)
        fields = _mhd_fields(file)
        if fields and fields.get("NDims") not in ("2", "3"):  # ITK crashes on some other values
            raise not_a_volume(file)
        self._sitk, self._reader = sitk, sitk.ImageFileReader()
        self._reader.SetFileName(str(file))
        try:
            self._reader.ReadImageInformation()
        except RuntimeError as error:
            raise unreadable(file, error) from None
        if self._reader.GetNumberOfComponents() != 1:
            raise not_a_volume(file)
        super().__init__(file, self._reader.GetSize(), Grid.of(self._reader))
        self._is_raw = bool(fields) and self._check_raw_length(fields) and self.is_3d

    def _block(self, box: Box) -> np.ndarray:
        if not self._is_raw:
            return self._whole[box]
        self._reader.SetExtractIndex([int(axis.start) for axis in box[::-1]])
        self._reader.SetExtractSize([int(axis.stop - axis.start) for axis in box[::-1]])
        return self._execute()

    def _read_whole(self) -> np.ndarray:
        return self._block(self.grid.whole) if self._is_raw else self._execute().reshape(self.grid.shape_zyx)

    def _execute(self) -> np.ndarray:
        try:
            return voxels_of(self._reader.Execute(), is_ours=True)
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
            voxel_bytes = self._sitk.Image([1, 1], self._reader.GetPixelID()).GetSizeOfPixelComponent()
            needed = math.prod(self.grid.size_xyz) * voxel_bytes
        else:
            needed = int(size) if (size := header.get("CompressedDataSize", "")).isdecimal() else 0
        if (length := data.stat().st_size) < needed:
            raise unreadable(self.file, f"{data.name} is cut short, at {length:,} of {needed:,} bytes")
        return is_raw


class PictureFile(ImageFile):
    """TIFF, PNG or BMP. Pixels are of 1 mm, unless a TIFF stack has nnU-Net's `<case>.json` beside it."""

    def __init__(self, file: Path) -> None:
        import imageio.v3
        import tifffile

        is_tiff, sidecar = file.suffix.lower() in (".tif", ".tiff"), file.with_suffix(".json")
        try:
            voxels = tifffile.imread(file) if is_tiff else imageio.v3.imread(file)
            if not is_tiff and voxels.ndim != 2:
                raise ValueError("it is a colour picture")
            spacing_mm = read_json(sidecar)["spacing"][::-1] if is_tiff and sidecar.exists() else ()
            grid = Grid.at(voxels.shape[::-1], spacing_mm)
        except (OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError, tifffile.TiffFileError) as error:
            raise unreadable(file, error) from error
        super().__init__(file, voxels.shape[::-1], grid)
        self._voxels = voxels.reshape(grid.shape_zyx)


def voxels_of(image: Any, *, is_ours: bool = False) -> np.ndarray:
    """A SimpleITK image's, without a copy. The array keeps the image alive, and is read-only unless `is_ours`."""
    import SimpleITK as sitk

    with _ONE_VIEW:
        interface = sitk.GetArrayViewFromImage(image).__array_interface__
    interface["data"] = interface["data"][0], not is_ours
    return np.asarray(SimpleNamespace(__array_interface__=interface, image=image))


def require_finite(voxels: np.ndarray, source: Path | str) -> np.ndarray:
    if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
        raise AlkunetError(f"{source} holds NaN or values that are not finite. Replace them: air is -1024 HU.")
    return voxels


def not_a_volume(source: Path | str) -> AlkunetError:
    return AlkunetError(f"{source} is not a 3-D image with one value a voxel. Save it as a single volume.")


def _mhd_fields(file: Path) -> dict[str, str]:
    if file.suffix.lower() != ".mhd":
        return {}
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        return dict(re.findall(r"^[ \t]*(\w+)[ \t]*[=:][ \t]*(.*?)[ \t]*$", stream.read(_HEADER_BYTES), re.MULTILINE))


def nrrd_header(file: Path) -> list[str]:
    with file.open("rb") as stream:
        lines = takewhile(bytes.strip, iter(lambda: stream.readline(_LINE_BYTES), b""))
        header = [line.decode(errors="replace").strip() for line in lines]
    if any(len(line) > _LONGEST_FIELD and not _FREE_TEXT.match(line) for line in header):  # ITK would crash
        raise unreadable(file, "it has no valid NRRD header")
    return header
