"""The masks and point lists of `odd_inputs.py`, on real nodules."""

import numpy as np
import pytest
from typer.testing import CliRunner

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import read_volume
from nnunetv2_alkunet.workflows.segment import segment
from tests.imaging.mask_files import dice

pytestmark = pytest.mark.usefixtures("raw")


def alkunet(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_each_odd_mask_converts_and_scores_as_the_clean_one(odd_inputs, raw, tmp_path):
    def crops(case):
        alkunet("convert", "pairs", case / "scans", case / "masks", "-d", 1, "--overwrite")
        files = [file for kind in ("images", "labels") for file in raw.glob(f"Dataset001_Nodules/{kind}Tr/*")]
        return list(map(read_volume, files))

    def require_alike(ours, theirs):
        """DICOM and NIfTI round a scan's place differently, which can tip an interpolated HU."""
        for crop, clean_crop, steps in zip(ours, theirs, (1, 0), strict=True):
            assert crop.grid.matches(clean_crop.grid)
            np.testing.assert_allclose(crop.voxels_zyx, clean_crop.voxels_zyx, rtol=0, atol=steps)

    def label_1(case, labels):
        file = tmp_path / "scores.json"
        alkunet("evaluate", case.parent / "clean/masks", case / "masks", "--labels", labels, "-o", file)
        return read_json(file)["mean"]["1"]

    for folder, _ in odd_inputs:
        cases, clean = sorted(folder.glob("mask_*")), (crops(folder / "clean"), label_1(folder / "clean", "1"))
        assert len(cases) >= 5
        assert (len(clean[0]), clean[1]["Dice"]) == (2, 1)
        for case in cases:
            if case.name != "mask_with_scaled_labels":
                require_alike(crops(case), clean[0])
                assert label_1(case, "1") == clean[1], case.name
        # This one also has a label 2, in a corner below the nodule.
        case = folder / "mask_with_scaled_labels"
        require_alike(crops(case)[1::2], clean[0])
        assert label_1(case, "1,2") == clean[1]
        with pytest.raises(AlkunetError, match="holds 2, and the labels are 0, 1"):
            label_1(case, "1")


def test_each_odd_point_list_gives_the_clean_nodule(odd_inputs, tmp_path):
    for number, (folder, point) in enumerate(odd_inputs):
        (clean,) = segment(folder / "clean/scan", point, tmp_path / f"clean{number}").rows
        assert clean["status"] == "nodule"
        files = list(folder.glob("markups_*/*.mrk.json"))
        assert files
        for file in files:
            out = tmp_path / f"{file.parent.name}{number}"
            alkunet("segment", folder / "clean/scan", "--points", file, "-o", out)
            (row,) = read_table(out / "nodules.csv", ["volume_mm3"])
            assert float(row["volume_mm3"]) == clean["volume_mm3"]
            (name,) = [each.name for each in out.glob("*.nii.gz")]
            assert dice(tmp_path / f"clean{number}" / name, out / name) == 1
