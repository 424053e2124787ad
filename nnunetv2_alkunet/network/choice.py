"""Which set of operations a forward pass uses."""

import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from nnunetv2_alkunet.core.errors import last_line
from nnunetv2_alkunet.network.cpu import CPU
from nnunetv2_alkunet.network.operations import PLAIN, TRACED, Operations

OLDEST_CARD_FOR_TRITON = (8, 0)


def operations_for(image: Tensor) -> Operations:
    """The fastest set for `image`. Compilers and tracers get plain layers, which they can see through."""
    if torch.jit.is_tracing():
        return TRACED
    if torch.compiler.is_compiling() or image.dtype == torch.float64:
        return PLAIN
    if has_kernels(image.device):
        from nnunetv2_alkunet.network.kernels import TRITON

        return TRITON
    in_float32 = image.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return CPU if in_float32 and is_tuned_cpu(image.device) else PLAIN


def is_tuned_cpu(device: torch.device) -> bool:
    """Whether `device` is the CPU, and its own operations are wanted."""
    return _tuning_is_on() and device.type == "cpu"


def has_kernels(device: torch.device) -> bool:
    """Whether the Triton kernels serve `device`."""
    return _tuning_is_on() and triton_runs_on(device)


def _tuning_is_on() -> bool:
    return os.environ.get("ALKUNET_KERNELS") != "0"


def triton_runs_on(device: torch.device) -> bool:
    """On a GPU where it does not, the user is told why, once."""
    if device.type != "cuda":
        return False
    if obstacle := _obstacle(device):
        _say_once(f"Using plain PyTorch layers, which are slower: {obstacle}.")
    return not obstacle


@cache
def _obstacle(device: torch.device) -> str | None:
    if torch.version.cuda is None:
        return "the kernels are for NVIDIA's GPUs"
    if (card := torch.cuda.get_device_capability(device)) < OLDEST_CARD_FOR_TRITON:
        return "Triton needs compute capability {}.{}, and this GPU has {}.{}".format(*OLDEST_CARD_FOR_TRITON, *card)
    if not find_spec("triton"):
        return "Triton is not installed"
    try:
        _launch_a_kernel(device)
    except torch.OutOfMemoryError:
        raise
    except subprocess.CalledProcessError as error:
        return f"Triton's call of {error.cmd[0]} failed. It needs a C compiler and Python's headers (python3-dev)"
    except Exception as error:  # Triton has no one kind for a missing compiler, driver library or writable cache
        return f"Triton cannot run here: {last_line(error)}"
    return None


def _launch_a_kernel(device: torch.device) -> None:
    """Triton builds what it needs at its first launch, so only a launch shows that it can."""
    from nnunetv2_alkunet.network.kernels.join import Join

    with torch.cuda.device(device):
        coarse, skip = torch.zeros(2, 64, dtype=torch.float16, device=device)
        Join.apply(coarse.view(1, 1, 1, 1, 64), skip.view(1, 2, 2, 2, 8), 16)


@cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)
