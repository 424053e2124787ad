from functools import partial

import pytest

from nnunetv2_alkunet.imaging import write_volume
from nnunetv2_alkunet.nodules.intervals import VolumeIntervals
from nnunetv2_alkunet.workflows.segment import segment
from tests.segmenting.scenes import threshold_model, two_balls


@pytest.fixture
def model_file(tmp_path):
    file = tmp_path / "threshold.onnx"
    file.write_bytes(threshold_model(intervals=VolumeIntervals([100.0], [0.5], [2.0], [10, 5000], 2.5)))
    return file


@pytest.fixture
def scan_file(tmp_path):
    write_volume(two_balls(), tmp_path / "scans/chest.nii.gz")
    return tmp_path / "scans/chest.nii.gz"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(model_file, out):
    return partial(segment, output=out, model=model_file)
