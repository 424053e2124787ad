"""Print the speed table for the hardware at hand. Each row times both sides in one run.

    python benchmarks/speed.py --dataset 16 --cpu-model MODEL_DIR

The dataset must be preprocessed with the default plans. Rows that need a GPU or a model that is absent say so.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from evaluation import side_by_side
from nnunetv2.paths import nnUNet_raw
from nnunetv2.utilities.dataset_name_id_conversion import maybe_convert_to_dataset_name
from prediction import prediction_row
from timing import HEADER, Timing, row
from training_runs import FAST, Runs, overhead_row, time_to_dice_row
from training_step import step_row

STEP_SIZES = (((64, 64, 64), 4), ((48, 48, 48), 4), ((128, 128, 128), 1), ((40, 56, 40), 4))
GPU_ROWS = ("step", "overhead", "dice", "gpu-predict")
ROWS = (*GPU_ROWS, "cpu-predict", "cpu-scan", "evaluate")


def measure(name: str, options: argparse.Namespace, runs: Runs) -> Iterator[str]:
    raw = Path(nnUNet_raw) / runs.dataset
    if name in GPU_ROWS and not torch.cuda.is_available():
        yield f"| {name} | unmeasured: no GPU | | | | | |"
    elif name == "step":
        yield from (step_row(size, batch) for size, batch in STEP_SIZES)
    elif name == "overhead":
        yield overhead_row(runs)
    elif name == "dice":
        yield from (time_to_dice_row(runs, options.stock_epochs, cold=cold) for cold in (True, False))
    elif name == "gpu-predict":
        if not options.gpu_model:
            for fold in range(5):
                runs.train(FAST, "--c", fold=fold)
        model = options.gpu_model or runs.model(FAST)
        yield prediction_row(model, raw / "imagesTr", 1027, "cuda", give_up_at=options.give_up_at)
    elif name.startswith("cpu-") and not options.cpu_model:
        yield f"| {name} | unmeasured: no --cpu-model | | | | | |"
    elif name == "cpu-scan" and not options.scans:
        yield f"| {name} | unmeasured: no --scans | | | | | |"
    elif name == "cpu-scan":
        yield prediction_row(options.cpu_model, options.scans, 1, "cpu", "--disable_tta", "-step_size", "1")
    elif name == "cpu-predict":
        yield from (prediction_row(options.cpu_model, raw / "imagesTr", cases, "cpu") for cases in options.crops)
    else:
        yield row("`alkunet evaluate`, overlap metrics", "`nnUNetv2_evaluate_simple`", *map(Timing, side_by_side(raw)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", required=True, help="its number or name")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--stock-epochs", nargs="+", type=int, default=[5, 10, 20], help="tried from the shortest on")
    parser.add_argument("--gpu-model", type=Path, help="default: five folds of the fast recipe, trained here")
    parser.add_argument("--cpu-model", type=Path, help="a trained model folder of width 8")
    parser.add_argument("--scans", type=Path, help="a folder with a whole scan, named <case>_0000.nii.gz")
    parser.add_argument("--crops", nargs="+", type=int, default=[1, 100], help="how many to predict on the CPU")
    parser.add_argument("--give-up-at", type=float, help="stop nnUNetv2_predict on the GPU at this many times our time")
    options = parser.parse_args()
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    print(f"{hardware}, {os.cpu_count()} cores, torch {torch.__version__}\n\n{HEADER}", flush=True)
    with tempfile.TemporaryDirectory() as work:
        runs = Runs(maybe_convert_to_dataset_name(options.dataset), Path(work))
        for name in options.rows:
            for line in measure(name, options, runs):
                print(line, flush=True)


if __name__ == "__main__":
    main()
