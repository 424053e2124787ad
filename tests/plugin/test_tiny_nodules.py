"""Dice is known to collapse to 0 on tiny lesions among empty cases."""

import json

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging import Grid, Volume, write_volume
from tests.nnunet import Workspace

TRAINER = "nnUNetTrainerALKUNetFast_1epochs_240steps_batch4_width4"


def test_nodules_of_3_mm_among_empty_crops_are_learnt(tmp_path):
    workspace, rng, grid = Workspace(tmp_path), np.random.default_rng(0), Grid((16,) * 3, (1.0,) * 3)
    raw = workspace.write_dataset(1, [grid.shape_zyx] * 30)
    for case in range(30):
        distance_mm = np.linalg.norm(np.indices(grid.shape_zyx).T - rng.uniform(4, 12, 3), axis=-1)
        mask = (distance_mm <= 1.5) & (case % 3 == 0)
        hu = ndimage.gaussian_filter(-850 + 850.0 * mask, 0.6) + rng.normal(0, 40, mask.shape)
        write_volume(Volume(hu.astype(np.int16), grid), raw / f"imagesTr/case{case}_0000.nii.gz")
        write_volume(Volume(mask, grid), raw / f"labelsTr/case{case}.nii.gz")
    workspace.plan(1, "-pl", "ALKUNetPlanner")
    workspace.configure(1, "3d_fullres", "ALKUNetPlans", recipe={"learning_rate": 0.01})
    cases = [f"case{case}" for case in range(30)]
    (workspace.preprocessed / raw.name / "splits_final.json").write_text(
        json.dumps([{"train": cases[9:], "val": cases[:9]}])
    )
    workspace.train(1, "3d_fullres", 0, "-p", "ALKUNetPlans", trainer=TRAINER)
    summary = json.loads(
        (workspace.model(1, "3d_fullres", TRAINER, "ALKUNetPlans") / "fold_0/validation/summary.json").read_text()
    )
    scores = [case["metrics"]["1"] for case in summary["metric_per_case"]]
    assert min(each["Dice"] for each in scores if each["n_ref"]) > 0.6
    assert [each["n_pred"] for each in scores if not each["n_ref"]] == [0] * 6
