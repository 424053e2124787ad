"""Stands in for nnUNetv2_train and nnUNetv2_ensemble: it leaves their files, with the references for predictions.

Each call is added to `calls.jsonl` in the results folder. A training fails if `$FAIL` is part of its folder's path.
"""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

name, *arguments = sys.argv[1:]
results = Path(os.environ["nnUNet_results"])  # noqa: SIM112
with (results / "calls.jsonl").open("a") as calls:
    print(json.dumps({"command": sys.argv[1:], "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}), file=calls)


def option(flag):
    return arguments[arguments.index(flag) + 1]


if name == "nnUNetv2_ensemble":
    shutil.copytree(option("-i"), option("-o"))
    sys.exit()

dataset, configuration, fold = arguments[:3]
source = Path(os.environ["nnUNet_preprocessed"], dataset)  # noqa: SIM112
folder = results / dataset / f"{option('-tr')}__{option('-p')}__{configuration}" / f"fold_{fold}"
(folder / "validation").mkdir(parents=True, exist_ok=True)
shutil.copy(source / "dataset.json", folder.parent)
shutil.copy(source / f"{option('-p')}.json", folder.parent / "plans.json")
zipfile.ZipFile(folder / "checkpoint_latest.pth", "w").close()
if os.environ.get("FAIL", "?") in folder.as_posix():
    sys.exit("RuntimeError: out of memory")
if "--val" not in arguments:
    (folder / "checkpoint_latest.pth").replace(folder / "checkpoint_final.pth")
cases = json.loads((source / "splits_final.json").read_text())[int(fold)]["val"]
for case in cases:
    shutil.copy(source / f"gt_segmentations/{case}.nii.gz", folder / "validation")
    if "--npz" in arguments:
        (folder / f"validation/{case}.npz").touch()
summary = {"metric_per_case": [{"prediction_file": f"{folder}/validation/{case}.nii.gz"} for case in cases]}
(folder / "validation/summary.json").write_text(json.dumps(summary))
