"""From nnU-Net's training command to an exported model."""

import json
import shutil

import numpy as np
import pytest
import torch
from nnunetv2.preprocessing.normalization.default_normalization_schemes import CTNormalization

from nnunetv2_alkunet import AlkunetError, predict
from nnunetv2_alkunet.core.corrections import click_maps
from nnunetv2_alkunet.core.files import write_json
from nnunetv2_alkunet.core.tables import read_table, write_table
from nnunetv2_alkunet.export.training_data import TrainingData
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.prediction.models import find_checkpoints, load_model
from nnunetv2_alkunet.workflows.export import export
from tests.nnunet import Workspace
from tests.segmenting.scenes import FIRST

CLICK = "nnUNetTrainerALKUNetClick_1epochs"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("export"))
    raw = workspace.write_dataset(1, [(24, 24, 24)] * 5, reference="Made for a test")
    write_table(
        [{"case": f"case{k}", "patient": f"P{k}", "native_volume_mm3": 100 + k} for k in range(5)], raw / "cases.csv"
    )
    workspace.plan(1)
    workspace.add_tiny(1, recipe={"batch_size": 2})
    for fold in (0, 1):
        workspace.train(1, fold=fold, trainer=CLICK)
    return workspace


@pytest.fixture
def folder(workspace, monkeypatch):
    for name, value in workspace.variables.items():
        monkeypatch.setenv(name, value)
    return workspace.model(1, trainer=CLICK)


def in_pytorch(folder, hu_zyx, folds=None, half=False):
    """By nnU-Net's own normalisation and order of axes."""
    model = load_model(find_checkpoints(folder, folds))
    for network in model.networks if half else ():
        network.half().float()
    window = model.plans.foreground_intensity_properties_per_channel["0"]
    image = CTNormalization(False, window).run(hu_zyx.copy()).transpose(model.plans.transpose_forward)
    with torch.no_grad():
        logits = np.mean([network.eval()(torch.tensor(image)[None, None])[0].numpy() for network in model.networks], 0)
    return logits.transpose(0, *np.add(model.plans.transpose_backward, 1))


def noise(card):
    return np.random.default_rng(1).normal(-400, 500, card.size_xyz[::-1]).astype(np.float32)


def test_an_ensemble_matches_pytorch_and_carries_its_scores(folder, tmp_path):
    card = export(folder, tmp_path / "both.onnx", cross_validate=True)
    model, hu_zyx = ExportedModel(tmp_path / "both.onnx"), noise(card)
    assert np.allclose(model.logits(hu_zyx[None, None])[0], in_pytorch(folder, hu_zyx), atol=1e-3)
    assert model.card == card
    assert (card.folds, card.size_xyz, card.has_presence, card.credit) == (
        ["0", "1"],
        [32] * 3,
        True,
        "Made for a test",
    )
    rows = read_table(tmp_path / "both_cases.csv", ["case"])
    assert [(row["fold"], float(row["reference_mm3"]) - 100) for row in rows] == [
        (str(fold), int(row["case"][-1])) for fold, row in enumerate(rows)
    ]
    assert card.scores["cases"] == 2
    assert card.scores["Dice"] == pytest.approx(np.mean([float(row["dice"]) for row in rows]), abs=1e-4)


def test_one_fold_in_float16_knows_its_patients_without_listing_them(workspace, folder, tmp_path):
    card = export(folder, tmp_path / "half.onnx", folds=[0], half=True)
    model, hu_zyx = ExportedModel(tmp_path / "half.onnx"), noise(card)
    assert np.allclose(model.logits(hu_zyx[None, None])[0], in_pytorch(folder, hu_zyx, [0], half=True), atol=1e-3)
    split = json.loads(next(workspace.preprocessed.glob("*/splits_final.json")).read_text())[0]
    assert [f"case{k}" for k in range(5) if model.card.was_trained_on(f"P{k}")] == split["train"]
    assert '"P' not in card.to_json()


def test_a_changed_split_neither_hides_training_patients_nor_scores_on_them(workspace, folder, tmp_path, monkeypatch):
    file = next(workspace.preprocessed.glob("*/splits_final.json"))
    folds = json.loads(file.read_text())
    write_json(folds[::-1], tmp_path / file.parent.name / file.name)
    monkeypatch.setenv("nnUNet_preprocessed", str(tmp_path))
    card = export(folder, tmp_path / "a.onnx", folds=[0])
    assert [f"case{k}" for k in range(5) if card.was_trained_on(f"P{k}")] == folds[0]["train"]
    with pytest.raises(AlkunetError, match="was trained on the patients of"):
        export(folder, tmp_path / "b.onnx", folds=[0], cross_validate=True)


def test_a_case_that_two_folds_hold_out_is_scored_once(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingData, "held_out", lambda data, file: ["case0"])
    assert export(folder, tmp_path / "a.onnx", cross_validate=True).scores["cases"] == 1


def test_transposed_plans_lung_masks_and_a_missing_dataset(folder, tmp_path, monkeypatch):
    copy = shutil.copytree(folder, tmp_path / "model")
    plans, dataset = (json.loads((copy / name).read_text()) for name in ("plans.json", "dataset.json"))
    plans.update(transpose_forward=[2, 0, 1], transpose_backward=[1, 2, 0])
    plans["configurations"]["tiny"].update(patch_size=[16, 20, 32], spacing=[3, 2, 1])
    (copy / "plans.json").write_text(json.dumps(plans))
    (copy / "dataset.json").write_text(json.dumps(dataset | {"conversion": {"lung_masks": True}}))
    (copy / "fold_0/validation").mkdir()
    summary = {"metric_per_case": [{}] * 3, "foreground_mean": {"Dice": 0.75}}
    (copy / "fold_0/validation/summary.json").write_text(json.dumps(summary))
    monkeypatch.delenv("nnUNet_raw")

    card = export(copy, tmp_path / "turned.onnx", folds=[0])
    assert (card.size_xyz, card.spacing_xyz_mm, card.trained_on) == ([16, 32, 20], [3, 1, 2], None)
    assert (card.scores["Dice"], card.scores["cases"]) == (0.75, 3)
    logits = ExportedModel(tmp_path / "turned.onnx").logits(noise(card)[None, None])[0]
    assert np.allclose(logits, in_pytorch(copy, noise(card), [0]), atol=1e-3)
    assert card.lung_masked


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_lung_masked_model_is_cross_validated_on_crops_that_are_masked_once(
    workspace, folder, tmp_path, monkeypatch, is_masked
):
    model, raw = (
        shutil.copytree(folder, tmp_path / "model"),
        shutil.copytree(*workspace.raw.iterdir(), tmp_path / "raw"),
    )
    for file in [model / "dataset.json", *[raw / "dataset.json"] * is_masked]:
        file.write_text(json.dumps(json.loads(file.read_text()) | {"conversion": {"lung_masks": True}}))
    searched = []
    monkeypatch.setattr("nnunetv2_alkunet.nodules.model.lungs_to_keep", searched.append)
    card = export(model, tmp_path / "masked.onnx", folds=[0], dataset=raw, cross_validate=True)
    assert (card.lung_masked, card.scores["cases"], bool(searched)) == (True, 2, not is_masked)


def test_refusals_leave_the_file_as_it_was(folder, tmp_path):
    file = tmp_path / "model.onnx"
    file.write_text("mine")
    for message, model_dir, output, keywords in (
        ("--overwrite", folder, file, {}),
        ("ends in .onnx", folder, tmp_path / "model.pth", {}),
        ("no model folder", tmp_path, file, {"overwrite": True}),
        ("fold_3", folder, file, {"overwrite": True, "folds": [3]}),
        ("no raw dataset", folder, file, {"overwrite": True, "dataset": tmp_path, "folds": [0]}),
    ):
        with pytest.raises(AlkunetError, match=message):
            export(model_dir, output, **keywords)
    assert file.read_text() == "mine"


def test_only_its_own_unchanged_file_is_replaced(folder, tmp_path):
    file = tmp_path / "model.onnx"
    file.write_text("mine")
    for _ in range(2):
        export(folder, file, folds=[0], overwrite=True)
    assert [each.read_text() for each in tmp_path.glob("superseded_*/*")] == ["mine"]


def test_a_model_for_clicks_is_not_slid_over_images(workspace, folder, tmp_path):
    with pytest.raises(AlkunetError, match="alkunet segment --model"):
        predict(workspace.raw / "Dataset001_Balls/imagesTr", tmp_path, folder, device="cpu")


def test_a_models_folder_segments_as_its_export_does(folder, tmp_path, run, scan_file):
    card = export(folder, tmp_path / "model.onnx")
    assert (card.zoom.wide_doubt, card.zoom.first_steps) == (1, [0])
    options = {"least_confidence": 0, "overwrite": True}
    rows = [run(scan_file, FIRST, model=model, **options).rows for model in (folder, tmp_path / "model.onnx")]
    assert rows[0] == rows[1]
    assert rows[0][0]["model"] == card.name


def test_the_maps_of_corrections_may_follow_the_ct_or_be_left_out(folder, tmp_path):
    card = export(folder, tmp_path / "model.onnx", folds=[0])
    model, image = ExportedModel(tmp_path / "model.onnx"), noise(card)[None, None]
    blank, clicked = (click_maps(points, [], (32,) * 3)[None] for points in ([], [(16, 16, 20)]))
    assert card.takes_corrections and not card.asks_detector
    assert (card.temperature, card.zoom.filled_share) == (4, 0.6)
    assert np.array_equal(model.logits(np.hstack([image, blank])), model.logits(image))
    assert not np.allclose(model.logits(np.hstack([image, clicked])), model.logits(image), atol=1e-2)


def test_confidence_does_not_depend_on_the_trainers_name(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model")
    checkpoint = torch.load(copy / "fold_0/checkpoint_final.pth", weights_only=False)
    torch.save(checkpoint | {"trainer_name": "MyOwnTrainer"}, copy / "fold_0/checkpoint_final.pth")
    assert export(copy, tmp_path / "a.onnx", folds=[0]).has_presence
    checkpoint["alkunet"] = {"format_version": 1, "trained_on": ["case0"]}
    torch.save(checkpoint, copy / "fold_0/checkpoint_final.pth")
    assert export(copy, tmp_path / "b.onnx", folds=[0]).has_presence
