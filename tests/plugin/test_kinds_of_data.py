"""It is a general plugin: each kind of dataset trains, on the device and streamed."""

import json
import math

import pytest
import SimpleITK as sitk

from tests.nnunet import Workspace

REGIONS = {"background": 0, "whole": [1, 2], "core": 2}
KINDS = {
    "MRI channels and classes": {"shapes": [(16, 20, 24)] * 5, "channels": ("T1", "T2", "FLAIR"), "classes": 3},
    "regions and ignore": {
        "shapes": [(16, 20, 24)] * 5,
        "classes": 2,
        "labels": {**REGIONS, "ignore": 3},
        "regions_class_order": [1, 2],
    },
    "anisotropic, unequal, with ignore": {
        "shapes": [(6, 40, 40), (9, 30, 44), (5, 48, 36), (8, 40, 40), (7, 33, 41)],
        "spacing_xyz": (0.7, 0.7, 5),
        "labels": {"background": 0, "nodule": 1, "ignore": 2},
    },
    "scans of many patches": {"shapes": [(30, 36, 44)] * 5, "patch_size": [18, 24, 30]},
}


@pytest.mark.parametrize("kind", KINDS)
def test_trains_and_validates(kind, tmp_path):
    workspace, description = Workspace(tmp_path), dict(KINDS[kind])
    patch = {key: description.pop(key) for key in ["patch_size"] if key in description}
    workspace.write_dataset(1, **description)
    workspace.plan(1)
    workspace.add_tiny(1, **patch)
    for fold, share, message in ((0, "0.3", "they stay there"), (1, "0", "stream through nnU-Net's loader")):
        output = workspace.train(1, "tiny", fold, ALKUNET_RESIDENT_SHARE=share)
        assert message in output
        assert math.isfinite(float(output.split("train_loss")[1].split()[0]))
        summary = json.loads((workspace.model(1) / f"fold_{fold}/validation/summary.json").read_text())
        assert len(summary["mean"]) == description.get("classes", 1)
        assert 0 <= summary["foreground_mean"]["Dice"] <= 1


def test_labels_whose_header_differs_from_the_images_are_scored_as_they_were_trained(workspace):
    for file in (workspace.preprocessed / "Dataset001_Balls/gt_segmentations").iterdir():
        label = sitk.ReadImage(file)
        label.SetDirection((-1, 0, 0, 0, -1, 0, 0, 0, 1))
        sitk.WriteImage(label, file)
    assert "Mean Validation Dice" in workspace.train(1)
