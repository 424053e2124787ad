"""What `segment` reads and writes."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import read_volume, write_volume
from nnunetv2_alkunet.nodules.card import digest
from tests.imaging.dicom_files import write_series
from tests.segmenting.scenes import FIRST, GRID, NOWHERE, SECOND, ball, ball_mm3, scene, threshold_model, two_balls

HEADER = "seriesuid,coordX,coordY,coordZ\n"
FIRST_MM3, SECOND_MM3 = (pytest.approx(ball_mm3(radius), rel=0.05) for radius in (5.5, 8))


def volumes(result):
    return [row["volume_mm3"] for row in result.rows]


def test_labels_and_table_agree_and_every_click_is_accounted_for(run, scan_file, out):
    run(scan_file, [SECOND, NOWHERE, FIRST, np.add(SECOND, 3)])
    labels, rows = read_volume(out / "chest.nii.gz"), read_table(out / "nodules.csv", ["scan"])
    assert list(rows[0])[:7] == [
        *("scan", "nodule", "volume_mm3", "volume_low_mm3", "volume_high_mm3", "long_axis_mm", "short_axis_mm")
    ]
    assert [(row["nodule"], row["status"], row["points"]) for row in rows] == [
        ("1", "nodule", "1|4"),
        ("", "no nodule", "2"),
        ("2", "nodule", "3"),
    ]
    assert labels.grid.matches(GRID)
    for row, expected_mm3 in ((rows[0], SECOND_MM3), (rows[2], FIRST_MM3)):
        volume_mm3 = np.sum(labels.voxels_zyx == int(row["nodule"])) * GRID.voxel_mm3
        assert volume_mm3 == expected_mm3
        figures = [float(row[f"volume{end}_mm3"]) for end in ("", "_low", "_high")]
        assert figures == pytest.approx([volume_mm3, volume_mm3 / 2, volume_mm3 * 2], abs=0.06)
    assert rows[1]["volume_mm3"] == ""
    assert (out / "report.html").read_text("utf-8").count("<figure><img") == 4 + 3 + 4


def test_no_nodule_anywhere_still_gives_every_output(run, scan_file, out):
    run(scan_file, NOWHERE)
    assert not read_volume(out / "chest.nii.gz").voxels_zyx.any()
    assert "no nodule" in (out / "report.html").read_text("utf-8")


@pytest.mark.parametrize("ending", [".nii", ".mha", ".mhd", ".nrrd"])
def test_each_format_gives_the_same_row(run, scan_file, tmp_path, ending):
    write_volume(two_balls(), tmp_path / f"chest{ending}")
    assert run(tmp_path / f"chest{ending}", FIRST).rows == run(scan_file, FIRST, overwrite=True).rows


def test_each_way_of_giving_a_point_means_the_same_place(run, scan_file, tmp_path):
    ras = [-FIRST[0], -FIRST[1], FIRST[2]]
    points = [{"position": ras}, {"position": [0, 0, 0], "positionStatus": "undefined"}]
    files = {
        "a.mrk.json": json.dumps(
            {"markups": [{"type": "Fiducial", "coordinateSystem": "RAS", "controlPoints": points}]}
        ),
        "old.fcsv": "# CoordinateSystem = 0\nF_0,-30,-40,-80,0,0,0,1,1,1,0,F-1,,\n",
        "new.fcsv": '# CoordinateSystem = LPS\r\n1,30,40,-80,0,0,0,1,1,1,0,"a, b",,\r\n',
        "plain.csv": HEADER + "chest,30,40,-80\n",
        "excel.csv": "\ufeffMy points\r\nSeries UID;CoordX;CoordY;CoordZ;p\r\nchest;30,0;40,0;-80,0;0,9\r\n;;;;\r\n",
    }
    ways = [(ras, "ras"), (GRID.to_index_xyz(FIRST), "voxel")]
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
        ways.append((tmp_path / name, None))
    for given, coordinates in ways:
        (row,) = run(scan_file, given, coordinates=coordinates, overwrite=True).rows
        assert (row["click_x_mm"], row["click_y_mm"], row["click_z_mm"], row["volume_mm3"]) == (*FIRST, FIRST_MM3)


def test_a_table_serves_a_folder_of_scans_with_the_output_inside_it(run, scan_file, tmp_path):
    folder = scan_file.parent
    write_volume(two_balls(), folder / "subset1/1.2.3.mhd")
    (tmp_path / "points.csv").write_text(HEADER + "chest,30,40,-80\nabsent,0,0,0\n1.2.3,62,62,-60\n")
    for _ in range(2):
        result = run(folder, tmp_path / "points.csv", output=folder / "out", overwrite=True)
        assert [(row["scan"], row["nodule"]) for row in result.rows] == [("chest", 1), ("1.2.3", 1)]
    assert volumes(result) == [FIRST_MM3, SECOND_MM3]
    assert "1 seriesuid that match no scan here, such as absent" in result.summary()
    assert (folder / "out/1.2.3.nii.gz").is_file()


def test_letter_case_and_the_encoding_of_accents_do_not_part_a_name_from_its_file(run, tmp_path):
    write_volume(two_balls(), tmp_path / "Zoe\u0308.nrrd")
    (tmp_path / "points.csv").write_text(HEADER + "Zo\u00eb,30,40,-80\nZO\u00cb,62,62,-60\n", "utf-8")
    assert volumes(run(tmp_path / "Zoe\u0308.nrrd", tmp_path / "points.csv")) == [FIRST_MM3, SECOND_MM3]


def test_thick_slices_are_named_and_get_no_interval_beyond_the_calibration(run, tmp_path, out):
    write_series(two_balls(), tmp_path / "dicom", change=lambda _, tags: setattr(tags, "SliceThickness", 4))
    result = run(tmp_path / "dicom", FIRST)
    (row,) = result.rows
    assert (row["slice_mm"], row["volume_low_mm3"], row["volume_high_mm3"]) == (4, None, None)
    assert "over 2.5 mm thick" in row["note"]
    assert "in 4 mm slices" in result.summary()


@pytest.mark.parametrize(("radius_mm", "cause"), [(12, "larger than any nodule"), (17, "it is a mass")])
def test_what_is_larger_than_the_calibration_gets_no_interval(run, scan_file, radius_mm, cause):
    write_volume(scene(ball(GRID, (45, 50, -70), radius_mm)), scan_file)
    (row,) = run(scan_file, (45, 50, -70)).rows
    assert (row["volume_mm3"], row["volume_low_mm3"]) == (pytest.approx(ball_mm3(radius_mm), rel=0.05), None)
    assert cause in row["note"]


def test_a_nodule_at_the_scans_edge_is_marked(run, tmp_path):
    write_volume(two_balls().read(np.s_[0:15, 0:80, 0:90]), tmp_path / "cut.nrrd")
    (row,) = run(tmp_path / "cut.nrrd", FIRST).rows
    assert "scan's edge" in row["note"]
    assert row["volume_low_mm3"] is None


@pytest.mark.parametrize(
    ("trained_on", "lists_all", "answer"),
    [
        (["p1"], [], "yes"),
        (["2.25.1"], [], "yes"),
        (["P2"], ["dicom_patients"], "no"),
        (["P2"], [], None),
        (None, [], None),
    ],
)
def test_a_scan_that_the_model_was_trained_on_is_marked(run, tmp_path, model_file, out, trained_on, lists_all, answer):
    write_series(two_balls(), tmp_path / "dicom")
    model_file.write_bytes(
        threshold_model(trained_on=trained_on and list(map(digest, trained_on)), lists_all=lists_all)
    )
    assert run(tmp_path / "dicom", NOWHERE).rows[0]["in_training"] == answer
    assert ("was trained on this" in (out / "report.html").read_text("utf-8")) == (answer == "yes")


def test_names_stay_text(run, tmp_path, model_file, out):
    name = "=1+1 <b>ü"
    write_volume(two_balls(), tmp_path / f"{name}.nrrd")
    model_file.write_bytes(threshold_model(name="<script>"))
    run(tmp_path / f"{name}.nrrd", FIRST)
    assert f"\n'{name}," in (out / "nodules.csv").read_text("utf-8")
    page = (out / "report.html").read_text("utf-8")
    assert "&lt;b&gt;ü" in page
    assert "<b>" not in page
    assert "<script>" not in page


@pytest.mark.parametrize("between", [[], ["--point"]])
def test_the_command_takes_several_points(scan_file, model_file, out, between):
    words = ["segment", "--point", *FIRST, *between, *NOWHERE, scan_file, "-o", out, "--model", model_file]
    printed = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output
    assert float(printed.removeprefix("nodule 1:").split()[0]) == FIRST_MM3
    assert "point 2: no nodule" in printed


def test_the_command_imports_no_torch(scan_file, out):
    code = "import sys; sys.modules['torch'] = None; from nnunetv2_alkunet.cli.main import main; main()"
    subprocess.run(
        [sys.executable, "-c", code, "segment", scan_file, "--point", *map(str, FIRST), "-o", out], check=True
    )
    assert read_table(out / "nodules.csv", ["status"])[0]["status"] == "nodule"


def test_onnx_runtime_loads_with_its_telemetry_off(scan_file, out, tmp_path):
    """With it on, ONNX Runtime puts an identifier and a queue of events into the home folder."""
    script = f"""
import os, sys
def audit(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime") and not os.environ.get("ORT_DISABLE_TELEMETRY"):
        os._exit(7)
sys.addaudithook(audit)
from nnunetv2_alkunet import segment
segment({str(scan_file)!r}, {FIRST}, {str(out)!r})
assert "onnxruntime" in sys.modules
"""
    (tmp_path / "home").mkdir()
    subprocess.run([sys.executable, "-c", script], env={"HOME": str(tmp_path / "home")}, check=True)
    assert not list((tmp_path / "home").iterdir())


def test_other_columns_of_the_points_pass_through_as_text(run, scan_file, tmp_path, out):
    lines = [
        "Lesion,seriesuid,coordX,coordY,coordZ,Note",
        "Löb A,chest,30,40,-80,=1+1",
        "B,chest,62,30,-85,",
        "A2,chest,31,40,-80,=1+1",
    ]
    (tmp_path / "points.csv").write_bytes("\r\n".join(lines).encode("cp1252"))
    run(scan_file, tmp_path / "points.csv")
    rows = read_table(out / "nodules.csv", ["scan"])
    assert [(row["lesion"], row["input_note"], row["note"]) for row in rows] == [
        ("Löb A|A2", "=1+1", ""),
        ("B", "", ""),
    ]
    assert ",'=1+1" in (out / "nodules.csv").read_text("utf-8")
