"""The residual blocks on the skips, and the U-shaped way back to full size: the paper's section 3.2.2."""

from collections.abc import Iterable, Sequence
from functools import partial

from torch import Tensor, nn

from nnunetv2_alkunet.network.operations import PLAIN, Operations


class ResidualBlock(nn.Module):
    """Two 3³ convolutions beside a 1³ shortcut, each followed by instance norm. It has no biases."""

    def __init__(self, input_channels: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.first = nn.Conv3d(input_channels, channels, 3, padding=1, bias=False)
        self.second = nn.Conv3d(channels, channels, 3, padding=1, bias=False)
        self.shortcut = nn.Conv3d(input_channels, channels, 1, bias=False)

    def forward(self, x: Tensor, ops: Operations = PLAIN, *, joined: bool = False) -> Tensor:
        hidden = ops.norm_and_activate(ops.conv(x, self.first, joined=joined), self.channels)
        shortcut = ops.conv(x, self.shortcut, joined=joined)
        return ops.norm_and_activate(ops.conv(hidden, self.second), self.channels, shortcut)


class UpBlock(nn.Module):
    """Double the size and halve the channels, append the skip, and merge the two."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.upsample = nn.ConvTranspose3d(2 * channels, channels, 2, stride=2, bias=False)
        self.merge = ResidualBlock(2 * channels, channels)

    def forward(self, x: Tensor, skip: Tensor, ops: Operations = PLAIN) -> Tensor:
        return self.merge(ops.upsample_and_join(x, self.upsample, skip), ops, joined=True)


class Decoder(nn.Module):
    """From the image and the encoder's outputs to logits.

    `features[k]` has `widths[k]` channels at 1 / 2^(k+1) of the image's size, and each width is twice the last.
    """

    def __init__(self, input_channels: int, widths: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.image_skip = ResidualBlock(input_channels, widths[0])
        self.skips = nn.ModuleList(ResidualBlock(width, 2 * width) for width in widths)
        self.ups = nn.ModuleList(UpBlock(width) for width in reversed(widths))
        # Under this name, nnU-Net's -pretrained_weights leaves the head out, so the number of classes may change.
        self.seg_layers = nn.ModuleList([nn.Conv3d(widths[0], num_classes, 1)])

    def forward(self, image: Tensor, features: Iterable[Tensor], ops: Operations = PLAIN) -> Tensor:
        # The encoder runs as `features` is read, so each skip starts as soon as its stage is done.
        remaining, (*upper, deepest) = iter(features), self.skips
        skips = [ops.aside(partial(self.image_skip, ops=ops), image)]
        skips += [ops.aside(partial(block, ops=ops), next(remaining)) for block in upper]
        x = deepest(next(remaining), ops)
        for up in self.ups:
            x = up(x, skips.pop()(), ops)
        (head,) = self.seg_layers
        assert isinstance(head, nn.Conv3d)
        return ops.leave(ops.conv(x, head), head.out_channels)
