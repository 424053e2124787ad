"""Checkpoints that are whole or absent, written while training goes on."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import require_readable, written_whole

FORMAT_VERSION = 2  # of the "alkunet" entry, beside nnU-Net's own
FINAL, LATEST, BEST = "checkpoint_final.pth", "checkpoint_latest.pth", "checkpoint_best.pth"


def read_checkpoint(file: Path) -> dict[str, Any]:
    """The tensors are mapped, not read, so the optimiser's state costs nothing unless it is used."""
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=False, mmap=True)
    except (RuntimeError, OSError, pickle.UnpicklingError) as error:
        raise AlkunetError(f"{file} is missing, cut short or no checkpoint: {error}") from error
    own = checkpoint.get("alkunet")
    if own and require_readable(own.get("format_version"), FORMAT_VERSION, file) == 1:
        own["is_for_clicks"] = checkpoint["trainer_name"].startswith("nnUNetTrainerALKUNetClick")
    return checkpoint


def fold_of(checkpoint_file: Path) -> str:
    """A number, or "all"."""
    return checkpoint_file.parent.name.removeprefix("fold_")


def stored_checkpoints(model_folder: Path) -> Iterator[Path]:
    """The most advanced checkpoint of each fold."""
    for fold in sorted(model_folder.glob("fold_*")):
        yield from [fold / name for name in (FINAL, LATEST, BEST) if (fold / name).is_file()][:1]


class CheckpointWriter:
    """`keep` copies a state where it is, which is quick. `write` stores the newest of each name in the background."""

    def __init__(self) -> None:
        self._kept: dict[Path, dict[str, Any]] = {}
        self._thread = ThreadPoolExecutor(1)
        self._running: list[Future] = []

    def keep(self, file: Path, state: dict[str, Any]) -> None:
        self._kept[file] = _mapped(state, torch.clone)

    def write(self) -> None:
        """Files land in the order in which they were first kept."""
        self.wait()
        self.in_background(_store, self._kept)
        self._kept = {}

    def in_background(self, job: Callable[..., None], *arguments: Any) -> None:
        self._running.append(self._thread.submit(job, *arguments))

    def wait(self) -> None:
        """Raises what went wrong in the background, such as a full disk."""
        while self._running:
            self._running.pop(0).result()


def _store(states: dict[Path, dict[str, Any]]) -> None:
    for file, state in states.items():
        try:
            with written_whole(file, durable=True) as partial:
                torch.save(_mapped(state, Tensor.cpu), partial)
        except (RuntimeError, OSError) as error:
            raise AlkunetError(
                f"cannot write {file} (is the disk full?); go on with --c once mended: {error}"
            ) from error


def _mapped(state: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(state, Tensor):
        return function(state)
    if isinstance(state, dict):
        return {key: _mapped(value, function) for key, value in state.items()}
    if isinstance(state, list):
        return [_mapped(value, function) for value in state]
    return deepcopy(state)
