"""Further clicks, in or out: in memory, on the command line and in tables."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from nnunetv2_alkunet import AlkunetError, Segmenter
from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import read_volume
from tests.segmenting.scenes import FIRST, GRID, NOWHERE, SECOND, ball, scene, threshold_model, two_balls

SEGMENTER, SCAN = Segmenter(threshold_model(3)), two_balls()
BESIDE, WITHIN = (37.0, 40.0, -80.0), (34.0, 40.0, -80.0)


def holds(nodule, point):
    return nodule.mask.grid.contains(point) and bool(nodule.mask.voxels_zyx[nodule.mask.grid.voxel_at(point)])


@given(st.tuples(*[st.floats(-9, 9)] * 3), st.booleans())
def test_a_correction_always_holds_at_its_own_voxel(offset_mm, is_in):
    point = np.add(FIRST, offset_mm)
    assert holds(SEGMENTER.at(SCAN, FIRST, **{"include" if is_in else "exclude": [point]}), point) == is_in


def test_a_part_that_is_included_joins_whole_even_from_beyond_the_view():
    far = np.add(FIRST, (24, 0, 0))
    scan = scene(ball(GRID, FIRST, 5), ball(GRID, far, 5))
    alone, both = (SEGMENTER.at(scan, FIRST, include=each).measurements.volume_mm3 for each in ([], far))
    assert both == pytest.approx(2 * alone, rel=0.1)


def test_whoever_corrects_has_decided_that_it_is_there():
    doubtful = Segmenter(threshold_model(-6))
    assert doubtful.at(SCAN, FIRST) is None
    assert doubtful.at(SCAN, FIRST, include=[FIRST]).confidence < 0.01
    assert holds(SEGMENTER.at(SCAN, NOWHERE, include=[NOWHERE]), NOWHERE)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"include": [BESIDE], "exclude": [BESIDE]}, "both included and excluded"),
        ({"include": [(900, 0, 0)]}, "outside the scan"),
        ({"exclude": [(1, 2)]}, "points to exclude"),
        ({"include": [BESIDE] * 51}, "over 50 corrections"),
    ],
)
def test_bad_corrections_are_refused(keywords, message):
    with pytest.raises(AlkunetError, match=message):
        SEGMENTER.at(SCAN, FIRST, **keywords)


def labels_in(folder):
    labels = read_volume(folder / "chest.nii.gz")
    return [int(labels.voxels_zyx[labels.grid.voxel_at(point)]) for point in (SECOND, FIRST, BESIDE, WITHIN)]


def test_on_the_command_line_each_corrects_the_point_before_it(scan_file, model_file, out):
    words = ["--point", *SECOND, "--point", *FIRST, "--include", *BESIDE, "--exclude", *WITHIN, "--model", model_file]
    result = CliRunner().invoke(app, list(map(str, ["segment", scan_file, *words, "-o", out])))
    assert (result.exit_code, labels_in(out)) == (0, [1, 2, 2, 0])
    assert [row["include_xyz"] for row in read_table(out / "nodules.csv", ["scan"])] == ["", "37.0 40.0 -80.0"]
    result = CliRunner().invoke(app, list(map(str, ["segment", scan_file, "--include", *BESIDE, "-o", out])))
    assert "corrects the --point before it" in str(result.exception)


def test_the_function_takes_one_points_corrections_as_they_are(run, scan_file, out):
    run(scan_file, FIRST, include=BESIDE, exclude=[WITHIN])
    assert labels_in(out) == [0, 1, 1, 0]


@pytest.mark.parametrize("cell", ["-37 -40 -80", "-37, -40, -80 | -37 -41 -80", "-37,0 -40,0 −80,0", "'-37 -40 -80"])
def test_a_table_has_them_in_two_columns_in_its_own_coordinates(run, scan_file, out, tmp_path, cell):
    table = tmp_path / "points.csv"
    table.write_text(
        f'seriesuid,coordX,coordY,coordZ,Include XYZ,exclude_xyz\nchest,-30,-40,-80,"{cell}",-34 -40 -80\n', "utf-8"
    )
    run(scan_file, table, coordinates="ras")
    assert labels_in(out) == [0, 1, 1, 0]


def test_a_cell_that_is_no_point_is_refused_before_anything_is_written(run, scan_file, out, tmp_path):
    (tmp_path / "points.csv").write_text("seriesuid,coordX,coordY,coordZ,include_xyz\nchest,30,40,-80,37 40\n")
    with pytest.raises(AlkunetError, match="'37 40' in the column include_xyz"):
        run(scan_file, tmp_path / "points.csv")
    assert not out.exists()
