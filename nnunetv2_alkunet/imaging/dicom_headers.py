"""Telling from a file's header whether it is a CT slice, and where it lies."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_LAST_TAG_NEEDED = 0x00281054  # RescaleType
_CT_STORAGE = "1.2.840.10008.5.1.4.1.1.2"
_MULTI_FRAME_CT_STORAGE = (f"{_CT_STORAGE}.1", f"{_CT_STORAGE}.2")
_NO_SLICE_TYPES = {"LOCALIZER", "SCREEN SAVE"}
_OTHER_UNITS = {"MGML", "Z_EFF", "ED", "EDW", "HU_MOD", "PCT"}  # the maps of multi-energy CT
_PROJECTION = re.compile(
    r"(?<![A-Z])(THIN|THICK|MAX|SLAB)?(MIP|MINIP|MIN[ _-]IP|VRT)S?(?![A-Z])"
    r"|(MAX|MIN)IMUM[ _]INTENSITY|PROJECTION IMAGE",
    re.IGNORECASE,
)


class SliceHeader(NamedTuple):
    """`padding_hu` is the range of values that the scanner has put outside its field of view, if it names one."""

    file: str
    uid: str
    position_xyz_mm: tuple[float, ...]
    thickness_mm: float = 0.0
    padding_hu: tuple[float, ...] = ()


class Plane(NamedTuple):
    size_xy: tuple[int, int]
    spacing_xy_mm: tuple[float, ...]
    orientation: tuple[float, ...]


class Found(NamedTuple):
    """A file of a CT series. In place of its plane, one that is whole but unusable has the cause and the fix."""

    series_uid: str
    patient: str
    header: SliceHeader
    plane: Plane | str
    is_rescaled: bool = True


def read_header(file: str) -> Found | str | None:
    """A CT slice's header, None for any other file, or a message for a damaged one."""
    from pydicom.errors import InvalidDicomError  # a fifth of a second to import, which other formats need not pay
    from pydicom.filereader import read_partial

    try:
        with Path(file).open("rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            named_dicom = file.lower().endswith(".dcm")
            tags = read_partial(stream, lambda tag, _vr, _length: int(tag) > _LAST_TAG_NEEDED, force=named_dicom)
            if "Modality" not in tags and named_dicom:
                raise ValueError("it has no DICOM header")
            return _found(file, tags) if _is_ct_image(tags) else None
    except InvalidDicomError:
        return None
    except Exception as error:  # damaged bytes can make pydicom raise nearly anything
        return f"{file} cannot be read as a CT slice: {error}. Download it again, or move it out."


def _is_ct_image(tags: Any) -> bool:
    """Scanners also give the modality CT to their dose sheets, screenshots and raw data."""
    return (
        tags.get("Modality") == "CT"
        and tags.SOPClassUID in (_CT_STORAGE, *_MULTI_FRAME_CT_STORAGE)
        and _NO_SLICE_TYPES.isdisjoint(tags.get("ImageType") or ())
    )


def _found(file: str, tags: Any) -> Found:
    whose = str(tags.SeriesInstanceUID), str(tags.get("PatientID") or "")
    if fault := _fault(tags):
        return Found(*whose, SliceHeader(file, "", ()), fault)
    row_step_mm, column_step_mm = map(float, tags.PixelSpacing)
    orientation = np.array(tags.ImageOrientationPatient, float).reshape(6)
    plane = Plane((int(tags.Columns), int(tags.Rows)), (column_step_mm, row_step_mm), tuple(orientation.tolist()))
    x, y, z = map(float, tags.ImagePositionPatient)
    if not np.isfinite([x, y, z, *np.concatenate(plane)]).all():
        raise ValueError("its position or spacing is no number")
    header = SliceHeader(file, str(tags.SOPInstanceUID), (x, y, z), _thickness_mm(tags), _padding_hu(tags))
    return Found(*whose, header, plane, tags.get("RescaleIntercept") is not None)


def _thickness_mm(tags: Any) -> float:
    thickness_mm = float(tags.get("SliceThickness") or 0)
    return abs(thickness_mm) if np.isfinite(thickness_mm) else 0.0


def _padding_hu(tags: Any) -> tuple[float, ...]:
    """Scanners write -2000 as 63536 too, so the number is read as the pixels are."""
    ends = [end for end in map(tags.get, ("PixelPaddingValue", "PixelPaddingRangeLimit")) if isinstance(end, int)]
    stored = np.array(ends, int).astype(np.int16 if tags.get("PixelRepresentation") else np.uint16)
    hu = stored * float(tags.get("RescaleSlope") or 1) + float(tags.get("RescaleIntercept") or 0)
    return (float(hu.min()), float(hu.max())) if ends else ()


def _fault(tags: Any) -> str | None:
    if tags.SOPClassUID in _MULTI_FRAME_CT_STORAGE or int(tags.get("NumberOfFrames") or 1) > 1:
        return "is a multi-frame CT, which is not supported. Convert it to NIfTI"
    kinds = [str(kind) for kind in np.ravel(tags.get("ImageType") or ())]
    descriptions = [str(tags.get(key, "")) for key in ("SeriesDescription", "DerivationDescription")]
    is_original = kinds[:1] == ["ORIGINAL"]  # then the description may be that of the whole protocol
    if _PROJECTION.search(" ".join(kinds + descriptions * (not is_original))) or {"MAXIMUM", "MINIMUM"} & set(kinds):
        return "is a projection (MIP or MinIP), in which nodules have the wrong size. Choose the plain CT series"
    if (units := tags.get("RescaleType")) in _OTHER_UNITS:
        return f"is a map in {units}, not in Hounsfield units. Choose the plain CT series"
    if (colours := tags.get("PhotometricInterpretation") or "MONOCHROME2") != "MONOCHROME2":
        return f"is stored as {colours}, whose values would be misread. Export it as MONOCHROME2, or as NIfTI"
    return None
