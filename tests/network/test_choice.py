"""Where Triton cannot run. The GPU is a mock, whose tensors lie on the CPU."""

import importlib
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from nnunetv2_alkunet.network import choice
from nnunetv2_alkunet.network.operations import PLAIN
from nnunetv2_alkunet.plugin.names import find_class

pytest.importorskip("triton")

GPU = torch.device("cuda", 0)
IMAGE = SimpleNamespace(device=GPU, dtype=torch.float32)
OBSTACLES = {
    "an old card": ({"capability": (7, 5)}, "needs compute capability 8.0, and this GPU has 7.5"),
    "no compiler": ({"failure": RuntimeError("Failed to find C compiler.")}, "Failed to find C compiler"),
    "no headers": ({"failure": subprocess.CalledProcessError(1, ["gcc", "driver.c"])}, "Python's headers"),
}


@pytest.fixture
def mock_gpu(monkeypatch):
    def set_up(capability=(8, 0), failure=None):
        def fail(*_, **__):
            raise failure

        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        if failure:
            monkeypatch.setattr("nnunetv2_alkunet.network.kernels.join.over_tiles", fail)

    if not torch.cuda.is_available():
        zeros = torch.zeros
        monkeypatch.setattr(torch, "zeros", lambda *size, device=None, **options: zeros(*size, **options))
        monkeypatch.setattr(torch.cuda, "device", nullcontext)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name in ("ALKUNET_KERNELS", "nnUNet_compile"):
        monkeypatch.delenv(name, raising=False)
    importlib.reload(choice)  # which forgets what was found and said
    yield set_up
    importlib.reload(choice)


def compiles(network_class_name):
    trainer = object.__new__(find_class("nnUNetTrainerALKUNet"))
    trainer.device, trainer.architecture = GPU, {"network_class_name": f"nnunetv2_alkunet.{network_class_name}"}
    return trainer._do_i_compile()


def test_a_card_that_runs_a_kernel_gets_the_kernels_without_a_word(mock_gpu, capsys):
    from nnunetv2_alkunet.network.kernels import TRITON

    mock_gpu()
    assert choice.operations_for(IMAGE) is TRITON
    assert (compiles("ALKUNet"), compiles("baselines.unet3d.UNet3D")) == (False, True)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_where_triton_cannot_run_the_layers_are_plain_and_the_cause_is_told_once(mock_gpu, capsys, obstacle):
    options, cause = OBSTACLES[obstacle]
    mock_gpu(**options)
    assert not choice.has_kernels(torch.device("cuda"))
    assert [choice.operations_for(IMAGE) for _ in range(2)] == [PLAIN, PLAIN]
    (line,) = capsys.readouterr().err.splitlines()
    assert "plain PyTorch layers" in line
    assert cause in line


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_where_triton_cannot_run_training_compiles_only_if_asked(mock_gpu, monkeypatch, obstacle):
    mock_gpu(**OBSTACLES[obstacle][0])
    assert (compiles("ALKUNet"), compiles("baselines.unet3d.UNet3D")) == (False, False)
    monkeypatch.setenv("nnUNet_compile", "1")
    assert compiles("ALKUNet")


def test_a_full_card_is_not_taken_for_one_without_triton(mock_gpu):
    mock_gpu(failure=torch.OutOfMemoryError())
    with pytest.raises(torch.OutOfMemoryError):
        choice.has_kernels(GPU)
