"""The views, the loss and the optimiser that the click model is trained with."""

import numpy as np
import pytest
import torch

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.core.corrections import click_maps, simulated_clicks
from nnunetv2_alkunet.imaging import Grid, Volume, crop
from nnunetv2_alkunet.training.click_loss import PRESENCE_WEIGHT, ClickObjective
from nnunetv2_alkunet.training.click_views import against_wall, with_second
from nnunetv2_alkunet.training.clicks import EMPTY_SHARE, ClickBatches
from nnunetv2_alkunet.training.intensity import thicken_slices
from nnunetv2_alkunet.training.muon import Muon, orthogonalised
from nnunetv2_alkunet.training.placement import AugmentedSampling, Sampling
from nnunetv2_alkunet.training.resident import Case, ResidentCases
from nnunetv2_alkunet.training.spots import Spot
from nnunetv2_alkunet.training.views import View
from tests.segmenting.scenes import ball, scene

GRID, VIEW, SIZE = Grid((48,) * 3, (1.0,) * 3), Grid((32,) * 3, (1.0,) * 3), (32,) * 3
PLAIN = Sampling(patch_zyx=SIZE, foreground_share=0)
AUGMENTED = AugmentedSampling(**vars(PLAIN), rotation_radians=(0, 0), in_plane=False, mirror_axes=())


def batches_of(*pairs, sampling=PLAIN):
    cases = [Case(hu[None].astype(np.float32), labels.astype(np.int16)) for hu, labels in pairs]
    return ClickBatches(
        cases=ResidentCases(cases, torch.device("cpu")),
        sampling=sampling,
        batch_size=16,
        seed=[0],
        encode_labels=None,
        mean_hu=0,
        deviation_hu=1,
        window_hu=(-1200, 600),
    )


def ball_case(radius, grid=GRID, centre=(24, 24, 24)):
    distances = ball(grid, centre, radius)
    return scene(distances, grid=grid).voxels_zyx, distances < 0


def view_of(centre_xyz, radius):
    hu, mask = (torch.tensor(each).float() for each in ball_case(radius, VIEW, centre_xyz))
    return View(hu, mask, np.zeros(3), 2 * radius)


@pytest.mark.parametrize(("click_zyx", "zoom"), [((24, 24, 24), 1), ((30, 20, 17), 1), ((24, 25, 23), 1.2)])
def test_a_view_is_the_crop_that_segment_cuts(click_zyx, zoom):
    hu = np.random.default_rng(0).integers(-1000, 400, GRID.shape_zyx)
    spot = Spot(0, np.array(click_zyx), 99)
    view = batches_of((hu, hu > 0))._cut(spot, zoom * np.eye(3), np.random.default_rng(0))
    expected = crop(Volume(hu.astype(np.int16), GRID), click_zyx[::-1], size=32, spacing_mm=zoom).voxels_zyx
    assert np.abs(view.hu.numpy() - expected).max() < 0.6


def test_labels_follow_the_image_and_empty_views_have_no_nodule_at_the_click():
    images, masks = batches_of(ball_case(4)).make(0, 8, SIZE)
    has_nodule = masks.flatten(1).amax(1) > 0
    assert images[masks > 0.5].min() > -450
    assert 1 - has_nodule.float().mean() == pytest.approx(EMPTY_SHARE, abs=0.04)
    assert masks[has_nodule][..., 14:18, 14:18, 14:18].flatten(1).amax(1).mean() > 0.9
    assert images[~has_nodule][..., 16, 16, 16].max() < -800


def test_only_the_nodule_at_the_click_is_labelled(monkeypatch):
    monkeypatch.setattr("nnunetv2_alkunet.training.clicks.PAIR_SHARE", 0)  # a pasted lobe adds to the label
    (first, one), (second, other) = ball_case(3, centre=(18, 24, 24)), ball_case(3, centre=(29, 24, 24))
    _, masks = batches_of((np.maximum(first, second), one | other)).make(0, 3, SIZE)
    assert set(masks.sum((1, 2, 3, 4)).tolist()) == {0, one.sum()}


def test_a_large_nodule_is_seen_both_too_close_and_fitting():
    _, masks = batches_of(ball_case(18)).make(0, 6, SIZE)
    shares = masks.mean((1, 2, 3, 4))
    assert 0.1 < (shares[shares > 0] > 0.4).float().mean() < 0.5


def test_masses_are_pasted_only_where_there_is_a_whole_scan():
    lung = np.pad(np.full((84,) * 3, -850), 12, constant_values=30)
    assert not batches_of(ball_case(8)).lungs
    batches = batches_of(ball_case(8), (lung, 0 * lung), sampling=AUGMENTED)
    ((case, places_zyx, depths),) = batches.lungs
    assert (case, places_zyx.min() > 8, 36 < depths.max() < 48) == (1, True, True)
    assert batches._of_mass(np.random.default_rng(0)).labels.sum() > 1000


def test_a_pasted_mass_ends_at_the_wall_and_leaves_it_as_it_was():
    hu = torch.full(SIZE, -850.0)
    hu[..., 21:] = 20
    host, rng = View(hu, 0 * hu, np.zeros(3)), np.random.default_rng(0)
    pasted, haze = (against_wall(view_of((16, 16, 16), 9), host, rng, as_haze=each) for each in (False, True))
    assert (pasted.labels[16, 16, 20], pasted.labels[..., 21:].sum()) == (1, 0)
    assert torch.equal(pasted.hu[..., 21:], hu[..., 21:])
    assert -800 < haze.hu[16, 16, 16] < -200 < pasted.hu[16, 16, 16]
    assert against_wall(view_of((24, 16, 16), 6), host, rng) is None


def test_a_neighbour_shows_and_is_not_labelled():
    own = view_of((16, 16, 16), 4)
    pair = with_second(own, view_of((25, 16, 16), 4))
    assert pair.hu[16, 16, 25] == 50
    assert torch.equal(pair.labels, own.labels)


def test_a_second_nodule_is_a_lobe_if_it_overlaps_well_and_is_left_out_if_it_grazes():
    own, lobe = view_of((16, 16, 16), 5), view_of((21, 16, 16), 5)
    assert torch.equal(with_second(own, lobe).labels, own.labels.maximum(lobe.labels))
    assert with_second(own, view_of((24, 16, 16), 5)) is own


def test_a_lobe_ends_at_the_wall_and_a_neighbour_keeps_off_the_click():
    own = view_of((16, 16, 16), 5)
    own.hu[..., 23:] = 20
    labels = with_second(own, view_of((21, 16, 16), 5)).labels
    assert (labels[16, 20, 21], labels[..., 23:].sum()) == (1, 0)
    beside = view_of((26, 16, 16), 4)
    assert with_second(beside, view_of((16, 16, 16), 4)) is beside


def test_a_batch_depends_on_its_number_alone():
    first, again, other = (batches_of(ball_case(4), sampling=AUGMENTED).make(k, 1, SIZE)[0] for k in (3, 3, 4))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_thick_slices_keep_a_constant_and_spread_a_sheet_along_z_only():
    volumes = torch.ones(2, 32, 4, 4)
    volumes[1], volumes[1, 16] = 0, 1
    constant, sheet = thicken_slices(volumes, np.array([[3.3, 0.9], [4.0, 0.1]]))
    assert torch.allclose(constant, volumes[0])
    assert (float(sheet[:, 0, 0].sum()), float(sheet.max())) == pytest.approx((1, 0.25), abs=0.05)


def test_presence_is_learnt_in_the_logits_sum_and_leaves_their_difference_alone():
    target = torch.zeros(2, 1, *SIZE)
    target[0, 0, 16, 16, 16] = 1
    level = torch.zeros(2, 1, 1, 1, 1, requires_grad=True)
    objective = ClickObjective(regions=None, ignore_label=None, batch_dice=False, distributed=False)
    objective(level.expand(2, 2, *SIZE), target).backward()
    assert (level.grad.flatten() * 2 / PRESENCE_WEIGHT).tolist() == pytest.approx([-1, 1], abs=1e-3)


def test_simulated_clicks_go_to_the_worst_errors_first_and_keep_apart():
    truth = ball(VIEW, (10, 16, 16), 5) < 0
    found = ball(VIEW, (24, 16, 16), 2.5) < 0
    assert [each.tolist() for each in simulated_clicks(found, truth, 1)] == [[[16, 16, 10]], []]
    include, exclude = simulated_clicks(found, truth, 5)
    assert (len(include), exclude.tolist()) == (1, [[16, 16, 24]])
    assert np.unravel_index(click_maps(include, exclude, SIZE)[1].argmax(), SIZE) == (16, 16, 24)


@pytest.mark.parametrize("shape", [(16, 200), (90, 12)])
def test_muon_brings_singular_values_near_one_and_keeps_the_directions(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    inner = left.T @ orthogonalised([1e3 * torch.ones(shape), 1e-5 * matrix, torch.ones(9, 9)])[1] @ right.T
    assert torch.allclose(inner, inner.diagonal().diag(), atol=1e-3)
    assert 0.6 < inner.diagonal().min() < inner.diagonal().max() < 1.25


@pytest.mark.parametrize("failed", [0.0, 1.0])
def test_a_failed_step_of_muon_changes_no_weight(failed):
    layer = torch.nn.Conv3d(8, 8, 3)
    optimizer, before = Muon(layer.parameters(), lr=0.01, fused=True), layer.weight.clone()
    (layer(torch.randn(1, 8, 5, 5, 5)).sum() * (torch.nan if failed else 1)).backward()
    vars(optimizer).update(grad_scale=torch.tensor(1.0), found_inf=torch.tensor(failed))
    optimizer.step()
    assert torch.equal(layer.weight, before) == bool(failed)


def test_data_without_a_nodule_are_refused():
    with pytest.raises(AlkunetError, match="needs nodules"):
        batches_of((np.zeros((8, 8, 8)),) * 2).make(0, 1, SIZE)
