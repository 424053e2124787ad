"""nnFormer (Zhou et al., 2021): a U-shaped transformer whose skips enter by attention."""

from collections.abc import Sequence
from math import ceil

from torch import Tensor, nn

from nnunetv2_alkunet.baselines.base import Baseline, Head
from nnunetv2_alkunet.baselines.windows import WindowAttention

HEADS = (6, 12, 24, 48)
WINDOWS = (4, 4, 8, 4)
TOKEN_ZYX = (2, 4, 4)


class NNFormer(Baseline):
    """Four stages of two blocks, from `width` channels. Inside, tensors are (batch, z, y, x, channels).

    A stage whose grid at `patch_size` is no larger than its window takes the grid's shortest side for its window, and
    does not shift it.
    """

    stride = 32

    def __init__(
        self,
        input_channels: int = 1,
        num_classes: int = 2,
        *,
        patch_size: Sequence[int] = (96, 96, 96),
        width: int = 192,
        deep_supervision: bool = False,
    ) -> None:
        super().__init__(width, deep_supervision, width_step=HEADS[0])
        half = width // 2
        self.embedding = nn.Sequential(
            _OnTokens(nn.Conv3d(input_channels, half, 3, 2, padding=1)),
            *_convolve(half, half),
            *_convolve(half, width, (1, 2, 2)),
            *_convolve(width, width),
            nn.LayerNorm(width),
        )
        padded = [ceil(length / self.stride) * self.stride for length in patch_size]
        shortest = min(length // token for length, token in zip(padded, TOKEN_ZYX, strict=True))
        self.stages, self.norms, self.downs, self.ups = (nn.ModuleList() for _ in range(4))
        for stage, (heads, window) in enumerate(zip(HEADS, WINDOWS, strict=True)):
            channels, side = width * 2**stage, shortest // 2**stage
            shape = (channels, heads, min(window, side))
            self.stages.append(nn.Sequential(_Block(*shape, shifted=False), _Block(*shape, shifted=side > window)))
            self.norms.append(nn.LayerNorm(channels))
            if stage < len(HEADS) - 1:
                self.downs.append(nn.Sequential(*_convolve(channels, 2 * channels, 2)))
                self.ups.insert(0, _UpStage(*shape, shifted=side > window))
        self.head = Head(nn.ConvTranspose3d(width, num_classes, TOKEN_ZYX, TOKEN_ZYX))

    def logits(self, image: Tensor) -> Tensor:
        x = self.embedding(image.movedim(1, -1))
        skips = []
        for index, (stage, norm) in enumerate(zip(self.stages, self.norms, strict=True)):
            x = stage(self.downs[index - 1](x) if index else x)
            skips.append(norm(x))
        x = skips.pop()
        for up in self.ups:
            x = up(x, skips.pop())
        return self.head(x.movedim(-1, 1))


class _OnTokens(nn.Sequential):
    """Applies a convolution to tokens."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(-1, 1)).movedim(1, -1)


def _convolve(input_channels: int, channels: int, stride: int | tuple[int, int, int] = 1) -> list[nn.Module]:
    convolution = nn.Conv3d(input_channels, channels, 3, stride, padding=1)
    return [nn.GELU(), nn.LayerNorm(input_channels), _OnTokens(convolution)]


def _mlp(channels: int) -> nn.Module:
    hidden = 4 * channels
    return nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, hidden), nn.GELU(), nn.Linear(hidden, channels))


class _Block(nn.Module):
    def __init__(self, channels: int, heads: int, window: int, *, shifted: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.query_key_value = nn.Linear(channels, 3 * channels)
        self.attention = WindowAttention(heads, window, shifted=shifted)
        self.project = nn.Linear(channels, channels)
        self.mlp = _mlp(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.project(self.attention(*self.query_key_value(self.norm(x)).chunk(3, dim=-1)))
        return x + self.mlp(x)


class _UpStage(nn.Module):
    """Upsample, add the skip, let the upsampled tokens attend to the skip's, and end with an ordinary block."""

    def __init__(self, channels: int, heads: int, window: int, *, shifted: bool) -> None:
        super().__init__()
        upsample = nn.ConvTranspose3d(2 * channels, channels, 2, stride=2)
        self.upsample = nn.Sequential(nn.LayerNorm(2 * channels), _OnTokens(upsample))
        self.norm = nn.LayerNorm(channels)
        self.key_value = nn.Linear(channels, 2 * channels)
        self.attention = WindowAttention(heads, window, shifted=False)
        self.project = nn.Linear(channels, channels)
        self.mlp = _mlp(channels)
        self.block = _Block(channels, heads, window, shifted=shifted)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.upsample(x)
        attended = self.attention(self.norm(x), *self.key_value(self.norm(skip)).chunk(2, dim=-1))
        x = x + skip + self.project(attended)
        return self.block(x + self.mlp(x))
