"""A DICOM-SEG of a series' nodules, and a TID 1500 report of their measurements that refers to it."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom.sr.coding import Code

from nnunetv2_alkunet import __version__
from nnunetv2_alkunet.core.files import write_bytes
from nnunetv2_alkunet.formats.dicom_sources import Source, refer_to_sources, sources_of
from nnunetv2_alkunet.formats.slicer import colour_of
from nnunetv2_alkunet.imaging import DicomSeries, Volume
from nnunetv2_alkunet.imaging.dicom_files import quiet_dicom
from nnunetv2_alkunet.nodules.intervals import COVERAGE_PERCENT
from nnunetv2_alkunet.nodules.measurements import SOLID_FROM_HU
from nnunetv2_alkunet.nodules.nodule import Nodule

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
    "plane_long_mm": (Code("PLANE_LONG", _PRIVATE, "Long axis in the plane that shows it largest"), _MM),
    "plane_short_mm": (Code("PLANE_SHORT", _PRIVATE, "Short axis in the plane that shows it largest"), _MM),
    "plane_mean_mm": (Code("PLANE_MEAN", _PRIVATE, "Mean diameter in the plane that shows it largest"), _MM),
    "solid_mean_mm": (Code("SOLID_MEAN", _PRIVATE, "Mean diameter of the solid part"), _MM),
    "solid_volume_mm3": (Code("SOLID_VOLUME", _PRIVATE, "Volume of the solid part"), _MM3),
}
_SIDES = {"left": Code("7771000", "SCT", "Left"), "right": Code("24028007", "SCT", "Right")}
_TYPE, _PLANE = Code("TYPE", _PRIVATE, "Type"), Code("PLANE", _PRIVATE, "Plane that shows it largest")
_PLACE = Code("PLACE", _PRIVATE, "Place in the lung")
_LUNG_RADS = Code("LUNG_RADS", _PRIVATE, "Lung-RADS v2022 by size, type and growth alone")
_COMMENT = Code("121106", "DCM", "Comment")


def write_dicom(
    series: DicomSeries,
    labels: Volume,
    nodules: Mapping[int, Nodule],
    models: Mapping[str, str],
    seg_file: Path,
    sr_file: Path,
) -> None:
    """The segments are the `nodules` in their order, on the series' own frames. Both objects belong to its study.
    `models` has the names of the `model` and the `detector`, as far as they were used.

    Raises `AlkunetError` only for a fault in the series' headers, and names the tag.
    """
    stack = series.stack
    frames = [labels.voxels_zyx[stack.box_of(index)][0] for index in range(len(stack.planes))]
    middles = [_middle(nodule, series) for nodule in nodules.values()]
    is_marked = labels.voxels_zyx.max((1, 2))[stack.plane_of_slice] > 0
    indices = sorted({*np.flatnonzero(is_marked).tolist(), *(index for index, _ in middles)})
    with quiet_dicom():
        sources = sources_of(series, indices)
        stand_ins = [source.stand_in for source in sources.values()]
        segment_of = np.zeros(max(nodules) + 1, labels.voxels_zyx.dtype)  # DICOM counts them without gaps
        segment_of[list(nodules)] = np.arange(1, len(nodules) + 1)
        seg = _segmentation(stand_ins, segment_of[np.stack([frames[index] for index in indices])], nodules, models)
        refer_to_sources(seg, list(sources.values()))
        sr = _report(seg, sources, nodules, middles, models)
        for content, file in ((seg, seg_file), (sr, sr_file)):
            content.save_as(stream := io.BytesIO(), enforce_file_format=True)
            write_bytes(stream.getvalue(), file)


def _middle(nodule: Nodule, series: DicomSeries) -> tuple[int, np.ndarray]:
    """The slice through a nodule's centre, and that centre's column and row, from the corner of the first pixel."""
    index_xyz = series.grid.to_index_xyz(nodule.measurements.centre_xyz_mm)
    index = int(series.stack.slice_of_plane[round(index_xyz[2])])
    return index, index_xyz[:2] - series.stack.shifts_xy[index] + 0.5


def _segmentation(
    sources: list[pydicom.Dataset], labels_zyx: np.ndarray, nodules: Mapping[int, Nodule], models: Mapping[str, str]
) -> hd.seg.Segmentation:
    algorithm = hd.AlgorithmIdentificationSequence(
        _NAME, Code("123110", "DCM", "Artificial Intelligence"), __version__, parameters=dict(models) or None
    )
    descriptions = [
        hd.seg.SegmentDescription(
            segment_number=segment,
            segment_label=f"Nodule {number}",
            segmented_property_category=Code("49755003", "SCT", "Morphologically Abnormal Structure"),
            segmented_property_type=_NODULE,
            algorithm_type="MANUAL" if not models else "AUTOMATIC" if nodule.is_automatic else "SEMIAUTOMATIC",
            algorithm_identification=algorithm if models else None,
            tracking_uid=nodule.tracking_uid or hd.UID(),
            tracking_id=f"Nodule {number}",
            anatomic_regions=[_LUNG],
            display_color=hd.color.CIELabColor.from_rgb(*(round(255 * share) for share in colour_of(number))),
        )
        for segment, (number, nodule) in enumerate(nodules.items(), start=1)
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


def _group(
    seg: hd.seg.Segmentation,
    number: int,
    nodule: Nodule,
    source: Source,
    centre_xy: np.ndarray,
    models: Mapping[str, str],
) -> hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    """Each measurement points at the nodule on its image, without which OHIF reads none."""
    segment = seg.SegmentSequence[number - 1]
    image = hd.sr.SourceImageForRegion(source.class_uid, source.uid, source.frame_numbers)
    group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=hd.sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            number,
            source_series=hd.sr.SourceSeriesForSegmentation(source.series_uid),
        ),
        finding_type=_NODULE,
        finding_sites=[hd.sr.FindingSite(_LUNG, _SIDES.get(nodule.side or ""))],
        algorithm_id=hd.sr.AlgorithmIdentification(
            _NAME, __version__, [f"{key}={name}" for key, name in models.items()] or None
        ),
        measurements=[
            hd.sr.Measurement(concept, round(value, 1), unit)
            for field, (concept, unit) in _CONCEPTS.items()
            if (value := getattr(nodule.measurements, field)) is not None
        ],
    )
    # An extension of TID 1419, which highdicom's constructor does not offer.
    for item in (item for item in group[0].ContentSequence if item.ValueType == "NUM"):
        item.ContentSequence = [hd.sr.CoordinatesForMeasurement("POINT", centre_xy[None], image)]
    figures, place = nodule.measurements, f"{nodule.pleura_mm or 0:.0f} mm from the pleura"
    automatic = f"Automatic: found and outlined with no person's help, at a confidence of {nodule.confidence or 0:.2f}."
    comments = {
        automatic: nodule.is_automatic and not nodule.review,
        f"A person has {nodule.review} this outline.": nodule.review,
        "The outline comes from a file, and was only measured here.": not models,
        f"Look closely: {'; '.join(nodule.cautions)}.": nodule.cautions,
    }
    texts = [(_COMMENT, text) for text, applies in comments.items() if applies]
    texts += [
        (_TYPE, figures.type + ", calcified" * figures.calcified),
        (_PLANE, figures.plane),
        (_LUNG_RADS, nodule.lung_rads),
    ]
    texts += [(_PLACE, place)] * (nodule.pleura_mm is not None)
    group[0].ContentSequence.extend(hd.sr.TextContentItem(name, text, "CONTAINS") for name, text in texts)
    return group


def _report(
    seg: hd.seg.Segmentation,
    sources: Mapping[int, Source],
    nodules: Mapping[int, Nodule],
    middles: Sequence[tuple[int, np.ndarray]],
    models: Mapping[str, str],
) -> hd.sr.Comprehensive3DSR:
    groups = [
        _group(seg, number, nodule, sources[index], centre_xy, models)
        for number, (nodule, (index, centre_xy)) in enumerate(zip(nodules.values(), middles, strict=True), start=1)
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
    images = {source.uid: source.as_evidence() for source in sources.values()}
    return hd.sr.Comprehensive3DSR(
        evidence=[*images.values(), seg], content=content[0], is_complete=True, **series_tags
    )


def _new_series(number: int, title: str) -> dict[str, Any]:
    uids = {"series_instance_uid": hd.UID(), "sop_instance_uid": hd.UID()}
    texts = {"series_description": f"{title}, for research only", "manufacturer": _MAKER}
    return {**uids, **texts, "series_number": number, "instance_number": 1, "specific_character_set": "ISO_IR 192"}
