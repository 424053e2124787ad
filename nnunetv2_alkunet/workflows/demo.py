"""`alkunet demo`: the whole way from scans to scores, on phantoms, through the commands that real data take."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from dataset_conversion import ConversionSettings, convert_luna16, phantoms
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json, write_json
from nnunetv2_alkunet.core.outputs import claim_folder, clear_folder
from nnunetv2_alkunet.core.paths import program
from nnunetv2_alkunet.evaluation import evaluate
from nnunetv2_alkunet.workflows.compare import compare

NOTICE = "The data are synthetic. These scores show that the network learns; they say nothing of its accuracy on CT."
READERS_NOTICE = "No radiologist saw these phantoms: their outlines and ratings are simulated too."
MARKER = "SYNTHETIC.txt"
TRAINING_ID, TEST_ID, SCANS = 901, 902, {901: 15, 902: 4}
TRAINER, PLANS, CONFIGURATION = "nnUNetTrainerALKUNetFast_3epochs", "ALKUNetPlans", "3d_fullres_width8"
SHORT_RUN = {"steps_per_epoch": 30, "validation_steps": 2, "recipe": {"batch_size": 4, "learning_rate": 0.01}}


def demo(folder: str | Path = "demo") -> dict[str, Any]:
    """Run the demo in `folder`, replacing an earlier one, and return the scores on phantoms kept from training.

    >>> demo("demo")["Dice"] > 0.7  # doctest: +ELLIPSIS
    Writing synthetic scans...The data are synthetic...
    True
    """
    folder = Path(folder).resolve()
    if folder.exists() and any(folder.iterdir()) and not (folder / MARKER).is_file():
        raise AlkunetError(f"{folder} holds files that are not the demo's: name an empty or a new folder")
    for aside in filter(None, map(clear_folder, _own_folders(folder))):
        print(f"Moved what was changed since the last demo to {aside}")
    if not (folder / MARKER).exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).write_text(f"{NOTICE}\n")
    try:
        return _demo(folder)
    finally:
        for own in _own_folders(folder):
            claim_folder(own)


def _own_folders(folder: Path) -> list[Path]:
    patterns = ["predictions", "report", *(f"phantoms{each}" for each in SCANS)]
    patterns += [f"nnUNet_*/Dataset{each}_Phantoms" for each in SCANS]
    return [own for pattern in patterns for own in folder.glob(pattern)]


def _demo(folder: Path) -> dict[str, Any]:
    folders = {name: folder / name for name in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")}
    print("Writing synthetic scans in LUNA-16's layout, and converting them")
    datasets = {}
    for number, scans in SCANS.items():
        source, raw = folder / f"phantoms{number}", folders["nnUNet_raw"]
        phantoms.write_phantom_luna16(source, scans=scans, seed=number)
        done = convert_luna16(source, source / "xml", number, ConversionSettings(size=32), name="Phantoms", raw=raw)
        if done.problems:
            raise AlkunetError(done.summary())
        datasets[number] = done.folder.name

    planning = ["-d", TRAINING_ID, "-pl", "ALKUNetPlanner", "-c", "3d_fullres", "-np", 1, "-npfp", 1]
    _run(folders, "nnUNetv2_plan_and_preprocess", *planning)
    plans_file = folders["nnUNet_preprocessed"] / datasets[TRAINING_ID] / f"{PLANS}.json"
    plans = read_json(plans_file)
    plans["configurations"][CONFIGURATION].update(SHORT_RUN)
    write_json(plans, plans_file)
    _run(folders, "nnUNetv2_train", TRAINING_ID, CONFIGURATION, 0, "-tr", TRAINER, "-p", PLANS, "-device", "cpu")

    model = folders["nnUNet_results"] / datasets[TRAINING_ID] / f"{TRAINER}__{PLANS}__{CONFIGURATION}"
    test, predictions = folders["nnUNet_raw"] / datasets[TEST_ID], folder / "predictions"
    _run(folders, "alkunet", "predict", "-i", test / "imagesTr", "-o", predictions, "-m", model, "--device", "cpu")
    scores = evaluate(test / "labelsTr", predictions, predictions / "summary.json")["foreground_mean"]
    compare(test / "labelsTr", {"ALKU-Net": predictions}, folder / "report", cautions=[NOTICE, READERS_NOTICE])
    print(f"\nOn other phantoms: DSC {scores['Dice']:.2f}, PPV {scores['PPV']:.2f}, SEN {scores['SEN']:.2f}")
    print(f"{NOTICE}\nOutlines and surfaces: {folder / 'report' / 'report.html'}")
    return scores


def _run(folders: dict[str, Path], name: str, *arguments: object) -> None:
    """Show the command and its progress; the rest of its output only if it fails."""
    print(f"$ {shlex.join([name, *map(str, arguments)])}")
    variables = {**os.environ, "PYTHONUNBUFFERED": "1", **{key: str(place) for key, place in folders.items()}}
    command, lines = [program(name), *map(str, arguments)], []
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if "Pseudo dice" in line or "epochs done" in line:
                print(" ", line.partition(": ")[2], end="", flush=True)
    if process.returncode:
        raise AlkunetError(f"{name} failed:\n{''.join(lines[-20:])}")
