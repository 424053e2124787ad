"""ALKU-Net. This package needs PyTorch alone and knows nothing of nnU-Net."""

from nnunetv2_alkunet.network.alkunet import ALKUNet

__all__ = ["ALKUNet"]
