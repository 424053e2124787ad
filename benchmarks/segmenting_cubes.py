"""The built-in model's recipe on held-out nodule crops, as `segment` runs it.

    python benchmarks/segmenting_cubes.py                        the tables, from the scores in results/built_in/
    python benchmarks/segmenting_cubes.py MODEL_DIR [TRIAL ...]  score these trials (default: all) anew first

MODEL_DIR holds five folds of nnUNetTrainerALKUNetClick, and nnUNet_raw their dataset.
"""

import argparse
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.evaluation.statistics import mean_interval
from nnunetv2_alkunet.export import validation
from nnunetv2_alkunet.export.graph import to_graph, with_card
from nnunetv2_alkunet.export.training_data import TrainingData
from nnunetv2_alkunet.imaging import Volume
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.prediction.models import find_checkpoints
from nnunetv2_alkunet.training.intensity import thicken_slices

RESULTS = Path(__file__).parent / "results/built_in"
CENTRAL = "central"
Setup = tuple[Volume, Volume, np.ndarray]


def central(image: Volume, reference: Volume, rng: np.random.Generator) -> Setup:
    return image, reference, validation.central_click(reference)


def anywhere(image: Volume, reference: Volume, rng: np.random.Generator) -> Setup:
    index_zyx = rng.choice(np.argwhere(reference.voxels_zyx)) + rng.uniform(-0.5, 0.5, 3)
    return image, reference, reference.grid.to_point_mm(index_zyx[::-1])


def thick(image: Volume, reference: Volume, rng: np.random.Generator) -> Setup:
    hu = thicken_slices(torch.tensor(image.voxels_zyx[None]).float(), np.array([[5.0, rng.random()]]))
    return central(Volume(hu[0].numpy(), image.grid), reference, rng)


def noisy(image: Volume, reference: Volume, rng: np.random.Generator) -> Setup:
    return central(Volume(rng.normal(image.voxels_zyx, 100), image.grid), reference, rng)


def enlarged(image: Volume, reference: Volume, rng: np.random.Generator) -> Setup:
    grid = replace(image.grid, spacing_xyz_mm=tuple(2.5 * step for step in image.grid.spacing_xyz_mm))
    return anywhere(Volume(image.voxels_zyx, grid), Volume(reference.voxels_zyx, grid), rng)


# Each trial: what it is, how a case is set up, and which cases take part, by their fold and their volume in mm³.
TRIALS: dict[str, tuple[str, Callable[..., Setup], Callable[[str, float], bool]]] = {
    CENTRAL: ("Click at the centre", central, lambda fold, mm3: True),
    "anywhere": ("Click anywhere inside", anywhere, lambda fold, mm3: True),
    "thick": ("Fold 0 averaged to 5 mm slices", thick, lambda fold, mm3: fold == "0"),
    "noisy": ("Fold 0 with 100 HU of noise", noisy, lambda fold, mm3: fold == "0"),
    "enlarged": ("Nodules over 18 mm, enlarged 2.5 times; click anywhere", enlarged, lambda fold, mm3: mm3 > 3054),
}


def score(model_dir: Path, trials: list[str]) -> None:
    rows: dict[str, list[validation.Row]] = {trial: [] for trial in trials}
    for file in find_checkpoints(model_dir):
        model = ExportedModel(with_card(*to_graph([file], half=True, wide_doubt=25)))
        data, (fold,) = TrainingData.find(model.card.name.split("/")[0], None, required=True), model.card.folds
        assert data
        for case in data.held_out(file):
            image, reference = validation.read_case(data.folder, case)
            volume_mm3 = data.volume_mm3(case, reference)
            for trial in trials:
                _, set_up, takes_part = TRIALS[trial]
                if takes_part(fold, volume_mm3):
                    setup = set_up(image, reference, np.random.default_rng(zlib.crc32(case.encode())))
                    scores = validation.score_click(model, *setup)
                    about = {"reference_mm3": volume_mm3, "slice_mm": data.slice_mm(case, reference)}
                    rows[trial].append({"case": case, "fold": fold, **scores, **about})
    for trial in trials:
        write_table(rows[trial], RESULTS / f"{trial}.csv")


def print_tables() -> None:
    base = pd.read_csv(RESULTS / f"{CENTRAL}.csv", index_col="case")

    def with_interval(values: pd.Series) -> str:
        patients = values.index.str.rsplit("_", n=1).str[0]
        interval = mean_interval(100 * values, patients)
        return f"{interval.mean:.1f} ({interval.low:.1f} to {interval.high:.1f})"

    print(
        "| Trial | Nodules | Missed | DSC (95% CI) | SEN | PPV | Change in DSC |\n|---|---:|---:|---:|---:|---:|---:|"
    )
    for trial, (title, *_) in TRIALS.items():
        scores = pd.read_csv(RESULTS / f"{trial}.csv", index_col="case")
        change = "" if trial == CENTRAL else with_interval(scores.Dice - base.Dice[scores.index])
        print(
            f"| {title} | {len(scores)} | {sum(scores.volume_mm3 == 0)} | {with_interval(scores.Dice)} "
            f"| {100 * scores.SEN.mean():.1f} | {100 * scores.PPV.mean():.1f} | {change} |"
        )
    print("\nDSC by fold:", ", ".join(f"{100 * dice:.1f}" for dice in base.groupby("fold").Dice.mean()))

    rows = base.reset_index().to_dict("records")
    base["covered"] = pd.Series({row["case"]: float(verdict) for row, verdict in validation.covered(rows)})
    sizes = pd.cut(np.cbrt(6 / np.pi * base.reference_mm3), [0, 5, 8, 15, np.inf], right=False)
    print("\n| Diameter by volume, mm | Nodules | Missed | DSC | Interval covers, % |\n|---|---:|---:|---:|---:|")
    for size, own in [*base.groupby(sizes, observed=True), ("All", base)]:
        print(
            f"| {size} | {len(own)} | {sum(own.volume_mm3 == 0)} | {100 * own.Dice.mean():.1f} "
            f"| {100 * own.covered.mean():.1f} |"
        )
    slices = pd.cut(base.slice_mm, [0, 0.9, 1.1, 1.6, 2.1, 2.6])
    print(
        "\nCovered, % by slice thickness in mm:",
        (100 * base.covered.groupby(slices, observed=True).mean()).round(1).to_dict(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model_dir", type=Path, nargs="?")
    parser.add_argument("trials", nargs="*", help=", ".join(TRIALS))
    arguments = parser.parse_args()
    if arguments.model_dir:
        score(arguments.model_dir, arguments.trials or list(TRIALS))
    print_tables()


if __name__ == "__main__":
    main()
