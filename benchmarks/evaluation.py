"""Time `alkunet evaluate` beside `nnUNetv2_evaluate_simple`, and `alkunet compare`, as whole commands.

    python benchmarks/evaluation.py [--dataset $nnUNet_raw/Dataset016_LUNA16Cubes]

With a dataset, its labels are the references and its readers' outlines stand in for predictions. Without one, the
cases are 1,027 balls in crops of 48³ voxels.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
import SimpleITK as sitk

from nnunetv2_alkunet.core.paths import program
from nnunetv2_alkunet.evaluation.readers import find_readers
from nnunetv2_alkunet.evaluation.reference import Reference

CASES, MODELS, SCANS = 1027, 4, 10


def side_by_side(dataset: Path | None = None, repeats: int = 3) -> tuple[float, float]:
    """The median seconds of `nnUNetv2_evaluate_simple` and of `alkunet evaluate --overlap-only`, run in turns."""
    with tempfile.TemporaryDirectory() as scratch:
        reference, predictions = _crops(Path(scratch), dataset, models=1)
        stock, ours = _median_seconds([_stock(reference, predictions[0]), _ours(reference, predictions[0])], repeats)
        _check_agreement(predictions[0])
    return stock, ours


def _stock(reference: Path, predictions: Path, *options: object) -> list[object]:
    return ["nnUNetv2_evaluate_simple", reference, predictions, "-l", 1, "-o", predictions / "stock.json", *options]


def _ours(reference: Path, predictions: Path, *, overlap_only: bool = True) -> list[object]:
    return ["alkunet", "evaluate", reference, predictions, "--labels", 1, *["--overlap-only"] * overlap_only]


def _median_seconds(commands: Sequence[Sequence[object]], repeats: int) -> list[float]:
    seconds: list[list[float]] = [[] for _ in commands]
    for _ in range(repeats):
        for (name, *arguments), times in zip(commands, seconds, strict=True):
            start = time.perf_counter()
            subprocess.run([program(str(name)), *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - start)
    return list(map(median, seconds))


def _check_agreement(predictions: Path) -> None:
    stock, ours = (
        json.loads((predictions / name).read_bytes())["foreground_mean"] for name in ("stock.json", "summary.json")
    )
    if stock != {key: ours[key] for key in stock}:
        raise SystemExit(f"The two commands disagree: {stock} against {ours}")


def _crops(scratch: Path, dataset: Path | None, models: int, cases: int = CASES) -> tuple[Path, list[Path]]:
    if dataset is None:
        return _balls(scratch, cases, (48, 48, 48), nodules=1, models=models)
    folders = [scratch / f"model{model}" for model in range(models)]
    readers = find_readers(Reference.open(dataset / "labelsTr"))
    for model, folder in enumerate(folders):
        folder.mkdir(parents=True)
        for case, files in readers.items():
            shutil.copy(files[model % len(files)], folder / f"{case}.nii.gz")
    return dataset / "labelsTr", folders


def _balls(scratch: Path, cases: int, shape: tuple[int, ...], nodules: int, models: int) -> tuple[Path, list[Path]]:
    random = np.random.default_rng(0)
    distance = np.linalg.norm(np.indices((25, 25, 25)) - 12, axis=0)
    folders = [scratch / name for name in ("labelsTr", *(f"model{model}" for model in range(models)))]
    for case in range(cases):
        corners, radii = random.integers(0, np.subtract(shape, 25), (nodules, 3)), random.uniform(3, 10, nodules)
        for folder in folders:
            mask = np.zeros(shape, np.uint8)
            for (z, y, x), radius in zip(corners, radii, strict=True):
                mask[z : z + 25, y : y + 25, x : x + 25] |= distance < radius + random.uniform(-1, 1)
            folder.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(sitk.GetImageFromArray(mask), folder / f"case{case}.nii.gz")
    return folders[0], folders[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", type=Path, help="a raw dataset with readersTr")
    parser.add_argument("--crops", type=int, default=CASES, help="how many, without a dataset")
    parser.add_argument("--scans", type=int, default=SCANS)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    cores = os.cpu_count() or 1
    print(f"Medians of {arguments.repeats} runs on {cores} cores.\n")
    print(
        f"| Work | `alkunet` | `nnUNetv2_evaluate_simple` | The same with `-np {min(cores, 8)}` |\n|---|---:|---:|---:|"
    )

    def against_stock(title: str, reference: Path, predictions: Path) -> None:
        ours = [_ours(reference, predictions, overlap_only=overlap_only) for overlap_only in (True, False)]
        stock = [_stock(reference, predictions), _stock(reference, predictions, "-np", min(cores, 8))]
        overlap, full, *theirs = _median_seconds([*ours, *stock], arguments.repeats)
        _check_agreement(predictions)
        ratios = " | ".join(f"{seconds:.1f} s ({seconds / overlap:.1f}×)" for seconds in theirs)
        print(
            f"| {title}, overlap | {overlap:.1f} s | {ratios} |\n| {title}, all scores | {full:.1f} s | | |", flush=True
        )

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        reference, predictions = _crops(scratch / "crops", arguments.dataset, MODELS, arguments.crops)
        against_stock(f"{len(list(predictions[0].iterdir())):,} crops", reference, predictions[0])
        scans, (predicted_scans,) = _balls(scratch / "scans", arguments.scans, (300, 512, 512), nodules=5, models=1)
        against_stock(f"{arguments.scans} scans of 512×512×300 with five balls each", scans, predicted_scans)

        models = [f"{folder.name}={folder}" for folder in predictions]
        command = ["alkunet", "compare", reference, *models, "-o", scratch / "report"]
        (seconds,) = _median_seconds([command], arguments.repeats)
        megabytes = (scratch / "report/report.html").stat().st_size / 1e6
        print(f"| Report on {MODELS} models of the crops ({megabytes:.1f} MB) | {seconds:.1f} s | | |")


if __name__ == "__main__":
    main()
