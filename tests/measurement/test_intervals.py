import numpy as np
import pytest

from nnunetv2_alkunet.measurement import VolumeIntervals


def biased_and_noisier_when_small(count, rng):
    measured = np.exp(rng.uniform(np.log(30), np.log(10_000), count))
    return measured, measured * np.exp(0.05 + rng.normal(size=count) * measured ** (-1 / 3))


def test_intervals_cover_nine_in_ten_new_nodules_of_each_size():
    rng = np.random.default_rng(0)
    intervals = VolumeIntervals.calibrate(*biased_and_noisier_when_small(4000, rng))
    measured, reference = biased_and_noisier_when_small(6000, rng)
    low, high = np.array([intervals.around(volume) for volume in measured]).T
    covered = ((low <= reference) & (reference <= high))[np.argsort(measured)]
    assert covered.reshape(3, -1).mean(1) == pytest.approx([0.9] * 3, abs=0.025)


def test_the_fewest_cases_give_the_extremes_and_fewer_give_none():
    reference = np.linspace(80, 130, 19)
    assert VolumeIntervals.calibrate([100] * 19, reference).around(200) == pytest.approx((160, 260))
    assert VolumeIntervals.calibrate([100] * 18 + [0], reference) is None


def test_an_interval_always_holds_the_measured_volume():
    assert VolumeIntervals.calibrate([100] * 30, [150] * 30).around(100) == pytest.approx((100, 150))
