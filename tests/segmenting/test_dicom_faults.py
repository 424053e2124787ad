"""Only a fault in the scan's headers is blamed on the scan."""

import highdicom as hd
import pytest
from pydicom import DataElement, config, dcmread
from pydicom.datadict import dictionary_VR

from tests.imaging.dicom_files import write_series
from tests.segmenting.scenes import FIRST, two_balls

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


@pytest.fixture
def run_with(run, tmp_path):
    """Segment a series whose tag `keyword` has `values` in turn from slice to slice. None leaves it out."""

    def run_with(keyword="Modality", values=("CT",)):
        def change(index, tags):
            tags.StudyInstanceUID, tags.FrameOfReferenceUID = "2.25.7", "2.25.8"
            tags.pop(keyword, None)
            if (value := values[index % len(values)]) is not None:
                tags.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))

        write_series(two_balls(), tmp_path / "dicom", change=change)
        return run(tmp_path / "dicom", FIRST)

    return run_with


@pytest.mark.parametrize(
    ("keyword", "values", "message"),
    [
        ("StudyInstanceUID", [None], "(0020,000D) is missing"),
        ("StudyInstanceUID", [""], "(0020,000D) is missing"),
        ("StudyInstanceUID", ["2.25.7", "2.25.9"], "(0020,000D) differs between slices"),
    ],
)
def test_a_faulty_tag_is_named_and_the_other_outputs_are_written(run_with, out, keyword, values, message):
    assert f"{keyword} {message}" in run_with(keyword, values).summary()
    assert sorted(file.name for file in out.glob("2.25.1*")) == ["2.25.1.nii.gz", "2.25.1.seg.nrrd"]


@pytest.mark.parametrize(
    ("keyword", "values", "written"),
    [
        ("PatientSex", ["U"], ""),
        ("PatientSex", ["f"], "F"),
        ("PatientBirthDate", ["00000000"], ""),
        ("PatientName", ["A\\B"], ""),
        ("PatientAge", ["old"], None),
        ("ClinicalTrialSiteID", ["7"], None),  # with no sponsor, protocol and subject
        ("StudyDate", ["2001-02-03"], "20010203"),
        ("StudyTime", ["12:30:05"], "123005"),
        ("StudyTime", ["noon"], ""),
    ],
)
def test_a_value_that_dicom_does_not_allow_is_mended_or_left_empty(run_with, out, keyword, values, written):
    assert not run_with(keyword, values).notes
    assert [dcmread(file).get(keyword) for file in out.glob("*.dcm")] == [written] * 2


def test_a_value_of_the_wrong_length_costs_nothing(run, tmp_path, out):
    def change(_, tags):
        tags.StudyInstanceUID, tags.PregnancyStatus = "2.25.7", 4

    for file in write_series(two_balls(), tmp_path / "dicom", change=change):
        file.write_bytes(file.read_bytes().replace(b"\x10\x00\xc0\x21US", b"\x10\x00\xc0\x21UL"))
    run(tmp_path / "dicom", FIRST)
    assert len(list(out.glob("*.dcm"))) == 2


def test_slices_that_differ_in_their_last_digits_are_no_fault(run_with, out):
    orientation = [two_balls().grid.direction[index] for index in (0, 3, 6, 1, 4, 7)]
    run_with("ImageOrientationPatient", [orientation, [round(value + 1e-6, 8) for value in orientation]])
    assert len(list(out.glob("*.dcm"))) == 2


@pytest.mark.parametrize("error", [AttributeError, KeyError, TypeError, ValueError])
def test_a_fault_of_the_library_surfaces(run_with, monkeypatch, error):
    def fail(*_, **__):
        raise error("as in an old highdicom")

    monkeypatch.setattr(hd.seg, "SegmentDescription", fail)
    with pytest.raises(error, match="old highdicom"):
        run_with()
