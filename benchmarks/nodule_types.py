"""A nodule's type and calcification: learning them from LIDC-IDRI's ratings, and their agreement with the readers.

    python benchmarks/nodule_types.py                   the table, from results/types.csv
    python benchmarks/nodule_types.py CUBES DATASET     learn and score anew first, and rewrite the built-in weights

CUBES is the cubes' raw dataset, with the ratings. DATASET is what `built_in_data.py` wrote. The rules learn from the
readers' consensus outlines, as they are and in simulated 5 mm slices. Each fold is rated by rules that never saw its
patients, and so are each model's own outlines of the patients that it was not trained on.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from nnunetv2_alkunet.core.files import write_json
from nnunetv2_alkunet.datasets.description import NATIVE
from nnunetv2_alkunet.export import validation
from nnunetv2_alkunet.imaging import Volume, read_volume
from nnunetv2_alkunet.nodules import density
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.nodules.outlining import outline_at
from nnunetv2_alkunet.nodules.paired import central_point

RESULTS = Path(__file__).parent / "results/types.csv"
NOT_WEIGHED, RIDGE, THICK_WEIGHT = ["haze", "has_core"], 0.5, 0.25
OUTLINES = {
    "consensus": "The readers' consensus",
    "thick": "The same, in simulated 5 mm slices",
    "model": "The model's own",
}


def ratings(cases: pd.DataFrame, column: str) -> pd.Series:
    """One for each reader: the index of the type, or 1 for any pattern of calcium."""
    given = pd.to_numeric(cases[column].astype(str).str.split("|").explode(), errors="coerce").dropna()
    return (given > 2) * 1 + (given > 3) if column == "texture" else (given < 6) * 1


def kappa(first: pd.Series, second: pd.Series) -> float:
    """Linearly weighted."""
    shares = np.histogram2d(first, second, [range(4)] * 2)[0] / len(first)
    weights = np.abs(np.subtract.outer(range(3), range(3)))
    return 1 - (weights * shares).sum() / (weights * np.outer(shares.sum(1), shares.sum(0))).sum()


def readers_kappa(given: pd.Series) -> float:
    table = given.rename("rating").reset_index().reset_index()
    pairs = table.merge(table, on="case").query("index_x != index_y")
    return kappa(pairs.rating_x, pairs.rating_y)


def learn(figures: pd.DataFrame, cases: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Three logistic regressions, to each reader's rating."""
    texture, names = ratings(cases, "texture"), figures.columns.drop(["outline", *NOT_WEIGHED])
    targets = {"has_solid": texture > 0, "is_solid": texture > 1, "is_calcified": ratings(cases, "calcification") > 0}
    rules = {}
    for rule, target in targets.items():
        rows = figures[figures.outline != "model"].join(target.rename("target"), how="inner")
        x, y, weight = (
            rows[names].to_numpy(),
            rows.target.to_numpy(),
            np.where(rows.outline == "thick", THICK_WEIGHT, 1),
        )

        def loss(w: np.ndarray, x: np.ndarray = x, y: np.ndarray = y, weight: np.ndarray = weight) -> float:
            return weight @ (np.logaddexp(0, x @ w) - y * (x @ w)) + RIDGE * w**2 @ (names != "constant")

        rules[rule] = dict(zip(names, minimize(loss, np.zeros(len(names))).x.round(3).tolist(), strict=True))
    return rules


def score(cubes: Path, dataset: Path, models: list[ExportedModel]) -> None:
    cases, rows = pd.read_csv(cubes / "cases.csv", index_col="case"), []
    for phase, (case, about) in enumerate(cases.iterrows()):
        image, native = (
            read_volume(cubes / f"imagesTr/{case}_0000.nii.gz"),
            read_volume(dataset / NATIVE / f"{case}.nii.gz"),
        )
        consensus = Volume(native.voxels_zyx > 0, native.grid)
        scenes = {
            "consensus": (image, consensus, about.slice_mm),
            "thick": (validation.thickened(image, phase), consensus, 5),
        }
        model = next((model for model in models if model.card.was_trained_on(about.patient) is False), None)
        if model and (own := outline_at(model, image, central_point(consensus), least_confidence=0)):
            scenes["model"] = image, own.mask, about.slice_mm
        rows += [{"case": case, "outline": name, **density.figures_of(*scene)} for name, scene in scenes.items()]
    figures, rated = pd.DataFrame(rows).set_index("case"), []
    for fold, held_out in cases.groupby("fold"):
        rules = learn(figures, cases[cases.fold != fold])
        for case, own in figures[figures.index.isin(held_out.index)].iterrows():
            kind, calcified = density.rate(own, rules)
            row = {"case": case, "outline": own.outline, "type": kind, "calcified": int(calcified)}
            rated.append(row | cases.loc[case, ["texture", "calcification"]].to_dict())
    pd.DataFrame(rated).to_csv(RESULTS, index=False)
    write_json(learn(figures, cases), density.WEIGHTS)


def print_table() -> None:
    scores = pd.read_csv(RESULTS, index_col="case")
    print("| Outline | Nodules | Type | Readers with each other | Calcified | Readers with each other |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, own in scores.groupby("outline", sort=False):
        kappas = []
        for column, ours in (("texture", own.type.map(density.TYPES.index)), ("calcification", own.calcified)):
            given = ratings(own, column)
            kappas += [kappa(ours[given.index], given), readers_kappa(given)]
        print(f"| {OUTLINES[name]} | {len(own)} | {' | '.join(f'{each:.2f}' for each in kappas)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cubes", type=Path, nargs="?")
    parser.add_argument("dataset", type=Path, nargs="?")
    parser.add_argument("--models", type=Path, nargs="+", default=[BUILT_IN], help="each fold's outline model")
    arguments = parser.parse_args()
    if arguments.dataset:
        score(arguments.cubes, arguments.dataset, list(map(ExportedModel, arguments.models)))
    print_table()


if __name__ == "__main__":
    main()
