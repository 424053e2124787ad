"""Adaptive large-kernel attention and the block round it: the paper's section 3.1, equations 1 to 14."""

from enum import Enum

import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.network.operations import PLAIN, Operations

SELECTION_KERNEL = 7
EXPANSION = 4


class Attention(str, Enum):
    """Which of the two attentions ALKA applies, and in which order."""

    SPATIAL_CHANNEL = "spatial_channel"
    CHANNEL_SPATIAL = "channel_spatial"
    SPATIAL = "spatial"
    CHANNEL = "channel"


class Scaling(str, Enum):
    """The second half of a block: the inverted bottleneck, or its dense form."""

    INVERTED_BOTTLENECK = "inverted_bottleneck"
    MLP = "mlp"


class ALKA(nn.Module):
    """Two stacked depthwise convolutions, mixed voxel by voxel and then gated channel by channel."""

    def __init__(self, channels: int, *, kernels: tuple[int, int], dilation: int, attention: Attention) -> None:
        super().__init__()
        self.channels = channels
        self.attention = attention
        near, far = kernels
        self.near = nn.Conv3d(channels, channels, near, padding=near // 2, groups=channels)
        self.far = nn.Conv3d(channels, channels, far, padding=far // 2 * dilation, dilation=dilation, groups=channels)
        if attention is not Attention.CHANNEL:
            self.selection = nn.Conv3d(2, 2, SELECTION_KERNEL, padding=SELECTION_KERNEL // 2)
        if attention is not Attention.SPATIAL:
            self.gate = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, x: Tensor, ops: Operations = PLAIN) -> Tensor:
        x1 = ops.depthwise(x, self.near)  # equation 1
        x2 = ops.depthwise(x1, self.far)  # equation 2, stacked as the text says
        if self.attention is Attention.CHANNEL_SPATIAL:
            x1, x2 = (ops.gate_channels(each, self.gate, self.channels) for each in (x1, x2))
        if self.attention is Attention.CHANNEL:
            mixed = x1 + x2
        else:
            pooled = ops.max_and_mean(x1, x2, self.channels)  # equations 3 to 5
            mixed = ops.select(x1, x2, ops.selection_conv(pooled, self.selection))  # equations 6 to 8
        if self.attention in (Attention.SPATIAL_CHANNEL, Attention.CHANNEL):
            mixed = ops.gate_channels(mixed, self.gate, self.channels)  # equation 9
        return mixed + x  # equation 10


class InvertedBottleneck(nn.Module):
    """C → 4C → C with GELU between. Each channel has its own four hidden units, unless `dense`."""

    def __init__(self, channels: int, *, dense: bool = False) -> None:
        super().__init__()
        groups = 1 if dense else channels
        self.expand = nn.Conv3d(channels, EXPANSION * channels, 1, groups=groups)
        self.project = nn.Conv3d(EXPANSION * channels, channels, 1, groups=groups)

    def forward(self, x: Tensor, ops: Operations = PLAIN) -> Tensor:
        return ops.bottleneck(x, self.expand, self.project)


class ALKABlock(nn.Module):
    """z += PWC(ALKA(GELU(PWC(LN(z))))), then z += IB(LN(z))."""

    def __init__(
        self, channels: int, *, kernels: tuple[int, int], dilation: int, attention: Attention, scaling: Scaling
    ) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(channels)
        self.before = nn.Conv3d(channels, channels, 1)
        self.alka = ALKA(channels, kernels=kernels, dilation=dilation, attention=attention)
        self.after = nn.Conv3d(channels, channels, 1)
        self.bottleneck_norm = nn.LayerNorm(channels)
        self.bottleneck = InvertedBottleneck(channels, dense=scaling is Scaling.MLP)

    def forward(self, z: Tensor, ops: Operations = PLAIN) -> Tensor:
        normalised = ops.layer_norm(z, self.attention_norm)  # equation 11
        attended = self.alka(F.gelu(ops.conv(normalised, self.before)), ops)  # equation 12
        z = z + ops.conv(attended, self.after)  # equation 13
        return z + self.bottleneck(ops.layer_norm(z, self.bottleneck_norm), ops)  # equation 14
