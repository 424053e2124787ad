"""The nodule detector: a small network that looks at all of the lungs, and a larger one for a second look."""

import torch
from torch import Tensor, nn

from nnunetv2_alkunet.core.cells import ANSWERS, LOGIT, WINDOW_HU

_FIRST_LOGIT = -4.0  # nearly every cell holds no nodule


class Detector(nn.Module):
    """Both take HU, and answer whether a nodule is there, where its centre is and how large (`core.cells`).

    They have batch norm and no global pooling, so an answer depends on its own surroundings alone.

    Attributes:
        first_look: from (n, 1, z, y, x) to (n, answers, z / 4, y / 4, x / 4).
        second_look: from (n, 1, 32, 32, 32) to (n, answers, 1, 1, 1). It is unpadded, so most work goes to the middle.
    """

    def __init__(
        self, input_channels: int = 1, num_classes: int = 2, *, width: int = 32, deep_supervision: bool = False
    ) -> None:
        super().__init__()
        self.first_look = nn.Sequential(
            _Window(),
            _layer(1, width, kernel=4, stride=2, padding=1),
            _layer(width, width, kernel=4, stride=2, padding=1),
            _Residual(width),
            _answers(width, kernel=1),
        )
        self.second_look = nn.Sequential(
            _Window(),
            _layer(1, width, kernel=4, stride=2),
            _layer(width, width),
            _layer(width, width),
            _layer(width, 2 * width, stride=2),
            _Residual(2 * width),
            _layer(2 * width, 3 * width),
            _answers(3 * width, kernel=3),
        )
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, views: Tensor) -> Tensor:
        """For training: (n, answers, the first look's cells and then the second look)."""
        return torch.cat([self.first_look(views).flatten(2), self.second_look(views).flatten(2)], dim=2)


class _Window(nn.Module):
    def forward(self, hu: Tensor) -> Tensor:
        """Air is 0, as padding is."""
        return (hu.clamp(*WINDOW_HU) - WINDOW_HU[0]) / -WINDOW_HU[0]


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(_layer(width, width, padding=1), *_layer(width, width, padding=1)[:-1])

    def forward(self, features: Tensor) -> Tensor:
        return (features + super().forward(features)).relu_()


def _layer(before: int, after: int, *, kernel: int = 3, stride: int = 1, padding: int = 0) -> nn.Sequential:
    convolution = nn.Conv3d(before, after, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(after), nn.ReLU(inplace=True))


def _answers(width: int, *, kernel: int) -> nn.Conv3d:
    head = nn.Conv3d(width, ANSWERS, kernel)
    assert head.bias is not None
    head.bias.data[LOGIT] = _FIRST_LOGIT if kernel == 1 else 0
    return head
