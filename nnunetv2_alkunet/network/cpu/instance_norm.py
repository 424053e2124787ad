"""Instance norm of one or two inputs, their sum and LeakyReLU, in few passes over memory.

Batch norm's kernels take the sums, a sample at a time, with each place in a run as a channel.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nnunetv2_alkunet.network.cpu.layout import as_runs, from_runs
from nnunetv2_alkunet.network.operations import NORM_EPSILON


class InstanceNorm(torch.autograd.Function):
    """LeakyReLU of the sum of the inputs' norms. A slope of 1 leaves the sum as it is."""

    @staticmethod
    def forward(ctx: Any, slope: float, *inputs: Tensor) -> Tensor:
        runs = [as_runs(x) for x in inputs]
        means, scales = zip(*(_mean_and_scale(x, inputs[0].shape[1]) for x in runs), strict=True)
        # Where an image is blank, a shortcut is constant, and the norm magnifies any error in its mean 300 times.
        means = (means[0], *(_pooled(x.mean(1, keepdim=True), inputs[0].shape[1]) for x in runs[1:]))
        shift = torch.stack([-mean * scale for mean, scale in zip(means, scales, strict=True)]).sum(0)
        total = torch.addcmul(shift, runs[0], scales[0])
        for x, scale in zip(runs[1:], scales[1:], strict=True):
            total.addcmul_(x, scale)
        y = from_runs(F.leaky_relu_(total, slope), inputs[0])
        ctx.slope, ctx.means, ctx.scales = slope, means, scales
        ctx.save_for_backward(y, *runs)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        y, *runs = ctx.saved_tensors
        of_total = torch.ops.aten.leaky_relu_backward(as_runs(gradient), as_runs(y), ctx.slope, True)
        of_inputs = []
        for x, mean, scale in zip(runs, ctx.means, ctx.scales, strict=True):
            sums = torch.stack(
                [each for sample in zip(of_total, x, mean[:, 0], scale[:, 0], strict=True) for each in _sums(*sample)]
            )
            along, level = (_pooled(sums.view(len(x), 2, -1), y.shape[1]) * (scale / -x.shape[1])).chunk(2, dim=1)
            along = along * scale
            of_inputs.append(from_runs(torch.addcmul(level - mean * along, x, along).addcmul_(of_total, scale), y))
        return None, *of_inputs


def _mean_and_scale(runs: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    moments = [each for sample in runs for each in torch.batch_norm_update_stats(sample, None, None, 0)]
    means, variances = torch.stack(moments).view(len(runs), 2, -1).chunk(2, dim=1)
    mean = _pooled(means, channels)
    return mean, (_pooled(variances + (means - mean).square(), channels) + NORM_EPSILON).rsqrt()


def _sums(gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Over the runs of one sample: the gradient times the normalised x, and the gradient alone."""
    wanted = [False, True, True]
    return torch.ops.aten.native_batch_norm_backward.default(
        gradient, x, None, None, None, mean, scale, True, 0, wanted
    )[1:]


def _pooled(places: Tensor, channels: int) -> Tensor:
    """Each place of a run gets the mean over the places of its channel."""
    voxels = places.unflatten(-1, (-1, channels))
    return voxels.mean(-2, keepdim=True).expand_as(voxels).contiguous().flatten(-2)
