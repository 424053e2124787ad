"""Binds the recast operations to the network's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.network.cpu import dense
from nnunetv2_alkunet.network.cpu.instance_norm import InstanceNorm
from nnunetv2_alkunet.network.cpu.layout import as_runs, channels_last, from_runs, stored
from nnunetv2_alkunet.network.cpu.rows import convolve_by_rows
from nnunetv2_alkunet.network.operations import LEAKY_SLOPE, Operations


class CpuOperations(Operations):
    """Activations are stored channels-last, but inside ALKA channels-first."""

    def enter(self, image: Tensor) -> Tensor:
        return channels_last(image)

    def leave(self, logits: Tensor, classes: int) -> Tensor:
        return logits.contiguous()

    def conv(self, x: Tensor, layer: nn.Conv3d, *, joined: bool = False) -> Tensor:
        if layer.stride == (1, 1, 1):
            if layer.kernel_size == (1, 1, 1):
                return dense.pointwise(x, layer.weight.flatten(1), layer.bias)
            if dense.goes_in_pairs(layer.out_channels, x):
                return dense.Convolution.apply(x, layer.weight)
            if min(x.shape[2:]) < 3:  # oneDNN is slow where a kernel is larger than its input
                return F.conv3d(F.pad(x, (1,) * 6), layer.weight)
        return F.conv3d(x, channels_last(layer.weight), layer.bias, layer.stride, layer.padding)

    def depthwise(self, x: Tensor, layer: nn.Conv3d) -> Tensor:
        return convolve_by_rows(x, layer)

    def selection_conv(self, pooled: Tensor, layer: nn.Conv3d) -> Tensor:
        return convolve_by_rows(pooled, layer)

    def instance_norm(self, x: Tensor, channels: int) -> Tensor:
        return InstanceNorm.apply(1.0, x)

    def norm_and_activate(self, x: Tensor, channels: int, shortcut: Tensor | None = None) -> Tensor:
        return InstanceNorm.apply(LEAKY_SLOPE, x, *([] if shortcut is None else [shortcut]))

    def bottleneck(self, x: Tensor, expand: nn.Conv3d, project: nn.Conv3d) -> Tensor:
        if expand.groups == 1:
            return self.conv(F.gelu(self.conv(x, expand)), project)
        runs, channels = as_runs(x), x.shape[1]
        gain, offset, mixing, bias = (
            each.view(channels, -1).T.repeat(1, runs.shape[2] // channels)
            for each in (*expand.parameters(), *project.parameters())
        )
        hidden = F.gelu(torch.addcmul(offset, runs[:, :, None], gain))
        return from_runs((hidden * mixing).sum(2) + bias, x)

    def select(self, x1: Tensor, x2: Tensor, scores: Tensor) -> Tensor:
        return stored(super().select(x1, x2, scores))

    def gate_channels(self, x: Tensor, layer: nn.Conv1d, channels: int) -> Tensor:
        return stored(super().gate_channels(x, layer, channels))

    def upsample_and_join(self, x: Tensor, layer: nn.ConvTranspose3d, skip: Tensor) -> Tensor:
        return torch.cat([dense.upsample(x, layer.weight), skip], dim=1)


CPU = CpuOperations()
