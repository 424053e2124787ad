"""`find_lungs` beside LUNA16's lung masks: their overlap, what each blanks of the nodules, and the time.

    python benchmarks/lungs.py                    the tables, from the figures in results/lungs/
    python benchmarks/lungs.py --luna16 DIR --xml XML --luna16-masks DIR --lidc DIR --pairs SCANS MASKS
                               --cubes DATASET LUNG_MASKS

Each source that is given is scored anew. `--luna16` and `--lidc` (DICOM) need `--xml` and `--luna16-masks`.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dataset_conversion.outlines import outlined_nodules
from dataset_conversion.readings import load_readings
from nnunetv2_alkunet.core.tables import read_table, write_table
from nnunetv2_alkunet.export.training_data import TrainingData
from nnunetv2_alkunet.export.validation import Crop
from nnunetv2_alkunet.imaging import AIR_HU, Box, Volume, find_ct_series, find_lungs, read_volume
from nnunetv2_alkunet.imaging.lungs import read_lungs
from nnunetv2_alkunet.imaging.mask_files import find_masks
from nnunetv2_alkunet.imaging.masks import images_by_name, read_mask

Row = dict[str, Any]


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return round(200 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second)), 2)


def score(name: str, scan: Volume, nodules: Sequence[tuple[Box, np.ndarray]], mask: Path | None = None) -> Row:
    """Shares are in percent, with one value a nodule between bars.

    `dice` is with the mask as the converter reads it, on the slices that are not blank. `dice_3_4` is with those two
    values, on all slices.
    """
    started = time.process_time()
    ours = find_lungs(scan).voxels_zyx
    row = {"name": name, "slices": len(ours), "cpu_s": round(time.process_time() - started, 2)}
    theirs = read_lungs(mask, scan.grid).voxels_zyx if mask else None
    is_shown = scan.voxels_zyx.max((1, 2)) > AIR_HU
    row["dice"] = "" if theirs is None else dice(ours[is_shown], theirs[is_shown])
    for column, lungs in (("blanked", ours), ("luna16_blanked", theirs)):
        row[column] = (
            "" if lungs is None else "|".join(f"{100 * (~lungs[box][own]).mean():.1f}" for box, own in nodules)
        )
    values = read_mask(mask, scan.grid) if mask else np.zeros(1)
    return row | {"dice_3_4": dice(ours, (values == 3) | (values == 4)) if values.max() >= 3 else ""}


def score_scans(arguments: argparse.Namespace) -> Iterator[Row]:
    scans: dict[str, Any] = (
        {series.uid: series for series in find_ct_series(arguments.lidc)[0]} if arguments.lidc else {}
    )
    scans |= {uid: files[0] for uid, files in images_by_name(arguments.luna16).items()} if arguments.luna16 else {}
    readings, masks = load_readings(arguments.xml, set(scans)), find_masks(arguments.luna16_masks)
    for uid, image in scans.items():
        scan, reading = read_volume(image), readings.get(uid)
        assert not isinstance(reading, str), reading
        nodules = [(each.box, each.mask.voxels_zyx) for each in outlined_nodules(reading, scan.grid) if each.volume_mm3]
        yield score(uid, scan, nodules, masks[uid])


def score_pairs(scans: Path, masks: Path) -> Iterator[Row]:
    for name, file in find_masks(masks).items():
        scan = read_volume(find_masks(scans)[name])
        yield score(name, scan, [(scan.grid.whole, read_mask(file, scan.grid) > 0)])


def score_cubes(dataset: Path, masks: Path) -> Iterator[Row]:
    data = TrainingData(dataset, dataset / "splits_final.json")
    for row in read_table(dataset / "cases.csv", ["case", "fold"]):
        crop = Crop.read(data, case := row["case"])
        scan, label = crop.image, crop.label
        yield score(case, scan, [(scan.grid.whole, label.voxels_zyx)], masks / f"{case}.nii.gz") | {"fold": row["fold"]}


def print_tables(folder: Path) -> None:
    tables = {file.stem: read_table(file, ["name"]) for file in folder.glob("*.csv")}
    print("| Series UID ends in | Slices | DSC | DSC with values 3 and 4, all slices | CPU time |")
    print("|---|---:|---:|---:|---:|")
    for row in tables.get("scans", []):
        figures = (f"{float(row[column]):.1f}" for column in ("dice", "dice_3_4", "cpu_s"))
        print(f"| {row['name'][-6:]} | {row['slices']} | {' | '.join(figures)} s |")
    print("\n| Nodules | Count | Mean share blanked | By LUNA16's masks | Over half blanked | By LUNA16's masks |")
    print("|---|---:|---:|---:|---:|---:|")
    groups = {
        "Outlined in those scans": tables.get("scans", []),
        "Tumours of QIN LUNG CT": tables.get("pairs", []),
        "In 48 mm cubes": tables.get("cubes", []),
        "In the cubes of folds 1 to 4": [row for row in tables.get("cubes", []) if row["fold"] != "0"],
    }
    for title, rows in groups.items():
        both = [
            np.array([share for row in rows for share in row[column].split("|") if share], float)
            for column in ("blanked", "luna16_blanked")
        ]
        means = (f"{shares.mean():.1f}%" if len(shares) else "–" for shares in both)
        counts = (str((shares > 50).sum()) if len(shares) else "–" for shares in both)
        print("| " + " | ".join([title, f"{len(both[0]):,}", *means, *counts]) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option in ("--luna16", "--lidc", "--xml", "--luna16-masks"):
        parser.add_argument(option, type=Path)
    for option in ("--pairs", "--cubes"):
        parser.add_argument(option, type=Path, nargs=2)
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results/lungs")
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    if arguments.luna16 or arguments.lidc:
        write_table(list(score_scans(arguments)), arguments.results / "scans.csv")
    if arguments.pairs:
        write_table(list(score_pairs(*arguments.pairs)), arguments.results / "pairs.csv")
    if arguments.cubes:
        write_table(list(score_cubes(*arguments.cubes)), arguments.results / "cubes.csv")
    print_tables(arguments.results)


if __name__ == "__main__":
    main()
