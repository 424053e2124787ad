"""Binds the recast operations to the network's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.network.cpu import dense
from nnunetv2_alkunet.network.cpu.bottleneck import Bottleneck
from nnunetv2_alkunet.network.cpu.instance_norm import InstanceNorm
from nnunetv2_alkunet.network.cpu.layout import as_runs, channels_last, from_runs, stored
from nnunetv2_alkunet.network.cpu.rows import convolve_by_rows
from nnunetv2_alkunet.network.operations import LEAKY_SLOPE, Operations

FEWEST_FOR_FUSED_NORM = 2**8  # voxels of a sample


class CpuOperations(Operations):
    """Activations are stored channels-last. Inside ALKA, which weighs whole maps and voxels, channels-first."""

    def enter(self, image: Tensor) -> Tensor:
        return channels_last(image)

    def leave(self, logits: Tensor, classes: int) -> Tensor:
        return logits.contiguous()

    def conv(self, x: Tensor, layer: nn.Conv3d, *, joined: bool = False) -> Tensor:
        return dense.convolve(x, layer)

    def depthwise(self, x: Tensor, layer: nn.Conv3d) -> Tensor:
        return convolve_by_rows(x, layer)

    def selection_conv(self, pooled: Tensor, layer: nn.Conv3d) -> Tensor:
        return convolve_by_rows(pooled, layer)

    def instance_norm(self, x: Tensor, channels: int) -> Tensor:
        if x.shape[2:].numel() < FEWEST_FOR_FUSED_NORM:
            # PyTorch's norm is wrong for a batch of one whose gradient is stored channels-last.
            return channels_last(stored(super().instance_norm(x, channels)))
        return InstanceNorm.apply(1.0, x)

    def norm_and_activate(self, x: Tensor, channels: int, shortcut: Tensor | None = None) -> Tensor:
        if x.shape[2:].numel() < FEWEST_FOR_FUSED_NORM:
            return super().norm_and_activate(x, channels, shortcut)
        return InstanceNorm.apply(LEAKY_SLOPE, x, *([] if shortcut is None else [shortcut]))

    def bottleneck(self, x: Tensor, expand: nn.Conv3d, project: nn.Conv3d) -> Tensor:
        if expand.groups == 1:
            return self.conv(F.gelu(self.conv(x, expand)), project)
        runs, channels = as_runs(x).flatten(0, 1), x.shape[1]
        parameters = torch.cat([each.view(channels, -1).T for each in (*expand.parameters(), *project.parameters())])
        *of_units, bias = parameters.repeat(1, runs.shape[1] // channels).split(expand.out_channels // channels)
        return from_runs(Bottleneck.apply(runs, *of_units, bias[0]), x)

    def select(self, x1: Tensor, x2: Tensor, scores: Tensor) -> Tensor:
        return stored(super().select(x1, x2, scores))

    def gate_channels(self, x: Tensor, layer: nn.Conv1d, channels: int) -> Tensor:
        return stored(super().gate_channels(x, layer, channels))

    def upsample_and_join(self, x: Tensor, layer: nn.ConvTranspose3d, skip: Tensor) -> Tensor:
        return dense.upsample_and_join(x, layer.weight, skip)


CPU = CpuOperations()
