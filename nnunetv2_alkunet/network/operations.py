"""The few operations that the network is written in, as plain PyTorch.

These are the definitions. `kernels` computes the same functions faster on a GPU, and `cpu` on a CPU; a network
picks one set for a whole forward pass and hands it to its blocks. Tensors are (batch, channels, z, y, x) throughout.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NORM_EPSILON = 1e-5
LEAKY_SLOPE = 0.01


class Operations:
    """Each method applies the layers it is given, which hold the parameters, in the obvious way.

    Some are also told the number of `channels`, because a faster set may store more than that.
    """

    def enter(self, image: Tensor) -> Tensor:
        """Bring the network's input into the form that the other methods work on."""
        return image

    def leave(self, logits: Tensor, classes: int) -> Tensor:
        """Bring the head's output into the ordinary form."""
        return logits

    def conv(self, x: Tensor, layer: nn.Conv3d, *, joined: bool = False) -> Tensor:
        """A dense convolution. `joined` says that x comes from `upsample_and_join`."""
        return layer(x)

    def depthwise(self, x: Tensor, layer: nn.Conv3d) -> Tensor:
        """A convolution of each channel by itself that keeps the size."""
        return layer(x)

    def selection_conv(self, pooled: Tensor, layer: nn.Conv3d) -> Tensor:
        """The large convolution of the two pooled maps into two others."""
        return layer(pooled)

    def layer_norm(self, x: Tensor, layer: nn.LayerNorm) -> Tensor:
        """LayerNorm over the channels of each voxel."""
        return layer(x.permute(0, 2, 3, 4, 1)).permute(0, 4, 1, 2, 3)

    def instance_norm(self, x: Tensor, channels: int) -> Tensor:
        """Zero mean and unit variance for each channel of each sample."""
        return F.instance_norm(x, eps=NORM_EPSILON)

    def norm_and_activate(self, x: Tensor, channels: int, shortcut: Tensor | None = None) -> Tensor:
        """LeakyReLU(IN(x)), or LeakyReLU(IN(x) + IN(shortcut))."""
        x = self.instance_norm(x, channels)
        return F.leaky_relu(x if shortcut is None else x + self.instance_norm(shortcut, channels), LEAKY_SLOPE)

    def bottleneck(self, x: Tensor, expand: nn.Conv3d, project: nn.Conv3d) -> Tensor:
        """Two 1³ convolutions, dense or in one group a channel, with GELU between."""
        return project(F.gelu(expand(x)))

    def max_and_mean(self, x1: Tensor, x2: Tensor, channels: int) -> Tensor:
        """The maximum and the mean over the channels of both inputs, as two channels."""
        both = torch.cat([x1, x2], dim=1)
        return torch.cat([both.amax(1, keepdim=True), both.mean(1, keepdim=True)], dim=1)

    def select(self, x1: Tensor, x2: Tensor, scores: Tensor) -> Tensor:
        """w1·x1 + w2·x2, where w1 and w2 are the sigmoids of the two channels of `scores`."""
        w1, w2 = scores.sigmoid().chunk(2, dim=1)
        return w1 * x1 + w2 * x2

    def gate_channels(self, x: Tensor, layer: nn.Conv1d, channels: int) -> Tensor:
        """Scale each channel by the sigmoid of a convolution along the channels' spatial means."""
        gate = layer(x.mean((2, 3, 4))[:, None]).sigmoid()
        return gate[:, 0, :, None, None, None] * x

    def upsample_and_join(self, x: Tensor, layer: nn.ConvTranspose3d, skip: Tensor) -> Tensor:
        """Double the size of x with a transposed 2³ convolution, and append the channels of `skip`."""
        return torch.cat([layer(x), skip], dim=1)

    def aside(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Callable[[], Tensor]:
        """Start `function(x)`, whose result is not needed yet. Calling what this returns gives that result."""
        y = function(x)
        return lambda: y


class TracedOperations(Operations):
    """The same functions, for ONNX Runtime.

    Where an image is blank, as beyond a scanner's field, a shortcut is constant. The runtime's mean of it is a little
    off, and the norm would magnify that three hundred times. Less its first voxel, it is exactly zero.
    """

    def norm_and_activate(self, x: Tensor, channels: int, shortcut: Tensor | None = None) -> Tensor:
        return super().norm_and_activate(
            x, channels, None if shortcut is None else shortcut - shortcut[..., :1, :1, :1]
        )


PLAIN, TRACED = Operations(), TracedOperations()
