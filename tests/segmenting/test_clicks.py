"""The views and the loss that the click model is trained with."""

import numpy as np
import pytest
import torch

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.imaging import Grid, Volume, crop
from nnunetv2_alkunet.nodules.card import Zoom
from nnunetv2_alkunet.training.clicks import EMPTY_SHARE, ClickBatches, ClickObjective, Views
from nnunetv2_alkunet.training.intensity import thicken_slices
from nnunetv2_alkunet.training.placement import AugmentedSampling, Sampling
from nnunetv2_alkunet.training.resident import Case, ResidentCases
from tests.segmenting.scenes import ball

GRID, SIZE, AIR = Grid((48,) * 3, (1.0,) * 3), (32,) * 3, -1024.0
PLAIN = Sampling(patch_zyx=SIZE, foreground_share=0)
AUGMENTED = AugmentedSampling(**vars(PLAIN), rotation_radians=(0, 0), in_plane=False, mirror_axes=())


def batches_of(image, labels, sampling=PLAIN):
    case = Case(image[None].astype(np.float32), labels.astype(np.int16), [np.argwhere(labels)] if labels.any() else [])
    cases = ResidentCases([case], torch.device("cpu"))
    return ClickBatches(cases=cases, sampling=sampling, batch_size=8, seed=[0], encode_labels=lambda x: x, air=AIR)


def ball_batches(radius, sampling=PLAIN):
    inside = ball(GRID, (24, 24, 24), radius) < 0
    return batches_of(inside, inside, sampling)


@pytest.mark.parametrize(("click_zyx", "zoom"), [((24, 24, 24), 1), ((40, 20, 9), 1), ((24, 25, 23), 1.2)])
def test_a_view_is_the_crop_that_segment_cuts(click_zyx, zoom):
    hu = np.random.default_rng(0).integers(-1000, 400, GRID.shape_zyx)
    first, last = np.zeros((1, 3)), np.full((1, 3), 47.0)
    views = Views(np.array([0]), np.array([[click_zyx]], float), zoom * np.eye(3)[None], first, last, np.array([True]))
    image, _ = batches_of(hu, hu > 0).cut(views, SIZE)
    expected = crop(Volume(hu.astype(np.int16), GRID), click_zyx[::-1], size=32, spacing_mm=zoom).voxels_zyx
    assert np.abs(image[0, 0].numpy() - expected).max() < 0.6


def test_labels_follow_the_image_and_empty_views_hold_no_nodule():
    batches = ball_batches(4, AUGMENTED)
    images, labels = batches.cut(batches.draw(np.zeros(120, int), SIZE, np.random.default_rng(0)), SIZE)
    assert images[labels == 1].min() > 0.4
    assert images[labels == 0].max() < 0.5
    has_nodule = labels.flatten(1).any(1)
    assert 1 - has_nodule.float().mean() == pytest.approx(EMPTY_SHARE, abs=0.1)
    assert labels[has_nodule][..., 14:18, 14:18, 14:18].flatten(1).any(1).float().mean() > 0.9


def test_reflection_and_air_are_common_with_and_without_a_nodule():
    views = ball_batches(3).draw(np.zeros(2000, int), SIZE, np.random.default_rng(0))
    has_nodule = ((views.low_zyx <= 24) & (views.high_zyx >= 24)).all(1)
    in_slab = (views.high_zyx - views.low_zyx).min(1) < 24
    assert in_slab[has_nodule].mean() > 0.4
    assert views.in_air[has_nodule].mean() == pytest.approx(views.in_air[~has_nodule].mean(), abs=0.04)


def test_a_large_nodule_is_seen_both_too_close_and_fitting():
    views = ball_batches(18).draw(np.zeros(200, int), SIZE, np.random.default_rng(0))
    filled = 35 / (32 * views.matrix[:, 0, 0])
    assert 0.2 < np.mean(filled > 1) < 0.4
    assert filled[filled < 1].min() < Zoom.filled_share < filled[filled < 1].max()


def test_a_batch_depends_on_its_number_alone():
    first, again, other = (ball_batches(4, AUGMENTED).make(number, 1, SIZE)[0] for number in (3, 3, 4))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_thick_slices_keep_a_constant_and_spread_a_sheet_along_z_only():
    volumes = torch.ones(2, 32, 4, 4)
    volumes[1], volumes[1, 16] = 0, 1
    constant, sheet = thicken_slices(volumes, np.array([[3.3, 0.9], [4.0, 0.1]]))
    assert torch.allclose(constant, volumes[0])
    assert (float(sheet[:, 0, 0].sum()), float(sheet.max())) == pytest.approx((1, 0.25), abs=0.05)


def test_presence_is_learnt_in_the_logits_sum_from_the_middle_of_the_target():
    target = torch.zeros(3, 1, *SIZE, dtype=torch.int16)
    target[0, 0, 16, 16, 16] = target[1, 0, 2, 2, 2] = 1
    level = torch.zeros(3, 1, 1, 1, 1, requires_grad=True)
    objective = ClickObjective(regions=None, ignore_label=None, batch_dice=False, distributed=False)
    objective(level.expand(3, 2, *SIZE), target).backward()
    assert (level.grad.flatten() * 30).tolist() == pytest.approx([-1, 1, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "message"), [(np.zeros((8, 8, 8)), "a nodule in each"), (np.ones((8, 8, 99)), "crops")]
)
def test_other_data_than_nodule_crops_are_refused(labels, message):
    with pytest.raises(AlkunetError, match=message):
        batches_of(labels, labels).make(0, 1, SIZE)
