"""A DICOM-SEG of a series' nodules, and a TID 1500 report of their measurements that refers to it."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom.datadict import keyword_for_tag
from pydicom.sr.coding import Code
from pydicom.tag import Tag
from pydicom.valuerep import DA, TM

from nnunetv2_alkunet import __version__
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import written_whole
from nnunetv2_alkunet.formats.slicer import colour_of
from nnunetv2_alkunet.imaging import DicomSeries, Volume
from nnunetv2_alkunet.nodules.intervals import COVERAGE_PERCENT
from nnunetv2_alkunet.nodules.measurements import SOLID_FROM_HU, Measurements

_MAKER, _NAME = "nnunetv2_alkunet", "ALKU-Net"
_DEVICE_UID = "2.25.223816403526194178237651860145983264817"
_SEG_SERIES_NUMBER, _SR_SERIES_NUMBER = 9001, 9002
_PRIVATE = "99ALKUNET"  # for what the standard has no code
_NODULE, _LUNG = Code("27925004", "SCT", "Nodule"), Code("39607008", "SCT", "Lung")
_MM, _MM3 = Code("mm", "UCUM", "millimeter"), Code("mm3", "UCUM", "cubic millimeter")
_CONCEPTS = {
    "volume_mm3": (Code("118565006", "SCT", "Volume"), _MM3),
    "volume_low_mm3": (Code("VOLUME_LOW", _PRIVATE, f"Volume, lower end of {COVERAGE_PERCENT}% interval"), _MM3),
    "volume_high_mm3": (Code("VOLUME_HIGH", _PRIVATE, f"Volume, upper end of {COVERAGE_PERCENT}% interval"), _MM3),
    "long_axis_mm": (Code("103339001", "SCT", "Long axis"), _MM),
    "short_axis_mm": (Code("103340004", "SCT", "Short axis"), _MM),
    "mean_diameter_mm": (Code("MEAN_DIAMETER", _PRIVATE, "Mean of long and short axis"), _MM),
    "longest_3d_mm": (Code("LONGEST_3D", _PRIVATE, "Longest diameter in 3-D"), _MM),
    "mean_hu": (Code("112181", "DCM", "Mean Attenuation Coefficient"), Code("[hnsf'U]", "UCUM", "Hounsfield unit")),
    "solid_percent": (Code("SOLID", _PRIVATE, f"Share of {SOLID_FROM_HU} HU or more"), Code("%", "UCUM", "percent")),
}
# These must be present but may be empty, and anonymisers often drop them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime"),
    *("AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
_SHARED_UIDS = ("StudyInstanceUID", "FrameOfReferenceUID")
# highdicom parses these where it copies them.
_PARSERS: dict[str, Callable[[Any], object]] = {
    "PatientBirthDate": DA,
    "PatientName": str,
    "PatientSex": hd.PatientSexValues,
    "SliceThickness": float,
    "StudyDate": DA,
    "StudyTime": TM,
}


def write_dicom(
    series: DicomSeries,
    labels: Volume,
    measurements: Sequence[Measurements],
    model_name: str,
    seg_file: Path,
    sr_file: Path,
) -> None:
    """Segment k is label k, with `measurements[k - 1]`. Both objects belong to the series' patient and study.

    Raises `AlkunetError` only for a fault in the series' headers, and names the tag.
    """
    heights = np.flatnonzero(labels.voxels_zyx.max((1, 2)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the form of values that are copied from the scan
        sources = _headers(series, heights)
        _require_sound(series, sources)
        seg = _segmentation(sources, labels.voxels_zyx[heights], len(measurements), model_name)
        sr = _report(seg, sources, measurements)
        for content, file in ((seg, seg_file), (sr, sr_file)):
            with written_whole(file) as partial:
                content.save_as(partial, enforce_file_format=True)


def _headers(series: DicomSeries, heights: np.ndarray) -> list[pydicom.Dataset]:
    slice_of_uid = series.slice_of_uid
    file_of_slice = {slice_of_uid[header.uid]: header.file for header in series.slices}
    headers: list[pydicom.Dataset] = []
    for height in heights:
        if height not in file_of_slice:
            raise _refusal(series, "SOPInstanceUID", "is the same in different slices")
        header = pydicom.dcmread(file_of_slice[height], stop_before_pixels=True, force=True)
        for tag in list(header.keys()):
            try:
                header[tag]  # pydicom parses a value when it is first asked for
            except Exception:  # damaged bytes can make it raise nearly anything
                raise _refusal(series, tag, "cannot be read") from None
        header.decode()
        for keyword in _MAY_BE_EMPTY:
            header.setdefault(keyword, "")
        header.SliceThickness = header.get("SliceThickness") or f"{series.grid.spacing_xyz_mm[2]:g}"
        header.SpacingBetweenSlices = f"{series.grid.spacing_xyz_mm[2]:g}"
        headers.append(header)
        # The reader lets slices differ in their last digits here, and highdicom does not.
        header.ImageOrientationPatient = headers[0].ImageOrientationPatient
    return headers


def _require_sound(series: DicomSeries, headers: list[pydicom.Dataset]) -> None:
    for keyword in ("SeriesInstanceUID", "SOPInstanceUID", *_SHARED_UIDS):
        if not all(header.get(keyword) and header[keyword].VM == 1 for header in headers):
            raise _refusal(series, keyword, "is missing, or is not one UID")
    for keyword in _SHARED_UIDS:
        if len({header.get(keyword) for header in headers}) > 1:
            raise _refusal(series, keyword, "differs between slices")
    for keyword, parse in _PARSERS.items():
        if headers[0][keyword].VM > 1:
            raise _refusal(series, keyword, "has several values")
        try:
            if value := headers[0].get(keyword):
                parse(value)
        except ValueError:
            raise _refusal(series, keyword, "has a value that DICOM does not allow") from None


def _refusal(series: DicomSeries, tag: str | int, fault: str) -> AlkunetError:
    name = keyword_for_tag(Tag(tag)) or "private tag"
    return AlkunetError(
        f"no DICOM-SEG and SR were written for series {series.uid}, whose {name} {Tag(tag)} "
        f"{fault}. Mend that tag, or export the series again."
    )


def _segmentation(
    sources: list[pydicom.Dataset], labels_zyx: np.ndarray, count: int, model_name: str
) -> hd.seg.Segmentation:
    algorithm = hd.AlgorithmIdentificationSequence(
        _NAME, Code("123110", "DCM", "Artificial Intelligence"), __version__, parameters={"model": model_name}
    )
    descriptions = [
        hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=f"Nodule {number}",
            segmented_property_category=Code("49755003", "SCT", "Morphologically Abnormal Structure"),
            segmented_property_type=_NODULE,
            algorithm_type=hd.seg.SegmentAlgorithmTypeValues.SEMIAUTOMATIC,
            algorithm_identification=algorithm,
            tracking_uid=hd.UID(),
            tracking_id=f"Nodule {number}",
            anatomic_regions=[_LUNG],
            display_color=hd.color.CIELabColor.from_rgb(*(round(255 * share) for share in colour_of(number))),
        )
        for number in range(1, count + 1)
    ]
    return hd.seg.Segmentation(
        source_images=sources,
        pixel_array=labels_zyx,
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=descriptions,
        manufacturer_model_name=_NAME,
        software_versions=__version__,
        device_serial_number="0",
        content_label="NODULES",
        **_new_series(_SEG_SERIES_NUMBER, "Nodules"),
    )


def _report(
    seg: hd.seg.Segmentation, sources: list[pydicom.Dataset], measurements: Sequence[Measurements]
) -> hd.sr.Comprehensive3DSR:
    series = hd.sr.SourceSeriesForSegmentation(sources[0].SeriesInstanceUID)
    groups = [
        hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=hd.sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
            referenced_segment=hd.sr.ReferencedSegment(
                seg.SOPClassUID, seg.SOPInstanceUID, segment.SegmentNumber, source_series=series
            ),
            finding_type=_NODULE,
            finding_sites=[hd.sr.FindingSite(_LUNG)],
            measurements=[
                hd.sr.Measurement(concept, round(value, 1), unit)
                for field, (concept, unit) in _CONCEPTS.items()
                if (value := getattr(figures, field)) is not None
            ],
        )
        for segment, figures in zip(seg.SegmentSequence, measurements, strict=True)
    ]
    device = hd.sr.ObserverContext(
        hd.sr.CodedConcept("121007", "DCM", "Device"),
        hd.sr.DeviceObserverIdentifyingAttributes(_DEVICE_UID, _NAME, _MAKER),
    )
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=device),
        procedure_reported=Code("25045-6", "LN", "CT unspecified body region"),
        imaging_measurements=groups,
    )
    series_tags = _new_series(_SR_SERIES_NUMBER, "Nodule measurements")
    return hd.sr.Comprehensive3DSR(evidence=[*sources, seg], content=content[0], is_complete=True, **series_tags)


def _new_series(number: int, title: str) -> dict[str, Any]:
    uids = {"series_instance_uid": hd.UID(), "sop_instance_uid": hd.UID()}
    texts = {"series_description": f"{title}, for research only", "manufacturer": _MAKER}
    return {**uids, **texts, "series_number": number, "instance_number": 1, "specific_character_set": "ISO_IR 192"}
