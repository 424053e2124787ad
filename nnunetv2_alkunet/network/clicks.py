"""The ALKU-Net that outlines the nodule in the middle of a view."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nnunetv2_alkunet.core import corrections
from nnunetv2_alkunet.network.alkunet import ALKUNet
from nnunetv2_alkunet.network.operations import Operations

MIDDLE_VOXELS, CLICK_CHANNELS = 8.0, corrections.CHANNELS + 2


class ClickNet(ALKUNet):
    """Takes a CT, and the two `click_maps` after it if there are any. It adds a map of nearness to the middle voxel."""

    def __init__(self, input_channels: int = 1, num_classes: int = 2, **keywords: Any) -> None:
        super().__init__(input_channels - 1 + CLICK_CHANNELS, num_classes, **keywords)

    def forward(self, image: Tensor, ops: Operations | None = None) -> Tensor:
        if int(image.shape[1]) == 1:
            image = F.pad(image, (0,) * 7 + (corrections.CHANNELS,))
        z, y, x = ((torch.arange(side, device=image.device) - side // 2).square() for side in map(int, image.shape[2:]))
        nearness = 2 / (1 + (z[:, None, None] + y[:, None] + x).sqrt() / MIDDLE_VOXELS) ** 2
        return super().forward(torch.cat([image, nearness.to(image.dtype).expand_as(image[:, :1])], dim=1), ops)
