"""Means over folds, and paired differences with intervals that resample patients.

The functions take a table of scores with one row for each model, label and case, and the columns `model`, `label`,
`case`, `fold`, `patient` and the metrics' keys.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import ceil, inf, isnan, nan
from typing import Any

import numpy as np
import pandas as pd

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.evaluation.metrics import OVERLAP, Metric

CONFIDENCE = 0.95
MIN_PATIENTS = 8
"""With fewer, the resamples are too alike to show the spread, and no interval is given."""
_RESAMPLES_IN_TAIL = 50
_RESAMPLES_AT_ONCE, _MOST_BATCHES = 2000, 20
_MOST_MODELS_IN_ALL_PAIRS = 5


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float
    cases: int
    patients: int


def mean_interval(values: Any, patients: Any, confidence: float = CONFIDENCE, seed: int = 0) -> Interval:
    """The mean of the defined `values`, with a symmetric studentised bootstrap interval over patients.

    A patient's cases are drawn together, since they share a scanner, a slice thickness and their readers. Each
    resample's error is measured in its own standard error, which holds the stated rate for skewed differences and few
    patients, where percentile intervals fall short. The bounds are NaN if there are too few patients.
    """
    values = np.asarray(values, float)
    defined = ~np.isnan(values)
    names, patient = np.unique(np.asarray(patients)[defined], return_inverse=True)
    values = values[defined]
    mean = float(values.mean()) if len(values) else nan
    if len(names) < MIN_PATIENTS:
        return Interval(mean, nan, nan, len(values), len(names))

    sums, sizes = np.bincount(patient, values - mean), np.bincount(patient).astype(float)
    standard_error = float(np.linalg.norm(sums)) / len(values)
    half_width = 0.0
    if np.ptp(values) and standard_error:
        moments = np.stack([sums, sizes, sums**2, sums * sizes, sizes**2], axis=1)
        random = np.random.default_rng(seed)
        batches = min(_MOST_BATCHES, ceil(_RESAMPLES_IN_TAIL / (1 - confidence) / _RESAMPLES_AT_ONCE))
        errors = np.concatenate([_studentised_errors(moments, random) for _ in range(batches)])
        half_width = float(np.quantile(errors, confidence, method="higher")) * standard_error
    return Interval(mean, mean - half_width, mean + half_width, len(values), len(names))


def _studentised_errors(moments: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count = len(moments)
    drawn = random.integers(count, size=(_RESAMPLES_AT_ONCE, count)) + count * np.arange(_RESAMPLES_AT_ONCE)[:, None]
    times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
    total, cases, squares, products, size_squares = (times_drawn @ moments).T
    error = total / cases
    variance = squares - 2 * error * products + error**2 * size_squares
    has_spread = variance > 1e-9 * squares
    return np.where(has_spread, np.abs(total) / np.sqrt(np.where(has_spread, variance, 1)), inf)


def model_pairs(models: Sequence[str], against: str | None = None) -> list[tuple[str, str]]:
    """Each model with `against`. By default every pair of a few models, and of many each with the first."""
    if against is None and len(models) > _MOST_MODELS_IN_ALL_PAIRS:
        against = models[0]
    if against is None:
        return [(later, earlier) for earlier, later in combinations(models, 2)]
    if against not in models:
        raise AlkunetError(f"There is no model '{against}' to compare against. Choose from {', '.join(models)}.")
    return [(model, against) for model in models if model != against]


def paired_differences(
    scores: pd.DataFrame, pairs: Iterable[tuple[str, str]], metrics: Sequence[Metric] = OVERLAP
) -> list[dict[str, Any]]:
    """The first of each pair less the second, on the folds that both have.

    The intervals are widened for their number (Bonferroni), so that all hold together at `CONFIDENCE`.
    """
    matched = [
        (model, other, label, cases)
        for model, other in pairs
        for label, cases in _matched_cases(scores, model, other).groupby("label", sort=False)
    ]
    comparisons = len(matched) * len(metrics)
    records = []
    for model, other, label, cases in matched:
        for metric in metrics:
            differences = cases[metric.key] - cases[f"{metric.key}_other"]
            interval = mean_interval(differences, cases["patient"], 1 - (1 - CONFIDENCE) / comparisons)
            records.append(
                {
                    "label": label,
                    "model": model,
                    "against": other,
                    "metric": metric.key,
                    "difference": interval.mean,
                    "low": interval.low,
                    "high": interval.high,
                    "verdict": verdict(interval, metric, model, other),
                    "cases": interval.cases,
                    "patients": interval.patients,
                    "folds": _folds(cases),
                    "comparisons": comparisons,
                }
            )
    return records


def verdict(interval: Interval, metric: Metric, model: str, other: str) -> str:
    if isnan(interval.low):
        return "too few patients to tell"
    if interval.low <= 0 <= interval.high:
        return "no detectable difference"
    return f"{model if (interval.mean > 0) == metric.higher_is_better else other} is better"


def fold_means(scores: pd.DataFrame, metrics: Sequence[Metric]) -> list[dict[str, Any]]:
    """For each label, model and metric: the mean of the folds' means and their sample deviation."""
    records = []
    for (label, model), cases in scores.groupby(["label", "model"], sort=False):
        for metric in metrics:
            by_fold = cases.groupby("fold", dropna=False)[metric.key].mean()
            records.append(
                {
                    "label": label,
                    "model": model,
                    "metric": metric.key,
                    "mean": float(by_fold.mean()),
                    "deviation": float(by_fold.std()),
                    "mean_over_cases": float(cases[metric.key].mean()),
                    "cases": len(cases),
                    "undefined": int(cases[metric.key].isna().sum()),
                    "by_fold": {fold: float(by_fold[fold]) for fold in _folds(cases)},
                }
            )
    return records


def _folds(cases: pd.DataFrame) -> list[int]:
    return sorted(map(int, cases["fold"].dropna().unique()))


def _matched_cases(scores: pd.DataFrame, model: str, other: str) -> pd.DataFrame:
    first, second = (scores[scores["model"] == name] for name in (model, other))
    first, second = first[first["fold"].isin(second["fold"])], second[second["fold"].isin(first["fold"])]
    both = first.merge(second, "outer", on=["label", "case", "fold"], suffixes=("", "_other"), indicator=True)
    if len(unmatched := both["case"][both["_merge"] != "both"]):
        raise AlkunetError(
            f"{model} and {other} were scored on different cases, labels or folds: {name_some(set(unmatched))}. "
            "Score both with the same splits_final.json."
        )
    return both
