"""`nnUNetTrainerALKUNetClick`: the recipe of the built-in model, for `alkunet segment`."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from nnunetv2_alkunet.core.cells import VIEW_SIDE
from nnunetv2_alkunet.core.corrections import CHANNELS, click_maps, simulated_clicks
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.network.clicks import ClickNet
from nnunetv2_alkunet.plugin.trainer import nnUNetTrainerALKUNet
from nnunetv2_alkunet.training.architecture import CLICK_NET
from nnunetv2_alkunet.training.batches import Batch
from nnunetv2_alkunet.training.click_loss import ClickObjective
from nnunetv2_alkunet.training.clicks import ClickBatches
from nnunetv2_alkunet.training.devices import mixed_precision, to_device
from nnunetv2_alkunet.training.muon import Muon
from nnunetv2_alkunet.training.recipe import Recipe

CORRECTED_SHARE, MOST_CORRECTIONS, JITTER_VOXELS = 0.25, 5, 0.3


class nnUNetTrainerALKUNetClick(nnUNetTrainerALKUNet):
    """Outlines the nodule in the middle of a small view, says whether there is one, and heeds corrections."""

    is_for_clicks = True
    network_class, optimizer_class = CLICK_NET, Muon
    default_recipe = Recipe(
        epochs=32,
        steps_per_epoch=250,
        validation_steps=4,
        batch_size=16,
        learning_rate=4e-3,
        weight_decay=0.1,
        second_moment_decay=0.99,
        warmup_share=0.02,
    )
    preferred_keywords: ClassVar[dict[str, Any]] = {"width": 8}
    _has_seen_scans = False

    def own_entries(self, plans: dict, planned: dict, dataset_json: dict) -> dict[str, Any]:
        if (
            planned["normalization_schemes"] != ["CTNormalization"]
            or len(set(dataset_json["labels"]) - {"ignore"}) != 2
        ):
            raise AlkunetError("training for clicks needs one CT channel and one label beside the background")
        return {"patch_size": [VIEW_SIDE] * 3, "batch_dice": False}

    def choose_batch_size(self, configuration: dict[str, Any]) -> int:
        return self.default_recipe.batch_size

    def _build_loss(self) -> ClickObjective:
        return ClickObjective(regions=None, ignore_label=None, batch_dice=False, distributed=self.is_ddp)

    def make_batches(self, **settings: Any) -> ClickBatches:
        window = self.plans_manager.foreground_intensity_properties_per_channel["0"]
        limits_hu = window["percentile_00_5"], window["percentile_99_5"]
        return ClickBatches(**settings, mean_hu=window["mean"], deviation_hu=window["std"], window_hu=limits_hu)

    def get_dataloaders(self) -> tuple[Any, Any]:
        loaders = super().get_dataloaders()
        if not isinstance(loaders[0], ClickBatches):
            raise AlkunetError(
                "training for clicks needs the data on the device: use nodule crops, or raise ALKUNET_RESIDENT_SHARE"
            )
        self._has_seen_scans = bool(loaders[0].lungs)
        return loaders

    def own_state(self) -> dict[str, Any]:
        return {"has_seen_scans": self._has_seen_scans}

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        if isinstance(self.bare_network, ClickNet):  # else the folder holds folds that take no corrections
            batch = batch | {"data": torch.cat([batch["data"], self._corrections(batch)], dim=1)}
        return super().train_step(batch)

    @torch.no_grad()
    def _corrections(self, batch: Batch) -> Tensor:
        """For some views of nodules, clicks on the worst errors of the network's own first guess."""
        rng = np.random.default_rng([self.seed, self.local_rank, self.steps_done])
        images, truths = batch["data"], batch["target"][:, 0].cpu().numpy() > 0.5
        rows = rng.permutation(np.flatnonzero(truths.any((1, 2, 3))))[: max(round(CORRECTED_SHARE * len(images)), 1)]
        maps = np.zeros((len(images), CHANNELS, *images.shape[2:]), np.float32)
        if len(rows):
            with mixed_precision(self.device):
                guesses = self.bare_network(images[to_device(rows, self.device)]).diff(dim=1)[:, 0] > 0
            for row, guess in zip(rows, guesses.cpu().numpy(), strict=True):
                clicks = simulated_clicks(guess, truths[row], int(rng.integers(MOST_CORRECTIONS)) + 1)
                include, exclude = (each + rng.uniform(-JITTER_VOXELS, JITTER_VOXELS, each.shape) for each in clicks)
                maps[row] = click_maps(include, exclude, guess.shape)
        return to_device(maps, self.device)

    def final_validation(self, *, save_probabilities: bool) -> None:
        """nnU-Net would slide the network over each case, but it is made to look at one point."""
        self.print_to_log_file(f"To score it: alkunet export {self.output_folder_base} -o model.onnx --cross-validate")
