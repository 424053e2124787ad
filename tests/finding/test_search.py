"""`Segmenter.find`, and `segment` with no points, on phantoms."""

import re
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from nnunetv2_alkunet import AlkunetError, Segmenter, segment
from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.formats.luna_tables import PROBABILITY, read_places
from nnunetv2_alkunet.imaging import Grid, Volume, read_volume, write_volume
from nnunetv2_alkunet.nodules.detector import BUILT_IN_DETECTOR
from nnunetv2_alkunet.nodules.model import BUILT_IN
from nnunetv2_alkunet.workflows.segment_scan import ScanWork
from tests.imaging.dicom_files import write_series
from tests.imaging.mask_files import in_study
from tests.segmenting.checkers import assert_valid_dicom
from tests.segmenting.scenes import FIRST, GRID, SECOND, ball, ball_mm3, scene, threshold_model, two_balls

PLAIN_LUNG = scene(ball(GRID, (900, 0, 0), 1))


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(threshold_model())


def centre_of(nodule):
    return [getattr(nodule.measurements, f"centre_{axis}_mm") for axis in "xyz"]


def test_each_ball_is_found_once_and_outlined_by_the_users_model(segmenter):
    nodules = segmenter.find(two_balls())
    assert [each.confidence for each in nodules] == sorted((each.confidence for each in nodules), reverse=True)
    small, large = sorted(nodules, key=lambda each: each.measurements.volume_mm3)
    assert (centre_of(small), centre_of(large)) == (pytest.approx(FIRST, abs=0.3), pytest.approx(SECOND, abs=0.3))
    assert large.measurements.volume_mm3 == pytest.approx(ball_mm3(8), rel=0.05)
    assert (large.is_automatic, large.cautions) == (True, ())


@pytest.mark.parametrize("orientation", ["RAS", "SLP", "AIR"])
def test_the_order_of_storage_changes_nothing(segmenter, orientation):
    usual, turned = (
        segmenter.search(each) for each in (two_balls(), sitk.DICOMOrient(two_balls().to_image(), orientation))
    )
    np.testing.assert_allclose(turned.candidates, usual.candidates, atol=0.011)


def test_an_oblique_scan_gives_its_balls_and_no_point_outside(segmenter):
    grid = replace(GRID, direction=tuple(Rotation.from_euler("xz", (15, 25), degrees=True).as_matrix().ravel()))
    result = segmenter.search(Volume(two_balls().voxels_zyx, grid))
    assert grid.contains(result.points_xyz_mm)
    found_xyz = sorted(grid.to_index_xyz(centre_of(each)).tolist() for each in result.found)
    np.testing.assert_allclose(found_xyz, GRID.to_index_xyz([FIRST, SECOND]), atol=0.5)


def test_a_long_nodule_is_one_finding_and_one_candidate():
    beads = [ball(GRID, (x, 50, -70), 5.5) for x in (36, 46, 56)]
    result = Segmenter(threshold_model(), least_confidence=0.02).search(scene(*beads))
    (nodule,) = filter(None, result.found)
    assert nodule.measurements.longest_3d_mm == pytest.approx(31, abs=1.5)
    assert np.sum(np.all(np.abs(result.points_xyz_mm - (46, 50, -70)) < (13, 2.5, 2.5), axis=1)) == 1


def test_a_mass_is_one_finding():
    grid = Grid((70, 70, 70), (2.0, 2.0, 2.0))
    (mass,) = Segmenter().find(scene(ball(grid, (70, 66, 72), 30), grid=grid))
    assert mass.measurements.mean_diameter_mm == pytest.approx(60, rel=0.1)
    assert "it is a mass" in mass.cautions[0]


def test_a_finding_with_no_outline_is_told_of(tmp_path, caplog):
    faint = Volume(np.minimum(two_balls().voxels_zyx, -420), GRID)  # under the threshold model's boundary
    assert Segmenter(threshold_model(), least_confidence=0.1).find(faint) == []
    assert caplog.text.count("draws no outline") == 2
    write_volume(faint, tmp_path / "ct.nii.gz")
    (tmp_path / "model.onnx").write_bytes(threshold_model())
    rows = segment(
        tmp_path / "ct.nii.gz", None, tmp_path / "out", model=tmp_path / "model.onnx", least_confidence=0.1
    ).rows
    assert [(row["status"], row["confidence"] > 0.1) for row in rows] == [("unmeasurable", True)] * 2
    assert "No nodule found" not in (tmp_path / "out/report.html").read_text("utf-8")


def test_an_outline_of_another_size_than_was_found_is_doubted():
    core = scene(ball(GRID, SECOND, 3)).voxels_zyx
    haze = np.minimum(scene(ball(GRID, SECOND, 8)).voxels_zyx, -420)
    (nodule,) = Segmenter(threshold_model(), least_confidence=0.1).find(Volume(np.maximum(core, haze), GRID))
    assert re.match(r"the detector saw about 1\d mm", nodule.cautions[0])


def test_the_command_writes_candidates_a_map_and_automatic_dicom(tmp_path):
    write_series(two_balls(), tmp_path / "dicom", change=in_study)
    out = tmp_path / "out"
    printed = (
        CliRunner().invoke(app, ["segment", str(tmp_path / "dicom"), "-o", str(out)], catch_exceptions=False).output
    )
    rows, (candidates,) = (
        read_table(out / "nodules.csv", ["scan"]),
        read_places(out / "candidates.csv", PROBABILITY).values(),
    )
    assert (out / "candidates.csv").read_text().startswith("seriesuid,coordX,coordY,coordZ,probability\n2.25.1,")
    assert [(row["nodule"], row["points"]) for row in rows] == [("1", "1"), ("2", "2")]
    assert [float(row["confidence"]) for row in rows] == pytest.approx([each[3] for each in candidates[:2]], abs=1e-3)
    assert printed.count("confidence") == 2
    assert read_volume(out / "2.25.1.nii.gz").voxels_zyx.max() == 2

    assert {each.SegmentAlgorithmType for each in pydicom.dcmread(out / "2.25.1.seg.dcm").SegmentSequence} == {
        "AUTOMATIC"
    }
    assert (out / "2.25.1.sr.dcm").read_bytes().count(b"Automatic: found") == 2
    page = (out / "report.html").read_text("utf-8")
    assert re.search(r"the detector missed \d+ of \d+ nodules", page)
    assert page.index("Map of the lungs") < page.index("<table")
    marks = np.array(re.findall(r'href="#scan-1-(\d)" style="left: ([\d.]+)%; top: ([\d.]+)%', page), float)
    small = int(min(rows, key=lambda row: float(row["volume_mm3"]))["nodule"])
    front, feet = marks[marks[:, 0] == small, 1:] - marks[marks[:, 0] != small, 1:]
    assert (np.sign(front).tolist(), np.sign(feet).tolist()) == ([-1, 1], [-1, -1])  # to the right, lower, in front
    assert_valid_dicom(out)


def test_no_nodule_is_a_result_and_no_lung_is_an_error(tmp_path):
    write_volume(PLAIN_LUNG, tmp_path / "scans/plain.nii.gz")
    result = segment(tmp_path / "scans", output=tmp_path / "out")
    assert [(row["status"], row["points"]) for row in result.rows] == [("no nodule", "")]
    assert result.summary().startswith("no nodule found")
    assert "No nodule found" in (tmp_path / "out/report.html").read_text("utf-8")
    assert not read_volume(tmp_path / "out/plain.nii.gz").voxels_zyx.any()

    limb = Volume(np.where(ball(GRID, (46, 52, -70), 25) < 0, 40, -1000).astype(np.int16), GRID)
    with pytest.raises(AlkunetError, match="shows no lung"):
        Segmenter().find(limb)
    write_volume(limb, tmp_path / "scans/limb.nii.gz")
    write_volume(two_balls(), tmp_path / "scans/balls.nii.gz")
    (tmp_path / "scans/cut.nii.gz").write_bytes(b"")
    result = segment(tmp_path / "scans", output=tmp_path / "out", overwrite=True)
    assert sorted(result.failed) == ["cut", "limb"]
    assert [row["status"] for row in result.rows] == ["nodule", "nodule", "failed", "failed", "no nodule"]
    assert result.rows[3]["note"] == "the scan shows no lung"
    assert "failed; the scan shows no lung" in result.summary()


def test_missing_slices_are_said_not_to_be_searched(tmp_path):
    write_series(PLAIN_LUNG, tmp_path / "dicom")
    files = sorted((tmp_path / "dicom").iterdir(), key=lambda file: pydicom.dcmread(file).ImagePositionPatient[2])
    for file in files[18:21]:
        file.unlink()
    result = segment(tmp_path / "dicom", output=tmp_path / "out")
    assert "no nodule can be found there" in result.summary()
    assert "no nodule can be found there" in (tmp_path / "out/report.html").read_text("utf-8")


def test_thick_slices_are_said_to_hide_nodules(tmp_path):
    write_volume(Volume(PLAIN_LUNG.voxels_zyx, replace(GRID, spacing_xyz_mm=(0.8, 0.8, 5))), tmp_path / "thick.nii")
    assert "has slices of 5 mm, where small" in segment(tmp_path / "thick.nii", output=tmp_path / "out").summary()


@pytest.mark.parametrize("count", [1, 3])
def test_a_scan_of_a_few_slices_is_searched(segmenter, count):
    result = segmenter.search(two_balls().read(np.s_[13 : 13 + count, 0:80, 0:90]))
    assert all(centre_of(nodule)[:2] == pytest.approx(FIRST[:2], abs=1) for nodule in filter(None, result.found))
    assert result.lungs.voxels_zyx.any()


def test_candidates_follow_the_scans_of_a_folder_and_are_safe_as_an_input(tmp_path):
    out = tmp_path / "out"
    for name in "ab":
        write_volume(two_balls(), tmp_path / f"{name}.nii.gz")
        segment(tmp_path / f"{name}.nii.gz", output=out)
    assert list(read_places(out / "candidates.csv")) == ["a", "b"]
    with pytest.raises(AlkunetError, match="is an input"):
        segment(tmp_path / "a.nii.gz", out / "candidates.csv", out, overwrite=True)
    segment(tmp_path / "a.nii.gz", FIRST, out, overwrite=True)
    assert list(read_places(out / "candidates.csv")) == ["b"]
    segment(tmp_path / "b.nii.gz", FIRST, out, overwrite=True)
    assert not (out / "candidates.csv").exists()


def test_an_interrupted_search_goes_on_unless_the_threshold_changed(tmp_path, monkeypatch):
    for name in "ab":
        write_volume(two_balls(), tmp_path / f"scans/{name}.nii.gz")
    search, searched, is_stopped = ScanWork._search, [], True

    def counted(work, task, *rest):
        if is_stopped and task.name == "b":
            raise KeyboardInterrupt
        searched.append(task.name)
        search(work, task, *rest)

    monkeypatch.setattr(ScanWork, "_search", counted)
    for least in (0.3, None):
        with pytest.raises(KeyboardInterrupt):
            segment(tmp_path / "scans", output=tmp_path / "out", least_confidence=least)
    is_stopped = False
    assert len(segment(tmp_path / "scans", output=tmp_path / "out").rows) == 4
    assert searched == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": BUILT_IN_DETECTOR}, "is a detector"),
        ({"detector": BUILT_IN}, "no card of a detector"),
        ({"detector": BUILT_IN_DETECTOR, "points": FIRST}, "nothing is searched for"),
        ({"coordinates": "ras"}, "is for points"),
        ({"points": []}, "three finite numbers"),
    ],
)
def test_options_that_do_not_go_together(tmp_path, options, message):
    write_volume(two_balls(), tmp_path / "ct.nii.gz")
    with pytest.raises(AlkunetError, match=message):
        segment(tmp_path / "ct.nii.gz", output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
