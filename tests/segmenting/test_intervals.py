import numpy as np
import pytest

from nnunetv2_alkunet.nodules.intervals import VolumeIntervals


def biased_and_noisier_when_small(count, rng):
    measured = np.exp(rng.uniform(np.log(30), np.log(10_000), count))
    return measured, measured * np.exp(0.05 + rng.normal(size=count) * measured ** (-1 / 3))


def test_intervals_cover_nine_in_ten_new_nodules_of_each_size():
    rng = np.random.default_rng(0)
    intervals = VolumeIntervals.calibrate(*biased_and_noisier_when_small(4000, rng), 2.5)
    measured, reference = biased_and_noisier_when_small(6000, rng)
    low, high = np.array([intervals.around(volume) for volume in measured]).T
    covered = ((low <= reference) & (reference <= high))[np.argsort(measured)]
    assert covered.reshape(3, -1).mean(1) == pytest.approx([0.9] * 3, abs=0.025)


def test_the_fewest_cases_give_the_extremes_and_fewer_give_none():
    reference = np.linspace(80, 130, 19)
    assert VolumeIntervals.calibrate([100] * 19, reference, 2.5).around(200) == pytest.approx((160, 260))
    assert VolumeIntervals.calibrate([100] * 18 + [0], reference, 2.5) is None


def test_an_interval_always_holds_the_measured_volume():
    assert VolumeIntervals.calibrate([100] * 30, [150] * 30, 2.5).around(100) == pytest.approx((100, 150))


def test_thicker_slices_take_in_both_calibrations_and_nothing_is_said_beyond_them():
    thick = VolumeIntervals([100], [0.4], [1.2], [30, 2000], 5)
    intervals = VolumeIntervals([100], [0.7], [1.5], [20, 1000], 2.5, thick)
    assert intervals.around(100, 2.5) == pytest.approx((70, 150))
    assert intervals.around(100, 3) == pytest.approx((40, 150))
    assert [intervals.why_none(*each) for each in ((100, 2.5), (1500, 5))] == [None, None]
    assert "over 5 mm thick" in intervals.why_none(100, 7)
    assert "larger than any" in intervals.why_none(1500, 1)
    assert "smaller than any" in intervals.why_none(10, 1)
