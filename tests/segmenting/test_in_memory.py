"""`Segmenter`, `Nodule` and `measure`."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from nnunetv2_alkunet import AlkunetError, Nodule, Segmenter, measure, segment
from nnunetv2_alkunet.imaging import Grid, Volume, open_scan, read_volume
from tests.imaging.oddities import register
from tests.segmenting.scenes import FIRST, GRID, NOWHERE, SECOND, two_balls

SEGMENTER = Segmenter()


@pytest.mark.parametrize("load", [str, open_scan, read_volume, sitk.ReadImage, nibabel.load])
def test_four_threads_get_the_commands_result_from_any_kind_of_image(scan_file, out, load):
    register(scan_file)
    rows, labels = segment(scan_file, [FIRST, SECOND], out).rows, read_volume(out / "chest.nii.gz").voxels_zyx
    image = load(scan_file)
    with ThreadPoolExecutor(4) as pool:
        nodules = list(pool.map(lambda point: SEGMENTER.at(image, point), [FIRST, SECOND] * 2))
    for nodule, row in zip(nodules, rows * 2, strict=True):
        figures = {
            name: value if isinstance(value, str) else round(value, 1)
            for name, value in asdict(nodule.measurements).items()
        }
        figures["calcified"] = "yes" if figures["calcified"] else "no"
        assert figures | {"confidence": round(nodule.confidence, 3)} == {
            key: row[key] for key in (*figures, "confidence")
        }
        drawn = np.zeros_like(labels, bool)
        drawn[nodule.box] = nodule.mask.voxels_zyx
        np.testing.assert_array_equal(drawn, labels == row["nodule"])


def test_it_writes_no_file_and_imports_no_torch(scan_file):
    script = f"""
import os, sys
import SimpleITK as sitk
sys.modules["torch"] = None
def audit(event, arguments):
    if event in ("os.mkdir", "tempfile.mkstemp") or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        assert arguments[0] == os.devnull, arguments
sys.addaudithook(audit)
from nnunetv2_alkunet import Segmenter, measure
image = sitk.ReadImage({str(scan_file)!r})
assert measure(image, Segmenter().at(image, {FIRST}).mask)[0]._repr_png_()
"""
    subprocess.run([sys.executable, "-B", "-c", script], check=True)


def test_clicks_on_one_nodule_give_one_object():
    first, nothing, again, second = SEGMENTER.at_each(two_balls(), [FIRST, NOWHERE, np.add(FIRST, 2), SECOND])
    assert (again, nothing) == (first, None)
    assert second.measurements.volume_mm3 > 2 * first.measurements.volume_mm3


def test_a_nibabel_image_that_was_never_saved_is_placed_by_its_affine():
    image = nibabel.Nifti1Image(two_balls().voxels_zyx.T, np.diag([-1, -1, 1, 1]) @ GRID.affine)
    ours, expected = (asdict(SEGMENTER.at(scan, FIRST).measurements) for scan in (image, two_balls()))
    assert [ours.pop(name) for name in ("plane", "type")] == [expected.pop(name) for name in ("plane", "type")]
    assert ours == pytest.approx(expected, rel=1e-5)


def test_a_mask_gives_the_nodule_that_a_click_gave_without_the_models_interval():
    clicked = SEGMENTER.at(two_balls(), SECOND)
    (measured,) = measure(two_balls(), clicked.mask)
    assert isinstance(measured, Nodule)
    assert measured.measurements == replace(clicked.measurements, volume_low_mm3=None, volume_high_mm3=None)
    assert (measured.box, measured.confidence) == (clicked.box, None)


def test_each_piece_of_a_flipped_mask_is_a_nodule():
    mask = Volume((two_balls().voxels_zyx > -400) * np.uint8(3), GRID)
    nodules = measure(two_balls().to_image(), sitk.DICOMOrient(mask.to_image(), "RAI"))
    centres = [[getattr(nodule.measurements, f"centre_{axis}_mm") for axis in "xyz"] for nodule in nodules]
    np.testing.assert_allclose(centres, [FIRST, SECOND], atol=0.2)
    assert measure(two_balls(), mask, labels=[1]) == []
    with pytest.raises(AlkunetError, match="another grid"):
        measure(two_balls(), Volume(mask.voxels_zyx, Grid(GRID.size_xyz, (1, 1, 1))))


def test_a_notebook_is_given_four_views():
    picture = Image.open(io.BytesIO(SEGMENTER.at(two_balls(), FIRST)._repr_png_()))
    assert picture.size == (4 * 256, 256)


@pytest.mark.parametrize(
    ("scan", "point", "message"),
    [
        (two_balls().voxels_zyx, FIRST, "ndarray has no place in a patient"),
        (sitk.Image([8, 8, 8], sitk.sitkVectorUInt8, 3), (1, 1, 1), "not a 3-D image"),
        (Volume(two_balls().voxels_zyx + 1024, GRID), FIRST, "not in Hounsfield units"),
        (Volume(np.full(GRID.shape_zyx, np.nan), GRID).to_image(), FIRST, "holds NaN"),
        (two_balls(), (0, 0, 500), "lies outside the scan"),
        (two_balls(), (1, 2), "three finite numbers"),
        (two_balls(), [FIRST, SECOND], "use `at_each`"),
    ],
)
def test_bad_input_is_named(scan, point, message):
    with pytest.raises(AlkunetError, match=message):
        SEGMENTER.at(scan, point)


def test_the_function_for_files_points_to_the_one_for_images(out):
    with pytest.raises(AlkunetError, match="Segmenter"):
        segment(two_balls().to_image(), FIRST, out)
