"""Short trials by the trainer's name, and fine-tuning from exported models."""

import json

import numpy as np
import pytest
import torch

from nnunetv2_alkunet import ALKUNet, AlkunetError, export
from nnunetv2_alkunet.network.clicks import ClickNet
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.plugin import pretrained
from nnunetv2_alkunet.plugin.names import find_class
from nnunetv2_alkunet.plugin.pretrained import _load, _weights_in
from nnunetv2_alkunet.prediction.onnx_graph import to_onnx

TRIAL = "nnUNetTrainerALKUNetFast_1epochs_3steps_batch2_width8_noval"


def checkpoint(workspace, trainer, fold=0):
    return torch.load(workspace.model(1, trainer=trainer) / f"fold_{fold}/checkpoint_final.pth", weights_only=False)


def test_a_name_sets_a_trial_and_validation_can_follow(workspace):
    trainer = "nnUNetTrainerALKUNet_noval_width3_1epoch_3steps_batch1"
    assert "No final validation: the same command with --val" in workspace.train(1, trainer=trainer)
    fold = workspace.model(1, trainer=trainer) / "fold_0"
    record = json.loads((fold / "training_record.json").read_text())
    assert (record["epochs"], record["steps_per_epoch"], record["batch_size"]) == (1, 3, 1)
    assert record["parameters"] == sum(each.numel() for each in ALKUNet(width=3).parameters())
    assert not (fold / "validation").exists()
    assert "Final validation: 1 of 2 cases" in workspace.train(1, "tiny", 0, "--val", trainer=trainer)
    assert (fold / "validation/summary.json").exists()


@pytest.mark.parametrize("ending", ["_0steps", "_width", "_2epochs_3epochs", "_slow", "_"])
def test_other_endings_name_no_trainer(ending):
    assert find_class(f"nnUNetTrainerALKUNet{ending}") is None


def test_training_starts_from_the_built_in_model_and_keeps_what_that_has_seen(workspace, tmp_path, monkeypatch):
    weights = ("tiny", 0, "-pretrained_weights", "built-in")
    assert "use -tr nnUNetTrainerALKUNet_1epochs_width8" in workspace.train(1, *weights, fails=True)
    workspace.configure(1, "tiny", recipe={"learning_rate": 0})
    workspace.train(1, *weights, trainer=TRIAL)
    for name, value in workspace.variables.items():
        monkeypatch.setenv(name, value)
    card = export(workspace.model(1, trainer=TRIAL), tmp_path / "tuned.onnx")
    assert (card.was_trained_on("LIDC-IDRI-0012"), card.was_trained_on("LIDC-IDRI-0003")) == (True, None)
    assert "LUNA16" in card.credit

    network, hu = ClickNet(width=8).eval(), np.random.default_rng(0).uniform(-1000, 200, (1, 1, 32, 32, 32))
    pretrained._load(network, pretrained._weights_in(BUILT_IN), BUILT_IN, TRIAL)
    with torch.no_grad():
        logits = network(torch.tensor((hu + 300) / 450).float()).numpy()
    np.testing.assert_allclose(logits, ExportedModel(BUILT_IN).logits(hu), atol=2e-3)
    for name, weights in checkpoint(workspace, TRIAL)["network_weights"].items():  # all but those of the maps
        assert torch.equal(weights, network.state_dict()[name][tuple(map(slice, weights.shape))])


@pytest.mark.parametrize("kind", ["pth", "onnx"])
def test_no_score_is_given_on_patients_that_the_first_weights_had_seen(workspace, tmp_path, monkeypatch, kind):
    first, second = "nnUNetTrainerALKUNet_1epochs_noval", "nnUNetTrainerALKUNet_1epochs"
    workspace.train(1, trainer=first)
    file = workspace.model(1, trainer=first) / "fold_0/checkpoint_final.pth"
    if kind == "onnx":
        monkeypatch.setenv("nnUNet_raw", str(workspace.raw))
        export(file.parents[1], file := tmp_path / "first.onnx")
    assert "Mean Validation Dice" in workspace.train(1, "tiny", 0, "-pretrained_weights", file, trainer=second)
    cause = "started from were trained on the patients of case"
    assert cause in workspace.train(1, "tiny", 1, "-pretrained_weights", file, trainer=second)
    assert not (workspace.model(1) / "fold_1/validation").exists()
    assert cause in workspace.train(1, "tiny", 1, "--val", trainer=second, fails=True)


@pytest.mark.parametrize("keywords", [{"scaling": "mlp"}, {"attention": "channel", "down_kernel": 2}])
def test_every_weight_comes_back_from_an_untrained_ablation_but_a_head_of_another_size(tmp_path, keywords):
    source, target = ALKUNet(1, 2, width=2, **keywords), ALKUNet(1, 3, width=2, **keywords)
    (tmp_path / "a.onnx").write_bytes(to_onnx(source, (1, 16, 16, 16)))
    _load(target, _weights_in(tmp_path / "a.onnx"), tmp_path / "a.onnx", "")
    ours, theirs = ({k: v for k, v in each.state_dict().items() if "seg_layers" not in k} for each in (target, source))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    with pytest.raises(AlkunetError, match="other channels"):
        _load(ALKUNet(2, 2, width=2, **keywords), _weights_in(tmp_path / "a.onnx"), tmp_path / "a.onnx", "")
