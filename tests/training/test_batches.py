from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nnunetv2_alkunet.training.batches import ResidentBatches
from nnunetv2_alkunet.training.placement import AugmentedSampling, Sampling
from nnunetv2_alkunet.training.resident import VOTE, Case, ResidentCases

CPU, PATCH = torch.device("cpu"), (24, 24, 24)
AUGMENTED = AugmentedSampling(
    patch_zyx=PATCH, foreground_share=0.33, rotation_radians=(-0.5, 0.5), in_plane=False, mirror_axes=(0, 1, 2)
)


def box(shape, corner, side=6):
    """A case whose image is its label."""
    labels = np.zeros(shape, np.int16)
    labels[tuple(slice(start, start + length) for start, length in zip(corner, (side, side - 1, 3), strict=True))] = 1
    return Case(labels[None].astype(np.float32), labels, [np.argwhere(labels)])


def batches(cases, sampling=AUGMENTED, seed=0, **settings):
    resident = ResidentCases(cases, CPU)
    return ResidentBatches(cases=resident, sampling=sampling, batch_size=3, seed=[seed], encode_labels=abs, **settings)


@given(st.integers(0, 2**31), st.tuples(*[st.integers(12, 40)] * 3), st.booleans())
def test_image_and_label_stay_aligned(seed, shape, in_plane):
    cases = ResidentCases([box(shape, (2, 5, 7)), box(PATCH, (15, 3, 9))], CPU)
    drawn = replace(AUGMENTED, in_plane=in_plane).draw(cases, np.tile([0, 1], (2, 2)), np.random.default_rng(seed))
    image, labels = cases.cut(drawn, PATCH)
    assert (labels == 1).any()
    assert (labels[image > 0.501] == 1).all()
    assert (labels[image < 0.33] != 1).all()  # between the two, the outside can take the background's share


def test_label_stays_on_the_bright_box_through_all_augmentation():
    for batch in islice(batches([box(PATCH, (8, 5, 12))]).series(0, PATCH), 30):
        for image, label in zip(batch["data"], batch["target"], strict=True):
            assert image[label == 1].mean() > image[label == 0].mean() + 0.4


def test_cases_the_size_of_the_patch_are_shifted():
    drawn = AUGMENTED.draw(
        ResidentCases([box(PATCH, (9, 9, 9))], CPU), np.zeros((100, 3), int), np.random.default_rng(0)
    )
    assert set((drawn.centre_zyx - 11.5).ravel()) == {-2, -1, 0, 1, 2}


def test_a_third_of_each_batch_holds_foreground():
    source = batches([box((90, 90, 90), (80, 2, 40))], Sampling(patch_zyx=PATCH, foreground_share=0.33))
    held = torch.stack([batch["target"].flatten(1).any(1) for batch in islice(source.series(0, PATCH), 20)])
    assert held[:, 2].all()
    assert held[:, :2].float().mean() < 0.2


def test_with_an_ignore_label_patches_go_where_something_is_annotated():
    labels = np.full((90, 90, 90), 2, np.int16)
    labels[70:75, 10:15, 40:45] = 0
    case = Case(np.zeros((1, 90, 90, 90), np.float32), labels, annotated_zyx=np.argwhere(labels == 0))
    for batch in islice(batches([case], Sampling(patch_zyx=PATCH, foreground_share=0.33)).series(0, PATCH), 5):
        assert (batch["target"] == 0).flatten(1).any(1).all()


def test_masked_channels_stay_zero_outside():
    labels = np.full(PATCH, -1, np.int16)
    labels[6:18, 6:18, 6:18] = 1
    image = np.stack([labels == 1] * 2).astype(np.float32)
    images, cut_labels = batches([Case(image, labels)], masked_channels=[1]).make(0, 20, PATCH)
    outside = cut_labels[:, 0] == -1
    assert images[:, 0][outside].any()
    assert not images[:, 1][outside].any()


def test_each_pass_shows_every_case_once():
    cases = [Case(np.full((1, *PATCH), k, np.float32), np.zeros(PATCH)) for k in range(7)]
    source = batches(cases, Sampling(patch_zyx=PATCH, foreground_share=0))
    seen = torch.cat([batch["data"][:, 0, 0, 0, 0] for batch in islice(source.series(0, PATCH), 14)]).view(6, 7)
    assert (seen.sort().values == torch.arange(7)).all()
    assert len(seen.unique(dim=0)) == 6


@pytest.mark.parametrize("first", [5, 13])
def test_a_batch_depends_on_seed_and_number_alone(first):
    cases = [box(PATCH, (8, 5, 12)), box((30, 20, 26), (3, 3, 3))]
    expected = next(islice(batches(cases).series(0, PATCH), first, None))["data"]
    assert torch.equal(next(batches(cases).series(first, PATCH))["data"], expected)
    assert not torch.equal(next(batches(cases, seed=1).series(first, PATCH))["data"], expected)


@pytest.mark.parametrize("mixed_share", [0, 0.1, 1])
def test_a_cpu_elects_the_labels_that_a_gpu_does(mixed_share):
    torch.manual_seed(0)
    weight = torch.rand(8, 2, 5, 6, 7)
    labels = torch.where(torch.rand_like(weight) < mixed_share, torch.randint(-1, 4, weight.shape), 2).short()
    assert torch.equal(VOTE["cpu"](labels, weight), VOTE["cuda"](labels, weight))
