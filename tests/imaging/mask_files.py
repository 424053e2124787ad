"""Masks written as DICOM-SEG, as RTSTRUCT and as 3D Slicer's layers."""

import tempfile
import warnings
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.sr.coding import Code
from skimage.measure import find_contours

from nnunetv2_alkunet import evaluate
from nnunetv2_alkunet.imaging import Volume
from nnunetv2_alkunet.imaging.masks import read_pieces
from tests.imaging.dicom_files import write_series

_EMPTY = ("PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber")


def item(**values):
    tags = pydicom.Dataset()
    tags.update(values)
    return tags


def in_study(_index, tags):
    tags.update(dict.fromkeys(_EMPTY, ""))
    tags.StudyInstanceUID, tags.FrameOfReferenceUID = "2.25.7", f"{tags.SeriesInstanceUID}.0"


def write_seg(file, scan, segments, kind="BINARY", series_uid="2.25.1", skip=()):
    """By highdicom, on the slices of `scan` but those in `skip`. `segments` has each one's voxels by its name."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sources = list(map(pydicom.dcmread, write_series(scan, Path(folder), series_uid, change=in_study)))
        for tags in sources:
            tags.SliceThickness = scan.grid.spacing_xyz_mm[2]
        code = Code("85756007", "SCT", "Tissue")
        described = [hd.seg.SegmentDescription(n, name, code, code, "MANUAL") for n, name in enumerate(segments, 1)]
        voxels = np.delete(np.stack(list(segments.values()), axis=-1), skip, axis=0)
        sources = [tags for index, tags in enumerate(sources) if index not in skip]
        seg = hd.seg.Segmentation(sources, voxels, kind, described, "2.25.8", 2, "2.25.9", 1, "a", "b", "1", "1")
        file.parent.mkdir(parents=True, exist_ok=True)
        seg.save_as(file)
    return file


def outline(voxels_zyx, grid):
    """Contours along the edge of each slice's marked pixels, rounded as planning systems round them."""
    return [
        grid.to_point_mm(np.column_stack([yx[:-1, ::-1] - 1, np.full(len(yx) - 1, z)])).round(2)
        for z, plane in enumerate(voxels_zyx)
        for yx in find_contours(np.pad(plane, 1), 0.5)
    ]


def write_rtstruct(file, regions, series_uid=None, frame_uid="2.25.1.0", patient="P1"):
    """`regions` has each one's contours by its name."""
    tags = item(SOPClassUID=pydicom.uid.RTStructureSetStorage, SOPInstanceUID="2.25.9", Modality="RTSTRUCT")
    tags.PatientID, tags.StructureSetROISequence, tags.ROIContourSequence = patient, [], []
    if series_uid:
        study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series_uid)])
        tags.ReferencedFrameOfReferenceSequence = [item(RTReferencedStudySequence=[study])]
    for number, (name, contours) in enumerate(regions.items(), start=11):
        drawn = [
            item(
                ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT",
                NumberOfContourPoints=len(points),
                ContourData=[f"{mm:.4f}" for mm in np.ravel(points)],
            )
            for points in contours
        ]
        tags.StructureSetROISequence += [item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)]
        tags.ROIContourSequence.insert(0, item(ReferencedROINumber=number, ContourSequence=drawn))
    file.parent.mkdir(parents=True, exist_ok=True)
    tags.save_as(file, implicit_vr=True, little_endian=True, enforce_file_format=True)
    return file


def write_layers(file, grid, segments, box=None, says_layers=True):
    """A layer for each of `segments`, cropped to `box`."""
    layers = [Volume(voxels.astype(np.uint8), grid).read(box or grid.whole).to_image() for voxels in segments.values()]
    image = sitk.Compose(layers) if layers[1:] else layers[0]
    for number, name in enumerate(segments):
        for key, value in {"Name": name, **({"Layer": number, "LabelValue": 1} if says_layers else {})}.items():
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    file.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, file)
    return file


def numbered(mask, scan, **choice):
    """The pieces that the reader gives, as values from 1 on the scan's grid."""
    values = np.zeros(scan.grid.shape_zyx, int)
    for number, (box, piece) in enumerate(read_pieces([mask], scan, **choice), start=1):
        values[box][piece.voxels_zyx] = number
    return values


def dice(*pair, **options):
    return evaluate(*pair, **options)["foreground_mean"]["Dice"]
