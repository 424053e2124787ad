"""Finding and reading masks in the formats that nnU-Net reads, and telling whether two share a grid."""

import gzip
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np

from nnunetv2_alkunet.errors import AlkunetError

VOLUME_ENDINGS = (".nii.gz", ".nii", ".nrrd", ".mha", ".mhd", ".gipl")
PICTURE_ENDINGS = (".tif", ".tiff", ".png", ".bmp")
GRID_TOLERANCE_VOXELS = 0.05
"""How far a voxel may lie from its counterpart: headers are rounded, and writers round differently."""

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_NIFTI_UNITS_MM = {"meter": 1000.0, "micron": 0.001}


@dataclass(frozen=True)
class Mask:
    """A file's voxels as stored, unchecked and unconverted. A 2-D file is one slice.

    `placements` are 4×4 matrices from an (x, y, z) index to LPS millimetres. A picture has none, and a NIfTI file may
    have two, of which some programs believe the one and some the other.
    """

    file: Path
    voxels_zyx: np.ndarray
    spacing_zyx_mm: tuple[float, ...]
    placements: tuple[np.ndarray, ...] = ()


def find_masks(folder: Path, ending: str | None = None) -> dict[str, Path]:
    """The masks in `folder` by case name. With `ending`, only those files and other volume formats count."""
    if not folder.is_dir():
        raise AlkunetError(f"{folder} is not a folder. Name a folder with one mask a case.")
    names = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
    for endings in [(ending,), VOLUME_ENDINGS] if ending else [VOLUME_ENDINGS, PICTURE_ENDINGS]:
        files: dict[str, Path] = {}
        for name in names:
            case = next((name[: -len(end)] for end in endings if name.lower().endswith(end.lower())), None)
            if case in files:
                raise AlkunetError(f"{folder} holds both {files[case].name} and {name}. Keep one mask a case.")
            if case is not None:
                files[case] = folder / name
        if files:
            return files
    return {}


def read_mask(file: Path) -> Mask:
    name = file.name.lower()
    read = _read_nifti if name.endswith((".nii", ".nii.gz")) else _read_itk
    try:
        return _read_picture(file) if name.endswith(PICTURE_ENDINGS) else read(file)
    except (OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError, zlib.error, *_NIBABEL_ERRORS) as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        raise AlkunetError(f"{file} cannot be read ({cause}). Write it again.") from error


def check_same_grid(reference: Mask, other: Mask, *, by_index: bool = False) -> None:
    """Raise unless each voxel of `other` lies on the reference's. With `by_index`, only the sizes must agree."""
    size_xyz = reference.voxels_zyx.shape[::-1]
    if other.voxels_zyx.shape[::-1] != size_xyz:
        raise AlkunetError(
            f"{other.file} has {other.voxels_zyx.shape[::-1]} voxels where {reference.file.name} has {size_xyz}. "
            "Resample it onto the reference's grid."
        )
    if by_index:
        return
    drift_voxels = max(
        abs(theirs / ours - 1) * (size - 1)
        for ours, theirs, size in zip(reference.spacing_zyx_mm, other.spacing_zyx_mm, size_xyz[::-1], strict=True)
    )
    reach = np.array([*(size - 1 for size in size_xyz), 1])
    tolerance_mm = GRID_TOLERANCE_VOXELS * min(reference.spacing_zyx_mm)
    gaps_mm = [(np.abs(ours - theirs) @ reach).max() for ours in reference.placements for theirs in other.placements]
    if drift_voxels > GRID_TOLERANCE_VOXELS or min(gaps_mm, default=0) > tolerance_mm:
        raise AlkunetError(
            f"{other.file} lies on another grid than {reference.file}: its "
            f"{'spacing' if drift_voxels > GRID_TOLERANCE_VOXELS else 'origin or direction'} differs. "
            "Resample it onto the reference's grid, or pass --by-index if only its header is wrong."
        )


_NIBABEL_ERRORS = (nibabel.spatialimages.HeaderDataError, nibabel.wrapstruct.WrapStructError)


@dataclass(frozen=True)
class _NiftiLayout:
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int
    slope: float
    intercept: float
    spacing_xyz_mm: tuple[float, ...]
    placements: tuple[np.ndarray, ...]


@lru_cache(maxsize=64)
def _nifti_layout(block: bytes) -> _NiftiLayout:
    """Cached, since a case's masks mostly have the same header, and parsing it takes as long as inflating a crop."""
    kind = nibabel.Nifti1Header if len(block) == nibabel.Nifti1Header.sizeof_hdr else nibabel.Nifti2Header
    header = kind(block, check=False)
    if not kind.may_contain_header(block):
        raise ValueError("it is not a NIfTI file")
    to_mm = _NIFTI_UNITS_MM.get(header.get_xyzt_units()[0], 1.0)
    to_lps_mm = _RAS_TO_LPS * [to_mm, to_mm, to_mm, 1]
    forms = (header.get_sform(coded=True), header.get_qform(coded=True))
    slope, intercept = header.get_slope_inter()
    return _NiftiLayout(
        header.get_data_shape(),
        header.get_data_dtype(),
        max(header.get_data_offset(), kind.single_vox_offset),
        slope or 1,
        intercept or 0,
        tuple(abs(float(zoom)) * to_mm or 1.0 for zoom in header.get_zooms()[:3]),
        tuple(to_lps_mm @ affine for affine, code in forms if code),
    )


def _inflate(packed: bytes) -> bytes:
    """libdeflate is about four times as fast as zlib on masks, but reads only the first part of a file made of several.

    The checksum at a file's end is its last part's, so it tells whether the first was all.
    """
    with suppress(RuntimeError, ValueError):
        content = bytes(imagecodecs.gzip_decode(packed))
        if content and imagecodecs.deflate_crc32(content) == int.from_bytes(packed[-8:-4], "little"):
            return content
    return gzip.decompress(packed)


def _read_nifti(file: Path) -> Mask:
    """Inflating the file in one call and parsing only its header is several times as fast as an image loader."""
    content = _inflate(file.read_bytes()) if file.suffix.lower() == ".gz" else file.read_bytes()
    second = nibabel.Nifti2Header.sizeof_hdr
    is_second = second in (int.from_bytes(content[:4], "little"), int.from_bytes(content[:4], "big"))
    layout = _nifti_layout(content[: second if is_second else nibabel.Nifti1Header.sizeof_hdr])
    voxels = np.ndarray(layout.shape[::-1], layout.dtype, content, layout.offset)
    voxels = nibabel.volumeutils.apply_read_scaling(voxels, layout.slope, layout.intercept)
    return _as_mask(file, voxels, layout.spacing_xyz_mm[::-1], layout.placements)


def _read_itk(file: Path) -> Mask:
    import SimpleITK as sitk

    image = sitk.ReadImage(str(file))
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise ValueError("it has several values a voxel")
    rank = image.GetDimension()
    axes = min(rank, 3)
    placement = np.eye(4)
    placement[:axes, :axes] = (np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing())[:axes, :axes]
    placement[:axes, 3] = image.GetOrigin()[:axes]
    return _as_mask(file, sitk.GetArrayFromImage(image), image.GetSpacing()[:axes][::-1], (placement,))


def _read_picture(file: Path) -> Mask:
    """Pictures have pixels of 1 mm, unless a TIFF stack has nnU-Net's `<case>.json` beside it."""
    import imageio.v3
    import tifffile

    is_tiff = file.suffix.lower() in (".tif", ".tiff")
    voxels = tifffile.imread(file) if is_tiff else imageio.v3.imread(file)
    if not is_tiff and voxels.ndim != 2:
        raise ValueError("it is a colour picture")
    sidecar = file.with_suffix(".json")
    spacing = json.loads(sidecar.read_bytes())["spacing"] if is_tiff and sidecar.exists() else [1.0] * voxels.ndim
    return _as_mask(file, voxels, tuple(spacing), ())


def _as_mask(file: Path, voxels: np.ndarray, spacing_mm: tuple[float, ...], placements: tuple) -> Mask:
    if voxels.ndim < 2 or any(size > 1 for size in voxels.shape[:-3]):
        raise ValueError(f"it has the size {voxels.shape[::-1]}, and a mask has two or three axes")
    return Mask(file, voxels.reshape((1, *voxels.shape)[-3:]), (1.0, *spacing_mm)[-3:], placements)
