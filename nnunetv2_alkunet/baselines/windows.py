"""Attention within cubic windows, on tokens laid out as (batch, z, y, x, channels)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class WindowAttention(nn.Module):
    """Each token attends to those of its window, with a learned bias for each offset between two tokens.

    With `shifted`, the windows' faces move by half a window, so that two layers in a row pass information between
    windows. Windows that reach beyond the grid hold no tokens there.
    """

    offsets: Tensor

    def __init__(self, heads: int, window: int, *, shifted: bool) -> None:
        super().__init__()
        self.heads, self.window, self.shift = heads, window, window // 2 if shifted else 0
        span = 2 * window - 1
        self.bias = nn.Parameter(0.02 * torch.randn(heads, span**3))
        steps = torch.arange(window)
        place = ((steps[:, None, None] * span + steps[:, None]) * span + steps).flatten()
        self.register_buffer("offsets", place[:, None] - place + span**3 // 2, persistent=False)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        batch, *size, channels = query.shape
        bias = self.bias[:, self.offsets].to(query.dtype)[None]
        if self.shift or any(length % self.window for length in size):
            is_token = self._windows(query.new_ones(1, *size, 1), 1).transpose(2, 3) > 0
            bias = torch.where(is_token, bias, -torch.inf).repeat(batch, 1, 1, 1)
        query, key, value = (self._windows(x, self.heads) for x in (query, key, value))
        attended = F.scaled_dot_product_attention(query, key, value, bias)

        side, (nz, ny, nx) = self.window, self._counts(size)
        cubes = attended.transpose(1, 2).reshape(batch, nz, ny, nx, side, side, side, channels)
        grid = cubes.permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(batch, nz * side, ny * side, nx * side, channels)
        z, y, x = (slice(self.shift, self.shift + length) for length in size)
        return grid[:, z, y, x]

    def _counts(self, size: list[int]) -> list[int]:
        return [-(-(length + self.shift) // self.window) for length in size]

    def _windows(self, x: Tensor, heads: int) -> Tensor:
        """To (batch · windows, heads, tokens of a window, channels of a head)."""
        batch, *size, channels = x.shape
        side, (nz, ny, nx) = self.window, self._counts(size)
        after_z, after_y, after_x = (
            n * side - self.shift - length for n, length in zip((nz, ny, nx), size, strict=True)
        )
        x = F.pad(x, (0, 0, self.shift, after_x, self.shift, after_y, self.shift, after_z))
        cubes = x.reshape(batch, nz, side, ny, side, nx, side, channels).permute(0, 1, 3, 5, 2, 4, 6, 7)
        return cubes.reshape(-1, side**3, heads, channels // heads).transpose(1, 2)
