"""The DICOM and 3D Slicer files, read back without the library that wrote them."""

import re

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from nnunetv2_alkunet.imaging import Grid, Volume, read_volume
from tests.imaging.dicom_files import write_series
from tests.segmenting.checkers import tool
from tests.segmenting.scenes import FIRST, NOWHERE, SECOND, two_balls

NAME, BIRTH_DATE, PATIENT_ID = "Testpatient^Müller", "19010203", "ID4711"


def complete(index, tags):
    tags.SpecificCharacterSet, tags.PatientName, tags.PatientBirthDate = "ISO_IR 100", NAME, BIRTH_DATE
    tags.StudyInstanceUID, tags.FrameOfReferenceUID = "2.25.7", "2.25.8"


@pytest.fixture
def folder(tmp_path):
    write_series(two_balls(), tmp_path / "Testpatient", patient=PATIENT_ID, change=complete)
    return tmp_path / "Testpatient"


@pytest.mark.parametrize("orientation", ["LPS", "RAS", "LIP"])
def test_the_seg_holds_the_label_images_voxels_at_their_places(run, tmp_path, out, orientation):
    image = sitk.DICOMOrient(two_balls().to_image(), orientation)
    write_series(Volume(sitk.GetArrayFromImage(image), Grid.of(image)), tmp_path / "dicom", change=complete)
    run(tmp_path / "dicom", [SECOND, FIRST])
    labels, seg = read_volume(out / "2.25.1.nii.gz"), pydicom.dcmread(out / "2.25.1.seg.dcm")
    rebuilt_zyx = np.zeros_like(labels.voxels_zyx)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        x, y, z = labels.grid.to_index_xyz(np.array(frame.PlanePositionSequence[0].ImagePositionPatient, float))
        assert (x, y) == pytest.approx((0, 0), abs=1e-3)
        assert frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID == f"2.25.1.{z + 1:.0f}"
        rebuilt_zyx[round(z)][pixels > 0] = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    assert np.unique(rebuilt_zyx).tolist() == [0, 1, 2]
    assert np.array_equal(rebuilt_zyx, labels.voxels_zyx)
    assert (seg.PatientName, seg.StudyInstanceUID, seg.FrameOfReferenceUID) == (NAME, "2.25.7", "2.25.8")


def test_dcmtk_reads_the_tables_figures_from_the_report(run, folder, out):
    rows = run(folder, [FIRST, SECOND]).rows
    dump = tool("dsrdump", "+Pt", out / "2.25.1.sr.dcm")
    assert "TID 1500" in dump
    for concept, column in (("Volume", "volume_mm3"), ("Long axis", "long_axis_mm"), ("Short axis", "short_axis_mm")):
        assert list(map(float, re.findall(rf'"{concept}"\)="(.*?)"', dump))) == [row[column] for row in rows]


def test_each_measurement_points_at_its_nodule_and_the_report_has_the_cautions_and_the_model(run, tmp_path, out):
    write_series(two_balls().read(np.s_[0:15, 0:80, 0:90]), tmp_path / "dicom", change=complete)
    run(tmp_path / "dicom", FIRST)
    (group,) = pydicom.dcmread(out / "2.25.1.sr.dcm").ContentSequence[-1].ContentSequence
    points = [item.ContentSequence[0] for item in group.ContentSequence if item.ValueType == "NUM"]
    assert len(points) == 12
    for point in points:
        assert point.GraphicData == pytest.approx([25.5, 25.5], abs=0.1)
        assert point.ContentSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID == "2.25.1.14"
    dump = tool("dsrdump", "+Pl", out / "2.25.1.sr.dcm")
    assert "it reaches the scan's edge" in dump
    assert "model=threshold" in dump


def test_dciodvfy_finds_no_error(run, folder, out):
    run(folder, [FIRST, SECOND])
    for ending, kind in ((".seg.dcm", "Segmentation"), (".sr.dcm", "Comprehensive3DSR")):
        findings = tool("dciodvfy", out / f"2.25.1{ending}")
        assert kind in findings.splitlines()
        assert "Error" not in findings


def test_only_the_dicom_files_identify_the_patient(run, folder, out):
    run(folder, [FIRST, NOWHERE])
    for name in ("nodules.csv", "report.html", "2.25.1.seg.nrrd", ".segment.alkunet.jsonl"):
        content = (out / name).read_bytes()
        assert not [text for text in ("Testpatient", BIRTH_DATE, PATIENT_ID) if text.encode() in content]


def test_an_earlier_runs_dicom_files_do_not_outlive_it(run, folder, out):
    run(folder, FIRST)
    assert len(list(out.glob("*.dcm"))) == 2
    run(folder, NOWHERE, overwrite=True)
    assert not list(out.glob("*.dcm"))


def test_a_series_without_a_study_still_gives_the_other_outputs(run, tmp_path, out):
    write_series(two_balls(), tmp_path / "dicom")
    result = run(tmp_path / "dicom", FIRST)
    assert "no DICOM-SEG and SR were written" in result.summary()
    assert read_volume(out / "2.25.1.nii.gz").voxels_zyx.any()


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_series_uid_cannot_lead_out_of_the_folder(run, tmp_path, out):
    write_series(two_balls(), tmp_path / "dicom", change=lambda index, tags: setattr(tags, "SeriesInstanceUID", "../a"))
    run(tmp_path / "dicom", NOWHERE)
    assert [file.parent for file in tmp_path.rglob("*.nii.gz")] == [out]


def test_the_seg_nrrd_names_each_label(run, scan_file, out):
    run(scan_file, [FIRST, SECOND])
    header = (out / "chest.seg.nrrd").read_bytes().split(b"\n\n")[0].decode().splitlines()
    assert {"Segment0_LabelValue:=1", "Segment1_LabelValue:=2", "Segment1_Name:=Nodule 2"} <= set(header)
    ours, labels = read_volume(out / "chest.seg.nrrd"), read_volume(out / "chest.nii.gz")
    assert ours.grid.matches(labels.grid)
    assert np.array_equal(ours.voxels_zyx, labels.voxels_zyx)
