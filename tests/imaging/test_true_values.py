"""A scan gives its true values at their true places, or a refusal, in every command that reads one."""

import io
import zipfile
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import imagecodecs
import nibabel
import numpy as np
import pytest

from dataset_conversion import ConversionSettings, convert_pairs
from nnunetv2_alkunet import AlkunetError, segment
from nnunetv2_alkunet.imaging import (
    Grid,
    Volume,
    crop,
    image_files,
    nifti,
    open_scan,
    read_volume,
    require_hounsfield,
    write_volume,
)
from tests.imaging.dicom_files import write_series
from tests.imaging.oddities import NODULE_XYZ_MM, NOT_HU, assert_placed_alike, chest_wall, register


def write_pair(scan, folder):
    write_volume(scan, folder / "scans/case.nii.gz")
    write_volume(
        Volume(np.pad(np.ones((4, 4, 4), bool), ((10, 10), (30, 30), (18, 42))), scan.grid),
        folder / "masks/case.nii.gz",
    )


@pytest.mark.parametrize("change", NOT_HU.values(), ids=NOT_HU)
def test_an_image_that_is_not_in_hu_is_neither_measured_nor_converted(tmp_path, change):
    scan = chest_wall()
    write_pair(Volume(change(scan.voxels_zyx), scan.grid), tmp_path)
    with pytest.raises(AlkunetError, match="not in Hounsfield units"):
        segment(tmp_path / "scans", NODULE_XYZ_MM, tmp_path / "out")
    with pytest.raises(AlkunetError, match="not in Hounsfield units"):
        convert_pairs(tmp_path / "scans", tmp_path / "masks", 1, raw=tmp_path / "raw")


@pytest.mark.parametrize(
    "change",
    [
        lambda hu: hu.clip(-1000, 400),
        lambda hu: hu.clip(-1350, 150),
        lambda hu: np.where(np.arange(64)[:, None] < 30, -3024, hu),
        lambda hu: np.where(np.arange(64)[:, None] < 30, -1500, hu),
        lambda hu: np.where(hu < -400, -1000, 50),
        lambda hu: hu + np.random.default_rng(0).normal(0, 200, hu.shape),
        lambda hu: np.full_like(hu, -1024),
    ],
)
def test_lung_windows_padding_and_noise_are_still_hu(change):
    scan = chest_wall()
    assert require_hounsfield(Volume(change(scan.voxels_zyx), scan.grid), "the scan") is None


def test_no_real_cube_or_scan_is_refused(real_data):
    checked = 0
    for file in sorted(real_data.glob("luna16-cubes/fold*.npz")):
        arrays = np.load(file)
        zigzag = arrays["low"] | arrays["high"].astype("u2") << 8
        for cube in np.cumsum((zigzag >> 1).astype("i2") ^ -(zigzag & 1).astype("i2"), axis=1, dtype="i2"):
            require_hounsfield(Volume(cube, Grid((48,) * 3, (1.0,) * 3)), file)
            checked += 1
    for file in sorted(real_data.glob("scans/*.zip")):
        with zipfile.ZipFile(io.BytesIO(file.read_bytes())) as archive:
            names = sorted(name for name in archive.namelist() if name.endswith(".jxl"))[::20]
            hu = 8 * np.stack([imagecodecs.jpegxl_decode(archive.read(name)) for name in names]).astype("i2") - 1024
        require_hounsfield(Volume(hu, Grid(hu.shape[::-1], (1.0,) * 3)), file)
        checked += 1
    assert checked == 1027 + 11


@pytest.mark.parametrize(
    "values",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MIP"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]},
        {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "MIN IP"]},
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL"], "SeriesDescription": "Lung_ThinMIP 8mm"},
        {"ImageType": ["DERIVED", "SECONDARY"], "DerivationDescription": "Maximum intensity projection"},
    ],
)
def test_a_projection_is_refused(tmp_path, values):
    write_series(chest_wall(), tmp_path / "scan", change=lambda _, tags: tags.update(values))
    with pytest.raises(AlkunetError, match="is a projection"):
        segment(tmp_path / "scan", NODULE_XYZ_MM, tmp_path / "out")


def test_an_original_series_of_a_protocol_with_projections_is_read(tmp_path):
    write_series(chest_wall(), tmp_path, change=lambda _, tags: tags.update({"SeriesDescription": "Chest with MIP"}))
    assert open_scan(tmp_path).grid.matches(chest_wall().grid)


@pytest.mark.parametrize(("stored", "declared"), [(-2000, -2000), (-2000, 63536), (8000, 8000), (1064, 1064)])
def test_padding_is_air_before_any_interpolation(tmp_path, stored, declared):
    """The last value is also that of some muscle, which must stay."""
    scan = chest_wall()
    scan.voxels_zyx[:, :, 60:] = 0

    def pad(index, tags):
        pixels = scan.voxels_zyx[index] + 1024
        pixels[:6], pixels[-1] = stored, stored
        tags.PixelData, tags.RescaleIntercept = pixels.astype(np.int16).tobytes(), -1024
        tags.add_new("PixelPaddingValue", "US" if declared > 2**15 else "SS", declared)

    write_series(scan, tmp_path, change=pad)
    scan.voxels_zyx[:, :6] = scan.voxels_zyx[:, -1] = -1024
    cubes = [crop(each, (20, 5, 12), size=16, spacing_mm=0.7).voxels_zyx for each in (open_scan(tmp_path), scan)]
    np.testing.assert_array_equal(*cubes)
    inner = np.s_[0:24, 12:56, 0:64]
    np.testing.assert_array_equal(open_scan(tmp_path).read(inner).voxels_zyx, scan.voxels_zyx[inner])


def test_padding_that_no_header_names_is_air_too():
    padded, plain = chest_wall(), chest_wall()
    padded.voxels_zyx[:, :6], plain.voxels_zyx[:, :6] = -3024, -1024
    np.testing.assert_array_equal(*(crop(each, (20, 5, 12), spacing_mm=0.7).voxels_zyx for each in (padded, plain)))


@pytest.mark.parametrize("name", ["a.mhd", "a.mha", "a.nrrd", "a.nii", "a.nii.gz", "dicom"])
def test_threads_that_share_a_scan_each_get_their_own_block(tmp_path, monkeypatch, name):
    monkeypatch.setattr(image_files, "LARGE_BYTES", 0)
    volume = chest_wall()
    (write_series if name == "dicom" else write_volume)(volume, tmp_path / name)
    scan, corners = open_scan(tmp_path / name), np.random.default_rng(0).integers(0, 16, (400, 3)).tolist()
    boxes = [tuple(slice(start, start + 8) for start in corner) for corner in corners]
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(scan.read, boxes))
    assert all(
        np.array_equal(block.voxels_zyx, volume.voxels_zyx[box]) for block, box in zip(blocks, boxes, strict=True)
    )


def test_threads_read_different_files_at_the_same_time(tmp_path, monkeypatch):
    files, both, read = [tmp_path / "a.nii.gz", tmp_path / "b.nii.gz"], Barrier(2, timeout=10), nifti.read_voxels
    monkeypatch.setattr(nifti, "read_voxels", lambda *arguments: (both.wait(), read(*arguments))[1])
    for file in files:
        write_volume(chest_wall(), file)
    with ThreadPoolExecutor(2) as pool:
        assert all(np.array_equal(each.voxels_zyx, chest_wall().voxels_zyx) for each in pool.map(read_volume, files))


def test_what_is_written_lies_on_its_scan_by_the_sform_and_by_the_qform(tmp_path):
    write_pair(chest_wall(), tmp_path)
    for folder in ("scans", "masks"):
        register(tmp_path / folder / "case.nii.gz")
    source, folders = tmp_path / "scans/case.nii.gz", (tmp_path / "scans", tmp_path / "masks")
    segment(source, NODULE_XYZ_MM, tmp_path / "out")
    assert_placed_alike(tmp_path / "out/case.nii.gz", source)
    whole = convert_pairs(*folders, 1, ConversionSettings(whole_scans=True), raw=tmp_path / "raw").folder
    assert_placed_alike(whole / "labelsTr/case.nii.gz", source)
    crops = convert_pairs(*folders, 2, ConversionSettings(size=16), raw=tmp_path / "raw").folder
    centres = [
        nibabel.affines.apply_affine(image.affine, np.argwhere(image.get_fdata()).mean(0))
        for image in map(nibabel.load, (crops / "labelsTr/case_01.nii.gz", tmp_path / "masks/case.nii.gz"))
    ]
    np.testing.assert_allclose(*centres, atol=1e-3)


def test_a_header_line_that_would_crash_itk_is_refused(tmp_path):
    write_volume(chest_wall(), file := tmp_path / "a.nrrd")
    file.write_bytes(file.read_bytes().replace(b"type: short", b"type: " + b"x" * 5000))
    with pytest.raises(AlkunetError, match="no valid NRRD header"):
        open_scan(file)
