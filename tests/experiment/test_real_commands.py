"""One small benchmark through nnU-Net's own commands, from a raw dataset to the report."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from nnunetv2_alkunet import ALKUNet
from nnunetv2_alkunet.core.paths import program
from nnunetv2_alkunet.experiment import process
from nnunetv2_alkunet.imaging import read_as_stored
from nnunetv2_alkunet.prediction.costs import count_cost
from nnunetv2_alkunet.workflows.compare import SHARED_RECIPE
from tests.evaluation.test_command import alkunet
from tests.nnunet import STOCK_TRAINER, Workspace, train_command


def test_plan_train_ensemble_and_compare(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path)
    workspace.write_dataset(7, [(16, 16, 16)] * 10)
    for variable, value in workspace.variables.items():
        monkeypatch.setenv(variable, value)

    def run(command, *_):
        """The same entry point, without the seconds of importing; and fresh plans get short epochs."""
        workspace.run(Path(command[0]).name, *command[1:])
        if "ALKUNetPlanner" in command:
            workspace.configure(7, "3d_fullres", "ALKUNetPlans", steps_per_epoch=2, validation_steps=1, batch_size=2)

    monkeypatch.setattr(process, "_run", run)
    models = f"stock={STOCK_TRAINER}__nnUNetPlans__3d_fullres,width8,unet3d,stock+width8"
    arguments = ["benchmark", 7, "--models", models, "--epochs", 1, "--folds", 1, "--device", "cpu", "--paper"]
    alkunet(*arguments)

    results = workspace.results / "Dataset007_Balls"
    findings = json.loads((results / "benchmark/comparison.json").read_text())
    stock, narrow, baseline, ensemble = findings["models"]
    assert (findings["cases"], findings["folds"], ensemble["model"]) == (2, [1], "stock+width8")
    assert narrow["parameters"] == sum(parameter.numel() for parameter in ALKUNet(width=8).parameters())
    assert (baseline["parameters"], baseline["epochs"], baseline["devices"]) == (5_647_874, [1], ["CPU"])
    assert stock["training_seconds"] > 0
    assert stock["macs_at_paper_size"] == pytest.approx(stock["macs_a_patch"] * (96 / 16) ** 3)
    paper = count_cost(Path(narrow["folder"]), "nnUNetTrainerALKUNet", "3d_fullres")
    assert (paper.parameters / 1e6, paper.macs_at_paper_size / 1e9) == pytest.approx((33.13, 266.1), abs=0.05)
    assert SHARED_RECIPE.format("unet3d") in findings["cautions"]
    assert "A line for each fold" in (results / "benchmark/report.html").read_text()

    assert "| 3D U-Net | 1 | 5.65 | 5.65 | " in (results / "benchmark/results.md").read_text()

    mask = next(Path(ensemble["folder"]).glob("fold_1/validation/*.nii.gz"))
    files = [
        Path(model["folder"], "fold_1/validation", mask.name.replace(".nii.gz", ".npz")) for model in (stock, narrow)
    ]
    expected = sum(np.load(file)["probabilities"] for file in files).argmax(0)
    np.testing.assert_array_equal(read_as_stored(mask).voxels_zyx, expected)

    monkeypatch.setattr(process, "_run", None)
    assert "started" not in alkunet(*arguments)


def test_trainers_pause_with_a_checkpoint_when_the_time_is_up(tmp_path):
    """Stock nnU-Net runs in a fresh process, since it is changed as it loads."""
    workspace = Workspace(tmp_path)
    workspace.write_dataset(7, [(16, 16, 16)] * 5)
    workspace.plan(7)
    workspace.configure(7, "3d_fullres", batch_size=2)
    workspace.add_tiny(7)
    ours = train_command(7, trainer="nnUNetTrainerALKUNet_2epochs_noval")
    paused = workspace.start(*ours, ALKUNET_STOP_AT="0")
    paused.join()
    assert paused.exitcode == 75
    assert "starting at step 1" in workspace.run(*ours, "--c")

    name, *arguments = map(str, train_command(7, "3d_fullres", trainer="nnUNetTrainerThreeShortEpochs"))
    variables = {**os.environ, **workspace.variables, "nnUNet_n_proc_DA": "0", "ALKUNET_STOP_AT": "0"}
    assert subprocess.run([program(name), *arguments], env=variables, capture_output=True).returncode == 75
    output = workspace.run(name, *arguments, "--c")
    assert re.findall(r"Epoch (\d)", output) == ["1", "2"]
