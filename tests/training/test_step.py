"""The loss, the schedule and the step."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from nnunetv2.training.loss.compound_losses import DC_and_BCE_loss, DC_and_CE_loss
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss
from torch.utils._python_dispatch import TorchDispatchMode

from nnunetv2_alkunet.network.clicks import ClickNet
from nnunetv2_alkunet.training.architecture import build_network, describe
from nnunetv2_alkunet.training.batches import ResidentBatches
from nnunetv2_alkunet.training.click_loss import ClickObjective
from nnunetv2_alkunet.training.muon import Muon
from nnunetv2_alkunet.training.objective import Objective
from nnunetv2_alkunet.training.placement import AugmentedSampling
from nnunetv2_alkunet.training.recipe import Recipe
from nnunetv2_alkunet.training.resident import VOTE, Case, ResidentCases
from nnunetv2_alkunet.training.step import LossScale, TrainingStep, make_optimizer

CPU, SIZE = torch.device("cpu"), (16, 16, 32)


def objective(regions=None, ignore_label=None, batch_dice=False):
    return Objective(regions=regions, ignore_label=ignore_label, batch_dice=batch_dice, distributed=False)


def make_step(network, loss, device=CPU, capture=False):
    scale = LossScale(device)
    return TrainingStep(network, loss, make_optimizer(network, Recipe(), device), scale, capture=capture), scale


@pytest.fixture
def network():
    torch.manual_seed(0)
    return build_network(describe(width=2), 1, 2)


@pytest.mark.parametrize("batch_dice", [False, True])
@pytest.mark.parametrize("ignore_label", [None, 3])
@pytest.mark.parametrize("regions", [None, [(1, 2), 2, 1]])
def test_loss_is_nnunets(regions, ignore_label, batch_dice):
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 3, 4, 5, 6), torch.randint(0, 3 + bool(ignore_label), (2, 1, 4, 5, 6))
    dice = {"batch_dice": batch_dice, "smooth": 1e-5, "do_bg": bool(regions), "ddp": False}
    if regions:
        stock = DC_and_BCE_loss({}, dice, use_ignore_label=bool(ignore_label))
        masks = [(labels == 1) | (labels == 2), labels == 2, labels == 1, labels == 3]
        target = torch.cat(masks[: 3 + bool(ignore_label)], dim=1)
    else:
        stock = DC_and_CE_loss(dice, {}, ignore_label=ignore_label, dice_class=MemoryEfficientSoftDiceLoss)
        target = labels
    ours = objective(regions, ignore_label, batch_dice)
    assert torch.equal(ours.encode(labels), target)
    torch.testing.assert_close(ours(logits, target), stock(logits, target))


def test_overlap_counts_leave_ignored_voxels_out():
    labels = torch.tensor([1, 1, 1, 0, 0, 0, 2]).view(1, 1, 1, 1, -1)
    predicted = torch.tensor([1, 0, 0, 1, 1, 1, 1]).view(1, 1, 1, 1, -1)
    logits = torch.cat([1 - predicted, predicted], dim=1).float()
    assert objective(ignore_label=2).overlap(logits, labels).tolist() == [[1], [3], [2]]


@pytest.mark.parametrize("epochs", [100, 20, 3])
def test_rate_rises_for_a_tenth_of_the_run_then_follows_a_cosine(epochs):
    recipe = replace(Recipe(), epochs=epochs)
    shares = (0.05, 0.1, 0.4, 0.55, 0.9999)
    rates = [recipe.learning_rate_at(int(share * recipe.steps)) / 3e-4 for share in shares]
    assert rates == pytest.approx([0.5, 1, 0.75, 0.5, 0], abs=0.01)


def test_small_crops_come_first():
    recipe = Recipe(epochs=1, steps_per_epoch=10, small_crop_share=0.8)
    assert [recipe.crop_at(step, (20, 48, 128)) for step in (7, 8)] == [(20, 32, 80), (20, 48, 128)]


@pytest.mark.parametrize("gain", [1, 1000], ids=["unclipped", "clipped"])
def test_step_is_clipped_adamw(gain):
    torch.manual_seed(0)
    network = torch.nn.Conv3d(3, 2, 3, padding=1).to(memory_format=torch.channels_last_3d)
    reference, loss = copy.deepcopy(network), objective()
    optimizer = torch.optim.AdamW(reference.parameters(), 0.01, weight_decay=1e-5)
    step, _ = make_step(network, loss)
    for factor in (1, gain, 1):
        data, target = torch.randn(2, 3, 4, 4, 4) * factor, torch.randint(0, 2, (2, 1, 4, 4, 4))
        step(data, target, 0.01)
        optimizer.zero_grad()
        loss(reference(data), target).backward()
        assert (torch.nn.utils.clip_grad_norm_(reference.parameters(), 12) > 12) == (factor > 1)
        optimizer.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_pytorchs_optimiser_heeds_the_private_fields_that_the_step_sets():
    """If this fails under a new PyTorch, gradients would go unclipped and NaN would reach the weights."""
    layer = torch.nn.Linear(1, 1, bias=False)
    optimizer = make_optimizer(layer, Recipe(), CPU)
    step = TrainingStep(layer, lambda output, _: output.sum(), optimizer, LossScale(CPU), capture=False)
    for gradient, first_moment in ((2, 0.2), (100, 0.18 + 1.2), (torch.inf, 0.18 + 1.2)):
        step(torch.tensor([float(gradient)]), None, 0.01)
        assert optimizer.state[layer.weight]["exp_avg"].item() == pytest.approx(first_moment)


def test_non_finite_step_changes_no_weight(network):
    before, (step, scale) = copy.deepcopy(network.state_dict()), make_step(network, objective())
    target = torch.zeros(1, 1, *SIZE)
    for _ in range(2):
        step(torch.full((1, 1, *SIZE), torch.nan), target, 0.1)
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)
    assert (scale.failures, scale.factor) == (2, 2**12)
    step(torch.randn(1, 1, *SIZE), target, 0.1)
    assert scale.failures == 0


class RecordedOperations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.names.add(function.overloadpacket.__name__)
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize("regions", [None, [(1, 2), 2]])
def test_nothing_in_a_step_reads_a_value_back(network, regions, monkeypatch):
    monkeypatch.setitem(VOTE, "cpu", VOTE["cuda"])
    loss = objective(regions, ignore_label=3)
    cases = ResidentCases([Case(np.ones((1, *SIZE), np.float32), np.ones(SIZE))], CPU)
    turns = {"rotation_radians": (-0.5, 0.5), "in_plane": False, "mirror_axes": (0, 1, 2)}
    sampling = AugmentedSampling(patch_zyx=SIZE, foreground_share=0.33, **turns)
    source = ResidentBatches(cases=cases, sampling=sampling, batch_size=2, seed=[0], encode_labels=loss.encode)
    step, _ = make_step(network, loss)
    with RecordedOperations() as recorded:
        step(*next(source.series(0, SIZE)).values(), 1e-3)
    assert {"_fused_adamw_", "index_copy_"} <= recorded.names
    assert not {"_local_scalar_dense", "nonzero", "masked_select", "equal"} & recorded.names


@pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")
def test_recorded_step_follows_the_ordinary_one():
    device, losses = torch.device("cuda"), []
    for capture in (False, True):
        torch.manual_seed(0)
        step, _ = make_step(build_network(describe(width=12), 1, 2).to(device), objective(), device, capture)
        data = torch.randn(12, 2, 1, 32, 32, 32, device=device)
        losses.append(torch.stack([step(batch, (batch > 0.5).short(), 1e-4 * k) for k, batch in enumerate(data)]))
    assert losses[0][-1] < losses[0][0] - 0.1
    torch.testing.assert_close(losses[1], losses[0], atol=5e-3, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")
def test_recorded_steps_of_the_click_recipe_follow_those_on_a_cpu():
    data, losses = torch.randn(12, 2, 1, 32, 32, 32, generator=torch.Generator().manual_seed(0)), []
    for device in map(torch.device, ("cpu", "cuda")):
        torch.manual_seed(0)
        network = ClickNet(width=8).to(device)
        loss = ClickObjective(regions=None, ignore_label=None, batch_dice=False, distributed=False)
        optimizer = make_optimizer(network, Recipe(weight_decay=0.1), device, Muon)
        step = TrainingStep(network, loss, optimizer, LossScale(device), capture=device.type == "cuda")
        losses.append(torch.stack([step(batch, (batch > 0.5).float(), 2e-3) for batch in data.to(device)]).cpu())
    assert losses[0][-1] < losses[0][0] - 0.1
    torch.testing.assert_close(losses[1], losses[0], atol=0.02, rtol=0)
