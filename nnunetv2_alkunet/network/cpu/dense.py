"""Dense convolutions, whose results are stored channels-last."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv3d_weight

from nnunetv2_alkunet.network.cpu.layout import LANES, channels_last, regroup


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 1³ convolution by `weight` (out, in), between groups of neighbours that are large enough to fill a vector."""
    (batch, _, depth, height, width), (outputs, inputs) = x.shape, weight.shape
    group = math.gcd(width, 2 if min(inputs, outputs) < LANES else 1)
    if group > 1:
        weight, bias = torch.block_diag(*[weight] * group), None if bias is None else bias.repeat(group)
    # On one thread, PyTorch uses oneDNN for this only from a batch of 16 on. So each slice is a sample.
    slices = x.movedim(1, -1).contiguous().view(batch * depth, height, -1, group * inputs)
    if len(weight) < LANES // 2:
        y = F.linear(slices, weight, bias)
    else:
        y = F.conv2d(slices.movedim(-1, 1), weight[:, :, None, None], bias).movedim(1, -1)
    return y.reshape(batch, depth, height, width, outputs).movedim(-1, 1)


def upsample(x: Tensor, weight: Tensor) -> Tensor:
    """A transposed 2³ convolution of stride 2: each voxel's eight children as channels, then put in their places."""
    batch, _, *size = x.shape
    children = pointwise(x, weight.movedim(1, -1).flatten(1).T, None).movedim(1, -1).unflatten(-1, (2, 2, -1))
    return children.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch, *(2 * side for side in size), -1).movedim(-1, 1)


class Convolution(torch.autograd.Function):
    """A 3³ convolution that keeps the size. The input's gradient is one too, with the kernel turned round."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(channels_last(x), weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        x, gradient = channels_last(x), channels_last(gradient)
        of_x = _convolve(gradient, _turned(weight)) if ctx.needs_input_grad[0] else None
        if x.shape[1] > gradient.shape[1]:  # the wider of the two fills the vectors
            return of_x, _turned(_correlate(gradient, x))
        return of_x, _correlate(x, gradient)


def goes_in_pairs(channels: int, x: Tensor) -> bool:
    """Whether so many output channels leave room in a vector for those of the next voxel along x."""
    return 2 * channels <= LANES and x.shape[-1] % 2 == 0


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    if not goes_in_pairs(len(weight), x):
        return F.conv3d(x, channels_last(weight), padding=1)
    paired = torch.cat([F.pad(weight, (0, 1)), F.pad(weight, (1, 0))])
    return regroup(F.conv3d(x, channels_last(paired), stride=(1, 1, 2), padding=1), len(weight))


def _correlate(x: Tensor, gradient: Tensor) -> Tensor:
    """The weight's gradient in `_convolve`."""
    outputs, inputs = gradient.shape[1], x.shape[1]
    if not goes_in_pairs(outputs, x):
        return conv3d_weight(x, (outputs, inputs, 3, 3, 3), gradient, padding=1)
    paired = conv3d_weight(x, (2 * outputs, inputs, 3, 3, 4), regroup(gradient, 2 * outputs), (1, 1, 2), 1)
    return paired[:outputs, ..., :-1] + paired[outputs:, ..., 1:]


def _turned(weight: Tensor) -> Tensor:
    return weight.transpose(0, 1).flip(2, 3, 4)
