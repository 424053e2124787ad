"""An outline model on held-out nodule crops, as `segment` runs it, beside the first built-in model's kept scores.

    python benchmarks/segmenting_cubes.py    the tables, from the scores in results/built_in/
    python benchmarks/segmenting_cubes.py DATASET --models fold_?.onnx --detectors detector_?.onnx    score anew first

DATASET is what `built_in_data.py --outlines` wrote. Each model is scored on the patients that it has not seen, with the
detector in the same place of the list. `calibration.csv` is the table that `alkunet export --cross-validate` wrote.
"""

import argparse
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nnunetv2_alkunet.core.corrections import simulated_clicks
from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.evaluation.statistics import mean_interval
from nnunetv2_alkunet.export import calibration
from nnunetv2_alkunet.export.training_data import TrainingData
from nnunetv2_alkunet.export.validation import Crop, Row, overlap_with, scores_of, volume_of
from nnunetv2_alkunet.imaging import Grid, Volume
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.detector import BUILT_IN_DETECTOR, Detector
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.nodules.outlining import LEAST_CONFIDENCE, Outline, put_back
from nnunetv2_alkunet.nodules.proposing import propose

RESULTS = Path(__file__).parent / "results"
CORRECTIONS, NOISE_HU, ENLARGED, LARGE_MM3, GROUND_GLASS = 3, 100, 2.5, 3054, 2.5
TITLES = {
    "central": "Click at the centre",
    "anywhere": "Click anywhere inside",
    **{
        f"corrected_{count}": f"Then {count} of {CORRECTIONS} simulated corrections"
        for count in range(1, CORRECTIONS + 1)
    },
    "noisy": f"With {NOISE_HU} HU of simulated noise",
    "enlarged": f"Over 18 mm, enlarged {ENLARGED} times; click anywhere",
}


def anywhere_in(mask: Volume, rng: np.random.Generator) -> np.ndarray:
    return mask.grid.to_point_mm((rng.choice(np.argwhere(mask.voxels_zyx)) + rng.uniform(-0.5, 0.5, 3))[::-1])


def corrected(clicks: Clicks, outline: Outline | None, reference: Volume) -> Clicks:
    """With one more click, amid the worst error on the scan's own grid."""
    found_zyx = np.zeros_like(reference.voxels_zyx)
    if outline:
        found_zyx[outline.box] = outline.mask.voxels_zyx
    more = (reference.grid.to_point_mm(each[:, ::-1]) for each in simulated_clicks(found_zyx, reference.voxels_zyx, 1))
    return Clicks(clicks.point, *map(np.vstack, zip((clicks.include, clicks.exclude), more, strict=True)))


def trials(model: ExportedModel, detector: Detector | None, crop: Crop) -> Iterator[Row]:
    """`Dice` is on the scan's own grid, and `Dice_1mm` on the crop's."""

    def run(trial: str, clicks: Clicks, image: Volume = crop.image, *masks: Volume) -> tuple[Row, Outline | None]:
        proposal = propose(model, image, clicks, LEAST_CONFIDENCE, detector)
        masks = masks or (crop.reference, crop.label)
        own, in_crop = (proposal and put_back(model, proposal, mask.grid, clicks) for mask in masks)
        row = {"case": crop.case, "trial": trial, **scores_of(own, masks[0]), "reference_mm3": crop.reference_mm3}
        row["quality"] = own and own.quality
        return row | {"Dice_1mm": round(overlap_with(in_crop, masks[1].voxels_zyx)["Dice"], 4)}, own

    def stream() -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(crop.case.encode()))

    rng, central = stream(), Clicks(crop.central_point)
    clicks, second = Clicks(anywhere_in(crop.label, rng)), Clicks(anywhere_in(crop.label, rng))
    yield run("central", central)[0]
    yield run("second", second)[0]
    row, outline = run("anywhere", clicks)
    yield row
    for count in range(1, CORRECTIONS + 1):
        row, outline = run(f"corrected_{count}", clicks := corrected(clicks, outline, crop.reference))
        yield row
    yield run("noisy", central, Volume(stream().normal(crop.image.voxels_zyx, NOISE_HU), crop.image.grid))[0]
    if thick := crop.thickened:
        proposal = propose(model, thick, central, LEAST_CONFIDENCE, detector)
        volume_mm3 = volume_of(proposal and put_back(model, proposal, thick.grid, central))
        yield {"case": crop.case, "trial": "thick", "volume_mm3": volume_mm3, "reference_mm3": crop.reference_mm3}
    if crop.reference_mm3 > LARGE_MM3:
        grid: Grid = replace(
            crop.image.grid, spacing_xyz_mm=tuple(ENLARGED * mm for mm in crop.image.grid.spacing_xyz_mm)
        )
        label = Volume(crop.label.voxels_zyx, grid)
        yield run("enlarged", Clicks(anywhere_in(label, stream())), Volume(crop.image.voxels_zyx, grid), label, label)[
            0
        ]


def score(dataset: Path, model_file: Path, detector_file: Path, calibrated: list[Row]) -> pd.DataFrame:
    """The quality score is learnt anew for each group of patients, from the others."""
    data, model = TrainingData(dataset, dataset / "splits_final.json"), ExportedModel(model_file)
    detector = Detector(detector_file) if model.card.asks_detector else None
    table = pd.read_csv(data.table)
    cases = data.crops_among([row.case for row in table.itertuples() if not model.card.was_trained_on(row.patient)])
    rows: list[Row] = []
    for group in range(calibration.GROUPS):
        others = [row for row in calibrated if calibration.group_of(row["patient"]) != group]
        model.card = replace(model.card, quality=calibration.quality_from(others))
        own = [case for case in cases if calibration.group_of(data.patient(case)) == group]
        for each in mapped_ahead(lambda case: list(trials(model, detector, Crop.read(data, case))), own, cores()):
            rows += each
    return pd.DataFrame(rows)


def with_interval(values: pd.Series) -> str:
    patients = values.index.str.rsplit("_", n=1).str[0]
    interval = mean_interval(100 * values, patients)
    is_useful = interval.high - interval.low < 40  # else one patient has most of the nodules
    return f"{interval.mean:.1f}" + f" ({interval.low:.1f} to {interval.high:.1f})" * bool(is_useful)


def print_overlap(scores: dict[str, pd.DataFrame]) -> None:
    textures = pd.read_csv(RESULTS / "types.csv", index_col="case").query("outline == 'consensus'").texture
    is_faint = textures.map(lambda text: np.mean(list(map(float, text.split("|"))))) <= GROUND_GLASS
    central = scores["central"]
    rows = [(title, trial, scores[trial]) for trial, title in TITLES.items() if trial in scores]
    rows.insert(2, ("Ground glass, at the centre", "central", central[is_faint[central.index]]))
    print("| Trial | Nodules | Refused | DSC on the scan's grid | DSC at 1 mm | Gain on the first model |")
    print("|---|---:|---:|---:|---:|---:|")
    for title, trial, own in rows:
        file = RESULTS / f"first_model/{trial}.csv"
        gains = (own.Dice_1mm - pd.read_csv(file, index_col="case").Dice).dropna() if file.exists() else []
        gain = with_interval(gains) if len(gains) == len(own) else ""
        print(
            f"| {title} | {len(own)} | {sum(own.volume_mm3 == 0)} | {with_interval(own.Dice)} "
            f"| {100 * own.Dice_1mm.mean():.1f} | {gain} |"
        )


def print_volumes(scores: dict[str, pd.DataFrame], calibrated: list[Row]) -> None:
    one, other, thick = scores["anywhere"].volume_mm3, scores["second"].volume_mm3, scores["thick"]
    unsteady = np.maximum(one, other) > 1.1 * np.minimum(one, other)
    fitted = pd.DataFrame(calibration.cross_fitted(calibrated))
    # Few outlines are so bad, so these are of all first clicks, which the score was learnt from only at the centre.
    first = pd.concat([scores[trial] for trial in ("central", "anywhere", "second", "noisy")]).dropna(subset="quality")
    is_bad, is_worst = first.Dice < 0.6, first.quality <= first.quality.quantile(0.1)
    covers = fitted.reference_mm3.between(fitted.low_mm3, fitted.high_mm3)
    low, high = ((fitted[end] / fitted.volume_mm3).median() for end in ("low_mm3", "high_mm3"))
    usual, in_thick = ((own.volume_mm3 / own.reference_mm3).median() for own in (scores["central"], thick))
    figures = {
        "Two clicks in one nodule differ by over 10%": f"{unsteady.sum()} of {len(one)} ({unsteady.mean():.1%})",
        "Median volume, over the consensus": f"{usual:.2f}",
        "The same in simulated 5 mm slices": f"{in_thick:.2f}, and {sum(thick.volume_mm3 == 0)} refused",
        "Outlines with a DSC under 60 in the worst tenth by quality": f"{sum(is_bad & is_worst)} of {sum(is_bad)}",
        "Rank correlation of quality and DSC": f"{fitted.quality.corr(fitted.Dice, 'spearman'):.2f}",
        "The median 90% interval, in times the volume": f"{low:.2f} to {high:.2f}",
        "It holds the consensus": f"{covers.sum()} of {len(covers)} ({covers.mean():.1%})",
    }
    print("\n| Volumes and quality | |\n|---|---:|")
    print("\n".join(f"| {name} | {figure} |" for name, figure in figures.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path, nargs="?")
    parser.add_argument("--models", type=Path, nargs="+", default=[BUILT_IN])
    parser.add_argument("--detectors", type=Path, nargs="+", default=[BUILT_IN_DETECTOR])
    parser.add_argument("--scores", type=Path, default=RESULTS / "built_in/cubes.csv")
    arguments = parser.parse_args()
    calibrated = pd.read_csv(arguments.scores.with_name("calibration.csv")).replace(np.nan, None).to_dict("records")
    if arguments.dataset:
        pairs = zip(arguments.models, arguments.detectors, strict=True)
        pd.concat(score(arguments.dataset, *pair, calibrated) for pair in pairs).to_csv(arguments.scores, index=False)
    scores = dict(list(pd.read_csv(arguments.scores, index_col="case").groupby("trial")))
    print_overlap(scores)
    print_volumes(scores, calibrated)


if __name__ == "__main__":
    main()
