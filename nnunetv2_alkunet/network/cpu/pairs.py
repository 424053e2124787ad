"""A convolution with sides of 3, in two or three dimensions, and its weight's gradient. Both keep the size.

Where the output's channels fill only half a vector, two neighbours along x are computed as one voxel: by a kernel that
is 4 long and steps by 2. Stored channels-last, the result is the same array.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from nnunetv2_alkunet.network.cpu.layout import LANES, channels_last


class Direct(torch.autograd.Function):
    """A 3³ convolution of x (batch, z, y, x, channels), whose gradients go in pairs too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return convolve(x, kernel_for(weight, x.shape[3]))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        gradient, back = gradient.contiguous(), kernel_for(turned(weight), x.shape[3])
        of_x = convolve(gradient, back) if ctx.needs_input_grad[0] else None
        if x.shape[-1] > gradient.shape[-1]:  # the wider of the two fills the vectors
            return of_x, turned(weight_gradient(correlate(gradient, x, back)))
        return of_x, weight_gradient(correlate(x, gradient, kernel_for(weight, x.shape[3])))


def goes_in_pairs(outputs: int, width: int) -> bool:
    """Whether so many channels leave room in a vector for a neighbour's, and the row has no voxel over."""
    return 2 * outputs <= LANES and width % 2 == 0


def kernel_for(weight: Tensor, width: int) -> Tensor:
    """`weight` (out, in, *sides) in the form that `convolve` takes for rows of this width."""
    if goes_in_pairs(len(weight), width):
        weight = torch.cat([F.pad(weight, (0, 1)), F.pad(weight, (1, 0))])
    return channels_last(weight)


def weight_gradient(of_kernel: Tensor) -> Tensor:
    """From the gradient of what `kernel_for` gave."""
    if of_kernel.shape[-1] == 3:
        return of_kernel
    first, second = of_kernel.chunk(2)
    return first[..., :-1] + second[..., 1:]


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """x and the result have their channels as the last axis."""
    y = torch.convolution(x.movedim(-1, 1), kernel, None, *_geometry(kernel))
    return y.movedim(1, -1).reshape(*x.shape[:-1], -1)


def correlate(x: Tensor, gradient: Tensor, kernel: Tensor) -> Tensor:
    """The gradient of `convolve(x, kernel)` in the kernel."""
    gradient = gradient.view(*gradient.shape[:-2], -1, len(kernel))
    arguments = gradient.movedim(-1, 1), x.movedim(-1, 1), kernel, None, *_geometry(kernel)
    return torch.ops.aten.convolution_backward.default(*arguments, [False, True, False])[1]


def turned(weight: Tensor) -> Tensor:
    """The weight of the convolution that gives the input's gradient from the output's."""
    return weight.transpose(0, 1).flip(2, 3, 4)


def _geometry(kernel: Tensor) -> tuple[list[int], list[int], list[int], bool, list[int], int]:
    """Stride, padding, dilation, transposition, the output's padding and groups."""
    axes = kernel.ndim - 2
    return [side - 2 for side in kernel.shape[2:]], [1] * axes, [1] * axes, False, [0] * axes, 1
