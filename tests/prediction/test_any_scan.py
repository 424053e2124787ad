"""A model of one channel takes DICOM, and files of any name."""

import json
import shutil

import numpy as np
import pytest

from nnunetv2_alkunet import predict
from nnunetv2_alkunet.imaging import read_volume, write_volume
from tests.imaging.dicom_files import write_series
from tests.segmenting.scenes import two_balls

CT = two_balls().read(np.s_[7:21, 10:40, 10:40])
QUICK = {"mirror": False, "device": "cpu", "step_size": 1}


def test_files_of_any_name_give_the_mask_of_nnunets_naming(one_channel_model, tmp_path):
    for name in ("a/x_0000.nii.gz", "a/LIDC_0003.nii.gz", "a/LIDC_0004.nii.gz", "a/two_0000.nii.gz", "b/p1/ct.nrrd"):
        write_volume(CT, tmp_path / name)
    for name in ("a/two_0001.nii.gz", "b/p2/ct.nii.gz"):
        write_volume(CT, tmp_path / name)
    named = predict(tmp_path / "a", tmp_path / "out", one_channel_model, **QUICK)
    assert (named.written, list(named.failed)) == (["LIDC_0003", "LIDC_0004", "x"], ["two"])
    for _ in range(2):
        nested = predict(tmp_path / "b", tmp_path / "b/out", one_channel_model, **QUICK)
    assert len(nested.kept) == len(nested.scans) == 2
    expected, masks = read_volume(tmp_path / "out/x.nii.gz"), list(tmp_path.glob("**/out/*.nii.gz"))
    assert len(masks) == 5
    assert all(np.array_equal(read_volume(mask).voxels_zyx, expected.voxels_zyx) for mask in masks)


@pytest.mark.parametrize("reader", ["SimpleITKIO", "NibabelIOWithReorient"])
def test_dicom_is_predicted_in_its_place_and_only_the_terminal_says_whose_it_is(one_channel_model, tmp_path, reader):
    model = shutil.copytree(one_channel_model, tmp_path / "model")
    plans = json.loads((model / "plans.json").read_text())
    (model / "plans.json").write_text(json.dumps(plans | {"image_reader_writer": reader}))
    write_series(CT, tmp_path / "Ann7", patient="Ann7")
    write_series(CT, tmp_path / "Ann7", "2.25.2", change=lambda _, tags: tags.ImageType.append("MIP"))
    result = predict(tmp_path / "Ann7", tmp_path / "out", model, **QUICK)
    assert (result.written, result.failed) == (["2.25.1"], {})
    assert "patient Ann7" in result.scans["2.25.1"]
    assert "is a projection" in result.notes[0]
    assert read_volume(tmp_path / "out/2.25.1.nii.gz").grid.matches(CT.grid)
    assert not any(b"Ann7" in file.read_bytes() for file in (tmp_path / "out").iterdir())
