"""What starting from an exported model gains over starting from nothing, with 30 nodules to train on.

    python benchmarks/fine_tuning.py CUBES WEIGHTS [--held-out DATASET ...] [--steps 300] [--keep DIR]

CUBES is a raw dataset of crops whose cases.csv has folds. The nodules are those of fold 0's first patients. Both models
are scored on fold 0's other patients, or on the raw datasets after --held-out. Patients that WEIGHTS, an .onnx file or
`built-in`, was trained on are not scored.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from timing import timed

from nnunetv2_alkunet import evaluate, predict
from nnunetv2_alkunet.core.files import read_json, write_json
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.evaluation.score_table import score_rows, write_scores
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.report.score_tables import result_tables

Case = tuple[Path, dict[str, str]]


def cases_of(dataset: Path) -> list[Case]:
    return [(dataset, row) for row in read_table(dataset / "cases.csv", ["case", "patient"])]


def gather(cases: Sequence[Case], folder: Path) -> Path:
    for kind, ending in (("imagesTr", "_0000.nii.gz"), ("labelsTr", ".nii.gz")):
        (folder / kind).mkdir(parents=True)
        for dataset, row in cases:
            shutil.copy(dataset / kind / f"{row['case']}{ending}", folder / kind)
    write_json(read_json(cases[0][0] / "dataset.json") | {"numTraining": len(cases)}, folder / "dataset.json")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cubes", type=Path)
    parser.add_argument("weights")
    parser.add_argument("--held-out", type=Path, nargs="+", default=[])
    parser.add_argument("--nodules", type=int, default=30)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--keep", type=Path, help="a folder for the per-case scores")
    options = parser.parse_args()
    fold = [case for case in cases_of(options.cubes) if case[1]["fold"] == "0"]
    training, card = (
        fold[: options.nodules],
        ExportedModel(BUILT_IN if options.weights == "built-in" else options.weights).card,
    )
    held_out = [case for dataset in options.held_out for case in cases_of(dataset)] or fold
    held_out = [case for case in held_out if case[1]["patient"] not in {row["patient"] for _, row in training}]
    held_out = [case for case in held_out if not card.was_trained_on(case[1].get("series_uid", ""), case[1]["patient"])]
    if not held_out:
        raise SystemExit(f"{options.weights} was trained on all those patients. Give other --held-out datasets.")

    trainer, rows = f"nnUNetTrainerALKUNetFast_1epochs_{options.steps}steps_batch4_width8_noval", []
    patients = {row["case"]: row["patient"] for _, row in held_out}
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ.update({f"nnUNet_{each}": f"{work}/{each}" for each in ("raw", "preprocessed")})
        gather(training, work / "raw/Dataset001_Few")
        test = gather(held_out, work / "held_out")
        timed(
            ["nnUNetv2_plan_and_preprocess", "-d", 1, "-pl", "ALKUNetPlanner", "-np", 1, "-npfp", 1], work / "log", {}
        )
        for model, start in (("from_nothing", []), ("fine_tuned", ["-pretrained_weights", options.weights])):
            command = ["nnUNetv2_train", 1, "3d_fullres", "all", "-p", "ALKUNetPlans", "-tr", trainer, "-device", "cpu"]
            timed([*command, *start], work / "log", {"nnUNet_results": str(work / model), "ALKUNET_SEED": "1"})
            predict(test / "imagesTr", work / model / "masks", next(work.glob(f"{model}/*/nnUNet*")), mirror=False)
            summary = evaluate(test / "labelsTr", work / model / "masks", overlap_only=True)
            scores = score_rows({case["case"]: case["metrics"] for case in summary["metric_per_case"]})
            rows += [{"model": model, "fold": 0, "patient": patients[row["case"]], **row} for row in scores]
            if options.keep:
                write_scores(scores, options.keep / model / "fold_0.csv")
    print("\n".join(table.section() for table in result_tables(pd.DataFrame(rows))))


if __name__ == "__main__":
    main()
