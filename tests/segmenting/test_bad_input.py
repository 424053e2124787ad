"""Each refusal names its cause, and loses nothing."""

import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.formats.points import MOST_POINTS_A_SCAN
from nnunetv2_alkunet.imaging import Volume, write_volume
from tests.imaging.dicom_files import write_series
from tests.segmenting.scenes import FIRST, GRID, threshold_model, two_balls

HEADER = "seriesuid,coordX,coordY,coordZ\n"


@pytest.fixture
def refused(run, out):
    def check(message, *arguments, **keywords):
        with pytest.raises(AlkunetError, match=message):
            run(*arguments, **keywords)
        assert not out.exists()

    return check


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([FIRST, (30, 40, 500)], r"point 2 .* x 10.0 to 81.2, y 20.0 to 83.2, z -100.0 to -41.5 mm.* Neither RAS"),
        ((-30, -40, -80), "As RAS coordinates it would fit.*--coordinates ras"),
        ((25, 25, 13), "--coordinates voxel"),
        ((30, 40), "three finite numbers"),
        ((30, np.nan, -80), "three finite numbers"),
        ([], "three finite numbers"),
        ([FIRST] * (MOST_POINTS_A_SCAN + 1), "5000 at most"),
    ],
)
def test_bad_points(refused, scan_file, points, message):
    refused(message, scan_file, points)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", HEADER, "no row under its header"),
        ("a.csv", "x,y,z\n1,2,3\n", "no column named seriesuid"),
        ("a.csv", HEADER + "other,30,40,-80\n", "no seriesuid in the table, such as other.*\n  chest"),
        ("a.csv", HEADER + "chest,30,forty,-80\n", "'forty'"),
        ("a.csv", HEADER + ",30,40,-80\n", "has no seriesuid"),
        ("a.mrk.json", "[]", "no point list"),
        ("a.fcsv", "1,30,40,-80\n", "no point list"),
        ("a.fcsv", "# CoordinateSystem = RAS\n1,-30,-40,-80\n", "says that its points are RAS"),
    ],
)
def test_bad_point_files(refused, scan_file, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    refused(message, scan_file, tmp_path / name, coordinates="lps")


@pytest.mark.parametrize("change", [lambda hu: hu + 1024, lambda hu: (hu + 1000) / 1400, lambda hu: hu / 400])
def test_an_image_that_is_not_in_hu(refused, scan_file, change):
    write_volume(Volume(change(two_balls().voxels_zyx.astype(np.float32)), GRID), scan_file)
    refused("not in Hounsfield units", scan_file, FIRST)


def test_several_series_need_a_choice(refused, run, tmp_path):
    for uid in ("2.25.1", "2.25.2"):
        write_series(two_balls(), tmp_path / "dicom", uid)
    refused(r"2 scans.*--series:\n  2.25.1 \(40 slices\).*\n  2.25.2 ", tmp_path / "dicom", FIRST)
    refused("holds no scan 2.25.3", tmp_path / "dicom", FIRST, series="2.25.3")
    assert run(tmp_path / "dicom", FIRST, series="2.25.2").rows[0]["scan"] == "2.25.2"


def test_two_files_of_one_name_need_a_choice(refused, scan_file):
    write_volume(two_balls(), scan_file.parent / "masks/chest.mha")
    refused("2 scans go by chest", scan_file.parent, FIRST, series="chest")


def with_metadata(**entries):
    model = onnx.load_from_string(threshold_model())
    onnx.helper.set_model_props(model, entries)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (threshold_model(normalization=["ZScoreNormalization"]), "not one CT in HU"),
        (threshold_model()[:100], "no ONNX model"),
        (with_metadata(), "no card"),
        (with_metadata(alkunet=json.dumps({"format_version": 99})), "Upgrade"),
    ],
    ids=["z-score", "cut", "foreign", "later"],
)
def test_bad_models(refused, scan_file, model_file, content, message):
    model_file.write_bytes(content)
    refused(message, scan_file, FIRST)


def test_earlier_outputs_are_replaced_only_on_request_and_inputs_never(run, scan_file, tmp_path):
    before = scan_file.read_bytes()
    with pytest.raises(AlkunetError, match="is an input"):
        run(scan_file, FIRST, output=scan_file.parent, overwrite=True)
    (tmp_path / "nodules.csv").write_text(HEADER + "chest,30,40,-80\n")
    with pytest.raises(AlkunetError, match="is an input"):
        run(scan_file, tmp_path / "nodules.csv", output=tmp_path, overwrite=True)
    run(scan_file, FIRST)
    with pytest.raises(AlkunetError, match="--overwrite"):
        run(scan_file, FIRST)
    assert scan_file.read_bytes() == before


def test_one_damaged_scan_does_not_cost_the_others_results(scan_file, model_file, tmp_path, out):
    scan_file.with_name("cut.nii.gz").write_bytes(scan_file.read_bytes()[:2000])
    (tmp_path / "points.csv").write_text(HEADER + "cut,30,40,-80\nchest,30,40,-80\n")
    words = ["segment", scan_file.parent, "--points", tmp_path / "points.csv", "-o", out, "--model", model_file]
    with pytest.raises(AlkunetError, match=r"cut\.nii\.gz cannot be read"):
        CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    _, failed, found = (out / "nodules.csv").read_text().splitlines()
    assert ",failed," in failed
    assert ",nodule," in found
    assert sorted(file.name for file in out.glob("*.nii.gz")) == ["chest.nii.gz"]


@pytest.mark.parametrize("words", [["--point"], ["--point", "1", "2"], ["--point", "1,2,3"], ["--point=1"]])
def test_the_command_wants_whole_points(scan_file, out, words):
    with pytest.raises(AlkunetError, match=r"--point|three"):
        CliRunner().invoke(app, ["segment", str(scan_file), "-o", str(out), *words], catch_exceptions=False)
