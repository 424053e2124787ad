"""`alkunet predict` against `nnUNetv2_predict` on the same model and images, with the agreement of their masks."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from timing import row, timed


def prediction_row(
    model: Path, images: Path, cases: int, device: str, *options: str, give_up_at: float | None = None
) -> str:
    """All of the model's folds, with `options` for both. nnU-Net is stopped at `give_up_at` times our time."""
    folds = sorted(file.parent.name.removeprefix("fold_") for file in model.glob("fold_*/checkpoint_final.pth"))
    trainer, plans, configuration = model.name.split("__")
    ending = json.loads((model / "dataset.json").read_text())["file_ending"]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "images").mkdir()
        chosen = sorted(images.glob(f"*_0000{ending}"))[:cases]
        for file in chosen:
            (work / "images" / file.name).symlink_to(file.resolve())
        shared = ["-i", work / "images", "-device", device, *options, "-f", *folds]
        ours = timed(["alkunet", "predict", "-o", work / "ours", "-m", model, "--any-image", *shared], work / "log", {})
        names = ["-d", model.parent.name, "-tr", trainer, "-p", plans, "-c", configuration]
        theirs = timed(
            ["nnUNetv2_predict", "-o", work / "theirs", *names, *shared],
            work / "log",
            {"nnUNet_results": os.fspath(model.parent.parent)},
            give_up_at and give_up_at * ours.seconds,
        )
        done = sorted((work / "theirs").glob(f"*{ending}"), key=os.path.getmtime)
        done = done[:-1] if theirs.lower_bound else done  # the last may be cut short
        both = total = 0
        for file in done:
            first, second = (sitk.GetArrayFromImage(sitk.ReadImage(each)) for each in (file, work / "ours" / file.name))
            both += np.count_nonzero((first == second) & (first > 0))
            total += np.count_nonzero(first) + np.count_nonzero(second)
    agreement = f"masks of {len(done)} agree at Dice {2 * both / total:.5f}" if total else "no masks to compare"
    what = f"`alkunet predict`, {device}, cases: {len(chosen)}, folds: {len(folds)} {' '.join(options)}"
    return row(what, f"`nnUNetv2_predict` ({agreement})", theirs, ours)
