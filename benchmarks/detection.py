"""The built-in detector's recipe on held-out patients, beside DeepLung's published detections.

    python benchmarks/detection.py                          the tables, from the scores in results/detector/
    python benchmarks/detection.py --score EXPORTED MODEL DATASET DATA

EXPORTED is the .onnx file of `alkunet export --cross-validate` of the folder MODEL, with its table of candidates beside
it. DATASET is what `built_in_data.py` wrote. DATA holds `luna16/` and `luna16-cubes/`.
The scores are then written anew.
"""

import argparse
import lzma
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnunetv2_alkunet.core.tables import read_table, write_table
from nnunetv2_alkunet.evaluation.froc import RATES, Froc, Matched, match
from nnunetv2_alkunet.export.detector import to_graph
from nnunetv2_alkunet.export.graph import with_card
from nnunetv2_alkunet.export.validation import thickened
from nnunetv2_alkunet.formats.luna_tables import DIAMETER, PROBABILITY, read_places
from nnunetv2_alkunet.imaging import read_volume
from nnunetv2_alkunet.imaging.balls import balls_in
from nnunetv2_alkunet.imaging.lung_box import NoLungError, lung_box
from nnunetv2_alkunet.nodules.detector import Detector
from nnunetv2_alkunet.nodules.detector_card import DetectorCard
from nnunetv2_alkunet.prediction.models import find_checkpoints

Row = dict[str, Any]
DETECTORS = {"ours": "This detector", "deeplung": "DeepLung"}
GROUND_GLASS = "LIDC-IDRI-0002", (59.7, 71.4, -104.1, 24.0)  # the diameter of a ball of its volume
GROUPS = {
    "diameter_mm": ([0, 5, 8, 15, np.inf], ["Under 5 mm", "5 to 8 mm", "8 to 15 mm", "15 mm and more"]),
    "texture": ([0, 2.51, 4.01, 6], ["Ground glass", "Part-solid", "Solid"]),
    "slice_mm": ([0, 1.01, 2.01, 9], ["Slices of up to 1 mm", "Slices of up to 2 mm", "Slices of 2.5 mm"]),
}


def best(candidates: Sequence[Sequence[float]], ball: Sequence[float]) -> float:
    """The score with which the nodule is found, or 0."""
    return max(float(match(candidates, [ball]).nodules[0]), 0)


def own_ball(dataset: Path, case: str) -> list[float]:
    labels = read_volume(dataset / f"labelsTr/{case}.nii.gz")
    centres_zyx, diameters_mm = balls_in(labels.voxels_zyx == 1)
    return [*labels.grid.to_point_mm(centres_zyx[diameters_mm.argmax(), ::-1]), diameters_mm.max()]


def thick_candidates(detector: Detector, card: DetectorCard, cube: Path, phase: int) -> np.ndarray:
    """Once the cube is averaged to slices of 5 mm."""
    try:
        found = detector.candidates(*lung_box(thickened(read_volume(cube), phase)))
    except NoLungError:
        return np.empty((0, 4))
    return np.column_stack([found.centres_xyz_mm, card.confidences(found.logits)])


def score(exported: Path, model: Path, dataset: Path, data: Path) -> dict[str, list[Row]]:
    ours = read_places(exported.with_name(f"{exported.stem}_cases.csv"), PROBABILITY)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "peer.csv")).write_bytes(lzma.decompress((data / "luna16/deeplung.csv.xz").read_bytes()))
        peer = read_places(file, PROBABILITY)
    listed, excluded = (read_places(data / f"luna16/annotations{end}.csv", DIAMETER) for end in ("", "_excluded"))
    textures = {row["case"]: row["texture"] for row in read_table(data / "luna16-cubes/cases.csv", ["case"])}
    cases = read_table(dataset / "cases.csv", ["case"])
    card, folds = Detector(exported).card, {row["fold"] for row in cases if row["case"] in ours}
    detectors = {fold: Detector(with_card(*to_graph(find_checkpoints(model, [fold]), half=True))) for fold in folds}
    whole = {row["series_uid"]: row["case"] for row in cases if row["whole"] == "yes"}

    tables: dict[str, list[Row]] = {"nodules": [], "false": [], "large": []}
    for row in (row for row in cases if row["fold"] in folds):
        case, series, found = row["case"], row["series_uid"], ours.get(row["case"], [])
        if case in textures:
            centre, balls = own_ball(dataset, case)[:3], listed.get(series, [])
            ball = min(balls, key=lambda each: np.linalg.norm(np.subtract(each[:3], centre)), default=None)
            if ball and best([(*centre, 1)], [*ball[:3], ball[3] + 4]):  # else LUNA16 does not list it
                texture = np.mean([int(each) for each in textures[case].split("|") if each])
                traits = {"diameter_mm": round(ball[3], 1), "texture": round(texture, 2), "slice_mm": row["slice_mm"]}
                scores = {"ours": best(found, ball), "deeplung": best(peer.get(series, []), ball)}
                cube, phase = dataset / f"imagesTr/{case}_0000.nii.gz", len(tables["nodules"])
                scores["thick"] = best(thick_candidates(detectors[row["fold"]], card, cube, phase), ball)
                in_scan = best(ours[whole[series]], ball) if series in whole else None
                tables["nodules"].append(
                    {"case": case, "patient": row["patient"], **traits, **scores, "in_scan": in_scan}
                )
        elif series in whole:
            for name, own in (("ours", found), ("deeplung", peer[series])):
                false = match(own, listed.get(series, []), excluded.get(series, [])).false
                tables["false"] += [{"patient": row["patient"], "detector": name, "score": each} for each in false]
        if row["patient"] == GROUND_GLASS[0] or row["patient"].startswith("QIN"):
            ball = GROUND_GLASS[1] if series in whole else own_ball(dataset, case)
            tables["large"].append(
                {"patient": row["patient"], "diameter_mm": round(ball[3]), "ours": best(found, ball)}
            )
    return tables


def curve_of(nodules: pd.DataFrame, false: pd.DataFrame, detector: str) -> Froc:
    """A patient's cubes are drawn together."""
    scores = nodules[detector].replace(0, -np.inf)
    crops = [Matched(own.to_numpy(), None) for _, own in scores.groupby(nodules.patient)]
    scans = [
        Matched(np.empty(0), own.score[own.detector == detector].to_numpy()) for _, own in false.groupby("patient")
    ]
    return Froc.of(crops + scans)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (header, *rows)]
    print(lines[0], "|---|" + "---:|" * (len(header) - 1), *lines[1:], "", sep="\n")


def print_tables(tables: Mapping[str, pd.DataFrame]) -> None:
    nodules, false, least = tables["nodules"], tables["false"], Detector().card.least_confidence
    curves = {title: curve_of(nodules, false, name) for name, title in DETECTORS.items()}
    rows = [[f"{rate:g}", *(curve.sensitivities[rate] for curve in curves.values())] for rate in RATES]
    print_table(["False findings a scan", *curves], [*rows, ["CPM", *(curve.cpm for curve in curves.values())]])

    rows = []
    for column, (edges, titles) in GROUPS.items():
        for title, own in nodules.groupby(pd.cut(nodules[column], edges, right=False, labels=titles), observed=True):
            rows.append([title, len(own), *(curve_of(own, false, name).sensitivities[1] for name in DETECTORS)])
    print_table(["At one false finding a scan", "Nodules", *curves], rows)
    large = [[row.patient, row.diameter_mm, f"{row.ours:.2f}"] for row in tables["large"].itertuples()]
    print_table(["Scan", "Diameter by volume, mm", "Confidence"], large)
    pairs = nodules.dropna(subset="in_scan")
    print_table(
        ["Confidence", *map(str, range(1, len(pairs) + 1))],
        [
            [title, *(f"{each:.2f}" for each in pairs[column])]
            for column, title in (("ours", "In its cube"), ("in_scan", "In its scan"))
        ],
    )
    kept, scans = false[(false.detector == "ours") & (false.score >= least)], false.patient.nunique()
    print(f"{len(nodules)} nodules of {nodules.patient.nunique()} patients. At the default of {least:.2f}:", end=" ")
    print(f"{np.sum(nodules.ours >= least)} found, and {len(kept)} false findings in {scans} scans.")
    print(f"In simulated slices of 5 mm, {np.sum(nodules.thick >= least)} are found.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--score", nargs=4, type=Path, metavar=("EXPORTED", "MODEL", "DATASET", "DATA"))
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results/detector")
    args = parser.parse_args()
    for name, rows in (score(*args.score) if args.score else {}).items():
        write_table(rows, args.results / f"{name}.csv")
    print_tables({name: pd.read_csv(args.results / f"{name}.csv") for name in ("nodules", "false", "large")})


if __name__ == "__main__":
    main()
