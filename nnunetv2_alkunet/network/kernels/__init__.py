"""The network's operations for NVIDIA GPUs. Importing this package needs Triton.

Activations are stored channels-last, in *lanes*: the channels, then zeros up to a width that the hardware likes. Every
operation keeps the spare lanes at zero, and parameters are padded on the fly, so the function and the checkpoint are
those of the plain network. Kernels read and write the activations' type and compute in float32.
"""

from nnunetv2_alkunet.network.kernels.operations import TRITON

__all__ = ["TRITON"]
