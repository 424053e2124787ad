"""The processor or GPU that the work runs on."""

import ctypes
import platform

import numpy as np
import psutil
import torch
from torch import Tensor

from nnunetv2_alkunet.core.errors import AlkunetError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # settings of glibc's `mallopt`


def check_device(device: torch.device, option: str) -> None:
    """Refuse a device that is absent or unsupported. `option` is how the user's command names the device."""
    if device.type not in ("cpu", "cuda"):
        raise AlkunetError(f"the device {device.type} is not supported: use {option} cpu or {option} cuda")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise AlkunetError(f"PyTorch finds no CUDA GPU on this machine: use {option} cpu")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    return psutil.virtual_memory().available


def keep_freed_memory() -> None:
    """Have this process reuse the memory that it frees.

    glibc gives large blocks back to the system at once. Each step would then wait while its pages are cleared anew.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((M_TRIM_THRESHOLD, -1), (M_MMAP_MAX, 0)):
            ctypes.CDLL(None).mallopt(setting, value)


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """`array` on `device`, without waiting for the work queued there. Doubles become float32."""
    tensor = torch.as_tensor(array)
    if tensor.dtype == torch.float64:
        tensor = tensor.float()
    if device.type == "cuda" and not tensor.is_cuda:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def mixed_precision(device: torch.device, *, bfloat16: bool = False) -> torch.autocast:
    """float16 on a GPU, in training as in nnU-Net's prediction, so trained weights are known to be safe in it.

    A network that takes `bfloat16` gets it on a CPU that has instructions for it.
    """
    is_quick = bfloat16 and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, enabled=device.type == "cuda" or is_quick, cache_enabled=False)
