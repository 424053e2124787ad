import numpy as np
import pandas as pd
import pytest

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation.metrics import DSC, SURFACE
from nnunetv2_alkunet.evaluation.statistics import fold_means, mean_interval, model_pairs, paired_differences

TRUE_DIFFERENCE = 0.01


def study(random, patient_count):
    """Differences as real ones are: shared by a patient's one to several cases, and skewed by occasional failures."""
    patients = np.repeat(np.arange(patient_count), random.geometric(0.5, patient_count))
    shared = random.normal(0, 0.03, patient_count)[patients]
    return TRUE_DIFFERENCE + shared + 0.02 * (1 - random.exponential(size=len(patients))), patients


def table(**scores_of_model):
    return pd.DataFrame(
        {"model": model, "label": "1", "case": f"c{index}", "patient": f"p{index}", "fold": index % 2}
        | {"Dice": value, "HD95_mm": value}
        for model, values in scores_of_model.items()
        for index, value in enumerate(values)
    )


def covers(interval):
    return interval.low <= TRUE_DIFFERENCE <= interval.high


@pytest.mark.parametrize("patient_count", [15, 60])
def test_intervals_cover_a_known_difference_at_their_stated_rate(patient_count):
    random = np.random.default_rng(0)
    covered = [covers(mean_interval(*study(random, patient_count), seed=seed)) for seed in range(1000)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)  # three standard errors of 1,000 trials


def test_resampling_cases_instead_of_patients_would_fall_short():
    random = np.random.default_rng(0)
    studies = (study(random, 40)[0] for _ in range(300))
    assert np.mean([covers(mean_interval(values, range(len(values)))) for values in studies]) < 0.88


def test_equal_models_are_rarely_told_apart_in_any_of_their_comparisons():
    random = np.random.default_rng(0)
    false_alarms = 0
    for _ in range(100):
        scores = table(**{model: random.normal(0.8, 0.05, 20) for model in "abcd"})
        records = paired_differences(scores, model_pairs("abcd"), [DSC])
        false_alarms += any(record["verdict"] != "no detectable difference" for record in records)
    assert false_alarms <= 9  # 5 at most are expected, and 20 without the correction


def test_verdicts_name_the_better_model():
    random = np.random.default_rng(0)
    base = random.normal(0.8, 0.1, 40)
    scores = table(a=base, b=base + random.normal(0.02, 0.01, 40), same=base)
    records = paired_differences(scores, model_pairs(["a", "b", "same"], against="a"), [DSC, SURFACE[0]])
    assert [record["verdict"] for record in records] == [
        "b is better",
        "a is better",
        *["no detectable difference"] * 2,
    ]
    assert records[0]["low"] < 0.02 < records[0]["high"] < 0.03
    assert records[0]["comparisons"] == 4


def test_a_few_patients_or_one_differing_case_decide_nothing():
    (few,) = paired_differences(table(a=[0.1] * 7, b=[0.9] * 7), [("b", "a")], [DSC])
    assert (few["difference"], few["verdict"]) == (pytest.approx(0.8), "too few patients to tell")
    (lone,) = paired_differences(table(a=[0.5] * 30, b=[0.5] * 29 + [0.9]), [("b", "a")], [DSC])
    assert lone["verdict"] == "no detectable difference"


def test_only_shared_folds_are_paired_and_their_cases_must_match():
    scores = table(a=[0.5, 0.0] * 10, b=[0.6, 1.0] * 10)
    scores = scores[(scores["model"] == "a") | (scores["fold"] == 0)]
    (record,) = paired_differences(scores, [("b", "a")], [DSC])
    assert (record["difference"], record["folds"], record["cases"]) == (pytest.approx(0.1), [0], 10)
    with pytest.raises(AlkunetError, match=r"different cases, labels or folds: c18\."):
        paired_differences(scores[:-1], [("b", "a")], [DSC])


def test_the_deviation_is_over_the_folds_means():
    (record,) = fold_means(table(a=[0.2, 0.8, 0.4, np.nan]), [DSC])
    assert record["by_fold"] == pytest.approx({0: 0.3, 1: 0.8})
    assert (record["mean"], record["deviation"], record["undefined"]) == pytest.approx((0.55, 0.5 / 2**0.5, 1))
