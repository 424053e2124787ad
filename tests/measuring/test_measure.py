"""`alkunet measure`, and `--with-ct`."""

import shutil

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from nnunetv2_alkunet import AlkunetError, measure, measure_files, segment
from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.imaging import Volume, read_volume, write_volume
from nnunetv2_alkunet.imaging.dicom_masks import is_dicom_mask
from tests.imaging.dicom_files import write_series
from tests.imaging.mask_files import in_study
from tests.segmenting.checkers import assert_valid_dicom
from tests.segmenting.scenes import FIRST, GRID, NOWHERE, SECOND, ball, threshold_model, two_balls

MASK = Volume((ball(GRID, FIRST, 5.5) < 0) | (ball(GRID, SECOND, 8) < 0), GRID)
OF_THE_MODEL = ("model", "confidence", "points", "click_", "in_training", "include_", "exclude_")


def figures(rows):
    return [{key: value for key, value in row.items() if not key.startswith(OF_THE_MODEL)} for row in rows]


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    """The second nodule is in two pieces."""
    folder = tmp_path_factory.mktemp("segmented")
    write_series(two_balls(), folder / "ct", change=in_study)
    (folder / "model.onnx").write_bytes(threshold_model())
    options = {"model": folder / "model.onnx", "with_ct": True, "include": [[], [NOWHERE]]}
    return folder, segment(folder / "ct", [SECOND, FIRST], folder / "out", **options).rows


@pytest.mark.parametrize("mask", ["2.25.1.nii.gz", "2.25.1.seg.nrrd", "2.25.1.seg.dcm", "."])
def test_segments_own_masks_give_its_own_figures(segmented, tmp_path, mask):
    folder, rows = segmented
    result = measure_files(folder if mask == "." else folder / "ct", folder / "out" / mask, tmp_path)
    assert (figures(result.rows), result.failed) == (figures(rows), {})
    assert all(row["volume_low_mm3"] is None and not row["model"] for row in result.rows)


def test_its_dicom_objects_are_valid_and_claim_no_model(segmented, tmp_path):
    write_volume(MASK, tmp_path / "mask.nrrd")
    measure_files(segmented[0] / "ct", tmp_path / "mask.nrrd", tmp_path / "out")
    seg, sr = (tmp_path / f"out/2.25.1.{kind}.dcm" for kind in ("seg", "sr"))
    assert [each.SegmentAlgorithmType for each in pydicom.dcmread(seg).SegmentSequence] == ["MANUAL"] * 2
    assert b"was only measured here" in sr.read_bytes()
    assert_valid_dicom(tmp_path / "out")


def test_the_written_ct_lies_under_its_mask_and_is_taken_for_no_scan(segmented, tmp_path):
    out = segmented[0] / "out"
    ct, labels = (read_volume(out / name) for name in ("ct/2.25.1.nii.gz", "2.25.1.nii.gz"))
    assert ct.grid == labels.grid
    assert np.array_equal(ct.voxels_zyx, two_balls().voxels_zyx)
    assert len(measure_files(out / "ct", out, tmp_path).rows) == 2


def test_a_folder_of_pairs_goes_on_past_its_faults(tmp_path):
    masks = {"a": MASK, "b_mask": Volume(0 * MASK.voxels_zyx, GRID), "c": two_balls(), "stray": MASK}
    for name in "abcd":
        write_volume(two_balls(), tmp_path / f"scans/{name}.nii")
    for name, mask in masks.items():
        write_volume(Volume(mask.voxels_zyx.astype(np.int16), GRID), tmp_path / f"masks/{name}.nii.gz")
    result = CliRunner().invoke(
        app, list(map(str, ["measure", tmp_path / "scans", tmp_path / "masks", "-o", tmp_path / "out"]))
    )
    assert "a, nodule 2: 21" in result.stdout
    assert "b, no nodule found; the mask is empty" in result.stdout
    assert "passed over d, which has no mask" in result.stdout
    assert "is not a mask" in str(result.exception)
    assert "stray.nii.gz has no scan" in str(result.exception)
    assert 'id="cohort"' in (tmp_path / "out/report.html").read_text()


def test_a_mask_is_never_written_over(tmp_path):
    write_volume(two_balls(), tmp_path / "chest.nii.gz")
    write_volume(MASK, tmp_path / "masks/chest.nii.gz")
    with pytest.raises(AlkunetError, match="is an input"):
        measure_files(tmp_path / "chest.nii.gz", tmp_path / "masks/chest.nii.gz", tmp_path / "masks", overwrite=True)


def test_the_thirteen_real_segs_have_their_volumes_exactly(real_data, tmp_path):
    shutil.unpack_archive(real_data / "lidc/LIDC-IDRI-0003.tar.xz", tmp_path / "lidc")
    files = [file for file in (tmp_path / "lidc").rglob("*.dcm") if is_dicom_mask(file)]
    ct = read_volume(tmp_path / "lidc")
    volumes_mm3 = sorted(nodule.measurements.volume_mm3 for file in files for nodule in measure(ct, file))
    voxels = [155, 211, 275, 284, 571, 658, 728, 764, 2513, 2542, 2821, 3111, 5834]
    assert volumes_mm3 == [count * ct.grid.voxel_mm3 for count in voxels]
    (row,) = measure_files(tmp_path / "lidc", files[0], tmp_path / "out").rows
    assert row["volume_mm3"] in [round(each, 1) for each in volumes_mm3]
