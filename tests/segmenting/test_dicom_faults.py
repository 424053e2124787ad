"""Only a fault in the scan's headers is blamed on the scan."""

import highdicom as hd
import pytest
from pydicom import DataElement, config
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
        ("FrameOfReferenceUID", ["2.25.8", None], "(0020,0052) is missing"),
        ("FrameOfReferenceUID", ["2.25.8", "2.25.9"], "(0020,0052) differs between slices"),
        ("PatientSex", ["unknown"], "(0010,0040) has a value that DICOM does not allow"),
        ("PatientBirthDate", ["00000000"], "(0010,0030) has a value that DICOM does not allow"),
        ("PatientName", ["A\\B"], "(0010,0010) has several values"),
        ("StudyTime", ["noon"], "(0008,0030) has a value that DICOM does not allow"),
    ],
)
def test_a_faulty_tag_is_named_and_the_other_outputs_are_written(run_with, out, keyword, values, message):
    assert f"{keyword} {message}" in run_with(keyword, values).summary()
    assert sorted(file.name for file in out.glob("2.25.1*")) == ["2.25.1.nii.gz", "2.25.1.seg.nrrd"]


def test_a_value_of_the_wrong_length_is_named(run, tmp_path):
    files = write_series(two_balls(), tmp_path / "dicom", change=lambda _, tags: tags.add_new(0x00990010, "US", 7))
    for file in files:
        file.write_bytes(file.read_bytes().replace(b"\x99\x00\x10\x00US", b"\x99\x00\x10\x00UL"))
    assert "private tag (0099,0010) cannot be read" in run(tmp_path / "dicom", FIRST).summary()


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
