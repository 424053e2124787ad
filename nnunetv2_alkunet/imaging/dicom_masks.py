"""DICOM-SEG and RTSTRUCT files: their structures, and what they say of the scan that they were drawn on."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError, unreadable
from nnunetv2_alkunet.imaging.dicom_files import quiet_dicom
from nnunetv2_alkunet.imaging.geometry import Grid, require_voxel_limit
from nnunetv2_alkunet.imaging.sections import Contour, Frame, Sections
from nnunetv2_alkunet.imaging.structures import Structure, tight_box

DICOM_ENDINGS = (".seg.dcm", ".dcm")
_MODALITY, _KINDS = 0x00080060, ("SEG", "RTSTRUCT")
_NODULE_CODES = ("27925004", "M-03010")  # in SNOMED CT, and its older form
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_REFERRING = ("ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence", "StructureSetROISequence")
_FARTHEST_MM = 1e6


class References(NamedTuple):
    """The UIDs that a mask gives of its scan. Any may be missing."""

    series: frozenset[str]
    slices: frozenset[str]
    frames_of_reference: frozenset[str]


def is_dicom_mask(file: Path) -> bool:
    """Whatever its name, and with or without a preamble."""
    from pydicom.filereader import read_partial

    try:
        with _reading(file), file.open("rb") as stream:
            if stream.read(132)[128:] != b"DICM" and not stream.seek(0) and stream.read(2) not in (b"\2\0", b"\x08\0"):
                return False
            stream.seek(0)
            return read_partial(stream, lambda tag, *_: tag > _MODALITY, force=True).get("Modality") in _KINDS
    except AlkunetError:
        return False


def read_references(file: Path) -> References:
    """Of a mask. Of a CT slice, this gives its frame of reference."""
    import pydicom

    with _reading(file):
        wanted = [*_REFERRING, "FrameOfReferenceUID"]
        return _references(pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=wanted))


def read_dicom_structures(file: Path) -> list[Structure]:
    import pydicom

    with _reading(file):
        tags = pydicom.dcmread(file, force=True)
        shape = partial(Sections, file, patient=str(tags.get("PatientID") or ""), series_uids=_references(tags).series)
        return list((_segments if tags.Modality == "SEG" else _regions)(file, tags, shape))


def _references(tags: Any) -> References:
    uids = defaultdict(set, FrameOfReferenceUID={tags.get("FrameOfReferenceUID")})
    for item in (item for keyword in _REFERRING for item in tags.get(keyword) or ()):
        for element in item.iterall():
            if element.VR == "UI" and element.VM == 1:
                uids[element.keyword.removeprefix("Referenced")].add(element.value)
    keywords = ("SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")
    return References(*(frozenset(map(str, filter(None, uids[keyword]))) for keyword in keywords))


def _regions(file: Path, tags: Any, shape: partial[Sections]) -> Iterator[Structure]:
    """Points and lines, such as an isocentre, are no structures."""
    drawn: dict[int, list[Any]] = defaultdict(list)
    for region in tags.ROIContourSequence:
        drawn[int(region.ReferencedROINumber)] += region.get("ContourSequence") or ()
    for region in tags.StructureSetROISequence:
        number = int(region.ROINumber)
        name = str(region.get("ROIName") or f"ROI {number}")
        closed = [contour for contour in drawn[number] if contour.ContourGeometricType in _CLOSED]
        if closed or not drawn[number]:
            yield Structure(file, number, name, shape(name, partial(_contours, file, closed)))


def _contours(file: Path, items: list[Any]) -> list[Contour]:
    """From the stored text, which pydicom is slow to parse, and leaves as bytes from 64 kB on. A copy counts once."""
    contours = []
    with _reading(file):
        for text, item in {item.get_item("ContourData").value: item for item in items}.items():
            points_mm = np.array(text.rstrip(b"\0").split(b"\\"), float).reshape(-1, 3)
            if len(points_mm) < int(item.get("NumberOfContourPoints") or 0):
                raise ValueError("a contour is cut short")
            if not (np.abs(points_mm) < _FARTHEST_MM).all():
                raise ValueError("a contour has no valid position")
            contours += [Contour(points_mm)] * (len(points_mm) > 2)
    return contours


def _segments(file: Path, tags: Any, shape: partial[Sections]) -> Iterator[Structure]:
    count = int(tags.get("NumberOfFrames") or 0)
    groups = tags.get("PerFrameFunctionalGroupsSequence") or ()
    if len(groups) != count or (count and "PixelData" not in tags):
        raise ValueError("it lacks some of its frames, and may be cut short")
    is_label_map, frames_of = tags.SegmentationType == "LABELMAP", defaultdict(list)
    for frame in range(0 if is_label_map else count):
        frames_of[int(_group(tags, frame, "SegmentIdentificationSequence").ReferencedSegmentNumber)].append(frame)
    if frames_of.keys() - {int(segment.SegmentNumber) for segment in tags.SegmentSequence}:
        raise ValueError("some frames are of a segment that it does not describe")
    grid = _frame_grid(tags, 0) if count else None
    for segment in tags.SegmentSequence:
        number = int(segment.SegmentNumber)
        if is_label_map and number == tags.get("PixelPaddingValue", 0):
            continue
        frames = list(range(count)) if is_label_map else frames_of[number]
        name = str(segment.get("SegmentLabel") or f"Segment {number}")
        codes = [code.get("CodeValue") for code in segment.get("SegmentedPropertyTypeCodeSequence") or ()]
        sections = shape(name, partial(_frames, file, tags, number, frames), grid=grid)
        yield Structure(file, number, name, sections, any(code in _NODULE_CODES for code in codes))


def _frames(file: Path, tags: Any, number: int, frames: list[int]) -> list[Frame]:
    """A fractional segment holds what has a half or more."""
    found = []
    with _reading(file):
        require_voxel_limit((tags.Columns, tags.Rows, len(frames)), file)
        least = tags.MaximumFractionalValue / 2 if tags.SegmentationType == "FRACTIONAL" else 1
        for frame in frames:
            stored_yx = _stored(tags, frame).reshape(tags.Rows, tags.Columns)
            pixels_yx = stored_yx == number if tags.SegmentationType == "LABELMAP" else stored_yx >= least
            if box := tight_box(pixels_yx):
                found.append(Frame(pixels_yx[box].copy(), _frame_grid(tags, frame).part((slice(0, 1), *box))))
    return found


def _stored(tags: Any, frame: int) -> np.ndarray:
    """pydicom cannot give one frame of bits that starts within a byte."""
    from pydicom.pixels import pixel_array

    if tags.BitsAllocated != 1 or tags["PixelData"].is_undefined_length:
        return pixel_array(tags, index=frame)
    length = tags.Rows * tags.Columns
    start, skipped = divmod(frame * length, 8)
    packed = np.frombuffer(tags.PixelData, np.uint8)[start : start + length // 8 + 2]
    return np.unpackbits(packed, bitorder="little")[skipped : skipped + length]


def _frame_grid(tags: Any, frame: int) -> Grid:
    measures = _group(tags, frame, "PixelMeasuresSequence")
    row_step_mm, column_step_mm = map(float, measures.PixelSpacing)
    step_mm = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1)) or 1
    axes = np.array(_group(tags, frame, "PlaneOrientationSequence").ImageOrientationPatient, float).reshape(2, 3)
    x, y, z = map(float, _group(tags, frame, "PlanePositionSequence").ImagePositionPatient)
    direction = tuple(np.column_stack([*axes, np.cross(*axes)]).ravel().tolist())
    grid = Grid((int(tags.Columns), int(tags.Rows), 1), (column_step_mm, row_step_mm, step_mm), (x, y, z), direction)
    if not grid.is_regular:
        raise ValueError("a frame has no valid size, spacing or position")
    return grid


def _group(tags: Any, frame: int, keyword: str) -> Any:
    """What is said of one frame, or else of all."""
    for groups in (tags.PerFrameFunctionalGroupsSequence[frame], *(tags.get("SharedFunctionalGroupsSequence") or ())):
        if groups.get(keyword):
            return groups[keyword][0]
    raise ValueError(f"frame {frame + 1} has no {keyword}")


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        with quiet_dicom():
            yield
    except AlkunetError:
        raise
    except Exception as error:  # damaged bytes can make pydicom raise nearly anything
        raise unreadable(file, error) from None
