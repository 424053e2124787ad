"""What a fold's folder tells of its training: the curves in its logs, its time and its device."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import isnan, nan
from pathlib import Path
from statistics import fmean

from nnunetv2_alkunet.core.files import read_json, require_readable, write_json

FORMAT_VERSION = 1  # of the record
_NAME = "training_record.json"
_LINE = re.compile(
    r"^(\d{4}-\d\d-\d\d [\d:.]+): (Epoch time:|Epoch|train_loss|val_loss|Pseudo dice) (.*)$", re.MULTILINE
)
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[+-]?\d+)?|nan|inf)")
_FIELDS = {"train_loss": "train_loss", "val_loss": "val_loss", "Pseudo dice": "pseudo_dice", "Epoch time:": "seconds"}


@dataclass(frozen=True)
class Epoch:
    number: int
    train_loss: float = nan
    val_loss: float = nan
    pseudo_dice: float = nan
    seconds: float = nan


@dataclass(frozen=True)
class TrainingLog:
    epochs: Sequence[Epoch]
    epoch_count: int | None
    seconds: float
    device: str | None
    parameters: int | None


def read_training(fold_folder: Path) -> TrainingLog:
    """From `training_record.json` where the trainer wrote one, and else from nnU-Net's logs and `debug.json`."""
    epochs = read_epochs(fold_folder)
    if record := TrainingRecord.read(fold_folder):
        return TrainingLog(epochs, record.epochs, record.training_seconds, record.device, record.parameters)
    debug = read_json(fold_folder / "debug.json") if (fold_folder / "debug.json").exists() else {}
    count = epochs[-1].number + 1 if epochs else None
    seconds = sum(epoch.seconds for epoch in epochs) if len(epochs) == count else nan
    return TrainingLog(epochs, count, seconds, debug.get("gpu_name", debug.get("device")), None)


def read_epochs(fold_folder: Path) -> list[Epoch]:
    """The finished epochs of the last run. A run that resumes or starts again replaces the epochs from there on."""
    logs = [_LINE.findall(file.read_text("utf-8", "replace")) for file in fold_folder.glob("training_log_*.txt")]
    epochs: list[Epoch] = []
    for lines in sorted(logs):
        number = None
        fields: dict[str, float] = {}
        for _, kind, rest in lines:
            values = [value for value in map(float, _NUMBER.findall(rest)) if not isnan(value)]
            if kind == "Epoch" and rest.strip().isdecimal():
                number, fields = int(rest), {}
            elif kind != "Epoch":
                fields[_FIELDS[kind]] = fmean(values) if values else nan
            if kind == "Epoch time:" and number is not None:
                while epochs and epochs[-1].number >= number:
                    epochs.pop()
                epochs.append(Epoch(number, **fields))
    return epochs


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    """`training_record.json`: what a fold's training cost, as this package's trainers write it."""

    parameters: int
    device: str
    training_seconds: float
    epochs: int
    steps_per_epoch: int
    batch_size: int

    def write(self, fold_folder: Path) -> None:
        write_json({"format_version": FORMAT_VERSION, **asdict(self)}, fold_folder / _NAME)

    @classmethod
    def read(cls, fold_folder: Path) -> "TrainingRecord | None":
        """None where another trainer has written the folder."""
        file = fold_folder / _NAME
        entries = read_json(file) if file.exists() else {}
        if "format_version" not in entries:
            return None
        require_readable(entries.pop("format_version"), FORMAT_VERSION, file)
        return cls(**entries)
