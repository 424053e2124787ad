"""`nnUNetTrainerALKUNetFast`: a short recipe, tuned on nodule crops."""

import math
from typing import Any, ClassVar

from nnunetv2_alkunet.plugin.trainer import nnUNetTrainerALKUNet
from nnunetv2_alkunet.training.recipe import Recipe

TUNED_PATCH_VOXELS = 48**3


class nnUNetTrainerALKUNetFast(nnUNetTrainerALKUNet):
    """A narrow network, large batches and a high rate, for 64,000 samples in all."""

    default_recipe = Recipe(
        epochs=16,
        validation_steps=4,
        batch_size=16,
        learning_rate=3e-3,
        weight_decay=0.05,
        second_moment_decay=0.99,
    )
    preferred_keywords: ClassVar[dict[str, Any]] = {"width": 16}

    def choose_batch_size(self, configuration: dict[str, Any]) -> int:
        """The plans' batch is sized for another network. Larger patches get as many voxels a batch as were tuned."""
        tuned = self.default_recipe.batch_size
        return max(2, min(tuned, round(tuned * TUNED_PATCH_VOXELS / math.prod(configuration["patch_size"]))))
