"""Binds the kernels to the network's operations."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.network.kernels import dense
from nnunetv2_alkunet.network.kernels.bottleneck import Bottleneck
from nnunetv2_alkunet.network.kernels.depthwise import Depthwise
from nnunetv2_alkunet.network.kernels.instance_norm import InstanceNorm
from nnunetv2_alkunet.network.kernels.join import Join
from nnunetv2_alkunet.network.kernels.layer_norm import LayerNorm
from nnunetv2_alkunet.network.kernels.selection import MaxAndMean, Select
from nnunetv2_alkunet.network.operations import LEAKY_SLOPE, Operations


def _last(x: Tensor) -> Tensor:
    """Lanes last. The values are stored so already, and nothing is copied."""
    return x.movedim(1, -1).contiguous()


def _first(x: Tensor) -> Tensor:
    return x.movedim(-1, 1)


class TritonOperations(Operations):
    """Around the residual blocks' 3³ convolutions there are `conv_lanes`; elsewhere as few lanes as possible."""

    def enter(self, image: Tensor) -> Tensor:
        device = image.device.type
        return image.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else image

    def leave(self, logits: Tensor, classes: int) -> Tensor:
        return logits[:, :classes].contiguous()

    def conv(self, x: Tensor, layer: nn.Conv3d, *, joined: bool = False) -> Tensor:
        in_residual_block = layer.bias is None
        lanes = dense.conv_lanes(layer.out_channels) if in_residual_block else dense.round_up(layer.out_channels)
        return _first(dense.convolve(_last(x), layer, lanes, parts=2 if joined else 1))

    def depthwise(self, x: Tensor, layer: nn.Conv3d) -> Tensor:
        return _first(Depthwise.apply(_last(x), layer.weight, layer.bias, layer.dilation[0]))

    def selection_conv(self, pooled: Tensor, layer: nn.Conv3d) -> Tensor:
        # A dense 2 → 2 convolution is four depthwise ones, added in pairs.
        assert layer.bias is not None
        pooled, halves = _last(pooled), (layer.bias / 2)[:, None].expand(2, 2).flatten()
        terms = Depthwise.apply(torch.cat([pooled, pooled], dim=-1), layer.weight.flatten(0, 1)[:, None], halves, 1)
        return _first(terms.unflatten(-1, (2, 2)).sum(-1))

    def layer_norm(self, x: Tensor, layer: nn.LayerNorm) -> Tensor:
        return _first(LayerNorm.apply(_last(x), layer.weight, layer.bias, layer.eps))

    def instance_norm(self, x: Tensor) -> Tensor:
        return _first(InstanceNorm.apply(_last(x), None, 1.0, dense.conv_lanes(x.shape[1])))

    def norm_and_activate(self, x: Tensor, channels: int, shortcut: Tensor | None = None) -> Tensor:
        if shortcut is None:
            return _first(InstanceNorm.apply(_last(x), None, LEAKY_SLOPE, x.shape[1]))
        return _first(InstanceNorm.apply(_last(x), _last(shortcut), LEAKY_SLOPE, dense.round_up(channels)))

    def bottleneck(self, x: Tensor, expand: nn.Conv3d, project: nn.Conv3d) -> Tensor:
        if expand.groups == 1:
            return self.conv(F.gelu(self.conv(x, expand)), project)
        parameters = (expand.weight.flatten(), expand.bias, project.weight.flatten(), project.bias)
        return _first(Bottleneck.apply(_last(x), *parameters))

    def max_and_mean(self, x1: Tensor, x2: Tensor, channels: int) -> Tensor:
        return _first(MaxAndMean.apply(_last(x1), _last(x2), channels))

    def select(self, x1: Tensor, x2: Tensor, scores: Tensor) -> Tensor:
        return _first(Select.apply(_last(x1), _last(x2), _last(scores)))

    def gate_channels(self, x: Tensor, layer: nn.Conv1d) -> Tensor:
        # The first spare lane, being zero, stands in for the convolution's padding.
        x = _last(x)
        means = F.pad(x.mean((1, 2, 3), dtype=torch.float32), (1, 1))
        gate = (means.unfold(1, 3, 1) * layer.weight).sum(-1).sigmoid()
        return _first(gate.to(x.dtype)[:, None, None, None] * x)

    def upsample_and_join(self, x: Tensor, layer: nn.ConvTranspose3d, skip: Tensor) -> Tensor:
        part = skip.shape[1]
        weight = dense.padded(layer.weight.movedim(1, -1), (x.shape[1], 2, 2, 2, part), x.dtype)
        return _first(Join.apply(_last(x) @ weight.flatten(1), _last(skip), dense.conv_lanes(2 * part)))


TRITON = TritonOperations()
