"""3D U-Net (Çiçek et al., 2016), as nnU-Net's own plain U-Net."""

from dynamic_network_architectures.architectures.unet import PlainConvUNet
from torch import Tensor, nn

from nnunetv2_alkunet.baselines.base import Baseline

STAGES = 5


class UNet3D(Baseline):
    """Five stages of two convolutions, with `width` to 16 × `width` channels."""

    stride = 2 ** (STAGES - 1)

    def __init__(
        self, input_channels: int = 1, num_classes: int = 2, *, width: int = 16, deep_supervision: bool = False
    ) -> None:
        super().__init__(width, deep_supervision)
        self.network = PlainConvUNet(
            input_channels,
            n_stages=STAGES,
            features_per_stage=[width * 2**stage for stage in range(STAGES)],
            conv_op=nn.Conv3d,
            kernel_sizes=3,
            strides=[1] + [2] * (STAGES - 1),
            n_conv_per_stage=2,
            num_classes=num_classes,
            n_conv_per_stage_decoder=2,
            conv_bias=True,
            norm_op=nn.InstanceNorm3d,
            norm_op_kwargs={"affine": True},
            nonlin=nn.LeakyReLU,
            nonlin_kwargs={"inplace": True},
        )
        # The heads of deep supervision would get no gradient, which training on several GPUs does not allow.
        del self.network.decoder.seg_layers[:-1]
        self.network.apply(self.network.initialize)

    def logits(self, image: Tensor) -> Tensor:
        return self.network(image)
