"""The kernels compile for a real card. Triton's interpreter runs Python that its compiler would refuse."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

COMPILE_WITHOUT_RUNNING = """
import torch, triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

class AbsentCard:
    get_current_device = get_current_stream = lambda self, device=None: 0
    get_current_target = lambda self: GPUTarget("cuda", 80, 32)

triton.runtime.driver.set_active(AbsentCard())
compiled, run = set(), JITFunction.run
JITFunction.run = lambda self, *arguments, warmup, **options: compiled.add(
    (self.fn.__module__, run(self, *arguments, warmup=True, **options).name)
)

from nnunetv2_alkunet.network.attention import ALKABlock, Attention, Scaling
from nnunetv2_alkunet.network.decoder import UpBlock
from nnunetv2_alkunet.network.kernels import TRITON

paper = {"attention": Attention.SPATIAL_CHANNEL, "scaling": Scaling.INVERTED_BOTTLENECK}
block = ALKABlock(8, kernels=(3, 3), dilation=2, **paper)
coarse, skip = torch.zeros(1, 16, 1, 1, 1).half(), torch.zeros(1, 8, 2, 2, 2).half()
block(UpBlock(8)(coarse, skip, TRITON), TRITON).sum().backward()
print(len(compiled))
"""


def test_every_kernel_compiles_in_float16(tmp_path):
    from nnunetv2_alkunet.network import kernels

    variables = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", COMPILE_WITHOUT_RUNNING], env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    declared = sum(file.read_text().count("@kernel\n") for file in Path(kernels.__file__).parent.glob("*.py"))
    assert int(result.stdout) == declared
