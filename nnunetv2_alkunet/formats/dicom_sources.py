"""The slices that a DICOM-SEG and its report refer to.

highdicom takes only sound single-frame headers of one series. So it is given a stand-in for each slice, and its
references are then turned to the slices themselves.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import pydicom
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import UID, CTImageStorage, generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds, validate_value

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import DicomSeries
from nnunetv2_alkunet.imaging.dicom_files import DicomFile
from nnunetv2_alkunet.imaging.dicom_headers import SliceHeader, read_details

# These must be present but may be empty, and anonymisers often drop them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime"),
    *("AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
_OF_THE_IMAGE = ("NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_SEXES = ("M", "F", "O")
# Any tag of a clinical trial calls for one of each of these.
_OF_A_TRIAL = (["SponsorName"], ["ProtocolID"], ["SubjectID", "SubjectReadingID"])


@dataclass(frozen=True)
class Source:
    """A slice by its true UIDs, and its stand-in."""

    class_uid: str
    uid: str
    series_uid: str
    frame_numbers: list[int] | None
    stand_in: Dataset

    def as_evidence(self) -> Dataset:
        uids = {"SOPClassUID": self.class_uid, "SOPInstanceUID": self.uid, "SeriesInstanceUID": self.series_uid}
        return _with(self.stand_in, **uids)


def sources_of(series: DicomSeries, indices: Sequence[int]) -> dict[int, Source]:
    """For these of `series.ordered`. Raises if they name no study or have no UIDs, since nothing can mend that."""
    headers = {index: series.ordered[index] for index in indices}
    studies = {read_details(header).study_uid for header in {each.file: each for each in headers.values()}.values()}
    studies = {"" if "\\" in uid else uid for uid in studies}
    if "" in studies or not all(header.uid and header.series_uid for header in headers.values()):
        missing = "StudyInstanceUID" if "" in studies else "SOPInstanceUID" if series.uid else "SeriesInstanceUID"
        raise _refusal(series, missing, "is missing, or is not one UID")
    if len(studies) > 1:
        raise _refusal(series, "StudyInstanceUID", "differs between slices")
    first = headers[indices[0]]
    shared = _sound_tags(first.file)
    # Where the scan names no frame of reference, the SEG is tied to it by its slices alone.
    frame_uid = shared.get("FrameOfReferenceUID") or generate_uid(entropy_srcs=[series.uid])
    class_uid = UID(shared.get("SOPClassUID") or "")
    class_uid = class_uid if class_uid.name.endswith("Image Storage") else CTImageStorage
    shared = _with(
        shared,
        SOPClassUID=CTImageStorage,
        FrameOfReferenceUID=frame_uid,
        ImageOrientationPatient=_decimals(first.plane.orientation),
        PixelSpacing=_decimals(first.plane.spacing_xy_mm[::-1]),
        SpacingBetweenSlices=f"{series.grid.spacing_xyz_mm[2]:g}",
    )
    return {
        index: _source(header, class_uid, shared, header.thickness_mm or series.stack.thickness_mm[index])
        for index, header in headers.items()
    }


def refer_to_sources(seg: Dataset, sources: Sequence[Source]) -> None:
    """Make a SEG of the stand-ins one of the slices."""
    source_of = {source.stand_in.SOPInstanceUID: source for source in sources}
    is_mixed = len({source.stand_in.SliceThickness for source in sources}) > 1
    measures = seg.SharedFunctionalGroupsSequence[0].pop("PixelMeasuresSequence").value if is_mixed else None
    for frame in seg.PerFrameFunctionalGroupsSequence:
        derivation = frame.DerivationImageSequence[0]
        source = source_of[derivation.SourceImageSequence[0].ReferencedSOPInstanceUID]
        # A nodule's frame may share its items with another's.
        frame.DerivationImageSequence = [deepcopy(derivation)]
        reference = frame.DerivationImageSequence[0].SourceImageSequence[0]
        reference.update(_reference(source))
        if source.frame_numbers:
            reference.ReferencedFrameNumber = source.frame_numbers
        if measures:
            frame.PixelMeasuresSequence = [_with(measures[0], SliceThickness=source.stand_in.SliceThickness)]
    images = {source.uid: source for source in sources}.values()
    seg.SourceImageSequence = [_reference(source) for source in images]
    seg.ReferencedSeriesSequence = [
        _with(
            Dataset(),
            SeriesInstanceUID=uid,
            ReferencedInstanceSequence=[_reference(source) for source in images if source.series_uid == uid],
        )
        for uid in dict.fromkeys(source.series_uid for source in images)
    ]


def _source(header: SliceHeader, class_uid: str, shared: Dataset, thickness_mm: float) -> Source:
    own = {"ImagePositionPatient": _decimals(header.position_xyz_mm), "SliceThickness": f"{thickness_mm:g}"}
    frame_numbers = None if header.frame is None else [header.frame + 1]
    stand_in = _with(shared, SOPInstanceUID=generate_uid(), **own)
    return Source(class_uid, header.uid, header.series_uid, frame_numbers, stand_in)


def _reference(source: Source) -> Dataset:
    return _with(Dataset(), ReferencedSOPClassUID=source.class_uid, ReferencedSOPInstanceUID=source.uid)


def _with(tags: Dataset, **values: Any) -> Dataset:
    """A copy with these values."""
    changed = Dataset(dict(tags.items()))
    for keyword, value in values.items():
        changed.pop(keyword, None)
        setattr(changed, keyword, value)
    return changed


def _decimals(numbers: Sequence[float]) -> list[str]:
    return [format_number_as_ds(number) for number in numbers]


def _sound_tags(file: DicomFile) -> Dataset:
    """A file's header without the values that DICOM does not allow. Dates and times are mended where that is plain."""
    stored, tags = file.read(stop_before_pixels=True), Dataset()
    for keyword in set(stored.dir()).difference(_OF_THE_IMAGE):
        with suppress(Exception):  # pydicom parses a value when it is asked for, and may raise nearly anything
            tags.add(_mended(stored[keyword]))
    for keyword in _MAY_BE_EMPTY:
        if keyword not in tags or tags[keyword].VM > 1:
            setattr(tags, keyword, "")
    tags.PatientSex = sex if (sex := tags.PatientSex.upper()) in _SEXES else ""
    if not all(any(tags.get(f"ClinicalTrial{name}") for name in names) for names in _OF_A_TRIAL):
        for keyword in tags.dir("ClinicalTrial"):
            del tags[keyword]
    return tags


def _mended(element: pydicom.DataElement) -> pydicom.DataElement:
    if element.VR in ("DA", "TM") and element.value:
        element.value = re.sub(r"[-./]" if element.VR == "DA" else ":", "", str(element.value))
        (DA if element.VR == "DA" else TM)(element.value)
    if element.VR == "UI" and element.VM > 1:
        raise ValueError
    if element.VR in ("AS", "TM") and element.value:
        validate_value(element.VR, element.value, pydicom.config.RAISE)
    if element.VR == "SQ":
        for item in element.value:
            item.decode()
    return element


def _refusal(series: DicomSeries, keyword: str, fault: str) -> AlkunetError:
    return AlkunetError(
        f"no DICOM-SEG and SR were written for series {series.name}, whose {keyword} {Tag(keyword)} "
        f"{fault}. Mend that tag, or export the series again."
    )
