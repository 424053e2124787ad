"""Stores what a release writes, on phantoms, as `<version>.tar.xz` beside this file. Run it once, with that release.

The figures that the release gave are in the stored files themselves. An archive is never made again: a later release
adds its own.
"""

import json
import os
import re
import shutil
import signal
import tarfile
from importlib.metadata import version
from pathlib import Path

from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet.core.tables import read_table
from tests.nnunet import TINY_NETWORK, Workspace

ROOT = Path("/tmp/stored")  # the records hold absolute paths
TRAINER, CLICK = "nnUNetTrainerALKUNet_3epochs", "nnUNetTrainerALKUNetClick_3epochs"
STEPS_PER_EPOCH, KILLED_AT = 40, 117
NETWORK = {**TINY_NETWORK, "arch_kwargs": {"width": 1}}
# For their size: nnU-Net's own files, the pictures, and the click model's data and checkpoints.
LEFT_OUT = (
    *("*.log", "phantoms", "*/Dataset002_*", "preprocessed/*/*_3d_fullres", "raw/*/contact_sheets/*", "benchmark/logs"),
    *(f"results/*/*/*/{name}" for name in ("debug.json", "progress.png", "checkpoint_best.pth")),
)


def kill_midway():
    from nnunetv2_alkunet.plugin.trainer import nnUNetTrainerALKUNet as Trainer

    def save_and_die(self, save=Trainer.save_progress):
        save(self)
        self.wait_for_files()
        os.kill(os.getpid(), signal.SIGKILL)

    Trainer.checkpoint_is_due, Trainer.save_progress = lambda self: self.steps_done == KILLED_AT, save_and_die


def round_times():
    """The records hold files' times, which an archive keeps exactly only in whole seconds."""
    for file in ROOT.rglob("*"):
        os.utime(file, (int(file.stat().st_mtime),) * 2)


def convert_and_plan(work, number, size, spacing_mm, **entries):
    options = ["--name", "Phantoms", "--size", size, "--spacing", spacing_mm, "--workers", 1]
    work.run("alkunet", "convert", "luna16", "phantoms", "--xml", "phantoms/xml", "-d", number, *options)
    work.plan(number)
    for name in ("tiny", "twin"):
        recipe = {"batch_size": 2, "learning_rate": 0.02}
        work.add_tiny(number, name, steps_per_epoch=STEPS_PER_EPOCH, recipe=recipe, **entries)
    return work.raw / work.dataset_name(number)


def ordinary_model(work):
    dataset, model = convert_and_plan(work, 1, 16, 1.5, architecture=NETWORK), work.model(1, trainer=TRAINER)
    for name in ("tiny", "twin"):  # equal weights, which take their room in the archive once
        work.train(1, name, 0, "--npz", trainer=TRAINER)
    Workspace(ROOT, kill_midway).train(1, "tiny", 1, trainer=TRAINER, ALKUNET_SEED="7", fails=True)
    round_times()
    for output, options in {"predictions": [], "unmirrored": ["--no-mirror"]}.items():
        work.run("alkunet", "predict", "-i", dataset / "imagesTr", "-o", output, "-m", model, *options)
    work.run("alkunet", "evaluate", dataset / "labelsTr", "predictions", "-o", "scores/summary.json")
    work.run("alkunet", "compare", dataset / "labelsTr", "a=predictions", "b=unmirrored", "-o", "comparison")
    models = f"a={TRAINER}__nnUNetPlans__tiny,b={TRAINER}__nnUNetPlans__twin,a+b"
    work.run("alkunet", "benchmark", 1, "--models", models, "--folds", 0, "--device", "cpu", "-o", "benchmark")
    work.run("alkunet", "export", model, "-o", "ordinary.onnx")


def click_model(work):
    dataset = convert_and_plan(work, 2, 32, 1)
    splits_file = work.preprocessed / dataset.name / "splits_final.json"
    fold = json.loads((dataset / splits_file.name).read_text())[0]
    splits_file.write_text(json.dumps([{"train": fold["val"], "val": fold["train"]}]))  # intervals need 19 held out
    work.train(2, trainer=CLICK)
    work.run("alkunet", "export", work.model(2, trainer=CLICK), "-o", "click.onnx", "--cross-validate", "--half")

    held_out = read_table(ROOT / "click_cases.csv", ["case"])
    case = max(held_out, key=lambda row: float(row["dice"]))["case"]
    shutil.copy(dataset / f"imagesTr/{case}_0000.nii.gz", "scan.nii.gz")
    for model in ("ordinary", "click"):
        options = ["--point", 16, 16, 16, "--coordinates", "voxel", "--least-confidence", 0]
        work.run("alkunet", "segment", "scan.nii.gz", *options, "--model", f"{model}.onnx", "-o", f"measured_{model}")


def pack():
    for pattern in LEFT_OUT:
        for path in list(ROOT.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for report in ROOT.glob("*/report.html"):
        report.write_text(re.sub(r";base64,[\w+/=]+", ";base64,", report.read_text("utf-8")), "utf-8")
    with tarfile.open(Path(__file__).with_name(f"{version('nnunetv2_alkunet')}.tar.xz"), "w:xz", preset=9) as archive:
        archive.add(ROOT, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    ROOT.mkdir()
    os.chdir(ROOT)
    workspace = Workspace(ROOT)
    write_phantom_luna16("phantoms", scans=10)
    ordinary_model(workspace)
    click_model(workspace)
    pack()
