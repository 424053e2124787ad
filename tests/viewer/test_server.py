"""The viewer's guards, its journal and its edits, without a browser."""

import json
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import SimpleITK as sitk

from benchmarks.browser import running
from nnunetv2_alkunet import AlkunetError, Segmenter, segment
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import Volume, open_scan, read_volume, write_volume
from nnunetv2_alkunet.imaging.upright import Upright
from nnunetv2_alkunet.nodules.intervals import VolumeIntervals
from nnunetv2_alkunet.viewer.review import ConflictError
from nnunetv2_alkunet.viewer.worklist import Worklist
from tests.segmenting.scenes import FIRST, GRID, NOWHERE, SECOND, threshold_model, two_balls

MODEL = threshold_model(3, intervals=VolumeIntervals([100.0], [0.5], [2.0], [10, 5000], 2.5))
SEGMENTER = Segmenter(MODEL)


def segmented(folder):
    write_volume(two_balls(), folder / "chest.nii")
    (folder / "model.onnx").write_bytes(MODEL)
    (folder / "points.csv").write_text(
        "seriesuid,coordX,coordY,coordZ,reader\nchest,30,40,-80,R1\nchest,62,62,-60,R2\n"
    )
    segment(folder / "chest.nii", folder / "points.csv", folder / "out", model=folder / "model.onnx")
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = segmented(tmp_path_factory.mktemp("served"))
    with running(folder / "chest.nii", "-o", folder / "out") as process:
        process.folder = folder
        yield process


def get(server, path, body=None, **headers):
    address = urlsplit(server.address)
    connection = HTTPConnection(address.netloc)
    connection.request("POST" if body else "GET", path if path.startswith("/") else address.path + path, body, headers)
    return connection.getresponse()


def test_it_listens_on_the_loopback_only(server):
    listening = [each for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listening] == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("scans", {}, 200),
        ("scans", {"Host": "localhost:9999", "Origin": "http://localhost:9999"}, 200),  # through a tunnel
        ("/", {}, 403),
        ("/wrong/scans", {}, 403),
        ("/%C3%A9/scans", {}, 403),
        ("scans", {"Host": "example.invalid"}, 403),
        ("scans", {"Origin": "http://example.invalid"}, 403),
        ("scans", {"Origin": "http://127.0.0.1:1"}, 403),
        ("../server.py", {}, 404),
        ("%2e%2e%2fserver.py", {}, 404),
        ("scans/1/about", {}, 400),
        ("scans/0/plane?axis=2&index=-1", {}, 422),
        ("scans/0/plane?axis=2&index=1&slab=nan", {}, 422),
    ],
)
def test_it_answers_only_its_own_page_about_its_own_scans(server, path, headers, status):
    response = get(server, path, **headers)
    assert (response.status, response.getheader("Cache-Control")) == (status, "no-store")


@pytest.mark.parametrize(
    "action",
    [
        {"kind": "click", "at": [1e9, 0, 0]},
        {"kind": "click", "at": "x"},
        {"kind": "accept", "number": 7},
        {"kind": "erase", "path": [[1, 1, 1]], "axis": 2, "radius": 1},
        {"kind": "paint", "path": [[1, 1, 1]], "axis": 2, "radius": 1e9},
        {"kind": "fly", "number": 1},
    ],
)
def test_a_senseless_step_changes_nothing(server, action):
    assert get(server, "scans/0/act", json.dumps(action | {"revision": 0, "tab": "a"})).status in (400, 422)
    assert json.load(get(server, "scans/0/state"))["revision"] == 0


def test_a_second_viewer_keeps_out_of_the_folder(server):
    worklist = Worklist(server.folder / "chest.nii", server.folder / "out", SEGMENTER)
    with pytest.raises(AlkunetError, match="Another viewer"), worklist.claimed():
        pass


def opened(folder, segmenter=SEGMENTER):
    review = Worklist(folder / "chest.nii", folder / "out", segmenter).review(0)
    while review.busy:
        time.sleep(0.01)
    return review


def act(review, kind, point=FIRST, **entries):
    at = GRID.to_index_xyz(point).tolist()
    usual = {"tab": "a", "revision": review.journal.revision, "at": at, "path": [at], "axis": 2, "radius": 3}
    return review.act({"kind": kind, **usual, **entries})


def volumes(review):
    return [round(each["volume_mm3"]) for each in review.state()["findings"]]


def test_accepting_changes_nothing_in_a_row_but_its_review(tmp_path):
    table = segmented(tmp_path) / "out/nodules.csv"
    before, review = read_table(table, ["scan"]), opened(tmp_path)
    act(review, "accept", number=2)
    act(review, "save")
    assert read_table(table, ["scan"]) == [before[0], before[1] | {"review": "accepted"}]
    assert not list((tmp_path / "out").glob("superseded*"))


def test_another_models_row_keeps_its_name_and_interval_until_it_is_edited(tmp_path):
    table = segmented(tmp_path) / "out/nodules.csv"
    before, review = read_table(table, ["scan"]), opened(tmp_path, Segmenter(threshold_model(name="other")))
    act(review, "include", SECOND, number=2)
    act(review, "save")
    first, second = read_table(table, ["scan"])
    assert (first, second["model"], second["volume_low_mm3"], second["reader"]) == (before[0], "other", "", "R2")


def test_a_tab_that_is_behind_is_refused(tmp_path):
    review = opened(segmented(tmp_path))
    act(review, "reject", number=1)
    with pytest.raises(ConflictError):
        act(review, "accept", number=1, tab="b", revision=0)
    assert review.state()["findings"][0]["review"] == "rejected"


def test_a_stroke_outlasts_clicks_takes_from_a_neighbour_and_ends_the_interval(tmp_path):
    review = opened(segmented(tmp_path))
    before = volumes(review)
    act(review, "paint", SECOND, number=1)
    act(review, "include", FIRST, number=1)
    after = volumes(review)
    assert after[0] - before[0] == pytest.approx(before[1] - after[1], abs=1) == pytest.approx(42, abs=5)
    assert [(each["review"], each["volume_low_mm3"]) for each in review.state()["findings"]] == [("edited", None)] * 2
    act(review, "undo")
    act(review, "undo")
    assert volumes(review) == before


def test_a_click_on_a_known_nodule_accepts_it_and_one_on_lung_takes_insisting(tmp_path):
    review = opened(segmented(tmp_path))
    assert act(review, "click", SECOND) == 2
    with pytest.raises(AlkunetError, match="no nodule here"):
        act(review, "click", NOWHERE)
    assert act(review, "click", NOWHERE, insists=True) == 3


def test_a_line_that_was_cut_loses_only_itself(tmp_path):
    review = opened(segmented(tmp_path))
    act(review, "reject", number=1)
    act(review, "reject", number=2)
    review.journal.file.write_bytes(review.journal.file.read_bytes()[:-30])
    act(opened(tmp_path), "accept", number=2)
    assert [each["review"] for each in opened(tmp_path).state()["findings"]] == ["rejected", "accepted"]


def test_a_mask_that_was_edited_elsewhere_opens_and_nothing_is_lost(tmp_path):
    act(opened(segmented(tmp_path)), "reject", number=1)
    labels = read_volume(tmp_path / "out/chest.nii.gz")
    labels.voxels_zyx[27:] = 0
    write_volume(labels, tmp_path / "out/chest.nii.gz")
    review = opened(tmp_path)
    assert [each["review"] for each in review.state()["findings"]] == ["", "edited"]
    assert "unsaved review. That is kept in" in review.notices[0]
    act(review, "save")
    assert np.array_equal(read_volume(tmp_path / "out/chest.seg.nrrd").voxels_zyx, labels.voxels_zyx)


def test_a_mask_that_was_moved_elsewhere_is_edited_though_its_volume_is_the_same(tmp_path):
    labels = read_volume(segmented(tmp_path) / "out/chest.nii.gz")
    labels.voxels_zyx[20:] = np.roll(labels.voxels_zyx[20:], 1, axis=2)
    write_volume(labels, tmp_path / "out/chest.nii.gz")
    findings = opened(tmp_path).state()["findings"]
    assert [(each["review"], each["volume_low_mm3"] is None) for each in findings] == [("", False), ("edited", True)]


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "PSL", "IRP"])
def test_any_order_of_storage_is_shown_upright(orientation):
    ct = Volume(np.arange(24, dtype=np.int16).reshape(2, 3, 4), GRID.part(np.s_[0:2, 0:3, 0:4]))
    stored = open_scan(sitk.DICOMOrient(ct.to_image(), orientation))
    upright, box = Upright(stored.grid), np.s_[1:2, 0:2, 1:4]
    assert upright.grid.matches(ct.grid)
    assert np.array_equal(upright.turned(stored.voxels_zyx[upright.stored_box(box)]), ct.voxels_zyx[box])
    assert upright.box_of(upright.stored_box(box)) == box
