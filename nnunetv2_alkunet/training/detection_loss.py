"""What a detector should answer on a view, and the loss. Answers are (n, answers, cells and then the second look)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunetv2_alkunet.core.cells import CELL_SIDE, LOGIT, OFFSET_ZYX, VIEW_SIDE, cell_centres_zyx
from nnunetv2_alkunet.training.devices import to_device
from nnunetv2_alkunet.training.objective import Objective

NEITHER = -1
NEAR_VOXELS = 2.5  # a cell answers for a nodule whose centre is so near along each axis, or within half its radius
BESIDE_CELLS = 1.4
SMOOTHING = 0.01  # some nodules that nobody marked are among the mistakes


def target_of(labels: Tensor, offsets_zyx: np.ndarray, diameters: np.ndarray) -> Tensor:
    """From each view's labels at every other voxel, and its nodule's place and diameter, which is 0 without one.

    In place of the logit stands 1, 0 or `NEITHER`. That is for the rest of a nodule, and all else that is labelled.
    """
    cells_zyx = np.indices((VIEW_SIDE // CELL_SIDE,) * 3).reshape(3, -1).T
    places_zyx = np.vstack([cell_centres_zyx(cells_zyx) - (VIEW_SIDE - 1) / 2, np.zeros(3)])
    apart_zyx, diameters = offsets_zyx[:, None] - places_zyx, diameters[:, None]
    is_near = (np.abs(apart_zyx).max(2) <= NEAR_VOXELS) | (np.linalg.norm(apart_zyx, axis=2) <= diameters / 4)
    is_near[:, -1] = True
    sizes = np.broadcast_to(np.log(diameters.clip(1) / CELL_SIDE), is_near.shape)
    answers = np.dstack([is_near & (diameters > 0), apart_zyx / CELL_SIDE, sizes])
    target = to_device(answers.transpose(0, 2, 1), labels.device)

    marked, middle = (labels > 0).float()[:, None], VIEW_SIDE // 4
    in_cells = F.max_pool3d(marked, kernel_size=4, stride=2, padding=1).flatten(1)
    is_marked = torch.cat([in_cells, marked[:, :, middle, middle, middle]], dim=1) > 0
    target[:, LOGIT].masked_fill_(is_marked & (target[:, LOGIT] == 0), NEITHER)
    return target


class DetectionObjective(Objective):
    """For each look: cross-entropy, and the error in place and size. Each nodule weighs the same.

    The first look's empty cells weigh by their own probability, as nearly all of them are plain.
    """

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        answers, truth = logits.float(), target[:, LOGIT]
        is_nodule, is_empty, logits = truth == 1, truth == 0, answers[:, LOGIT]
        entropy = F.binary_cross_entropy_with_logits(logits, is_nodule.float(), reduction="none")
        error = F.smooth_l1_loss(answers[:, 1:], target[:, 1:], beta=0.1, reduction="none").sum(1)

        doubt = is_empty[:, :-1] * logits[:, :-1].detach().sigmoid()
        # A cell beside a nodule's own may have the peak, so it must point there too.
        is_beside = is_nodule[:, -1:] & (target[:, OFFSET_ZYX].abs().amax(1) <= BESIDE_CELLS)
        first = _mean_over(is_nodule, entropy) + _mean_over(is_nodule | is_beside, error) / 5
        first = first + (doubt * entropy[:, :-1]).sum(1) / 2
        smoothed = is_nodule[:, -1] * (1 - 2 * SMOOTHING) + SMOOTHING
        second = F.binary_cross_entropy_with_logits(logits[:, -1], smoothed, reduction="none")
        return (first + (truth[:, -1] != NEITHER) * second + is_nodule[:, -1] * error[:, -1] / 2).mean()

    def overlap(self, logits: Tensor, target: Tensor) -> Tensor:
        """Of the second look, in views. So nnU-Net's pseudo Dice is its F1 score."""
        found, truth = logits[:, LOGIT, -1] > 0, target[:, LOGIT, -1]
        return torch.stack([found & (truth == 1), found & (truth == 0), ~found & (truth == 1)]).sum(1, keepdim=True)


def _mean_over(cells: Tensor, values: Tensor) -> Tensor:
    """For each view, over these of the first look's cells; 0 without any."""
    return (cells * values)[:, :-1].sum(1) / cells[:, :-1].sum(1).clamp(min=1)
