"""nnU-Net's trainer, made safe to kill at any moment."""

import math
import sys
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from filelock import FileLock, Timeout
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import publish, remove_leftovers
from nnunetv2_alkunet.core.outputs import Outputs, set_aside
from nnunetv2_alkunet.plugin.deadline import PAUSED_STATUS, seconds_left
from nnunetv2_alkunet.plugin.stored import check_same_model
from nnunetv2_alkunet.training import checkpoints
from nnunetv2_alkunet.training.checkpoints import BEST, LATEST, CheckpointWriter, read_checkpoint, stored_checkpoints


class RecoverableTrainer(nnUNetTrainer):
    """Saves by the clock, also within an epoch, and in the background. Its checkpoints are nnU-Net's plus one entry."""

    seconds_between_checkpoints = 60.0
    is_for_clicks = False  # then the sum of the logits says whether a nodule is there
    current_epoch: int
    is_ddp: bool
    network: Any
    output_folder_base: str

    def __init__(
        self, plans: dict, configuration: str, fold: int | str, dataset_json: dict, device: torch.device
    ) -> None:
        super().__init__(plans, configuration, fold, dataset_json, device)
        # One process of the whole job writes the files, and no two draw the same samples. nnU-Net's main branch
        # counts within each machine, but has no more use for that number once it has chosen the device.
        self.local_rank = dist.get_rank() if self.is_ddp else 0
        self.steps_done = 0
        self.seed = 0
        self.trained_on: set[str] = set()
        self.started_from: dict[str, Any] | None = None  # what the pretrained weights had seen
        self.save_every = math.inf
        self._resumed = False
        self._earlier_seconds = 0.0
        self._started = self._last_saved = time.monotonic()
        self._writer = CheckpointWriter()
        self._lock = FileLock(Path(self.output_folder_base) / f".fold_{fold}.lock", timeout=0)
        # nnU-Net draws after every epoch, which takes longer than a short epoch. Here it goes with the checkpoints.
        self.logger.plot_progress_png = lambda folder: None

    @property
    def bare_network(self) -> torch.nn.Module:
        return getattr(self.network, "_orig_mod", self.network)

    @property
    def training_seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def on_train_start(self) -> None:
        """nnU-Net writes the plans that all folds share in place, where a full disk would cut them for the finished."""
        self._claim_folder()
        shared = self.output_folder_base
        outputs = Outputs(Path(shared), f"fold_{self.fold}_rank_{self.local_rank}")
        with outputs.writing():
            self.output_folder_base = str(outputs.staged)
            try:
                super().on_train_start()
            finally:
                self.output_folder_base = shared
            publish(outputs.staged, outputs.folder)
        super()._save_debug_information()

    def _save_debug_information(self) -> None:
        """`on_train_start` does this once the folders have their own names again."""

    def lock_folder(self) -> None:
        """Make the fold's folder this run's alone, until `release_folder` or the end of the process."""
        try:
            if self.local_rank == 0:
                self._lock.acquire()
        except Timeout:
            raise AlkunetError(f"another run is training into {self.output_folder}: wait for it, or stop it") from None

    def _claim_folder(self) -> None:
        self.lock_folder()
        if self.local_rank != 0:
            return
        folder = Path(self.output_folder)
        stored = list(stored_checkpoints(folder.parent))
        for file in stored:
            if file.parent != folder:
                check_same_model(file, read_checkpoint(file)["init_args"], self.my_init_kwargs)
        if not self._resumed and any(file.parent == folder for file in stored):
            place = set_aside(folder)  # in one step, so that none of it can pass for the new run's
            folder.mkdir(exist_ok=True)  # another rank may have been quicker
            for own in filter(Path.exists, (place / Path(self.log_file).name, place / "wandb")):
                own.rename(folder / own.name)  # nnU-Net has opened these for the new run already
            self.print_to_log_file(
                f"This fold was trained before. That run is now in {place}; delete it if not needed."
            )
        remove_leftovers(folder)

    def release_folder(self) -> None:
        self._lock.release()

    def checkpoint_is_due(self) -> bool:
        return time.monotonic() - self._last_saved >= self.seconds_between_checkpoints or seconds_left() <= 0

    def save_progress(self) -> None:
        self._keep(Path(self.output_folder) / LATEST)
        self._writer.write()
        self.plot_progress()
        self._last_saved = time.monotonic()
        if seconds_left() <= 0:
            self.wait_for_files()
            sys.exit(PAUSED_STATUS)

    def plot_progress(self) -> None:
        if self.local_rank == 0 and self.current_epoch:
            self._writer.in_background(deepcopy(self.logger.local_logger).plot_progress_png, self.output_folder)

    def wait_for_files(self) -> None:
        self._writer.wait()

    def save_checkpoint(self, filename: str) -> None:
        """The best state changes in most early epochs, so it waits on the device for the next write."""
        self._keep(Path(filename))
        if Path(filename).name != BEST:
            self._writer.write()
            self._writer.wait()

    def load_checkpoint(self, filename_or_checkpoint: str) -> None:
        file = Path(filename_or_checkpoint)
        checkpoint = read_checkpoint(file)
        check_same_model(file, checkpoint["init_args"], self.my_init_kwargs)
        if not self.was_initialized:
            self.initialize()
        self.bare_network.load_state_dict(checkpoint["network_weights"])
        self.optimizer.load_state_dict(deepcopy(checkpoint["optimizer_state"]))  # a copy, to let go of the file
        self.grad_scaler.load_state_dict(checkpoint["grad_scaler_state"])
        self.logger.load_checkpoint(checkpoint["logging"])
        self._best_ema = checkpoint["_best_ema"]
        self.inference_allowed_mirroring_axes = checkpoint["inference_allowed_mirroring_axes"]
        self.current_epoch, own, length = (
            checkpoint["current_epoch"],
            checkpoint["alkunet"],
            self.num_iterations_per_epoch,
        )
        self.steps_done = self.current_epoch * length + min(own["steps_into_epoch"], length - 1)
        self.seed, self._earlier_seconds, self._resumed = own["seed"], own["training_seconds"], True
        self.trained_on, self.started_from = set(own["trained_on"]), own.get("started_from")
        self.load_own_state(own)

    def own_state(self) -> dict[str, Any]:
        """What else a subclass needs to go on. `load_own_state` gets it back."""
        return {}

    def load_own_state(self, state: dict[str, Any]) -> None:
        pass

    def _keep(self, file: Path) -> None:
        if self.local_rank == 0 and not self.disable_checkpointing:
            self._writer.keep(file, self._state())

    def _state(self) -> dict[str, Any]:
        epochs, steps = divmod(self.steps_done, self.num_iterations_per_epoch)
        return {
            "network_weights": self.bare_network.state_dict(),
            "optimizer_state": self.optimizer.state_dict(),
            "grad_scaler_state": self.grad_scaler.state_dict(),
            "logging": {key: values[:epochs] for key, values in self.logger.get_checkpoint().items()},
            "_best_ema": self._best_ema,
            "current_epoch": epochs,
            "init_args": self.my_init_kwargs,
            "trainer_name": type(self).__name__,
            "inference_allowed_mirroring_axes": self.inference_allowed_mirroring_axes,
            "alkunet": {
                "format_version": checkpoints.FORMAT_VERSION,
                "steps_into_epoch": steps,
                "is_for_clicks": self.is_for_clicks,
                "seed": self.seed,
                "started_from": self.started_from,
                "trained_on": sorted(self.trained_on),
                "training_seconds": self.training_seconds,
                **self.own_state(),
            },
        }
