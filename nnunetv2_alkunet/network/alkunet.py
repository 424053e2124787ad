"""The whole network."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.network.attention import ALKABlock, Attention, Scaling
from nnunetv2_alkunet.network.choice import operations_for
from nnunetv2_alkunet.network.decoder import Decoder
from nnunetv2_alkunet.network.encoder import Encoder
from nnunetv2_alkunet.network.operations import Operations
from nnunetv2_alkunet.network.padding import at_multiple_of

STAGES = 4


class ALKUNet(nn.Module):
    """ALKU-Net: (batch, input_channels, z, y, x) of any size to logits (batch, num_classes, z, y, x).

    The defaults are the paper's network; the keywords are its ablations (Table 3).

    Args:
        width: channels of the first stage. Each later stage has twice as many.
        down_kernel: side of the convolutions between stages.
        kernels: sides of the two depthwise convolutions, both odd.
        dilation: of the second depthwise convolution.
        scaling: `"inverted_bottleneck"` or `"mlp"`.
        attention: `"spatial_channel"`, `"channel_spatial"`, `"spatial"` or `"channel"`.
        deep_supervision: taken because nnU-Net passes it. The network has one output, so it must be false.

    Example:
        >>> import torch
        >>> ALKUNet(1, 2, width=8)(torch.zeros(1, 1, 18, 40, 40)).shape
        torch.Size([1, 2, 18, 40, 40])
    """

    def __init__(
        self,
        input_channels: int = 1,
        num_classes: int = 2,
        *,
        width: int = 36,
        down_kernel: int = 4,
        kernels: Sequence[int] = (3, 5),
        dilation: int = 2,
        scaling: str = "inverted_bottleneck",
        attention: str = "spatial_channel",
        deep_supervision: bool = False,
    ) -> None:
        super().__init__()
        if deep_supervision:
            raise AlkunetError("ALKU-Net has no deep supervision: train it with -tr nnUNetTrainerALKUNet")
        counts = {"input_channels": input_channels, "num_classes": num_classes, "width": width, "dilation": dilation}
        for name, count in {**counts, "down_kernel": down_kernel}.items():
            if not isinstance(count, int) or count < 1:
                raise AlkunetError(f"{name} must be a whole number of 1 or more, not {count!r}")
        if len(kernels) != 2 or any(side < 1 or side % 2 != 1 for side in kernels):
            raise AlkunetError(f"kernels must be two odd sizes, such as (3, 5), not {kernels!r}")
        for name, value, choices in (("attention", attention, Attention), ("scaling", scaling, Scaling)):
            if value not in list(choices):
                raise AlkunetError(f"{name} must be one of {[choice.value for choice in choices]}, not {value!r}")

        self.width = width
        widths = [width * 2**stage for stage in range(STAGES)]
        block = partial(
            ALKABlock,
            kernels=(kernels[0], kernels[1]),
            dilation=dilation,
            attention=Attention(attention),
            scaling=Scaling(scaling),
        )
        self.encoder = Encoder(input_channels, widths, down_kernel=down_kernel, block=block)
        self.decoder = Decoder(input_channels, widths, num_classes)

    def forward(self, image: Tensor, ops: Operations | None = None) -> Tensor:
        """`ops` overrides the choice of operations, which is otherwise the fastest for the image's device."""
        if image.ndim != 5 or image.shape[1] != self.encoder.stem.in_channels:
            expected = f"(batch, {self.encoder.stem.in_channels}, z, y, x)"
            raise AlkunetError(f"this network takes images of shape {expected}, not {tuple(image.shape)}")
        return at_multiple_of(2**STAGES, partial(self._logits, ops=ops or operations_for(image)), image)

    def _logits(self, image: Tensor, ops: Operations) -> Tensor:
        image = ops.enter(image)
        features = (ops.instance_norm(x, self.width * 2**stage) for stage, x in enumerate(self.encoder(image, ops)))
        return self.decoder(image, features, ops)
