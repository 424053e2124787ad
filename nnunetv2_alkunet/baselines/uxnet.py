"""3D UX-Net (Lee et al., 2023): ALKU-Net's frame with large depthwise convolutions in place of its attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.baselines.base import Baseline
from nnunetv2_alkunet.network.decoder import Decoder, UpBlock
from nnunetv2_alkunet.network.encoder import Encoder
from nnunetv2_alkunet.network.operations import LEAKY_SLOPE, PLAIN, Operations

STAGES = 4
LAYER_SCALE = 1e-6


class UXNet(Baseline):
    stride = 2**STAGES

    def __init__(
        self, input_channels: int = 1, num_classes: int = 2, *, width: int = 48, deep_supervision: bool = False
    ) -> None:
        super().__init__(width, deep_supervision)
        widths = [width * 2**stage for stage in range(STAGES)]
        self.encoder = Encoder(input_channels, widths, down_kernel=2, block=_Block)
        self.encoder.stem = nn.Conv3d(input_channels, width, 7, stride=2, padding=3)
        self.norms = nn.ModuleList(map(nn.LayerNorm, widths))
        self.decoder = Decoder(input_channels, widths, num_classes)
        self.decoder.ups[-1] = _LastUpBlock(width)

    def logits(self, image: Tensor) -> Tensor:
        outputs = zip(self.encoder(image), self.norms, strict=True)
        return self.decoder(image, [norm(x.movedim(1, -1)).movedim(-1, 1) for x, norm in outputs])


class _Block(nn.Module):
    """x + scale · IB(LN(depthwise 7³ of x)), where the inverted bottleneck has one group a channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv3d(channels, channels, 7, padding=3, groups=channels)
        self.norm = nn.LayerNorm(channels)
        self.expand = nn.Conv3d(channels, 4 * channels, 1, groups=channels)
        self.project = nn.Conv3d(4 * channels, channels, 1, groups=channels)
        self.scale = nn.Parameter(torch.full((channels, 1, 1, 1), LAYER_SCALE))

    def forward(self, x: Tensor, ops: Operations = PLAIN) -> Tensor:
        mixed = ops.layer_norm(ops.depthwise(x, self.depthwise), self.norm)
        return x + self.scale * ops.bottleneck(mixed, self.expand, self.project)


class _LastUpBlock(UpBlock):
    """Ends with one more residual block, whose shortcut is the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.first = nn.Conv3d(channels, channels, 3, padding=1, bias=False)
        self.second = nn.Conv3d(channels, channels, 3, padding=1, bias=False)

    def forward(self, x: Tensor, skip: Tensor, ops: Operations = PLAIN) -> Tensor:
        x = super().forward(x, skip, ops)
        hidden = ops.norm_and_activate(ops.conv(x, self.first), self.first.out_channels)
        return F.leaky_relu(x + ops.instance_norm(ops.conv(hidden, self.second), self.second.out_channels), LEAKY_SLOPE)
