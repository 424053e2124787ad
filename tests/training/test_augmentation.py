"""Augmentation on the device against batchgeneratorsv2's transforms, for equal parameters."""

from collections import Counter

import numpy as np
import pytest
import torch
from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
from batchgeneratorsv2.transforms.intensity.contrast import ContrastTransform
from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform, create_affine_matrix_3d
from scipy.ndimage import gaussian_filter

from nnunetv2_alkunet.training import intensity
from nnunetv2_alkunet.training.resident import Case, Placements, ResidentCases

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SHAPE, PATCH = (18, 22, 26), (14, 24, 16)
IMAGE = np.random.default_rng(0).normal(size=(2, *SHAPE)).astype(np.float32)
LABELS = np.digitize(gaussian_filter(IMAGE[0], 2), [-0.03, 0.03]).astype(np.int16)


def stock(transform):
    result = transform(image=torch.tensor(IMAGE), segmentation=torch.tensor(LABELS[None]))
    return result["image"], result["segmentation"]


def cut(matrix, size):
    cases = ResidentCases([Case(np.ones((2, 3, 4, 5), np.float32), np.ones((3, 4, 5))), Case(IMAGE, LABELS)], DEVICE)
    image, labels = cases.cut(Placements(np.array([1]), (np.array([SHAPE]) - 1) / 2, matrix[None]), size)
    return image[0].cpu(), labels[0].cpu()


@pytest.mark.parametrize(("angles", "scale"), [((0.3, -0.5, 0.1), 1), ((0, 0, 0), 0.73), ((-0.4, 0.2, 0.5), 1.37)])
def test_rotation_and_scaling(angles, scale):
    draws = {"p_rotation": 1, "rotation": lambda dim, **_: angles[dim], "p_scaling": 1, "scaling": scale}
    outside = {"border_mode_seg": "constant", "padding_value_seg": -1}
    expected_image, expected_labels = stock(SpatialTransform(PATCH, 0, False, **draws, **outside))
    image, labels = cut(create_affine_matrix_3d(angles, [scale] * 3), PATCH)
    torch.testing.assert_close(image, expected_image, atol=1e-4, rtol=0)
    assert (labels != expected_labels).float().mean() < 1e-3  # near ties: batchgeneratorsv2 compares in float16


def test_plain_crop_pads_as_nnunet_does():
    expected = stock(SpatialTransform(PATCH, 0, False, border_mode_seg="constant", padding_value_seg=-1))
    torch.testing.assert_close(cut(np.eye(3), PATCH), expected, atol=0, rtol=0)


def test_mirroring():
    arguments = {"image": torch.tensor(IMAGE), "segmentation": torch.tensor(LABELS[None])}
    expected = MirrorTransform((0, 1, 2)).apply(arguments, axes=[0, 2])
    image, labels = cut(np.diag([-1.0, 1, -1]), SHAPE)
    assert torch.equal(image, expected["image"])
    assert torch.equal(labels, expected["segmentation"])


@pytest.mark.parametrize("side", [0, 1], ids=["low", "high"])
@pytest.mark.parametrize(
    ("ours", "values", "theirs"),
    [
        (intensity.scale_brightness, (0.8, 1.2), lambda v: MultiplicativeBrightnessTransform(v, False, 1)),
        (intensity.scale_contrast, (0.8, 1.2), lambda v: ContrastTransform(v, True, False, 1)),
        (intensity.gamma, (0.7, 1.5), lambda v: GammaTransform(v, 0, False, 1, 1)),
        (intensity.inverted_gamma, (0.7, 1.5), lambda v: GammaTransform(v, 1, False, 1, 1)),
        (
            intensity.blur,
            ((0.5, 0.58, 0.59), (0.91, 0.92, 1.0)),
            lambda v: GaussianBlurTransform(lambda *_, dim: v[dim - 1]),
        ),
        (
            intensity.lower_resolution,
            ((0.52, 0.52, 0.52), (1, 0.87, 0.87)),
            lambda v: SimulateLowResolutionTransform(lambda dim, **_: v[dim], False, False, None),
        ),
    ],
    ids=["brightness", "contrast", "gamma", "inverted gamma", "blur", "low resolution"],
)
def test_intensity_transform(ours, values, theirs, side):
    """The two channels get different parameters, so that a mix-up between rows would show."""
    actual = ours(torch.tensor(IMAGE, device=DEVICE), np.array(values))
    torch.testing.assert_close(actual[side].cpu(), stock(theirs(values[side]))[0][side], atol=1e-4, rtol=0)


def test_noise():
    torch.manual_seed(0)
    source = torch.Generator(DEVICE).manual_seed(0)
    ours = intensity.add_noise(torch.tensor(IMAGE, device=DEVICE), np.full(2, 0.07), source=source).cpu()
    theirs, _ = stock(GaussianNoiseTransform(0.07, 1, True))
    assert (ours.numpy() - IMAGE).std() == pytest.approx((theirs.numpy() - IMAGE).std(), rel=0.03)


def test_transforms_are_drawn_as_often_as_in_nnunet():
    changes = intensity.draw_changes(20_000, 2, np.random.default_rng(0), in_plane=True, noise_source=torch.Generator())
    shares = [len(change.volumes) / 40_000 for change in changes]
    assert shares == pytest.approx([0.1, 0.1, 0.15, 0.15, 0.125, 0.1, 0.3], abs=0.01)
    assert Counter(changes[4].parameters[:, 0]).keys() == {1}
    assert np.quantile(changes[-1].parameters, [0, 0.5, 1]) == pytest.approx([0.7, 1, 1.5], abs=0.02)
