"""`nnUNetTrainerALKUNet`: the paper's recipe on this package's training engine."""

import os
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import Tensor, nn
from tqdm import trange

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.datasets import roots
from nnunetv2_alkunet.export.training_data import seen_before
from nnunetv2_alkunet.network.choice import has_kernels, triton_runs_on
from nnunetv2_alkunet.plugin import settings
from nnunetv2_alkunet.plugin.feeding import FeedingTrainer, batches_from
from nnunetv2_alkunet.plugin.finishing import validate, write_training_record
from nnunetv2_alkunet.plugin.pretrained import take_over_loading
from nnunetv2_alkunet.plugin.recoverable import RecoverableTrainer
from nnunetv2_alkunet.plugin.stored import stored_architecture, stored_epochs
from nnunetv2_alkunet.training import architecture
from nnunetv2_alkunet.training.batches import Batch
from nnunetv2_alkunet.training.captured import Captured
from nnunetv2_alkunet.training.devices import check_device, mixed_precision, to_device
from nnunetv2_alkunet.training.objective import Objective
from nnunetv2_alkunet.training.recipe import Recipe
from nnunetv2_alkunet.training.step import LossScale, TrainingStep, make_optimizer

MOST_FAILED_STEPS = 25  # in a row; by then the loss scale has fallen as far as it can
FEWEST_STEPS_FOR_SEARCH = 10_000  # cuDNN's search takes seconds, and gains little on the shapes that the kernels use


class nnUNetTrainerALKUNet(RecoverableTrainer, FeedingTrainer):
    """Trains the network of this package that the plans name, and else the paper's."""

    default_recipe: ClassVar[Recipe] = Recipe()
    named: ClassVar[dict[str, int]] = {}  # what the name's endings set, as in _20epochs_width8
    preferred_keywords: ClassVar[dict[str, Any]] = {}  # for ALKU-Net, where the plans give none
    network_class = architecture.ALKUNET
    optimizer_class: ClassVar[type[torch.optim.AdamW]] = torch.optim.AdamW
    takes_bfloat16 = False
    _step: Any = None
    _measure: Any = None
    _has_trained = False

    def __init__(
        self,
        plans: dict,
        configuration: str,
        fold: int | str,
        dataset_json: dict,
        device: torch.device = torch.device("cuda"),  # noqa: B008 (nnU-Net's signature)
    ) -> None:
        check_device(device, "-device")
        planned = settings.supported_configuration(plans, configuration)
        own = self.own_entries(plans, planned, dataset_json)
        plans["configurations"][configuration].update(own)
        planned = planned | own
        recipe = settings.recipe_for(planned, self.default_recipe, self.choose_batch_size(planned), self.named)
        super().__init__(plans, configuration, fold, dataset_json, device)
        if device.type == "cpu":
            self.device = device  # under a process group, nnU-Net assumes a GPU
        if self.is_ddp and recipe.batch_size < dist.get_world_size():
            raise AlkunetError(f"a batch of {recipe.batch_size} needs -num_gpus {recipe.batch_size} or fewer")

        stored = stored_architecture(Path(self.output_folder_base))
        keywords = self.preferred_keywords
        preferred = {key: stored["arch_kwargs"].get(key, keywords[key]) for key in keywords} if stored else keywords
        network = stored["network_class_name"] if stored and architecture.is_alkunet(stored) else self.network_class
        self.architecture = architecture.completed(planned["architecture"], preferred, network)
        if "width" in self.named:
            self.architecture["arch_kwargs"] = {**self.architecture["arch_kwargs"], "width": self.named["width"]}
        self._adopt(recipe)
        take_over_loading()
        self.seed = settings.chosen_seed()
        self.enable_deep_supervision = False
        self.grad_scaler = LossScale(self.device)

    def _adopt(self, recipe: Recipe) -> None:
        """What is used goes into the plans, which nnU-Net prints, stores with the results and predicts from."""
        self.recipe = recipe
        self.num_epochs, self.num_iterations_per_epoch = recipe.epochs, recipe.steps_per_epoch
        self.num_val_iterations_per_epoch = recipe.validation_steps
        self.initial_lr, self.weight_decay = recipe.learning_rate, recipe.weight_decay
        also_outside = {key: getattr(recipe, key) for key in ("batch_size", *settings.LENGTHS)}
        planned = self.plans_manager.plans["configurations"][self.configuration_name]
        for entry in (planned, self.configuration_manager.configuration):
            entry.update(also_outside, architecture=self.architecture, recipe=asdict(recipe))

    def load_checkpoint(self, filename_or_checkpoint: str) -> None:
        """A run that began at another length than its name's stays on its own curve of learning rates."""
        epochs = stored_epochs(Path(filename_or_checkpoint))
        if "epochs" in self.named and epochs and epochs != self.recipe.epochs:
            self.print_to_log_file(
                f"This run began as one of {epochs} epochs, and stays so. For {self.recipe.epochs}, train without --c."
            )
            self._adopt(replace(self.recipe, epochs=epochs))
        super().load_checkpoint(filename_or_checkpoint)

    def own_entries(self, plans: dict, planned: dict, dataset_json: dict) -> dict[str, Any]:
        """What a subclass sets in the configuration, whatever was planned. Here it refuses data that do not suit it."""
        return {}

    def choose_batch_size(self, configuration: dict[str, Any]) -> int:
        return min(self.default_recipe.batch_size, configuration["batch_size"])

    @staticmethod
    def build_network_architecture(
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = False,
    ) -> nn.Module:
        described = architecture.completed(configuration_manager.configuration["architecture"], {})
        return architecture.build_network(described, num_input_channels, num_output_channels)

    def initialize(self) -> None:
        torch.manual_seed(self.seed)
        # nnU-Net would wrap the network in DistributedDataParallel, whose hooks a CUDA graph cannot hold.
        # `TrainingStep` averages the gradients itself.
        distributed, self.is_ddp = self.is_ddp, False
        super().initialize()
        self.is_ddp = distributed
        self._set_batch_size_and_oversample()
        self.loss = self._build_loss()

    def _do_i_compile(self) -> bool:
        """`torch.compile` is for plain layers: the kernels are fused already, and compile in a fraction of its time.

        It needs Triton too, so where that cannot run it is tried only if the user asks for it.
        """
        if not super()._do_i_compile() or self._uses_kernels:
            return False
        return "nnUNet_compile" in os.environ or triton_runs_on(self.device)

    @property
    def _uses_kernels(self) -> bool:
        return architecture.is_alkunet(self.architecture) and has_kernels(self.device)

    def _build_loss(self) -> Objective:
        labels = self.label_manager
        return Objective(
            regions=labels.foreground_regions if labels.has_regions else None,
            ignore_label=labels.ignore_label,
            batch_dice=self.configuration_manager.batch_dice,
            distributed=self.is_ddp,
        )

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, None]:
        return make_optimizer(self.network, self.recipe, self.device, self.optimizer_class), None

    def set_deep_supervision_enabled(self, enabled: bool) -> None:
        """None of this package's networks has any."""

    def plot_network_architecture(self) -> None:
        """nnU-Net's drawing traces the network with an optional package, and fails in most installs."""

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.is_ddp:
            for tensor in self.bare_network.state_dict().values():
                dist.broadcast(tensor, 0)
        self.print_to_log_file(f"{self.recipe}, seed {self.seed}, starting at step {self.steps_done}")
        if cause := self.why_no_score():
            self.print_to_log_file(f"There will be no final validation: {cause}.")
        if self._uses_kernels and self.recipe.steps < FEWEST_STEPS_FOR_SEARCH:
            torch.backends.cudnn.benchmark = False
        exchanges_in_loss = self.is_ddp and self.configuration_manager.batch_dice
        self._capture = self._uses_kernels and not exchanges_in_loss
        self._measure = Captured(self._loss_and_overlap, enabled=self._capture)

    def run_training(self) -> None:
        self.on_train_start()
        training = self._training_batches()
        first_validation = self.current_epoch * self.recipe.validation_steps
        validation = batches_from(self.dataloader_val, first_validation, self.configuration_manager.patch_size)
        while self.current_epoch < self.num_epochs:
            started, first_step = time.monotonic(), self.steps_done
            self.on_epoch_start()
            self.on_train_epoch_start()
            self.on_train_epoch_end(self._train_to_end_of_epoch(training))
            with torch.no_grad():
                self.on_validation_epoch_start()
                outputs = [self.validation_step(next(validation)) for _ in range(self.recipe.validation_steps)]
                self.on_validation_epoch_end(outputs)
            self.on_epoch_end()
            if self.checkpoint_is_due() and self.current_epoch < self.num_epochs and not self.grad_scaler.failures:
                self.save_progress()
            pace = (time.monotonic() - started) / (self.steps_done - first_step)
            left = timedelta(seconds=round(pace * (self.recipe.steps - self.steps_done)))
            self.print_to_log_file(f"{self.current_epoch} of {self.num_epochs} epochs done, about {left} left")
        self.on_train_end()

    def _training_batches(self) -> Iterator[Batch]:
        """Each size of crop gets a step of its own, since a recorded step is tied to one shape."""
        patch_size = self.configuration_manager.patch_size
        while True:
            size = self.recipe.crop_at(self.steps_done, patch_size)
            self._step = TrainingStep(
                self.network,
                self.loss,
                self.optimizer,
                self.grad_scaler,
                capture=self._capture,
                bfloat16=self.takes_bfloat16,
            )
            batches = batches_from(self.dataloader_train, self.steps_done, size)
            while self.recipe.crop_at(self.steps_done, patch_size) == size:
                yield next(batches)

    def _train_to_end_of_epoch(self, batches: Iterator[Batch]) -> list[dict[str, Tensor]]:
        outputs, length = [], self.num_iterations_per_epoch
        quiet = True if self.local_rank else None  # None: only on a terminal
        for step in trange(self.steps_done % length, length, leave=False, unit="step", disable=quiet):
            outputs.append(self.train_step(next(batches)))
            if step + 1 < length and self.checkpoint_is_due() and not self._failed_steps():
                self.save_progress()
        return outputs

    def _failed_steps(self) -> int:
        """How many steps in a row were not finite. This waits for the device, so it is asked seldom."""
        failures = int(self.grad_scaler.failures)
        if failures >= min(MOST_FAILED_STEPS, self.recipe.steps):
            self.wait_for_files()
            raise AlkunetError(
                f"the loss or its gradients have not been finite for {failures} steps, in epoch {self.current_epoch}. "
                f"The last good checkpoint, if one was due, is kept in {self.output_folder}. Look for NaN or huge "
                "values in the images, or set a lower learning_rate in the configuration's recipe, and go on with --c"
            )
        return failures

    def on_train_epoch_start(self) -> None:
        self.network.train()
        rate = self.recipe.learning_rate_at(self.current_epoch * self.num_iterations_per_epoch)
        self.print_to_log_file("")
        self.print_to_log_file(f"Epoch {self.current_epoch}")
        self.print_to_log_file(f"Current learning rate: {rate:.3g}")
        self.logger.log("lrs", rate, self.current_epoch)

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        loss = self._step(*self._on_device(batch), self.recipe.learning_rate_at(self.steps_done))
        self.steps_done += 1
        return {"loss": loss}

    def on_train_epoch_end(self, train_outputs: list[dict[str, Tensor]]) -> None:
        self._failed_steps()
        losses = torch.stack([output["loss"] for output in train_outputs])
        finite = losses[losses.isfinite()]
        if skipped := len(losses) - len(finite):
            self.print_to_log_file(f"{skipped} steps had no finite loss and were skipped: look for NaN in the images.")
        super().on_train_epoch_end([{"loss": finite.mean().item()}])

    def validation_step(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss_and_overlap": self._measure(*self._on_device(batch))}

    def _loss_and_overlap(self, data: Tensor, target: Tensor) -> Tensor:
        with mixed_precision(self.device):
            logits = self.network(data)
        return torch.cat([self.loss(logits, target)[None], self.loss.overlap(logits, target).flatten()])

    def on_validation_epoch_end(self, val_outputs: list[dict[str, Tensor]]) -> None:
        means = torch.stack([output["loss_and_overlap"] for output in val_outputs]).mean(0).cpu().numpy()
        overlap = dict(zip(("tp_hard", "fp_hard", "fn_hard"), means[1:].reshape(3, -1), strict=True))
        super().on_validation_epoch_end([{"loss": float(means[0]), **overlap}])

    def _on_device(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return to_device(batch["data"], self.device), to_device(batch["target"], self.device)

    def on_train_end(self) -> None:
        super().on_train_end()
        if self.local_rank == 0:
            write_training_record(self)
        self._has_trained = True
        self.plot_progress()
        self.release_folder()
        # Let go of the recorded steps and the resident cases before the final validation sizes its batches.
        self.dataloader_train = self.dataloader_val = self._step = self._measure = None
        if self.is_ddp:
            dist.barrier()  # with --val_best, every rank now reads what the first one wrote

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        self.lock_folder()
        if (cause := self.why_no_score()) and not self._has_trained:
            raise AlkunetError(cause)
        if cause or (self._has_trained and "no_validation" in self.named):
            self.print_to_log_file(f"No final validation: {cause or 'the same command with --val runs it'}.")
        else:
            self.final_validation(save_probabilities=save_probabilities)
        self.wait_for_files()
        self.release_folder()

    def why_no_score(self) -> str | None:
        """The weights that the run started from may have seen the patients that it would be scored on."""
        if not self.started_from or self.fold == "all":
            return None
        dataset = self.plans_manager.dataset_name
        if seen := seen_before(self.started_from, dataset, roots.find_in(roots.RAW, dataset), self.do_split()[1]):
            return f"the weights that it started from were trained on the patients of {name_some(seen)}"
        return None

    def final_validation(self, *, save_probabilities: bool) -> None:
        validate(self, save_probabilities=save_probabilities)
