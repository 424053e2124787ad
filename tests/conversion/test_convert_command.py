import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import AIR_HU, read_volume
from tests.conversion.helpers import FIRST, download


def run(*words):
    return CliRunner().invoke(app, ["convert", *map(str, words)], catch_exceptions=False)


def recorded(raw):
    (file,) = raw.glob("*/dataset.json")
    return json.loads(file.read_text())["conversion"]


@pytest.mark.parametrize("options", ["luna16 --size 48", "luna16 --whole-scans", "lidc --size 48"])
def test_lungs_are_found_without_masks(luna, raw, tmp_path, options):
    kind, *words = options.split()
    scans = luna if kind == "luna16" else download(luna, tmp_path / "lidc", range(len(list(luna.glob("sub*/*.mhd")))))
    result = run(kind, scans, "--xml", luna / "xml", "-d", 16, "--lung-masks", "auto", "--workers", 1, *words)
    assert result.exit_code == 0
    assert recorded(raw)["lung_masks"] is True
    rows = read_table(next(raw.glob("*/cases.csv")), ["case"])
    assert all(int(row["blanked_voxels"]) < 0.1 * int(row["nodule_voxels"]) for row in rows)
    assert all((read_volume(file).voxels_zyx == AIR_HU).any() for file in raw.glob("*/imagesTr/*"))


def test_the_options_reach_the_dataset(luna, raw):
    options = "--size 16 --spacing 1.5 --min-readers 2 --consensus 0.75 --keep-neighbours --lung-masks"
    result = run("luna16", luna, "--xml", luna / "xml", "-d", 16, *options.split(), luna / "seg-lungs-LUNA16")
    assert result.exit_code == 0
    assert "nnUNetv2_plan_and_preprocess -d 16" in result.output
    assert recorded(raw) == {
        "format_version": 1,
        "source": "luna16",
        "whole_scans": False,
        "size": 16,
        "spacing_mm": 1.5,
        "keep_neighbours": True,
        "lung_masks": True,
        "min_readers": 2,
        "consensus": 0.75,
    }


def test_a_bad_scan_is_listed_and_the_exit_code_is_not_zero(luna, raw):
    (luna / "xml/000.xml").unlink()
    result = run("luna16", luna, "--xml", luna / "xml", "-d", 1, "--whole-scans")
    assert result.exit_code == 1
    assert f"has no XML for series {FIRST}" in result.output
    assert recorded(raw)["whole_scans"] is True


@pytest.mark.parametrize("module", ["dataset_conversion", "nnunetv2_alkunet.imaging"])
def test_converting_imports_no_torch(module):
    check = f"import sys, {module}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
