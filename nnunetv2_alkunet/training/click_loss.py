"""What a model for clicks is trained to do: outline the nodule in the middle, and say whether there is one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nnunetv2_alkunet.imaging.cropping import middle_of
from nnunetv2_alkunet.training.intensity import SPACE
from nnunetv2_alkunet.training.objective import Objective

ENTROPY_WEIGHT, PRESENCE_WEIGHT = 0.5, 0.3
FEWEST_VOXELS, EMPTY_VOXELS = 20, 2000


class ClickObjective(Objective):
    """Targets are the nodule's share of each voxel.

    The outline is the difference of the two logits. Their sum is free, and its mean round the click is trained as the
    logit of presence. So doubt about a faint nodule does not shrink its outline.
    """

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        (background, nodule), truth = logits.float().unbind(1), target[:, 0]
        odds, voxels = nodule - background, truth.sum(SPACE)
        probabilities, is_nodule = odds.sigmoid(), voxels > 0
        dice = 2 * (probabilities * truth).sum(SPACE) / (probabilities.sum(SPACE) + voxels + 1e-3)
        # For each voxel of the nodule, so that small ones count as much. The logarithm tames a reader's odd outline.
        entropy = F.binary_cross_entropy_with_logits(odds, truth, reduction="none").sum(SPACE)
        entropy = (entropy / torch.where(is_nodule, voxels + FEWEST_VOXELS, EMPTY_VOXELS)).log1p()
        presence = (nodule + background)[(slice(None), *middle_of(truth.shape[1:]))].mean(SPACE)
        doubt = F.binary_cross_entropy_with_logits(presence, is_nodule.float())
        return ((1 - dice) * is_nodule + ENTROPY_WEIGHT * entropy).mean() + PRESENCE_WEIGHT * doubt

    def overlap(self, logits: Tensor, target: Tensor) -> Tensor:
        return super().overlap(logits, (target > 0.5).long())
