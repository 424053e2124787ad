"""Whole `nnUNetv2_train` commands on a GPU. Results and compile caches go into a work folder."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from timing import Timing, row, timed

TARGET_DICE = 0.83
FAST = "nnUNetTrainerALKUNetFast"
# nnU-Net ships its trainer in a few lengths only.
STOCK_OF_ANY_LENGTH = """
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

class {name}(nnUNetTrainer):
    def initialize(self):
        self.num_epochs, self.num_iterations_per_epoch = {epochs}, {steps}
        self.num_val_iterations_per_epoch = {steps} // 5
        super().initialize()
"""


@dataclass(frozen=True)
class Runs:
    dataset: str
    work: Path

    def stock(self, epochs: int, steps: int = 250) -> str:
        name = f"nnUNetTrainerStock{epochs}x{steps}"
        (self.work / "trainers").mkdir(parents=True, exist_ok=True)
        source = STOCK_OF_ANY_LENGTH.format(name=name, epochs=epochs, steps=steps)
        (self.work / "trainers" / f"{name}.py").write_text(source)
        return name

    def model(self, trainer: str) -> Path:
        return next(self.work.glob(f"results/*/{trainer}__nnUNetPlans__3d_fullres"))

    def train(self, trainer: str, *options: str, fold: int = 0, cold: bool = False) -> tuple[Timing, float]:
        """The command's time, and the fold's Dice."""
        self.work.mkdir(parents=True, exist_ok=True)
        caches = Path(tempfile.mkdtemp(dir=self.work)) if cold else self.work / "caches"
        variables = {
            "nnUNet_results": str(self.work / "results"),
            "nnUNet_extTrainer": str(self.work / "trainers"),
            "TRITON_CACHE_DIR": str(caches / "triton"),
            "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor"),
        }
        command = ["nnUNetv2_train", self.dataset, "3d_fullres", fold, "-tr", trainer, *options]
        timing = timed(command, self.work / f"{trainer}_{fold}.log", variables)
        summary = json.loads((self.model(trainer) / f"fold_{fold}/validation/summary.json").read_text())
        return timing, summary["foreground_mean"]["Dice"]

    def warm_up(self, *trainers: str) -> None:
        for trainer in trainers:
            self.train(trainer)


def overhead_row(runs: Runs) -> str:
    """The paper's recipe against its training steps alone, timed as a bare loop at the same size."""
    from training_step import step_time

    runs.warm_up("nnUNetTrainerALKUNet_1epochs")
    command, dice = runs.train("nnUNetTrainerALKUNet")
    model = runs.model("nnUNetTrainerALKUNet")
    record = json.loads((model / "fold_0/training_record.json").read_text())
    patch_size = json.loads((model / "plans.json").read_text())["configurations"]["3d_fullres"]["patch_size"]
    step = step_time(patch_size, record["batch_size"], tuned=True)
    steps = replace(step, seconds=step.seconds * record["epochs"] * record["steps_per_epoch"])
    return row(f"The steps of the paper's recipe (DSC {100 * dice:.1f})", "its whole command", command, steps)


def time_to_dice_row(runs: Runs, stock_epochs: Sequence[int], *, cold: bool) -> str:
    """The fast recipe against the first of stock nnU-Net's schedules that reaches the target on fold 0."""
    if not cold:
        runs.warm_up(f"{FAST}_1epochs", runs.stock(1, steps=5))
    ours, our_dice = runs.train(FAST, cold=cold)
    for epochs in sorted(stock_epochs):
        theirs, their_dice = runs.train(runs.stock(epochs), cold=cold)
        if their_dice >= TARGET_DICE:
            break
    return row(
        f"Time to DSC {100 * TARGET_DICE:.1f}, {'cold' if cold else 'warm'} caches (reached {100 * our_dice:.1f})",
        f"stock nnU-Net, {epochs} epochs (reached {100 * their_dice:.1f})",
        replace(theirs, lower_bound=their_dice < TARGET_DICE),
        replace(ours, lower_bound=our_dice < TARGET_DICE),
    )
