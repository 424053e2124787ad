"""`nnUNetTrainerALKUNetDetector`: the recipe of the built-in detector, for `alkunet segment` with no points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from nnunetv2_alkunet.core.cells import VIEW_SIDE, WINDOW_HU
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Grid, Volume
from nnunetv2_alkunet.nodules.candidates import Candidates, Network, first_look, second_look
from nnunetv2_alkunet.plugin.trainer import nnUNetTrainerALKUNet
from nnunetv2_alkunet.training.architecture import DETECTOR, describe
from nnunetv2_alkunet.training.batches import Batch
from nnunetv2_alkunet.training.detection import DetectionBatches
from nnunetv2_alkunet.training.detection_loss import DetectionObjective
from nnunetv2_alkunet.training.devices import mixed_precision, to_device
from nnunetv2_alkunet.training.recipe import Recipe
from nnunetv2_alkunet.training.spots import EDGE_VOXELS, Spot

SEARCHES_AT = (0.03, 0.1, 0.2, 0.32, 0.44, 0.56, 0.68, 0.8)  # shares of the run
MISTAKES_IN_A_CROP, VOXELS_A_MISTAKE = 3, 100_000
CLEARANCE_VOXELS = 4  # between a mistake and anything that is labelled


class nnUNetTrainerALKUNetDetector(nnUNetTrainerALKUNet):
    """Learns from nodules, and from its own worst mistakes on its training cases, which it searches for as it goes."""

    default_recipe = Recipe(
        epochs=32,
        steps_per_epoch=250,
        validation_steps=4,
        batch_size=32,
        learning_rate=3e-3,
        weight_decay=0.1,
        second_moment_decay=0.99,
        warmup_share=0.02,
    )
    takes_bfloat16 = True
    dataloader_train: Any
    _mistakes: Sequence[Spot] = ()
    _searched = 0  # cases

    def own_entries(self, plans: dict, planned: dict, dataset_json: dict) -> dict[str, Any]:
        _require_suitable(plans, planned, dataset_json)
        return {"patch_size": [VIEW_SIDE] * 3, "batch_dice": False, "architecture": describe(DETECTOR, width=32)}

    def choose_batch_size(self, configuration: dict[str, Any]) -> int:
        return self.default_recipe.batch_size

    def _do_i_compile(self) -> bool:
        return False  # the search calls the two looks apart, and on cases of any size

    def _build_loss(self) -> DetectionObjective:
        return DetectionObjective(regions=None, ignore_label=None, batch_dice=False, distributed=self.is_ddp)

    def make_batches(self, **settings: Any) -> DetectionBatches:
        window = self.plans_manager.foreground_intensity_properties_per_channel["0"]
        return DetectionBatches(**settings, mean_hu=window["mean"], deviation_hu=window["std"])

    def get_dataloaders(self) -> tuple[Any, Any]:
        training, validation = super().get_dataloaders()
        if not isinstance(training, DetectionBatches):
            raise AlkunetError(
                "training a detector needs the data on the device: keep fewer scans whole with --detector, or raise "
                "ALKUNET_RESIDENT_SHARE"
            )
        if self._searched == len(training.cases):  # else the split has changed, and the cases' numbers with it
            training.mistakes[:] = self._mistakes
        return training, validation

    def train_step(self, batch: Batch) -> dict[str, torch.Tensor]:
        output = super().train_step(batch)
        if self.steps_done in {round(share * self.recipe.steps) for share in SEARCHES_AT}:
            self.network.eval()
            self.dataloader_train.mistakes[:] = self._mistakes = self._search(self.dataloader_train)
            self._searched = len(self.dataloader_train.cases)
            self.network.train()
        return output

    def _search(self, batches: DetectionBatches) -> list[Spot]:
        """The findings that are no nodules, the most confident first."""
        looks = [self._on_arrays(look) for look in (self.network.first_look, self.network.second_look)]
        spots, logits = [], []
        for case in range(len(batches.cases)):
            (image,), labels = batches.cases.whole(case)
            ct = Volume(batches.hu_of(image).cpu().numpy(), Grid.at(image.shape[::-1]))
            marked_zyx = labels.cpu().numpy() > 0
            most = max(MISTAKES_IN_A_CROP, image.numel() // VOXELS_A_MISTAKE)
            found = _unmarked(first_look(looks[0], ct).best(10 * most), marked_zyx).distinct()[:most]
            seen = second_look(looks[1], ct, found)
            spots += [Spot(case, *each) for each in zip(found.centres_xyz_mm[:, ::-1], found.diameters_mm, strict=True)]
            logits += list(np.maximum(seen.logits, (seen.logits + found.logits) / 2))
        self.print_to_log_file(f"Found {len(spots)} mistakes, {np.sum(np.array(logits) > 0)} of them confident")
        return [spots[index] for index in np.argsort(logits)[::-1]]

    def _on_arrays(self, look: torch.nn.Module) -> Network:
        @torch.no_grad()
        def run(hu: np.ndarray) -> np.ndarray:
            with mixed_precision(self.device, bfloat16=self.takes_bfloat16):
                return look(to_device(hu, self.device)).float().cpu().numpy()

        return run

    def own_state(self) -> dict[str, Any]:
        spots = [[spot.case, *spot.centre_zyx.tolist(), float(spot.diameter)] for spot in self._mistakes]
        return {"mistakes": spots, "searched": self._searched}

    def load_own_state(self, state: dict[str, Any]) -> None:
        self._mistakes = [Spot(case, np.array(centre), diameter) for case, *centre, diameter in state["mistakes"]]
        self._searched = state["searched"]

    def final_validation(self, *, save_probabilities: bool) -> None:
        """nnU-Net would score masks, and it draws none."""
        self.print_to_log_file(f"To score it: alkunet export {self.output_folder_base} -o found.onnx --cross-validate")


def _unmarked(found: Candidates, marked_zyx: np.ndarray) -> Candidates:
    """Those that are clear of every label, and of the case's edge."""
    centres_zyx = np.rint(found.centres_xyz_mm[:, ::-1]).astype(int)
    is_inside = np.all(
        (centres_zyx >= EDGE_VOXELS) & (centres_zyx < np.subtract(marked_zyx.shape, EDGE_VOXELS)), axis=1
    )
    reaches = np.maximum(found.diameters_mm / 3, CLEARANCE_VOXELS).astype(int)
    is_clear = [
        not marked_zyx[tuple(map(slice, (centre - reach).clip(0), centre + reach + 1))].any()
        for centre, reach in zip(centres_zyx, reaches, strict=True)
    ]
    return found[is_inside & np.array(is_clear, bool)]


def _require_suitable(plans: dict, planned: dict, dataset_json: dict) -> None:
    if planned["normalization_schemes"] != ["CTNormalization"] or len(set(dataset_json["labels"]) - {"ignore"}) != 2:
        raise AlkunetError("training a detector needs one CT channel and one label beside the background")
    conversion = dataset_json.get("conversion")
    if conversion and "detector" not in conversion and not conversion["whole_scans"]:
        raise AlkunetError(
            "in this dataset's crops, other nodules and marks lie unlabelled, and a detector would learn to miss them: "
            "convert again with --detector 30"
        )
    window = plans["foreground_intensity_properties_per_channel"]["0"]
    is_narrow = window["percentile_00_5"] > WINDOW_HU[0] or window["percentile_99_5"] < WINDOW_HU[1]
    if is_narrow or not np.allclose(planned["spacing"], 1) or list(plans["transpose_forward"]) != [0, 1, 2]:
        raise AlkunetError(
            f"a detector needs 1 mm voxels and all HU from {WINDOW_HU[0]} to {WINDOW_HU[1]}: plan with "
            "-pl ALKUNetPlanner, and train with -p ALKUNetPlans"
        )
