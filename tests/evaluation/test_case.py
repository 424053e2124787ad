import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from nnunetv2_alkunet.evaluation.boxes import occupied_boxes
from nnunetv2_alkunet.evaluation.case import Scoring, score_case
from nnunetv2_alkunet.evaluation.labels import Labels, describe_labels
from nnunetv2_alkunet.imaging import Grid, Volume
from tests.evaluation.masks import ball

SEEDS = st.integers(0, 2**32)


def score(reference, prediction, spacing=(1, 1, 1), ignore=None, tolerance_mm=1.0):
    volumes = (Volume(voxels, Grid.at(voxels.shape[::-1], spacing[::-1])) for voxels in (reference, prediction))
    return score_case(
        *volumes, Scoring(Labels.from_dataset_json(describe_labels([1], ignore)), tolerance_mm=tolerance_mm)
    )[1]


def scattered(random, shape):
    """A few blobs, some of them cut by the grid's faces."""
    mask = np.zeros(shape, np.uint8)
    for _ in range(random.integers(1, 6)):
        mask |= ball(random.uniform(1, 5), random.integers(0, shape), shape)
    return mask


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(seed=SEEDS, slices=st.sampled_from([1, 20]))
def test_surface_scores_are_monais(seed, slices):
    import torch
    from monai import metrics

    random = np.random.default_rng(seed)
    reference = scattered(random, (slices, 40, 36))
    prediction = np.roll(reference, 1, 2) | scattered(random, reference.shape)
    spacing = tuple(random.uniform(0.5, 2.5, 3).tolist())
    scores = score(reference, prediction, spacing, tolerance_mm=1.5)

    pair = [torch.from_numpy(mask.squeeze())[None, None] for mask in (prediction, reference)]
    options = {"include_background": True, "spacing": spacing[slices == 1 :]}
    expected = {
        "HD95_mm": metrics.compute_hausdorff_distance(*pair, percentile=95, **options),
        "ASSD_mm": metrics.compute_average_surface_distance(*pair, symmetric=True, **options),
        "surface_Dice": metrics.compute_surface_dice(*pair, [1.5], **options),
    }
    for name, value in expected.items():
        assert scores[name] == pytest.approx(value.item(), rel=1e-4)


@given(seed=SEEDS)
def test_boxes_hold_each_voxel_once_and_cut_no_component(seed):
    random = np.random.default_rng(seed)
    first, second = scattered(random, (30, 40, 50)), scattered(random, (30, 40, 50)).astype(np.float32)
    boxes = occupied_boxes(first, second)
    union = (first + second) > 0
    assert sum(union[box].sum() for box in boxes) == union.sum()
    any_contact = np.ones((3, 3, 3))
    assert sum(ndimage.label(union[box], any_contact)[1] for box in boxes) == ndimage.label(union, any_contact)[1]


def test_a_whole_scan_is_cut_down_to_its_nodules():
    scan = np.zeros((300, 512, 512), np.uint8)
    for z, y, x in [(10, 20, 30), (15, 400, 420), (250, 25, 425), (260, 410, 35)]:
        scan[z : z + 24, y : y + 24, x : x + 24] = ball(11)
    assert [scan[box].shape for box in occupied_boxes(scan)] == [(23, 23, 23)] * 4


def test_nodules_found_missed_false_and_ignored():
    reference, prediction = np.zeros((2, 1, 3, 60), np.uint8)
    reference[0, 0, 0:5] = 1
    prediction[0, 0, [0, 4]] = 1  # one nodule in two pieces: found once, and once false
    reference[0, 0, [10, 14]] = 1
    prediction[0, 0, 10:15] = 1  # one component on two nodules finds one
    reference[0, 0, 20] = reference[0, 1, 21] = 1  # one nodule, joined at a corner, missed
    prediction[0, 0, 30] = 1  # false
    reference[0, 0, 40:44] = reference[0, 0, 50:52] = 2
    prediction[0, 0, 41:43] = 1  # on ignored voxels alone
    prediction[0, 0, 49:53] = 1  # reaches beyond ignored voxels on both sides: false, once
    scores = score(reference, prediction, ignore=2)
    assert [scores[f"nodules_{kind}"] for kind in ("found", "missed", "false", "false_touching_ignored")] == [
        2,
        2,
        3,
        1,
    ]


def test_marking_everything_finds_no_nodule():
    reference = ball(3, (6, 6, 6)) + ball(3, (15, 15, 15))
    scores = score(reference, np.ones_like(reference))
    assert [scores[f"nodules_{kind}"] for kind in ("found", "missed", "false")] == [0, 2, 1]


def test_as_many_nodules_are_paired_as_can_be():
    reference, prediction = np.zeros((2, 1, 1, 30), np.uint8)
    reference[0, 0, 0:12] = reference[0, 0, 14:18] = 1
    prediction[0, 0, 0:2] = prediction[0, 0, 3:17] = 1  # the second fits the first nodule best, and is the other's only
    assert [score(reference, prediction)[f"nodules_{kind}"] for kind in ("found", "missed", "false")] == [2, 0, 0]


def test_a_prediction_on_ignored_voxels_changes_no_score():
    reference = ball(4) + 2 * ball(2, (3, 3, 3))
    assert score(reference, ball(5) + ball(2, (3, 3, 3)), ignore=2) == score(reference, ball(5), ignore=2)


def test_volumes_are_in_cubic_millimetres():
    reference, prediction = np.zeros((2, 4, 4, 4), np.uint8)
    reference[:2, :2, :2] = prediction[:3, :2, :2] = 1
    scores = score(reference, prediction, (2.5, 0.5, 0.8))
    assert (scores["volume_ref_mm3"], scores["volume_error_mm3"], scores["volume_abs_error_percent"]) == (8, 4, 50)
