"""`nnUNetTrainerALKUNetClick`: the recipe of the built-in model, for `alkunet segment`."""

from typing import Any, ClassVar

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import AIR_HU
from nnunetv2_alkunet.plugin.trainer import nnUNetTrainerALKUNet
from nnunetv2_alkunet.training.clicks import ClickBatches, ClickObjective
from nnunetv2_alkunet.training.recipe import Recipe

VIEW_SIDE = 32


class nnUNetTrainerALKUNetClick(nnUNetTrainerALKUNet):
    """Outlines the nodule in the middle of a small view, and says whether there is one."""

    is_for_clicks = True
    default_recipe = Recipe(
        epochs=12,
        steps_per_epoch=250,
        validation_steps=4,
        batch_size=32,
        learning_rate=4e-3,
        weight_decay=0.05,
        second_moment_decay=0.99,
        warmup_share=0.05,
    )
    preferred_keywords: ClassVar[dict[str, Any]] = {"width": 8}

    def own_entries(self, plans: dict, planned: dict, dataset_json: dict) -> dict[str, Any]:
        if planned["normalization_schemes"] != ["CTNormalization"] or len(dataset_json["labels"]) != 2:
            raise AlkunetError("training for clicks needs one CT channel and one label beside the background")
        return {"patch_size": [VIEW_SIDE] * 3, "batch_dice": False}

    def choose_batch_size(self, configuration: dict[str, Any]) -> int:
        return self.default_recipe.batch_size

    def _build_loss(self) -> ClickObjective:
        return ClickObjective(regions=None, ignore_label=None, batch_dice=False, distributed=self.is_ddp)

    def make_batches(self, **settings: Any) -> ClickBatches:
        window = self.plans_manager.foreground_intensity_properties_per_channel["0"]
        air = (max(AIR_HU, window["percentile_00_5"]) - window["mean"]) / window["std"]
        return ClickBatches(**settings, air=air)

    def get_dataloaders(self) -> tuple[Any, Any]:
        loaders = super().get_dataloaders()
        if not isinstance(loaders[0], ClickBatches):
            raise AlkunetError(
                "training for clicks needs the data on the device: use nodule crops, or raise ALKUNET_RESIDENT_SHARE"
            )
        return loaders

    def final_validation(self, *, save_probabilities: bool) -> None:
        """nnU-Net would slide the network over each case, but it is made to look at one point."""
        self.print_to_log_file(f"To score it: alkunet export {self.output_folder_base} -o model.onnx --cross-validate")
