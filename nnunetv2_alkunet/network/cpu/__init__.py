"""The network's operations for a CPU, recast into the shapes at which PyTorch's own kernels are fast.

Those kernels fill a vector with neighbouring channels, and a narrow network has too few. So most operations here take
some or all voxels of a row along x as further channels. Everything is float32, and nothing is compiled.
"""

from nnunetv2_alkunet.network.cpu.operations import CPU

__all__ = ["CPU"]
