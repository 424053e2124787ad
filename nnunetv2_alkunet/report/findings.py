"""Every figure of a comparison, as `comparison.json` holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from math import nan
from statistics import fmean
from typing import Any

from nnunetv2_alkunet import baselines
from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.evaluation import metrics
from nnunetv2_alkunet.evaluation.models import Model
from nnunetv2_alkunet.evaluation.readers import OTHERS, RADIOLOGIST
from nnunetv2_alkunet.evaluation.statistics import CONFIDENCE, fold_means, model_pairs, paired_differences
from nnunetv2_alkunet.evaluation.study import Study
from nnunetv2_alkunet.evaluation.subgroups import subgroup_means
from nnunetv2_alkunet.report.costs import Cost, count_cost, trainer_and_configuration
from nnunetv2_alkunet.report.training import Training

FORMAT_VERSION = 1
SHARED_RECIPE = (
    "The baselines ({}) were trained with ALKU-Net's recipe. The paper gave each the recipe of its own publication, so "
    "they may do better than they do here."
)


def find(study: Study, trainings: Mapping[str, Sequence[Training]], against: str | None) -> dict[str, Any]:
    names = [model.name for model in study.models]
    cautions = list(study.cautions)
    models = [_describe(model, trainings[model.name], cautions) for model in study.models]
    if shared := [model["model"] for model in models if (model["network"] or "").startswith(baselines.__name__)]:
        cautions.append(SHARED_RECIPE.format(", ".join(shared)))
    return {
        "format_version": FORMAT_VERSION,
        "reference": str(study.reference.folder),
        "cases": study.scores["case"].nunique(),
        "patients": study.scores["patient"].nunique() or None,
        "folds": sorted(map(int, study.scores["fold"].dropna().unique())),
        "labels": {str(region): name for region, name in study.scoring.labels.names.items()},
        "confidence": CONFIDENCE,
        "surface_Dice_tolerance_mm": study.scoring.tolerance_mm,
        "cautions": cautions,
        "models": models,
        "means": fold_means(study.scores, metrics.ALL),
        "differences": paired_differences(study.scores, model_pairs(names, against)),
        "subgroups": subgroup_means(study.scores, study.characteristics),
        **_against_radiologists(study, names),
    }


def _describe(model: Model, trainings: Sequence[Training], cautions: list[str]) -> dict[str, Any]:
    record = {
        "model": model.name,
        "folder": str(model.folder),
        "trainer": None,
        "configuration": None,
        **dict.fromkeys(field.name for field in fields(Cost)),
        "parameters": trainings[0].parameters if trainings else None,
        "epochs": sorted({training.epoch_count for training in trainings if training.epoch_count}),
        "training_seconds": fmean(training.seconds for training in trainings) if trainings else nan,
        "devices": sorted({training.device for training in trainings if training.device}),
    }
    folder = next((fold.parent for fold in model.fold_folders.values()), None)
    if folder and (names := trainer_and_configuration(folder)):
        record["trainer"], record["configuration"] = names
        try:
            record |= asdict(count_cost(folder, *names))
        except (AlkunetError, OSError, ImportError, KeyError, RuntimeError, TypeError) as error:
            cause = str(error).partition("\n")[0][:200]
            cautions.append(f"The network of {model.name} could not be built here to count its operations: {cause}")
    return record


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
