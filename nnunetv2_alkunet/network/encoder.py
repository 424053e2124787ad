"""The stem and the four stages of ALKA blocks: the paper's section 3.2."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from torch import Tensor, nn

from nnunetv2_alkunet.network.operations import PLAIN, Operations

BLOCKS_PER_STAGE = 2


class Encoder(nn.Module):
    """Yields each stage's output: `widths[k]` channels at 1 / 2^(k+1) of the input's size."""

    def __init__(
        self, input_channels: int, widths: Sequence[int], *, down_kernel: int, block: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.stem = nn.Conv3d(input_channels, widths[0], 4, stride=2, padding=1)
        self.stem_norm = nn.LayerNorm(widths[0])
        self.stages = nn.ModuleList(nn.ModuleList(block(width) for _ in range(BLOCKS_PER_STAGE)) for width in widths)
        self.downs = nn.ModuleList(Downsampling(narrow, wide, down_kernel) for narrow, wide in pairwise(widths))

    def forward(self, image: Tensor, ops: Operations = PLAIN) -> Iterator[Tensor]:
        x = ops.layer_norm(ops.conv(image, self.stem), self.stem_norm)
        for index, stage in enumerate(self.stages):
            if index:
                x = self.downs[index - 1](x, ops)
            for block in stage.children():
                x = block(x, ops)
            yield x


class Downsampling(nn.Module):
    """LayerNorm, then a convolution of stride 2."""

    def __init__(self, input_channels: int, channels: int, kernel: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(input_channels)
        self.conv = nn.Conv3d(input_channels, channels, kernel, stride=2, padding=(kernel - 1) // 2)

    def forward(self, x: Tensor, ops: Operations = PLAIN) -> Tensor:
        return ops.conv(ops.layer_norm(x, self.norm), self.conv)
