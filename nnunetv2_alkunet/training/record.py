"""`training_record.json`: what a fold's training cost. The trainer writes it, and reports read it."""

from dataclasses import asdict, dataclass
from pathlib import Path

from nnunetv2_alkunet.files import read_json, write_json
from nnunetv2_alkunet.versions import require_readable

FORMAT_VERSION = 1
_NAME = "training_record.json"


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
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
