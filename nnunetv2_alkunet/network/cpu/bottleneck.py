"""The inverted bottleneck, in which each channel has its own few hidden units."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from nnunetv2_alkunet.network.cpu.layout import column_sums


class Bottleneck(torch.autograd.Function):
    """bias + the sum over units of mixing · GELU(gain · x + offset).

    x is (runs, places). `bias` has a value for each place, and the others are (units, places).
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, offset: Tensor, mixing: Tensor, bias: Tensor) -> Tensor:
        y, saved = bias.expand_as(x).clone(), []
        for unit in range(len(gain)):
            hidden = torch.addcmul(offset[unit], x, gain[unit])
            saved += [hidden, F.gelu(hidden)]
            y.addcmul_(saved[-1], mixing[unit])
        ctx.save_for_backward(x, gain, mixing, *saved)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        x, gain, mixing, *saved = ctx.saved_tensors
        gradient, of_x, sums = gradient.contiguous(), torch.zeros_like(x), []
        neutral = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
        for hidden, active, slope in zip(saved[::2], saved[1::2], gain * mixing, strict=True):
            unmixed = torch.ops.aten.gelu_backward.default(gradient, hidden)
            of_x.addcmul_(unmixed, slope)
            sums += [*column_sums(unmixed, x, *neutral), *column_sums(gradient, active, *neutral)]
        of_gain, of_offset, of_mixing, of_bias = torch.stack(sums).view(len(gain), 4, -1).unbind(1)
        return of_x, of_gain * mixing, of_offset * mixing, of_mixing, of_bias[0]
