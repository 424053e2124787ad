import json

import numpy as np
import pytest
from typer.testing import CliRunner

from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation import batch
from nnunetv2_alkunet.evaluation.score_table import read_scores
from tests.evaluation.masks import ball, write_json, write_masks


def alkunet(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.fixture
def labels(tmp_path):
    write_json(tmp_path / "dataset.json", {"labels": {"background": 0, "[bold]nodule": 1}})
    write_json(tmp_path / "splits_final.json", [{"train": ["c"], "val": ["=1+1", "b"]}, {"train": ["b"], "val": ["c"]}])
    return write_masks(tmp_path / "labelsTr", {"=1+1": ball(4), "b": ball(5), "c": ball(6)})


def test_a_validation_folder_is_scored_on_its_fold(labels, tmp_path):
    folder = write_masks(tmp_path / "model/fold_0/validation", {"=1+1": ball(4), "b": ball(5) * 0})
    output = alkunet("evaluate", labels, folder)
    assert "[bold]nodule" in output
    assert "0.00 (1 undefined)" in output
    assert json.loads((folder / "summary.json").read_text())["foreground_mean"]["PPV"] == 0.5
    assert (folder / "summary_cases.csv").read_text().splitlines()[1].startswith("'=1+1,1,1.0,")
    rows = read_scores(folder / "summary_cases.csv")
    np.testing.assert_equal(
        [(row["case"], row["SEN"], row["HD95_mm"]) for row in rows], [("=1+1", 1, 0), ("b", 0, np.nan)]
    )

    (folder / "b.nii.gz").unlink()
    with pytest.raises(AlkunetError, match="no prediction for 1 of 2 cases: b"):
        alkunet("evaluate", labels, folder)


def test_folds_and_labels_by_option(labels, tmp_path):
    folder = write_masks(tmp_path / "predicted", {"c": ball(6)}, ".nrrd")
    alkunet("evaluate", labels, folder, "--folds", "1", "--labels", "1,2", "-o", tmp_path / "new/out.json")
    np.testing.assert_equal([row["Dice"] for row in read_scores(tmp_path / "new/out_cases.csv")], [1, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--folds", "2"], "has no fold 2"),
        (["--folds", "all"], "Give whole numbers"),
        (["--ignore-label", "2"], "needs --labels"),
        (["--labels", "1", "--ignore-label", "1"], "both a label and the ignore label"),
        (["--tolerance", "-1"], "0 or more"),
        (["-o", "scores.csv"], "does not end in .json"),
    ],
)
def test_a_wrong_option_is_explained(labels, options, message):
    with pytest.raises(AlkunetError, match=message):
        alkunet("evaluate", labels, labels, *options)


def test_threads_keep_the_order_and_name_every_fault(monkeypatch):
    monkeypatch.setattr(batch, "SLOW_CASE_SECONDS", -1)
    cases = list("zyxwvutsr")
    assert list(batch.map_cases(str.upper, cases).items()) == [(case, case.upper()) for case in cases]

    def fail_twice(case):
        if case in "zr":
            raise AlkunetError(case)

    with pytest.raises(AlkunetError, match="2 of 9 cases cannot be scored: r, z"):
        batch.map_cases(fail_twice, cases)
