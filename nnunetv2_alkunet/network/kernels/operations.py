"""Binds the kernels to the network's operations."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunetv2_alkunet.network.kernels import dense
from nnunetv2_alkunet.network.kernels.bottleneck import Bottleneck
from nnunetv2_alkunet.network.kernels.depthwise import Depthwise
from nnunetv2_alkunet.network.kernels.gate import Gate
from nnunetv2_alkunet.network.kernels.instance_norm import InstanceNorm
from nnunetv2_alkunet.network.kernels.join import Join
from nnunetv2_alkunet.network.kernels.launch import round_up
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
        lanes = dense.conv_lanes if layer.kernel_size == (3, 3, 3) and layer.stride == (1, 1, 1) else round_up
        return _first(dense.convolve(_last(x), layer, lanes(layer.out_channels), parts=2 if joined else 1))

    def depthwise(self, x: Tensor, layer: nn.Conv3d) -> Tensor:
        return _first(Depthwise.apply(_last(x), layer.weight, layer.bias, layer.dilation[0]))

    def selection_conv(self, pooled: Tensor, layer: nn.Conv3d) -> Tensor:
        return _first(dense.convolve_by_rows(_last(pooled), layer))

    def layer_norm(self, x: Tensor, layer: nn.LayerNorm) -> Tensor:
        return _first(LayerNorm.apply(_last(x), layer.weight, layer.bias, layer.eps))

    def instance_norm(self, x: Tensor, channels: int) -> Tensor:
        return _first(InstanceNorm.apply(_last(x), None, channels, 1.0, dense.conv_lanes(channels)))

    def norm_and_activate(self, x: Tensor, channels: int, shortcut: Tensor | None = None) -> Tensor:
        if shortcut is None:
            return _first(InstanceNorm.apply(_last(x), None, channels, LEAKY_SLOPE, x.shape[1]))
        return _first(InstanceNorm.apply(_last(x), _last(shortcut), channels, LEAKY_SLOPE, round_up(channels)))

    def bottleneck(self, x: Tensor, expand: nn.Conv3d, project: nn.Conv3d) -> Tensor:
        if expand.groups == 1:
            return self.conv(F.gelu(self.conv(x, expand)), project)
        parameters = (expand.weight.flatten(), expand.bias, project.weight.flatten(), project.bias)
        return _first(Bottleneck.apply(_last(x), *parameters))

    def max_and_mean(self, x1: Tensor, x2: Tensor, channels: int) -> Tensor:
        return _first(MaxAndMean.apply(_last(x1), _last(x2), channels))

    def select(self, x1: Tensor, x2: Tensor, scores: Tensor) -> Tensor:
        return _first(Select.apply(_last(x1), _last(x2), _last(scores)))

    def gate_channels(self, x: Tensor, layer: nn.Conv1d, channels: int) -> Tensor:
        return _first(Gate.apply(_last(x), layer.weight, channels))

    def upsample_and_join(self, x: Tensor, layer: nn.ConvTranspose3d, skip: Tensor) -> Tensor:
        part = skip.shape[1]
        weight = dense.padded(layer.weight.movedim(1, -1), (x.shape[1], 2, 2, 2, part), x.dtype)
        return _first(Join.apply(_last(x) @ weight.flatten(1), _last(skip), dense.conv_lanes(2 * part)))

    def aside(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Callable[[], Tensor]:
        """In training, on a second stream: its large kernels fill the gaps that the encoder's small ones leave."""
        if not (x.is_cuda and torch.is_grad_enabled()):
            return super().aside(function, x)
        main, second, done = torch.cuda.current_stream(x.device), _second_stream(x.device), torch.cuda.Event()
        second.wait_stream(main)
        x.record_stream(second)
        with torch.cuda.stream(second):
            y = function(x)
            done.record()

        def result() -> Tensor:
            main.wait_event(done)
            y.record_stream(main)
            return y

        return result


@cache
def _second_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


TRITON = TritonOperations()
