"""Trainers that nnU-Net finds through `nnUNet_extTrainer`."""

import os
import signal
import sys
from pathlib import Path

import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunetv2_alkunet.plugin.names import find_class
from nnunetv2_alkunet.prediction import pipeline


class nnUNetTrainerTwoSteps(nnUNetTrainer):
    """Stock nnU-Net for one epoch of two steps."""

    def on_train_start(self):
        self.num_epochs, self.num_iterations_per_epoch, self.num_val_iterations_per_epoch = 1, 2, 1
        super().on_train_start()


class nnUNetTrainerThreeShortEpochs(nnUNetTrainer):
    def on_train_start(self):
        self.num_epochs, self.num_iterations_per_epoch, self.num_val_iterations_per_epoch = 3, 1, 1
        super().on_train_start()

    def perform_actual_validation(self, *_):
        """It would take most of the test's time."""


class TrainerWithFaults(find_class("nnUNetTrainerALKUNet_3epochs")):
    """Saves after every step, and meets the fault that the environment names."""

    seconds_between_checkpoints = 0

    def on_train_start(self):
        if os.environ.get("FAULT") == "full disk":
            sys.modules[nnUNetTrainer.__module__].save_json = _save_nothing
        elif os.environ.get("FAULT") == "kill while validating":
            pipeline._write = _write_and_die
        super().on_train_start()

    def train_step(self, batch):
        self.wait_for_files()
        fault, _, step = os.environ.get("FAULT", "").partition("@")
        if step and self.steps_done >= int(step):
            if fault == "nan":
                batch["data"][0, 0, 0, 0, 0] = torch.nan
            elif fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            elif fault == "kill while saving":
                torch.save = _save_half_and_die
        return super().train_step(batch)

    def plot_progress(self):
        """It would take most of the test's time."""


def _save_half_and_die(state, file, save=torch.save):
    save(state, file)
    os.truncate(file, Path(file).stat().st_size // 2)
    os.kill(os.getpid(), signal.SIGKILL)


def _save_nothing(content, file, **_):
    Path(file).write_text("")
    raise OSError("No space left on device")


def _write_and_die(*arguments, write=pipeline._write, **keywords):
    write(*arguments, **keywords)
    os.kill(os.getpid(), signal.SIGKILL)
