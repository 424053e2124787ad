"""Choosing among several scans, and outputs that a person can use."""

import errno
import re
import resource
import shutil

import numpy as np
import pytest

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.core.errors import error_line
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.formats.slicer import write_seg_nrrd
from nnunetv2_alkunet.imaging import Grid, write_volume
from tests.imaging.dicom_files import write_series
from tests.segmenting.scenes import FIRST, NOWHERE, ball, scene, two_balls

SMALL = two_balls().read(np.s_[7:21, 5:45, 5:45])


def write_study(folder):
    for uid, patient, number, place in [(1, "Ann7", 2, "a/lung"), (2, "Ann7", 3, "a/soft"), (3, "Bob8", 2, "b/lung")]:
        values = {"SeriesNumber": number, "SeriesDescription": f"Thorax {uid}\x1b", "ConvolutionKernel": "B70f"}
        values |= {"StudyDate": "20010203", "SliceThickness": 1.5}
        write_series(SMALL, folder / place, f"2.25.{uid}", patient, lambda _, tags, own=values: tags.update(own))
    return folder


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("Clinic"))


def table(folder, *names):
    (folder / "points.csv").write_text("seriesuid,coordX,coordY,coordZ\n" + "".join(f"{n},30,40,-80\n" for n in names))
    return folder / "points.csv"


def test_several_series_are_listed_as_a_person_knows_them(run, study):
    line = f'2.25.2 (14 slices): patient Ann7, 2001-02-03, series 3, "Thorax 2?", 1.5 mm thick, kernel B70f, in {study}'
    with pytest.raises(AlkunetError, match=re.escape(line)):
        run(study, FIRST)


@pytest.mark.parametrize(("name", "uid"), [("bob8", 3), ("3", 2), ("soft", 2), ("a/lung/", 1), ("b", 3)])
def test_a_scan_answers_to_whatever_only_it_has(run, study, tmp_path, name, uid):
    assert run(study, FIRST, series=name).rows[0]["scan"] == f"2.25.{uid}"
    assert run(study, table(tmp_path, name), overwrite=True).rows[0]["scan"] == f"2.25.{uid}"


@pytest.mark.parametrize("name", ["Ann7", "2", "lung"])
def test_a_name_that_two_have_is_refused(run, study, tmp_path, name):
    with pytest.raises(AlkunetError, match=f"2 scans go by {name}"):
        run(study, table(tmp_path, name))


def test_an_absent_patients_number_is_not_taken_for_a_series_number(run, study, tmp_path):
    assert [row["scan"] for row in run(study, table(tmp_path, "Bob8", "3", "4")).rows] == ["2.25.3"]


def test_files_of_one_name_run_together_and_earlier_outputs_are_no_scans(run, tmp_path):
    for patient in ("Ann7", "Bob8"):
        write_volume(SMALL, tmp_path / f"all/{patient}/ct.nii.gz")
    run(tmp_path / "all/Ann7", FIRST, output=tmp_path / "all/Ann7/first")
    shutil.copytree(tmp_path / "all/Ann7/first", tmp_path / "all/Ann7/old", ignore=shutil.ignore_patterns(".*"))
    write_volume(SMALL, tmp_path / "all/Bob8/superseded_segment_20010203_040506_000007/ct.nii.gz")
    result = run(tmp_path / "all", table(tmp_path, "Ann7", "Bob8/ct.nii.gz"))
    names = [row["scan"] for row in result.rows]
    assert len(set(names)) == 2
    assert all(re.fullmatch("ct_[0-9a-f]{6}", name) for name in names)
    assert f"scan {names[1]}: {tmp_path}/all/Bob8/ct.nii.gz" in result.summary()


def test_only_on_request_do_the_outputs_say_whose_a_scan_is(run, study, out):
    def shown(text):
        return {file.name for file in out.iterdir() if text.encode() in file.read_bytes()}

    run(study, FIRST, series="Bob8", identify=True)
    (row,) = read_table(out / "nodules.csv", ["scan"])
    assert (row["patient_id"], row["study_date"], row["source"]) == ("Bob8", "2001-02-03", str(study / "b/lung"))
    assert shown("Thorax 3") == {"nodules.csv", "report.html", ".segment.alkunet.jsonl"}
    result = run(study, FIRST, series="soft")
    assert "scan 2.25.2 (14 slices): patient Ann7" in result.summary()
    assert len(read_table(out / "nodules.csv", ["scan"])) == 2
    assert "series 3, 14 slices of up to 1.5 mm" in (out / "report.html").read_text("utf-8")
    assert not [text for text in ("Ann7", "Bob8", "Thorax", "2001-02-03", "Clinic") if shown(text)]


def test_a_broken_file_is_named_in_the_terminal_only(run, tmp_path, out):
    write_series(SMALL, tmp_path / "dicom")
    for name in ("Ann7.dcm", "Ann7.zip"):
        (tmp_path / "dicom" / name).write_text("not what it seems")
    result = run(tmp_path / "dicom", FIRST)
    assert (result.rows[0]["status"], result.summary().count("passed over")) == ("nodule", 2)
    assert not any(b"Ann7" in file.read_bytes() for file in out.iterdir())


@pytest.mark.parametrize(("coordinates", "sign", "other"), [("lps", -1, "ras"), ("ras", 1, "lps")])
def test_a_click_on_nothing_says_if_the_other_system_would_hit(run, scan_file, out, coordinates, sign, other):
    grid = Grid((70, 70, 24), (1.0, 1.0, 1.0), (-35.0, -35.0, 0.0))
    write_volume(scene(ball(grid, (20, 15, 12), 5), grid=grid), scan_file)
    result = run(scan_file, [(20 * sign, 15 * sign, 12), (20, -15, 12)], coordinates=coordinates)
    assert [f"pass --coordinates {other}" in row["note"] for row in result.rows] == [True, False]
    assert f"point 1: no nodule on slice 13; as {other.upper()}" in result.summary()
    assert (out / "report.html").read_text("utf-8").count("view of point") == 6


def line_on_a_full_disk(room_bytes, write):
    """A limit on the size of files stands for the disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, before[1]))
    try:
        with pytest.raises(OSError, match=str(errno.EFBIG)) as caught:
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    return error_line(caught.value)


def test_a_full_disk_gives_one_line_with_the_files_name(run, tmp_path, out):
    write_series(two_balls(), tmp_path / "dicom", change=lambda _, tags: setattr(tags, "StudyInstanceUID", "2.25.7"))
    line = line_on_a_full_disk(5000, lambda: run(tmp_path / "dicom", [FIRST, NOWHERE]))
    assert re.fullmatch(rf"error: {out}/.*2\.25\.1\.seg\.dcm: File too large", line)


def test_a_disk_that_fills_at_a_files_last_bytes_leaves_no_cut_file(tmp_path):
    whole, cut = tmp_path / "a.seg.nrrd", tmp_path / "b.seg.nrrd"
    write_seg_nrrd(SMALL, [1], whole)
    assert str(cut) in line_on_a_full_disk(whole.stat().st_size - 10, lambda: write_seg_nrrd(SMALL, [1], cut))
    assert not cut.exists()
