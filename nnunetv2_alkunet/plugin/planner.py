"""`nnUNetv2_plan_and_preprocess -pl ALKUNetPlanner`: the paper's protocol, its ablations and its baselines."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.paths import nnUNet_preprocessed

from nnunetv2_alkunet import baselines
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.plugin.raw import check_raw
from nnunetv2_alkunet.training.architecture import describe
from nnunetv2_alkunet.training.recipe import Recipe

PATCH_SIDE = 64
SPACING_MM = (1.0, 1.0, 1.0)
# nnU-Net clips CT to its two percentiles. The mean and deviation send the paper's window to [-2, 2].
CT_WINDOW = {"percentile_00_5": -1200.0, "percentile_99_5": 600.0, "mean": -300.0, "std": 450.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "width8": {"width": 8},
    "width16": {"width": 16},
    "down2": {"down_kernel": 2},
    "down7": {"down_kernel": 7},
    "kernels57": {"kernels": [5, 7], "dilation": 3},
    "kernels79": {"kernels": [7, 9], "dilation": 4},
    "mlp": {"scaling": "mlp"},
    "spatial": {"attention": "spatial"},
    "channel": {"attention": "channel"},
    "channel_spatial": {"attention": "channel_spatial"},
}


class ALKUNetPlanner(ExperimentPlanner):
    """Writes `ALKUNetPlans`: `3d_fullres`, and a configuration `3d_fullres_<name>` on its data for each variant."""

    def __init__(
        self,
        dataset_name_or_id: str | int,
        gpu_memory_target_in_gb: float = 8,
        preprocessor_name: str = "DefaultPreprocessor",
        plans_name: str = "ALKUNetPlans",
        overwrite_target_spacing: Sequence[float] | None = None,
        suppress_transpose: bool = False,
    ) -> None:
        spacing = overwrite_target_spacing or SPACING_MM
        super().__init__(
            dataset_name_or_id, gpu_memory_target_in_gb, preprocessor_name, plans_name, spacing, suppress_transpose
        )

    def plan_experiment(self) -> dict[str, Any]:
        if all(shape[0] == 1 for shape in self.dataset_fingerprint["shapes_after_crop"]):
            raise AlkunetError(f"{self.dataset_name} holds 2-D images, and ALKU-Net is 3-D: use nnU-Net's own planner")
        check_raw(Path(self.raw_dataset_folder), self.dataset_json)
        with redirect_stdout(io.StringIO()):  # nnU-Net prints its own configurations, which `save_plans` replaces
            plans = super().plan_experiment()
        print(f"3d_fullres: {plans['configurations']['3d_fullres']}\n")
        print(f"Configurations: {', '.join(plans['configurations'])}")
        print(f"Plans were saved to {Path(nnUNet_preprocessed, self.dataset_name, self.plans_identifier)}.json")
        return plans

    def save_plans(self, plans: dict[str, Any]) -> None:
        full = plans["configurations"]["3d_fullres"]
        patch_size = [min(PATCH_SIDE, round(side)) for side in full["median_image_size_in_voxels"]]
        full.update(patch_size=patch_size, batch_size=Recipe.batch_size, architecture=describe())
        architectures = {name: describe(**keywords) for name, keywords in VARIANTS.items()}
        architectures |= baselines.architectures(patch_size)
        plans["configurations"] = {"3d_fullres": full} | {
            f"3d_fullres_{name}": {"inherits_from": "3d_fullres", "architecture": architecture}
            for name, architecture in architectures.items()
        }
        for channel, scheme in enumerate(full["normalization_schemes"]):
            if scheme == "CTNormalization":
                plans["foreground_intensity_properties_per_channel"][str(channel)].update(CT_WINDOW)
        super().save_plans(plans)
