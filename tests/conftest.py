import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def raw(tmp_path, monkeypatch):
    """This test's own `nnUNet_raw`, beside its own folders for preprocessed data and results."""
    for name in ("raw", "preprocessed", "results"):
        monkeypatch.setenv(f"nnUNet_{name}", str(tmp_path / name))
    return tmp_path / "raw"


@pytest.fixture(scope="session")
def real_data():
    """The folder with `lidc/`, `luna16/` and `luna16-cubes/`."""
    if not os.environ.get("ALKUNET_TEST_DATA"):
        pytest.skip("needs the real data: set ALKUNET_TEST_DATA to their folder")
    return Path(os.environ["ALKUNET_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def odd_inputs(real_data, tmp_path_factory):
    """The folder of cases that `odd_inputs.py` cuts round each of two nodules of LIDC-IDRI-0003, and its point."""
    script = real_data.parent / "tools/odd_inputs.py"
    if not script.is_file():
        pytest.skip("needs tools/odd_inputs.py beside the real data's folder")
    ct, points = tmp_path_factory.mktemp("lidc"), [(-47.4, -30.2, -169.6), (72.3, 76.9, -190.5)]
    shutil.unpack_archive(real_data / "lidc/LIDC-IDRI-0003.tar.xz", ct)
    folders = [tmp_path_factory.mktemp("odd") for _ in points]
    for folder, point in zip(folders, points, strict=True):
        subprocess.run([sys.executable, script, ct, *map(str, point), folder], check=True, capture_output=True)
    return list(zip(folders, points, strict=True))


@pytest.fixture(scope="session")
def one_channel_model(tmp_path_factory):
    """The first release's tiny model of phantoms, as if trained on whole scans of coarse voxels. Not to be changed."""
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(Path(__file__).parent / "release/0.1.0.tar.xz", folder)
    (model,) = folder.glob("results/*/*__tiny")
    description = json.loads((model / "dataset.json").read_text())
    description["conversion"]["whole_scans"] = True
    (model / "dataset.json").write_text(json.dumps(description))
    plans = json.loads((model / "plans.json").read_text())
    plans["configurations"]["tiny"]["spacing"] = [2.5] * 3
    (model / "plans.json").write_text(json.dumps(plans))
    return model
