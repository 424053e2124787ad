"""The paper's Tables 1 to 3, with its printed figures beside those of a benchmark."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from nnunetv2_alkunet.evaluation.metrics import DSC, OVERLAP, TWO_CLASS, UNDEFINED
from nnunetv2_alkunet.evaluation.statistics import fold_means
from nnunetv2_alkunet.evaluation.subgroups import RATINGS
from nnunetv2_alkunet.report.score_tables import list_folds, mean_and_deviation
from nnunetv2_alkunet.report.table import Table

# Each is as the paper prints it: parameters in millions, "FLOPs" in billions, and scores in percent.
METHODS = {
    "unet3d": ("3D U-Net", "5.65", "135.9", "89.98 ± 0.82", "90.42 ± 0.87", "91.51 ± 0.71"),
    "stunet": ("STU-Net", "7.69", "110.4", "91.02 ± 0.54", "91.59 ± 0.44", "91.80 ± 0.75"),
    "uxnet": ("3D UX-Net", "53.0", "639.4", "91.31 ± 1.01", "91.83 ± 1.08", "92.42 ± 0.86"),
    "nnformer": ("nnFormer", "149.3", "240.2", "90.73 ± 0.83", "91.09 ± 0.75", "91.71 ± 0.64"),
    "unetr": ("UNETR", "92.8", "82.6", "89.62 ± 0.77", "90.37 ± 0.74", "91.09 ± 0.73"),
    "swinunetr": ("SwinUNETR", "62.2", "328.4", "91.26 ± 0.81", "91.78 ± 0.70", "92.26 ± 0.55"),
    "alkunet": ("ALKU-Net", "33.1", "266.9", "91.57 ± 0.89", "92.24 ± 0.60", "92.67 ± 0.42"),
}
ABLATIONS = {
    "alkunet": ("ALKU-Net", "33.1", "266.9", "91.57"),
    "down2": ("Downsampling by kernels of 2", "30.1", "263.6", "91.43"),
    "down7": ("Downsampling by kernels of 7", "48.3", "283.7", "91.33"),
    "kernels57": ("Depthwise kernels of 5 and 7", "33.5", "267.0", "91.42"),
    "kernels79": ("Depthwise kernels of 7 and 9", "34.1", "275.7", "91.36"),
    "mlp": ("An MLP for the inverted bottleneck", "34.9", "270.7", "91.32"),
    "spatial": ("Spatial attention only", "33.1", "266.9", "91.43"),
    "channel": ("Channel attention only", "33.1", "266.9", "91.49"),
    "channel_spatial": ("Channel, then spatial attention", "33.1", "266.9", "91.46"),
}
BY_RATING = {  # from level 1 on: DSC, and the number of nodules
    "Subtlety": ("90.66 (7)", "91.15 (56)", "91.43 (171)", "91.36 (451)", "92.14 (251)"),
    "Internal structure": ("91.57 (929)", "89.99 (6)", "94.79 (1)"),
    "Calcification": (UNDEFINED, "94.98 (3)", "91.17 (44)", "92.76 (72)", "90.21 (48)", "91.54 (769)"),
    "Sphericity": ("90.91 (27)", "91.46 (228)", "91.65 (608)", "91.35 (73)"),
    "Margin": ("88.16 (8)", "91.14 (71)", "91.35 (132)", "91.54 (458)", "91.92 (267)"),
    "Lobulation": ("91.38 (406)", "91.33 (399)", "92.64 (97)", "93.44 (34)"),
    "Spiculation": ("91.43 (533)", "91.66 (300)", "91.24 (58)", "92.83 (37)", "93.04 (8)"),
    "Texture": ("88.89 (27)", "90.90 (41)", "90.98 (35)", "91.35 (164)", "91.80 (669)"),
    "Malignancy": ("92.13 (81)", "91.88 (208)", "91.21 (381)", "91.59 (224)", "91.98 (42)"),
}
_HIGHEST_LEVEL = 6
_NOTE = (
    "The paper's scores are very probably means over background and foreground, so ours are two-class scores too, with "
    "the foreground's DSC after them. Mean ± standard deviation over folds. A dash in our columns is a model without a "
    "finished fold."
)


def paper_tables(scores: pd.DataFrame, characteristics: pd.DataFrame, costs: Mapping[str, Any]) -> list[Table]:
    """`costs` has the parameters and operations of those models whose networks could be built."""
    means = {(each["model"], each["metric"]): each for each in fold_means(scores, (*OVERLAP, *TWO_CLASS))}
    models = list(scores["model"].unique())
    kinds = {model: model if "+" in model else model.partition(":")[0] for model in models}

    def table(name: str, title: str, printed: Mapping[str, tuple[str, ...]], others: list[str]) -> Table:
        shown = TWO_CLASS[: len(printed["alkunet"]) - 3]
        titles = ["Parameters (M)", "GMAC", *(metric.title for metric in OVERLAP[: len(shown)])]
        named = [(each, kind) for kind in printed for each in [m for m in models if kinds[m] == kind] or [kind]]
        rows = []
        for model, kind in (*named, *zip(others, others, strict=True)):
            label, *theirs = printed.get(kind, (model, *[UNDEFINED] * len(titles)))
            cost, dice = costs.get(model), means.get((model, DSC.key))
            ours = [f"{cost.parameters / 1e6:.2f}", f"{(cost.macs_at_paper_size or 0) / 1e9:.1f}"] if cost else []
            ours = [*(ours or [UNDEFINED] * 2), *(_mean(means.get((model, each.key)), each) for each in shown)]
            pairs = [cell for pair in zip(ours, theirs, strict=True) for cell in pair]
            label += model.removeprefix(kind).replace(":", ", epochs: ")
            rows.append([label, list_folds(dice["by_fold"] if dice else ()), *pairs, _mean(dice, DSC)])
        header = ["Model", "Folds", *(cell for each in titles for cell in (each, "Paper's")), "Foreground DSC (%)"]
        return Table(name, title, header, rows, _NOTE)

    others = [model for model in models if kinds[model] not in METHODS | ABLATIONS]
    ours = next((model for model in models if kinds[model] == "alkunet"), None)
    return [
        table("table1", "Table 1: the methods", METHODS, others),
        _by_rating(scores[scores["model"] == ours], characteristics),
        table("table3", "Table 3: the ablations", ABLATIONS, []),
    ]


def _mean(record: Mapping[str, Any] | None, metric: Any) -> str:
    return mean_and_deviation(record, metric) if record else UNDEFINED


def _by_rating(scores: pd.DataFrame, characteristics: pd.DataFrame) -> Table:
    rows = []
    for rating in RATINGS:
        levels = scores["case"].map(characteristics.get(rating, {}))
        cases = [scores[TWO_CLASS[0].key][levels == level] for level in range(1, _HIGHEST_LEVEL + 1)]
        rows.append(
            [rating, "Ours", *(f"{DSC.format(own.mean())} ({len(own)})" if len(own) else UNDEFINED for own in cases)]
        )
        rows.append([rating, "Paper's", *(*BY_RATING[rating], *[UNDEFINED] * _HIGHEST_LEVEL)[:_HIGHEST_LEVEL]])
    note = (
        "ALKU-Net's two-class DSC (%), with the number of nodules. The paper does not say how it makes one level of "
        "the readers' ratings; ours is their rounded mean, or for a kind their commonest."
    )
    header = ["Rating", "Whose", *map(str, range(1, _HIGHEST_LEVEL + 1))]
    return Table("table2", "Table 2: by the radiologists' ratings", header, rows, note, (0, 1))
