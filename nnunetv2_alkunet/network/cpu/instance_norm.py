"""Instance norm of one or two inputs, their sum and LeakyReLU, in few passes over memory.

Batch norm's kernels take the sums, a sample at a time, with each place in a run as a channel.
"""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from nnunetv2_alkunet.network.cpu.layout import as_runs, column_sums, from_runs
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
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        y, *runs = ctx.saved_tensors
        of_total = torch.ops.aten.leaky_relu_backward(as_runs(gradient), as_runs(y), ctx.slope, True)
        of_inputs = []
        for x, mean, scale in zip(runs, ctx.means, ctx.scales, strict=True):
            sums = _stacked(map(column_sums, of_total, x, mean[:, 0], scale[:, 0]))
            # With g the total's gradient and n the norm of x, x's is (g - mean(g) - n mean(g n)) scale.
            along, level = (_pooled(sums, y.shape[1]) * (scale / -x.shape[1])).chunk(2, dim=1)
            along = along * scale
            of_inputs.append(from_runs(torch.addcmul(level - mean * along, x, along).addcmul_(of_total, scale), y))
        return None, *of_inputs


def _mean_and_scale(runs: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    moments = _stacked(torch.batch_norm_update_stats(sample, None, None, 0) for sample in runs)
    means, variances = moments.chunk(2, dim=1)
    mean = _pooled(means, channels)
    return mean, (_pooled(variances + (means - mean).square(), channels) + NORM_EPSILON).rsqrt()


def _stacked(pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """(samples, 2, places)."""
    rows = [row for pair in pairs for row in pair]
    return torch.stack(rows).unflatten(0, (-1, 2))


def _pooled(places: Tensor, channels: int) -> Tensor:
    """Each place of a run gets the mean over the places of its channel."""
    voxels = places.unflatten(-1, (-1, channels))
    return voxels.mean(-2, keepdim=True).expand_as(voxels).contiguous().flatten(-2)
