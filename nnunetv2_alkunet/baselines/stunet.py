"""STU-Net (Huang et al., 2023). The default is its size S: none of its sizes has the 7.69 M of the paper's table."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.baselines.base import Baseline, Head

WIDTH_FACTORS = (1, 2, 4, 8, 16, 16)


class STUNet(Baseline):
    """Six stages of one residual block. The decoder repeats voxels where other U-Nets have transposed convolutions."""

    stride = 2 ** (len(WIDTH_FACTORS) - 1)

    def __init__(
        self, input_channels: int = 1, num_classes: int = 2, *, width: int = 16, deep_supervision: bool = False
    ) -> None:
        super().__init__(width, deep_supervision)
        steps = list(pairwise(width * factor for factor in WIDTH_FACTORS))
        self.stem = _Block(input_channels, width)
        self.downs = nn.ModuleList(_Block(narrow, wide, stride=2) for narrow, wide in steps)
        self.ups = nn.ModuleList(nn.Conv3d(wide, narrow, 1) for narrow, wide in reversed(steps))
        self.merges = nn.ModuleList(_Block(2 * narrow, narrow) for narrow, _ in reversed(steps))
        self.head = Head(nn.Conv3d(width, num_classes, 1))

    def logits(self, image: Tensor) -> Tensor:
        skips = [self.stem(image)]
        for down in self.downs:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat([up(F.interpolate(x, scale_factor=2)), skips.pop()], dim=1))
        return self.head(x)


class _Block(nn.Module):
    """Unlike ALKU-Net's residual block, it has biases and learned norms, a stride, and no norm on its shortcut."""

    def __init__(self, input_channels: int, channels: int, stride: int = 1) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.Conv3d(input_channels, channels, 3, stride, padding=1),
            nn.InstanceNorm3d(channels, affine=True),
            nn.LeakyReLU(),
            nn.Conv3d(channels, channels, 3, padding=1),
            nn.InstanceNorm3d(channels, affine=True),
        )
        self.shortcut = nn.Conv3d(input_channels, channels, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(self.residual(x) + self.shortcut(x))
