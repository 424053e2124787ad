"""Every figure of a comparison, as `comparison.json` holds it."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnunetv2_alkunet.evaluation import metrics
from nnunetv2_alkunet.evaluation.readers import OTHERS, RADIOLOGIST
from nnunetv2_alkunet.evaluation.statistics import CONFIDENCE, fold_means, model_pairs, paired_differences
from nnunetv2_alkunet.evaluation.study import Study
from nnunetv2_alkunet.evaluation.subgroups import subgroup_means

FORMAT_VERSION = 1
PAPER_SIDE = 96  # of the cube for which the paper counts operations


def compare_scores(study: Study, models: Sequence[Mapping[str, Any]], against: str | None) -> dict[str, Any]:
    """`models` describe each of the study's."""
    names = [model.name for model in study.models]
    return {
        "format_version": FORMAT_VERSION,
        "reference": str(study.reference.folder),
        "cases": study.scores["case"].nunique(),
        "patients": study.scores["patient"].nunique() or None,
        "folds": sorted(map(int, study.scores["fold"].dropna().unique())),
        "labels": {str(region): name for region, name in study.scoring.labels.names.items()},
        "confidence": CONFIDENCE,
        "surface_Dice_tolerance_mm": study.scoring.tolerance_mm,
        "cautions": list(study.cautions),
        "models": models,
        "means": fold_means(study.scores, metrics.ALL),
        "differences": paired_differences(study.scores, model_pairs(names, against)),
        "subgroups": subgroup_means(study.scores, study.characteristics),
        **_against_radiologists(study, names),
    }


def _against_radiologists(study: Study, names: Sequence[str]) -> dict[str, Any]:
    scores = study.reader_scores
    if scores.empty:
        return {"radiologists": [], "differences_from_radiologists": []}
    agreement = [
        {"label": label, "model": model, "against": against, "cases": len(cases)}
        | {metric.key: float(cases[metric.key].mean()) for metric in metrics.OVERLAP}
        for (label, model, against), cases in scores.groupby(["label", "model", "against"], sort=False)
    ]
    pairs = [(name, RADIOLOGIST) for name in names]
    differences = paired_differences(scores[scores["against"] == OTHERS], pairs, [metrics.DSC])
    return {"radiologists": agreement, "differences_from_radiologists": differences}
