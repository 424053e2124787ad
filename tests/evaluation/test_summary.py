import json
import subprocess
import sys
from multiprocessing.pool import ThreadPool
from types import SimpleNamespace

import numpy as np
import pytest

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation import evaluate
from tests.evaluation.masks import ball, write_json, write_mask, write_masks

SCHEMES = {
    "labels": {"labels": {"background": 0, "b": 2, "a": 1, "never": 3}},
    "ignore": {"labels": {"background": 0, "a": 1, "ignore": 2}},
    "regions": {"labels": {"background": 0, "whole": [1, 2], "core": 2}, "regions_class_order": [1, 2]},
    "listed": {"labels": {"background": 0, "whole": [1, 2], "core": [2]}, "regions_class_order": [1, 2]},
}


@pytest.fixture
def folders(tmp_path):
    masks = {"a": ball(4), "b": ball(5), "c": ball(6)}
    return write_masks(tmp_path / "labelsTr", masks), write_masks(tmp_path / "predicted", masks)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_stock_keys_and_values_are_nnunets(tmp_path, monkeypatch, scheme):
    from nnunetv2.evaluation import evaluate_predictions as stock
    from nnunetv2.utilities.label_handling.label_handling import LabelManager

    dataset_json = SCHEMES[scheme]
    manager = LabelManager(dataset_json["labels"], dataset_json.get("regions_class_order"))
    core = 0 if scheme == "ignore" else ball(2)
    empty = ball(0) * 0
    references = {"hit": ball(6) + ball(3), "hit-2": ball(5), "missed": ball(4), "false": empty, "none": empty}
    predictions = {"hit": ball(6, (11, 12, 14)) + core, "hit-2": ball(4), "missed": empty, "false": ball(2)}
    reference = write_masks(tmp_path / "reference", references)
    prediction = write_masks(tmp_path / "prediction", predictions | {"none": empty})

    monkeypatch.setattr(stock.multiprocessing, "get_context", lambda _: SimpleNamespace(Pool=ThreadPool))
    regions = manager.foreground_regions if manager.has_regions else manager.foreground_labels
    arguments = (stock.SimpleITKIO(), ".nii.gz", regions, manager.ignore_label, 1)
    stock.compute_metrics_on_folder(str(reference), str(prediction), str(tmp_path / "stock.json"), *arguments)
    returned = evaluate(reference, prediction, tmp_path / "ours.json", dataset_json=dataset_json)

    def assert_holds(ours, theirs):
        if isinstance(theirs, dict):
            for key, value in theirs.items():
                assert_holds(ours[key], value)
        elif isinstance(theirs, list):
            for pair in zip(ours, theirs, strict=True):
                assert_holds(*pair)
        else:
            np.testing.assert_equal(ours, theirs)

    expected = stock.load_summary_json(str(tmp_path / "stock.json"))
    assert set(returned["mean"]) == set(expected["mean"])
    assert_holds(returned, expected)
    assert_holds(stock.load_summary_json(str(tmp_path / "ours.json")), expected)


def test_a_miss_scores_zero_and_undefined_cases_are_counted(tmp_path):
    full, half, empty = np.zeros((3, 4, 4, 4), np.uint8)
    full[:2, :2, :2] = half[:1, :2, :2] = 1
    reference = write_masks(tmp_path / "r", {"half": full, "missed": full, "false": empty, "none": empty})
    prediction = write_masks(tmp_path / "p", {"half": half, "missed": empty, "false": half, "none": empty})
    summary = evaluate(reference, prediction)
    scores = {case["case"]: case["metrics"][1] for case in summary["metric_per_case"]}
    np.testing.assert_equal(
        {case: [score["Dice"], score["SEN"], score["PPV"]] for case, score in scores.items()},
        {"half": [2 / 3, 0.5, 1], "missed": [0, 0, 0], "false": [0, np.nan, 0], "none": [np.nan] * 3},
    )
    assert scores["half"]["Dice_two_class"] == pytest.approx((2 / 3 + 112 / 116) / 2)
    assert scores["half"]["SEN_two_class"] == 0.75
    assert scores["half"]["PPV_two_class"] == pytest.approx((1 + 56 / 60) / 2)
    assert (summary["foreground_mean"]["SEN"], summary["foreground_mean"]["PPV"]) == (0.25, 1 / 3)
    assert [summary["undefined"][1][name] for name in ("Dice", "SEN", "PPV", "HD95_mm")] == [1, 2, 1, 3]


def test_a_missing_prediction_is_named(folders):
    (folders[1] / "b.nii.gz").unlink()
    with pytest.raises(AlkunetError, match=r"no prediction for 1 of 3 cases: b\."):
        evaluate(*folders)
    with pytest.raises(AlkunetError, match=r"no prediction for 1 of 2 cases: b\."):
        evaluate(*folders, cases=["a", "b"])
    assert [case["case"] for case in evaluate(*folders, cases=["c", "a"])["metric_per_case"]] == ["a", "c"]


def test_a_prediction_without_reference_is_named(folders):
    write_mask(folders[1] / "d.nii.gz", ball(3))
    with pytest.raises(AlkunetError, match="no reference for d,"):
        evaluate(*folders)


def test_every_faulty_case_is_named_and_the_last_summary_is_kept(folders, tmp_path):
    output = tmp_path / "summary.json"
    evaluate(*folders, output)
    before = output.read_bytes()
    write_mask(folders[1] / "a.nii.gz", ball(4) * 255)
    write_mask(folders[1] / "b.nii.gz", ball(4)[1:])
    (folders[1] / "c.nii.gz").write_bytes((folders[1] / "c.nii.gz").read_bytes()[:-30])
    with pytest.raises(AlkunetError, match=r"(?s)3 of 3 cases.*a, b, c.*holds 255.*\(24, 24, 23\).*cannot be read"):
        evaluate(*folders, output)
    assert output.read_bytes() == before


@pytest.mark.parametrize("value", [0.5, -1, np.nan, 2])
def test_a_value_that_is_no_label_is_refused(folders, value):
    voxels = ball(4).astype(np.float32)
    voxels[0, 0, 0] = value
    (folders[1] / "a.nii.gz").unlink()
    import nibabel

    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1, -1, 1, 1])), folders[1] / "a.nii.gz")
    with pytest.raises(AlkunetError, match=f"a.nii.gz holds {value}"):
        evaluate(*folders)


def test_the_dataset_json_beside_the_references_gives_the_ignore_label(tmp_path):
    reference = write_masks(tmp_path / "labelsTr", {"a": ball(3) + 2 * ball(2, (3, 3, 3))})
    prediction = write_masks(tmp_path / "p", {"a": ball(3) + ball(2, (3, 3, 3))})
    write_json(tmp_path / "dataset.json", SCHEMES["ignore"])
    assert evaluate(reference, prediction)["foreground_mean"]["Dice"] == 1
    assert evaluate(reference, reference)["foreground_mean"]["Dice"] == 1


def test_another_file_is_not_overwritten(folders, tmp_path):
    file = write_json(tmp_path / "dataset.json", SCHEMES["labels"])
    with pytest.raises(AlkunetError, match="which this command did not write"):
        evaluate(*folders, file)
    assert json.loads(file.read_text()) == SCHEMES["labels"]


def test_overlap_scores_import_no_heavy_library(folders, tmp_path):
    code = (
        "import sys; from nnunetv2_alkunet.evaluation import evaluate; evaluate(*sys.argv[1:], overlap_only=True);"
        "print(sorted({'torch', 'nnunetv2', 'pandas', 'scipy.ndimage', 'SimpleITK'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", code, *folders, tmp_path / "summary.json"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "[]"
