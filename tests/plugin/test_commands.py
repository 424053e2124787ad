"""What a stock model can do through nnU-Net's commands, this one does."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from tests.nnunet import STOCK_TRAINER, TRAINER, Workspace

ONE_WORKER = ("-npp", 1, "-nps", 1, "-device", "cpu")


def read_json(file):
    return json.loads(file.read_text())


def weights(fold_folder, name="checkpoint_final.pth"):
    return torch.load(fold_folder / name, weights_only=False)["network_weights"]


@pytest.fixture(scope="module")
def trained(planned, tmp_path_factory):
    """Fold 0 of the paper's network and of stock nnU-Net, both from the default plans, with probabilities."""
    workspace = Workspace(shutil.copytree(planned.root, tmp_path_factory.mktemp("trained") / "work"))
    workspace.configure(1, "3d_fullres", steps_per_epoch=1, validation_steps=1)
    workspace.output = workspace.train(1, "3d_fullres", 0, "--npz")
    workspace.train(1, "3d_fullres", 0, "--npz", trainer=STOCK_TRAINER)
    workspace.images = workspace.root / "images"
    workspace.images.mkdir()
    shutil.copy(workspace.raw / "Dataset001_Balls/imagesTr/case0_0000.nii.gz", workspace.images)
    return workspace


def predict(workspace, images, output, *arguments, trainer=TRAINER):
    options = ["-d", 1, "-c", "3d_fullres", "-f", 0, "-tr", trainer, "--disable_tta", *ONE_WORKER]
    workspace.run("nnUNetv2_predict", "-i", images, "-o", output, *options, *arguments)


def test_default_plans_give_the_papers_network_and_record_it(trained):
    model = trained.model(1, "3d_fullres")
    architecture = read_json(model / "plans.json")["configurations"]["3d_fullres"]["architecture"]
    assert architecture["network_class_name"] == "nnunetv2_alkunet.ALKUNet"
    assert architecture["arch_kwargs"] == {
        "width": 36,
        "down_kernel": 4,
        "kernels": [3, 5],
        "dilation": 2,
        "scaling": "inverted_bottleneck",
        "attention": "spatial_channel",
    }
    assert round(read_json(model / "fold_0/training_record.json")["parameters"] / 1e6, 2) == 33.13
    shared = read_json(trained.preprocessed / "Dataset001_Balls/nnUNetPlans.json")["configurations"]["3d_fullres"]
    assert shared["architecture"]["network_class_name"].endswith("PlainConvUNet")


def test_run_says_where_the_data_are_and_how_long_is_left(trained):
    assert "The data fit on cpu" in trained.output
    assert "1 of 1 epochs done, about 0:00:00 left" in trained.output


def test_mirroring_stays_on_for_prediction(trained):
    checkpoint = torch.load(trained.model(1, "3d_fullres") / "fold_0/checkpoint_final.pth", weights_only=False)
    assert checkpoint["inference_allowed_mirroring_axes"] == (0, 1, 2)


def test_summary_has_the_stock_keys_and_ppv_and_sen(trained):
    ours, stock = (
        read_json(trained.model(1, "3d_fullres", trainer) / "fold_0/validation/summary.json")
        for trainer in (TRAINER, STOCK_TRAINER)
    )
    assert len(ours["metric_per_case"]) == len(stock["metric_per_case"]) == 2
    for scores in (ours["foreground_mean"], ours["mean"]["1"], ours["metric_per_case"][0]["metrics"]["1"]):
        assert {*stock["foreground_mean"], "PPV", "SEN"} <= set(scores)


def test_predict_and_ensemble_with_a_stock_model(trained, tmp_path):
    for name, trainer in (("ours", TRAINER), ("stock", STOCK_TRAINER)):
        predict(trained, trained.images, tmp_path / name, "--save_probabilities", trainer=trainer)
    folders = (tmp_path / "ours", tmp_path / "stock")
    trained.run("nnUNetv2_ensemble", "-i", *folders, "-o", tmp_path / "both", "-np", 1, "--save_npz")
    models = [part for trainer in (TRAINER, STOCK_TRAINER) for part in ("-m", trained.model(1, "3d_fullres", trainer))]
    options = ("--save-probabilities", "--no-mirror", "--device", "cpu")
    trained.run("alkunet", "predict", "-i", trained.images, "-o", tmp_path / "at once", *models, *options)

    ours, stock, both, at_once = (
        np.load(tmp_path / name / "case0.npz")["probabilities"] for name in ("ours", "stock", "both", "at once")
    )
    assert not np.allclose(ours, stock, atol=0.01)
    np.testing.assert_allclose(both, (ours + stock) / 2, atol=1e-6)
    # nnU-Net weights its tiles in float16, which loses the logits of a patch's far corners.
    np.testing.assert_allclose(at_once[:, 3:-3, 3:-3, 4:-4], both[:, 3:-3, 3:-3, 4:-4], atol=2e-3)


def test_best_configuration_and_postprocessing(trained, tmp_path):
    trainers = ("-tr", TRAINER, STOCK_TRAINER)
    trained.run("nnUNetv2_find_best_configuration", 1, "-c", "3d_fullres", "-f", 0, "-np", 1, *trainers)
    found = read_json(trained.results / "Dataset001_Balls/inference_information.json")
    assert len(found["all_results"]) == 3  # each model, and their ensemble

    model, labels = trained.model(1, "3d_fullres"), trained.preprocessed / "Dataset001_Balls/gt_segmentations"
    masks = shutil.copytree(model / "fold_0/validation", tmp_path / "masks")
    files = ("-plans_json", model / "plans.json", "-dataset_json", model / "dataset.json", "-np", 1)
    trained.run("nnUNetv2_determine_postprocessing", "-i", masks, "-ref", labels, *files)
    rules = ("-pp_pkl_file", masks / "postprocessing.pkl")
    trained.run("nnUNetv2_apply_postprocessing", "-i", masks, "-o", tmp_path / "final", *rules, *files)
    assert len(list((tmp_path / "final").glob("*.nii.gz"))) == 2


def test_export_to_zip_and_install_elsewhere(trained, tmp_path):
    archive, elsewhere = tmp_path / "model.zip", Workspace(tmp_path / "elsewhere")
    trained.run("nnUNetv2_export_model_to_zip", "-d", 1, "-o", archive, "-c", "3d_fullres", "-tr", TRAINER, "-f", 0)
    elsewhere.run("nnUNetv2_install_pretrained_model_from_zip", archive)
    for name, workspace in (("here", trained), ("there", elsewhere)):
        predict(workspace, trained.images, tmp_path / name)
    here, there = (
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / name / "case0.nii.gz")) for name in ("here", "there")
    )
    np.testing.assert_array_equal(here, there)


def test_val_and_val_best_score_their_own_checkpoint(workspace):
    workspace.train(1, "tiny", 0, "--npz")
    fold = workspace.model(1) / "fold_0"
    probabilities = next((fold / "validation").glob("*.npz"))
    final = np.load(probabilities)["probabilities"]

    best = torch.load(fold / "checkpoint_best.pth", weights_only=False)
    best["network_weights"]["decoder.seg_layers.0.bias"][1] += 50
    torch.save(best, fold / "checkpoint_best.pth")
    workspace.train(1, "tiny", 0, "--val", "--val_best")
    assert np.load(probabilities)["probabilities"][1].min() > 0.99
    assert read_json(fold / "validation/summary.json")["foreground_mean"]["SEN"] == 1

    workspace.train(1, "tiny", 0, "--val")
    np.testing.assert_allclose(np.load(probabilities)["probabilities"], final, atol=1e-6)


def test_fold_all_and_pretrained_weights_with_another_class_count(workspace):
    workspace.train(1, "tiny", "all")
    source = workspace.model(1) / "fold_all"
    assert len(read_json(source / "validation/summary.json")["metric_per_case"]) == 10

    workspace.write_dataset(2, [(16, 16, 24)] * 5, classes=3)
    workspace.plan(2)
    workspace.add_tiny(2, recipe={"learning_rate": 0})
    workspace.train(2, "tiny", 0, "-pretrained_weights", source / "checkpoint_final.pth", ALKUNET_SEED="2")
    before, after = weights(source), weights(workspace.model(2) / "fold_0")
    assert len(after["decoder.seg_layers.0.bias"]) == 4
    assert all(torch.equal(before[key], after[key]) for key in before if "seg_layers" not in key)


def test_planner_writes_the_papers_protocol_and_its_variants_train(workspace):
    workspace.write_dataset(3, [(10, 40, 20)] * 5, spacing_xyz=(1, 2, 2))
    workspace.plan(3, "-pl", "ALKUNetPlanner")
    plans = read_json(workspace.preprocessed / "Dataset003_Balls/ALKUNetPlans.json")
    full, window = plans["configurations"]["3d_fullres"], plans["foreground_intensity_properties_per_channel"]["0"]
    assert (full["spacing"], full["patch_size"], full["batch_size"]) == ([1, 1, 1], [20, 64, 20], 4)
    assert (window["percentile_00_5"], window["percentile_99_5"]) == (-1200, 600)
    assert "2d" not in plans["configurations"]

    short = {"steps_per_epoch": 5, "validation_steps": 1, "recipe": {"batch_size": 2}}
    fast = "nnUNetTrainerALKUNetFast_1epochs"
    for name, trainer, width in (("3d_fullres_width8", TRAINER, 8), ("3d_fullres_mlp", fast, 16)):
        workspace.configure(3, name, "ALKUNetPlans", **short)
        workspace.train(3, name, 0, "-p", "ALKUNetPlans", trainer=trainer)
        stored = read_json(workspace.model(3, name, trainer, "ALKUNetPlans") / "plans.json")["configurations"][name]
        assert stored["architecture"]["arch_kwargs"]["width"] == width
    assert stored["architecture"]["arch_kwargs"]["scaling"] == "mlp"
