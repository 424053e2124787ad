import numpy as np
import pytest

from nnunetv2_alkunet.export import calibration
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


def test_quality_is_learnt_from_the_signs_and_the_interval_follows_it():
    rng = np.random.default_rng(0)
    errors = np.exp(rng.normal(-1.8, 0.35, 600))
    rows = [
        {"patient": index, "sign_constant": 1, "sign_doubt": np.log(error), "sign_size": rng.normal(), "slice_mm": 1}
        | {"Dice": 1 - error, "volume_mm3": 100, "reference_mm3": 100 * np.exp(rng.normal() * 4 * error**1.7)}
        for index, error in enumerate(errors)
    ]
    fitted = sorted(calibration.cross_fitted(rows), key=lambda row: row["quality"])
    assert [row["quality"] for row in fitted] == pytest.approx([row["Dice"] for row in fitted], abs=0.03)
    for half in (fitted[:300], fitted[300:]):
        assert np.mean([row["low_mm3"] < row["reference_mm3"] < row["high_mm3"] for row in half]) == pytest.approx(
            0.91, abs=0.04
        )
    assert fitted[30]["high_mm3"] - 100 > 3 * (fitted[-30]["high_mm3"] - 100)
    assert calibration.quality_from(rows[:50]) is None
