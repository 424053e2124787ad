"""Telling from a file's header which CT slices it holds, and where they lie."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nnunetv2_alkunet.imaging.dicom_files import DicomFile, quiet_dicom

_LAST_TAG_NEEDED = 0x00281054  # RescaleType
_KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "Modality", "ImageType", "PatientID", "SeriesInstanceUID", "AcquisitionNumber"),
    *("SeriesDescription", "DerivationDescription", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
    *("SliceThickness", "Rows", "Columns", "NumberOfFrames", "PhotometricInterpretation", "BitsAllocated"),
    *("PixelRepresentation", "PixelPaddingValue", "PixelPaddingRangeLimit", "InstanceNumber"),
    *("RescaleIntercept", "RescaleSlope", "RescaleType"),
)
_FRAME_GROUPS = (
    *("UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence"),
    *("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence", "FrameContentSequence"),
    *("PixelValueTransformationSequence", "CTImageFrameTypeSequence", "CTReconstructionSequence"),
)
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # with which a file starts if it has no preamble
_CT_STORAGE = "1.2.840.10008.5.1.4.1.1.2"
_CT_CLASSES = (_CT_STORAGE, f"{_CT_STORAGE}.1", f"{_CT_STORAGE}.2")
_PLACEMENT = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_NO_SLICE_TYPES = {"LOCALIZER", "SCREEN SAVE"}
_OTHER_UNITS = {"MGML", "Z_EFF", "ED", "EDW", "HU_MOD", "PCT"}  # the maps of multi-energy CT
_PROJECTION = re.compile(
    r"(?<![A-Z])(THIN|THICK|MAX|SLAB)?(MIP|MINIP|M(IN|AX)[ _-]IP|VRT)S?(?![A-Z])"
    r"|(MAX|MIN)IMUM[ _]INTENSITY|PROJECTION IMAGE",
    re.IGNORECASE,
)
Tags = Mapping[str, Any]


class Plane(NamedTuple):
    size_xy: tuple[int, int]
    spacing_xy_mm: tuple[float, ...]
    orientation: tuple[float, ...]


class SliceHeader(NamedTuple):
    """One image of a CT series. One that is whole but unusable has a `fault`, with its fix, and no place.

    Attributes:
        frame: counts from 0 in a multi-frame file, and is None in any other.
        number: as viewers show it: the instance number, or the frame's from 1.
        rescaling: slope and intercept, if it has them.
        padding_hu: the range of values that the scanner has put outside its field of view, if it names one.
    """

    file: DicomFile
    frame: int | None
    series_uid: str
    patient: str
    fault: str = ""
    uid: str = ""
    acquisition: str = ""
    number: int | None = None
    plane: Plane = Plane((0, 0), (), ())
    position_xyz_mm: tuple[float, ...] = ()
    thickness_mm: float = 0.0
    rescaling: tuple[float, ...] = ()
    padding_hu: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        return self.file.name if self.frame is None else f"frame {self.frame + 1} of {self.file.name}"


class Details(NamedTuple):
    """By which a person knows a series. Each is text, and may be empty."""

    study_uid: str
    number: str
    description: str
    date: str
    kernel: str


def read_headers(file: DicomFile) -> list[SliceHeader] | str:
    """The CT images in a file, which for most files are one or none, or a message for a damaged one."""
    try:
        with quiet_dicom():
            tags = _first_tags(file)
            if not _is_ct(tags):
                return []
            frames = _frames(file) if "NumberOfFrames" in tags else {}
            return [_header(file, frame, own) for frame, own in (frames or {None: tags}).items() if _is_slice(own)]
    except Exception as error:  # damaged bytes can make pydicom raise nearly anything
        cause = f"it has no {error.args[0]}" if isinstance(error, KeyError) else error
        return f"{file} cannot be read as a CT slice: {cause}. Download it again, or move it out."


def read_details(header: SliceHeader) -> Details:
    keywords = ("StudyInstanceUID", "SeriesNumber", "SeriesDescription", "StudyDate", "ConvolutionKernel")
    try:
        with quiet_dicom():
            is_frame = header.frame is not None
            tags = _frames(header.file)[header.frame] if is_frame else header.file.read(specific_tags=keywords)
            study_uid, number, description, date, kernel = (_text(tags, keyword) for keyword in keywords)
    except Exception:  # damage beyond the tags that place a slice does not make it unusable
        return Details("", "", "", "", "")
    return Details(study_uid, number, description, re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", date), kernel)


def _first_tags(file: DicomFile) -> Tags:
    """Those of `_KEYWORDS` that the file has; none if it is not DICOM."""
    from pydicom.filereader import read_partial

    is_named_dicom = (file.member or file.path).lower().endswith(".dcm")
    with file.open() as stream:
        if not is_named_dicom and not _starts_as_dicom(stream):
            return {}
        stream.seek(0)
        try:
            found = read_partial(stream, lambda tag, *_: int(tag) > _LAST_TAG_NEEDED, force=True, specific_tags=_tags())
        except Exception:
            stream.seek(0)
            if is_named_dicom or stream.read(132)[128:] == b"DICM":
                raise
            return {}  # other files can start with the same two bytes
        left = file.size - stream.tell()
    tags = {keyword: found[tag].value for keyword, tag in zip(_KEYWORDS, _tags(), strict=True) if tag in found}
    if is_named_dicom and not {"Modality", "SOPClassUID"} & tags.keys():
        raise ValueError("it has no DICOM header")
    if _is_ct(tags) and _is_slice(tags) and left < _least_bytes(tags, found.file_meta.get("TransferSyntaxUID")):
        raise ValueError("it is cut short")
    return tags


def _least_bytes(tags: Tags, syntax: Any) -> int:
    """That the pixels take."""
    if syntax and (not syntax.is_transfer_syntax or syntax.is_deflated):
        return 0
    counts = (int(tags.get(keyword) or 1) for keyword in ("Rows", "Columns", "BitsAllocated", "NumberOfFrames"))
    return 1 if syntax and syntax.is_compressed else max(1, math.prod(counts) // 8)


@cache
def _tags() -> list[Any]:
    from pydicom.tag import Tag

    return [Tag(keyword) for keyword in _KEYWORDS]


def _starts_as_dicom(stream: BinaryIO) -> bool:
    start = stream.read(132)
    return start[128:] == b"DICM" or start.startswith(_FIRST_GROUPS)


def _frames(file: DicomFile) -> dict[int | None, Tags]:
    """Each frame's tags, as a file of its own would have them. Empty if the file is a plain slice."""

    def values(dataset: Any) -> dict[str, Any]:
        return {element.keyword: element.value for element in dataset if not element.is_private}

    def grouped(groups: Any) -> dict[str, Any]:
        items = (item for keyword in _FRAME_GROUPS for item in groups.get(keyword) or ())
        return {keyword: value for item in items for keyword, value in values(item).items()}

    tags = values(file.read(stop_before_pixels=True))
    for groups in tags.get("SharedFunctionalGroupsSequence", ()):
        tags |= grouped(groups)
    return {index: tags | grouped(own) for index, own in enumerate(tags.get("PerFrameFunctionalGroupsSequence", ()))}


def _is_ct(tags: Tags) -> bool:
    return tags.get("Modality") == "CT" or (not tags.get("Modality") and tags.get("SOPClassUID") in _CT_CLASSES)


def _is_slice(tags: Tags) -> bool:
    """Scanners also give the modality CT to dose sheets, screenshots and raw data. Anonymisers replace the class."""
    is_placed = all(map(tags.get, _PLACEMENT)) and tags.get("BitsAllocated") == 16
    return (is_placed or tags.get("SOPClassUID") in _CT_CLASSES) and _NO_SLICE_TYPES.isdisjoint(_kinds(tags))


def _header(file: DicomFile, frame: int | None, tags: Tags) -> SliceHeader:
    size_xy = int(tags["Columns"]), int(tags["Rows"])
    whose = file, frame, str(tags["SeriesInstanceUID"]), str(tags.get("PatientID") or "")
    if fault := _fault(tags, frame):
        return SliceHeader(*whose, fault)
    row_step_mm, column_step_mm = map(float, tags["PixelSpacing"])
    orientation = tuple(map(float, tags["ImageOrientationPatient"]))
    x, y, z = map(float, tags["ImagePositionPatient"])
    slope, intercept = float(tags.get("RescaleSlope") or 1), float(tags.get("RescaleIntercept") or 0)
    if len(orientation) != 6 or not math.isfinite(sum((x, y, z, row_step_mm, column_step_mm, *orientation))):
        raise ValueError("its position or spacing is no number")
    if not math.isfinite(slope + intercept):
        raise ValueError("its rescaling is no number")
    number, thickness_mm = _text(tags, "InstanceNumber"), float(tags.get("SliceThickness") or 0)
    return SliceHeader(
        *whose,
        uid=str(tags.get("SOPInstanceUID") or ""),
        acquisition=_text(tags, "FrameAcquisitionNumber") or _text(tags, "AcquisitionNumber"),
        number=frame + 1 if frame is not None else int(number) if number.isdecimal() else None,
        plane=Plane(size_xy, (column_step_mm, row_step_mm), orientation),
        position_xyz_mm=(x, y, z),
        thickness_mm=abs(thickness_mm) if math.isfinite(thickness_mm) else 0.0,
        rescaling=() if tags.get("RescaleIntercept") is None else (slope, intercept),
        padding_hu=_padding_hu(tags, slope, intercept),
    )


def _padding_hu(tags: Tags, slope: float, intercept: float) -> tuple[float, ...]:
    """Scanners write -2000 as 63536 too, so the number is read as the pixels are."""
    ends = [end for end in map(tags.get, ("PixelPaddingValue", "PixelPaddingRangeLimit")) if isinstance(end, int)]
    stored = np.array(ends, int).astype(np.int16 if tags.get("PixelRepresentation") else np.uint16)
    hu = [value * slope + intercept for value in stored.tolist()]
    return (min(hu), max(hu)) if hu else ()


def _fault(tags: Tags, frame: int | None) -> str:
    kinds = [*_kinds(tags), _text(tags, "VolumeBasedCalculationTechnique")]
    descriptions = [_text(tags, keyword) for keyword in ("SeriesDescription", "DerivationDescription")]
    is_original = kinds[0] == "ORIGINAL"  # then the description may be that of the whole protocol
    if _PROJECTION.search(" ".join(kinds + descriptions * (not is_original))) or {"MAXIMUM", "MINIMUM"} & set(kinds):
        return "is a projection (MIP or MinIP), in which nodules have the wrong size. Choose the plain CT series"
    if (units := _text(tags, "RescaleType")) in _OTHER_UNITS:
        return f"is a map in {units}, not in Hounsfield units. Choose the plain CT series"
    if (colours := _text(tags, "PhotometricInterpretation") or "MONOCHROME2") != "MONOCHROME2":
        return f"is stored as {colours}, whose values would be misread. Export it as MONOCHROME2, or as NIfTI"
    if frame is None and int(tags.get("NumberOfFrames") or 1) > 1:
        return "is a multi-frame file that does not say where each frame lies. Export it again"
    if missing := [keyword for keyword in _PLACEMENT if not tags.get(keyword)]:
        return f"has no {missing[0]}, so its place in the patient is unknown. Export it again"
    return ""


def _kinds(tags: Tags) -> list[str]:
    return _text(tags, "FrameType" if "FrameType" in tags else "ImageType").split("\\")


def _text(tags: Any, keyword: str) -> str:
    """Several values are joined as DICOM stores them."""
    value = tags.get(keyword)
    if value is None or isinstance(value, str | int | float | bytes):
        return "" if value is None else str(value).strip()
    return "\\".join(map(str, value))
