"""What the baselines share: any input size, one output, and a head that nnU-Net knows for one."""

from torch import Tensor, nn

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.network.padding import at_multiple_of


class Baseline(nn.Module):
    """Subclasses define `logits` for images whose sides are multiples of `stride`."""

    stride: int

    def __init__(self, width: int, deep_supervision: bool, *, width_step: int = 1) -> None:
        super().__init__()
        name = type(self).__name__
        if deep_supervision:
            raise AlkunetError(f"{name} has no deep supervision here: train it with -tr nnUNetTrainerALKUNet")
        if not isinstance(width, int) or width < 1 or width % width_step:
            raise AlkunetError(f"{name}'s width must be a positive multiple of {width_step}, not {width!r}")

    def forward(self, image: Tensor) -> Tensor:
        return at_multiple_of(self.stride, self.logits, image)

    def logits(self, image: Tensor) -> Tensor:
        raise NotImplementedError


class Head(nn.Module):
    """The last layer, under the name that nnU-Net's -pretrained_weights leaves out, so that the classes may change."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.seg_layers = nn.Sequential(layer)

    def forward(self, x: Tensor) -> Tensor:
        return self.seg_layers(x)
