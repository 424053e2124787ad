"""UNETR and SwinUNETR (Hatamizadeh et al., 2022), from MONAI."""

from collections.abc import Sequence
from math import ceil
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.baselines import check_monai
from nnunetv2_alkunet.baselines.base import Baseline, Head
from nnunetv2_alkunet.core.onnx_session import switch_off_telemetry


class UNETR(Baseline):
    """A vision transformer of 48 × `width` channels on 16³ tokens, with a convolutional decoder.

    It learns an embedding for each token of `patch_size`, and stretches these for images of another size.
    """

    stride = 16

    def __init__(
        self,
        input_channels: int = 1,
        num_classes: int = 2,
        *,
        patch_size: Sequence[int] = (96, 96, 96),
        width: int = 16,
        deep_supervision: bool = False,
    ) -> None:
        super().__init__(width, deep_supervision)
        self.hidden = 48 * width
        self.network = _monai_networks().UNETR(
            input_channels, num_classes, self.stride, width, hidden_size=self.hidden, mlp_dim=4 * self.hidden
        )
        self.network.vit.patch_embedding = _Tokens(input_channels, self.hidden, self.stride, patch_size)
        self.network.out = Head(self.network.out)
        for block in self.network.vit.blocks:
            # Some releases of MONAI build these layers and never call them.
            block.cross_attn = block.norm_cross_attn = None

    def logits(self, image: Tensor) -> Tensor:
        self.network.proj_view_shape = [*(side // self.stride for side in image.shape[2:]), self.hidden]
        return self.network(image)


class SwinUNETR(Baseline):
    """Four stages of shifted-window attention from `width` channels, with a convolutional decoder."""

    stride = 32

    def __init__(
        self,
        input_channels: int = 1,
        num_classes: int = 2,
        *,
        width: int = 48,
        window: int = 7,
        deep_supervision: bool = False,
    ) -> None:
        super().__init__(width, deep_supervision, width_step=12)
        self.network = _monai_networks().SwinUNETR(input_channels, num_classes, feature_size=width, window_size=window)
        self.network.out = Head(self.network.out)

    def logits(self, image: Tensor) -> Tensor:
        return self.network(image)


class _Tokens(nn.Module):
    def __init__(self, input_channels: int, channels: int, side: int, patch_size: Sequence[int]) -> None:
        super().__init__()
        self.project = nn.Conv3d(input_channels, channels, side, stride=side)
        grid = [ceil(length / side) for length in patch_size]
        self.positions = nn.Parameter(0.02 * torch.randn(1, channels, *grid))

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.project(image)
        positions: Tensor = self.positions
        if positions.shape[2:] != tokens.shape[2:]:
            positions = F.interpolate(positions, tokens.shape[2:], mode="trilinear")
        return (tokens + positions).flatten(2).transpose(1, 2).contiguous()


def _monai_networks() -> ModuleType:
    check_monai()
    from monai.networks import nets

    switch_off_telemetry()
    return nets
