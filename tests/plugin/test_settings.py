"""What is printed and stored is what is used."""

import json
import re

import pytest
import torch

from tests.nnunet import TRAINER

FAULTY = "TrainerWithFaults"  # a subclass of nnUNetTrainerALKUNet_3epochs


def stored(model, configuration="tiny"):
    """The configuration in the model's plans, and the record of fold 0."""
    plans, record = (json.loads((model / name).read_text()) for name in ("plans.json", "fold_0/training_record.json"))
    return plans["configurations"][configuration], record


def test_the_epochs_in_the_trainers_name_beat_the_plans(workspace):
    workspace.add_tiny(1, recipe={"epochs": 2, "steps_per_epoch": 1})
    output = workspace.train(1)
    configuration, record = stored(workspace.model(1))
    assert "1 of 1 epochs done" in output
    assert record["epochs"] == configuration["recipe"]["epochs"] == 1
    assert record["steps_per_epoch"] == configuration["steps_per_epoch"] == 1
    assert "'epochs': 2" not in output


def test_without_a_length_in_the_name_the_plans_give_it_and_the_record_counts_what_was_trained(workspace):
    trainer = "nnUNetTrainerALKUNet"
    workspace.add_tiny(1, recipe={"epochs": 2})
    assert "2 of 2 epochs done" in workspace.train(1, trainer=trainer)
    workspace.add_tiny(1, recipe={"epochs": 1})
    workspace.train(1, "tiny", 0, "--c", trainer=trainer)
    assert stored(workspace.model(1, trainer=trainer))[1]["epochs"] == 2


@pytest.mark.parametrize("began_as", [2, 3])
def test_a_resumed_run_keeps_the_length_that_it_began_with(workspace, began_as):
    workspace.add_tiny(1, recipe={"epochs": 2})
    workspace.train(1, trainer=FAULTY, FAULT="kill@1", fails=True)
    model = workspace.model(1, trainer=FAULTY)
    if began_as == 2:  # as in version 0.1.0, where the plans won
        checkpoint = torch.load(model / "fold_0/checkpoint_latest.pth", weights_only=False)
        checkpoint["init_args"]["plans"]["configurations"]["tiny"]["recipe"] = {"epochs": 2}
        torch.save(checkpoint, model / "fold_0/checkpoint_latest.pth")
    output = workspace.train(1, "tiny", 0, "--c", trainer=FAULTY)
    assert ("began as one of 2 epochs" in output) == (began_as == 2)
    configuration, record = stored(model)
    assert record["epochs"] == configuration["recipe"]["epochs"] == began_as


def test_the_click_trainer_stores_the_dice_that_it_uses(workspace):
    trainer = TRAINER.replace("_", "Click_")
    workspace.add_tiny(1, batch_dice=True, recipe={"batch_size": 2})
    workspace.train(1, trainer=trainer)
    assert stored(workspace.model(1, trainer=trainer))[0]["batch_dice"] is False


def test_the_planner_prints_what_it_saves(workspace):
    output = workspace.run("nnUNetv2_plan_experiment", "-d", 1, "-pl", "ALKUNetPlanner")
    file = workspace.preprocessed / "Dataset001_Balls/ALKUNetPlans.json"
    saved = json.loads(file.read_text())["configurations"]["3d_fullres"]
    assert re.findall(r"'batch_size': (\d+)", output) == ["4"]
    assert str(saved) in output
    assert str(file) in output
