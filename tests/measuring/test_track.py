"""`alkunet track`, on phantoms."""

import math
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

from nnunetv2_alkunet import AlkunetError, Segmenter, segment, track
from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import Grid, read_volume, write_volume
from nnunetv2_alkunet.nodules.following import Timeline
from nnunetv2_alkunet.nodules.growth import Change
from tests.imaging.dicom_files import write_series
from tests.measuring.visits import GRID, A, B, C, visit
from tests.segmenting.checkers import assert_valid_dicom
from tests.segmenting.scenes import threshold_model

SEGMENTER, DATES = Segmenter(threshold_model()), ["2023-01-01", "2024-01-01"]
SHIFT = (5, -4, 6)


def dated(day, study):
    def change(index, tags):
        tags.StudyDate, tags.StudyInstanceUID, tags.FrameOfReferenceUID = day, f"2.25.7{study}", f"2.25.8{study}"

    return change


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """A doubles in each of two years. B goes, and C comes."""
    folder = tmp_path_factory.mktemp("track")
    scans = {"20230101": {A: 4, B: 5}, "20240101": {A: 4 * 2 ** (1 / 3), B: 5}, "20241231": {A: 4 * 4 ** (1 / 3), C: 5}}
    for index, (day, radii_mm) in enumerate(scans.items()):
        ct = visit(radii_mm, np.multiply(SHIFT, index / 2))
        write_series(ct, folder / f"ct/{day}", f"2.25.{3 - index}", change=dated(day, index))
    (folder / "model.onnx").write_bytes(threshold_model())
    return folder, track(folder / "ct", folder / "out", model=folder / "model.onnx")


def rows_at(result, point):
    rows = [row for row in result.growth if math.dist([row[f"centre_{axis}_mm"] for axis in "xyz"], point) < 12]
    assert len({row["nodule"] for row in rows}) == 1
    return rows


def test_growth_doubling_and_nodules_that_come_and_go(tracked):
    _, result = tracked
    a, b, c = (rows_at(result, point) for point in (A, B, C))
    assert [[row["verdict"] for row in rows] for rows in (a, b, c)] == [["grown"] * 2, ["stable", "vanished"], ["new"]]
    assert [row["change_percent"] for row in (*a, b[0])] == pytest.approx([100, 300, 0], rel=0.1, abs=4)
    assert [row["doubling_days"] for row in a] == pytest.approx([365] * 2, rel=0.08)
    assert [(row["scan"], row["since"], row["days"]) for row in a] == [
        ("2.25.2", "2.25.3", 365),
        ("2.25.1", "2.25.3", 730),
    ]
    assert [rows[-1]["lung_rads"] for rows in (a, c)] == ["4B", "4B"]
    assert len(result.growth) == 5


def test_masks_and_tables_share_their_numbers_and_volumes(tracked):
    folder, result = tracked
    for row in (row for row in result.growth if row["volume_mm3"]):
        labels = read_volume(folder / f"out/{row['scan']}.nii.gz")
        assert (labels.voxels_zyx == row["nodule"]).sum() * labels.grid.voxel_mm3 == pytest.approx(row["volume_mm3"])
        if row["change_percent"] is not None:
            assert row["volume_mm3"] / row["earlier_volume_mm3"] == pytest.approx(
                1 + row["change_percent"] / 100, abs=0.02
            )
    assert len(read_table(folder / "out/growth.csv", ["nodule", "verdict"])) == 5


def test_each_scans_seg_and_sr_share_a_nodules_tracking_uid(tracked):
    folder, uids = tracked[0], {}
    for name in ("2.25.1", "2.25.2", "2.25.3"):
        for segment_tags in pydicom.dcmread(folder / f"out/{name}.seg.dcm").SegmentSequence:
            uids.setdefault(segment_tags.SegmentLabel, []).append(segment_tags.TrackingUID)
            assert segment_tags.TrackingUID.encode() in (folder / f"out/{name}.sr.dcm").read_bytes()
    assert sorted((len(own), len(set(own))) for own in uids.values()) == [(1, 1), (2, 1), (3, 1)]
    assert_valid_dicom(folder / "out", "2.25.1")


def test_the_report_has_a_curve_and_no_date(tracked):
    folder, _ = tracked
    page = (folder / "out/report.html").read_text()
    assert (page.count("<polyline"), page.count("Day 730: absent")) == (3, 2)
    assert not any(
        day in text for day in ("2024-12-31", "20241231") for text in (page, (folder / "out/growth.csv").read_text())
    )


def test_points_number_the_nodules_and_files_of_one_name_stay_apart(tracked, tmp_path):
    write_volume(visit({A: 4, B: 5}), tmp_path / "then/ct.nii")
    sitk.WriteImage(sitk.DICOMOrient(visit({A: 5, B: 4}, SHIFT).to_image(), "RAI"), tmp_path / "ct.nii")
    words = ["track", tmp_path / "ct.nii", tmp_path / "then/ct.nii", "--dates", *DATES[::-1], "-o", tmp_path / "out"]
    words += ["--point", *B, "--point", *C, "--point", *A, "--model", tracked[0] / "model.onnx"]
    lines = CliRunner().invoke(app, list(map(str, words))).stdout.splitlines()
    assert [line.split(",")[0] for line in lines[:2]] == ["nodule 1: shrunk", "nodule 3: grown"]
    assert "note: point 2: no nodule in the earliest scan" in lines
    assert np.unique(read_volume(tmp_path / "out/ct_2.nii.gz").voxels_zyx).tolist() == [0, 1, 3]
    (tmp_path / "ct.nii").rename(tmp_path / "ct_2.nii")
    segment(tmp_path / "ct_2.nii", np.add(A, SHIFT), tmp_path / "out", overwrite=True)
    assert not (tmp_path / "out/growth.csv").exists()


def compared(later, point=A):
    first = visit({A: 4, B: 5})
    timeline = Timeline(SEGMENTER.model, [first, later], [0, 365])
    return timeline.compare(timeline.follow(SEGMENTER.at(first, point), 0), 1)


def test_breathing_and_another_origin_do_not_lose_the_nodule():
    far = (300, -200, 900)
    assert (
        compared(visit({A: 4, B: 5}, np.add(far, SHIFT), grid=GRID.moved(np.array(far)), breath=0.15)).verdict
        == "stable"
    )


def test_thicker_slices_widen_the_interval():
    thin, thick = (
        compared(visit({A: 4, B: 5}, SHIFT, grid=grid)).change for grid in (GRID, Grid((88, 88, 23), (1, 1, 4)))
    )
    assert (thin.spread, thin.verdict) == (pytest.approx(1.25, abs=0.005), "stable")
    assert thick.spread > 1.3
    assert thick.verdict != "grown"


def test_a_nodule_beyond_the_later_scan_has_not_vanished():
    comparison = compared(visit({A: 4, B: 5}, grid=replace(GRID, size_xyz=(88, 88, 32))), B)
    assert (comparison.verdict, comparison.note) == ("cannot tell", "its place is not in this scan")


@pytest.mark.parametrize(
    ("ratio", "spread", "verdict"),
    [
        (1.26, 1.25, "grown"),
        (1.24, 1.25, "stable"),
        (0.79, 1.25, "shrunk"),
        (1.3, 1.5, "cannot tell"),
        (1, 2, "cannot tell"),
    ],
)
def test_verdicts(ratio, spread, verdict):
    change = Change(ratio, spread, 100)
    assert (change.verdict, change.doubling_days is not None) == (verdict, verdict in ("grown", "shrunk"))


def test_refusals_name_their_cause_and_write_nothing(tracked, tmp_path):
    first, second = (tracked[0] / f"ct/{day}" for day in ("20230101", "20240101"))
    write_series(read_volume(second), tmp_path / "other", patient="P2", change=dated("20240101", 1))
    write_volume(visit({A: 4}, patient=1), stranger := tmp_path / "stranger.nii")
    for scans, keywords, message in (
        ([first], {}, "2 to 12 scans"),
        ([first, tmp_path / "other"], {}, "different patient IDs"),
        ([first, stranger], {}, "stranger.nii has no date"),
        ([first, first], {}, "two scans are of 2023-01-01"),
        ([first, second], {"dates": DATES[:1]}, "one for each scan"),
        ([first, second], {"dates": ["03/04/2023", "2024-02-30"]}, "03/04/2023 is no date"),
        ([first, stranger], {"dates": DATES}, "could not be registered"),
        ([first, second], {"points": C, "model": tracked[0] / "model.onnx"}, "no point lies on a nodule"),
    ):
        with pytest.raises(AlkunetError, match=message):
            track(scans, tmp_path / "out", **keywords)
        assert not (tmp_path / "out").exists()
