"""Observed through stand-ins for ONNX Runtime, and for MONAI 1.5, which loads it."""

import os
import subprocess
import sys

import pytest

ONNX_RUNTIME = """
import os
print("loaded with", os.environ.get("ORT_DISABLE_TELEMETRY"))
def disable_telemetry_events():
    print("told")
"""
MONAI_NETWORKS = """
from types import SimpleNamespace
from torch import nn
nets = SimpleNamespace(SwinUNETR=lambda *_, **__: SimpleNamespace(out=nn.Identity()))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "onnxruntime.py").write_text(ONNX_RUNTIME)
    (tmp_path / "monai").mkdir()
    (tmp_path / "monai/__init__.py").write_text("import onnxruntime")
    (tmp_path / "monai/networks.py").write_text(MONAI_NETWORKS)
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}

    def run(script):
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()

    return run


def test_it_is_off_when_monai_loads_it(run):
    script = "from nnunetv2_alkunet.baselines.transformers import SwinUNETR; SwinUNETR()"
    assert run(script) == ["loaded with 1", "told"]


@pytest.mark.parametrize("package", ["nnunetv2_alkunet", "dataset_conversion"])
def test_it_is_off_when_anything_loads_it_later(run, package):
    assert run(f"import {package}, onnxruntime") == ["loaded with 1"]


def test_it_is_switched_off_if_it_was_loaded_before(run):
    assert run("import onnxruntime, nnunetv2_alkunet") == ["loaded with None", "told"]


def test_programs_that_do_not_import_the_package_are_left_alone(run):
    assert run("import _alkunet_hook, onnxruntime") == ["loaded with None"]
