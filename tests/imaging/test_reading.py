import os
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import RLELossless

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import (
    Grid,
    Volume,
    find_ct_series,
    open_scan,
    read_volume,
    require_hounsfield,
    write_volume,
)
from tests.imaging.dicom_files import write_series

GRID = Grid((24, 20, 9), (0.7, 0.9, 2.5), (12.5, -40.0, -300.0), (-1, 0, 0, 0, -1, 0, 0, 0, 1))
CT = Volume(np.random.default_rng(0).integers(-1000, 400, GRID.shape_zyx, np.int16), GRID)
FORMATS = ["a.nii", "a.nii.gz", "a.mha", "a.mhd", "a.nrrd", "packed.mha", "packed.mhd", "packed.nrrd"]


def save(folder, name):
    sitk.WriteImage(CT.to_image(), folder / name, useCompression=name.startswith("packed"))
    return folder / name


def assert_is(scan, volume=CT):
    box = (slice(2, 7), slice(5, 6), slice(3, 24))
    assert scan.grid.matches(volume.grid)
    assert scan.read(box).grid.matches(volume.grid.part(box))
    assert np.array_equal(scan.read(box).voxels_zyx, volume.voxels_zyx[box])
    assert np.array_equal(scan.read(scan.grid.whole).voxels_zyx, volume.voxels_zyx)


@pytest.mark.parametrize("name", [*FORMATS, "Müller 100%.nii.gz", "two words.mhd"])
def test_every_format_gives_the_same_voxels_in_the_same_place(tmp_path, name):
    assert_is(open_scan(save(tmp_path, name)))


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_file_is_refused_even_where_the_block_read_is_whole(tmp_path, name):
    file = save(tmp_path, name)
    data = max(tmp_path.iterdir(), key=os.path.getsize)
    os.truncate(data, data.stat().st_size - 200)
    with pytest.raises(AlkunetError, match=f"{name} cannot be read"):
        open_scan(file).read((slice(0, 1),) * 3)


def test_a_missing_raw_file_is_named(tmp_path):
    save(tmp_path, "a.mhd").with_suffix(".raw").unlink()
    with pytest.raises(AlkunetError, match=r"a\.raw is missing"):
        open_scan(tmp_path / "a.mhd")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("DimSize = 24 20 9", "DimSize = 9000 9000 9000", "over the limit"),
        ("TransformMatrix = -1 0 0 0 -1 0 0 0 1", "TransformMatrix = -1 0 0 0 -1 0 0 0.2 0.98", "gantry tilt"),
        ("ElementType", "ElementNumberOfChannels = 3\nElementType", "one value a voxel"),
    ],
)
def test_a_header_that_is_no_plain_ct_is_refused_before_reading(tmp_path, old, new, cause):
    file = save(tmp_path, "a.mhd")
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(AlkunetError, match=cause):
        open_scan(file)


def test_values_that_are_not_finite_are_refused(tmp_path):
    write_volume(Volume(np.full(GRID.shape_zyx, np.nan, np.float32), GRID), tmp_path / "a.nrrd")
    with pytest.raises(AlkunetError, match="not finite"):
        read_volume(tmp_path / "a.nrrd")


@pytest.mark.parametrize("change", [lambda hu: hu / 1000, lambda hu: np.where(hu > 390, -2000, hu + 1024)])
def test_normalised_or_shifted_values_are_not_hounsfield_units(change):
    require_hounsfield(CT, "ct")
    with pytest.raises(AlkunetError, match="ct is not in Hounsfield units"):
        require_hounsfield(Volume(change(CT.voxels_zyx), GRID), "ct")


@pytest.mark.parametrize(
    "direction", [GRID.direction, (0, 0, -1, 1, 0, 0, 0, -1, 0), (0.8, -0.6, 0, 0.6, 0.8, 0, 0, 0, 1)]
)
def test_dicom_slices_are_ordered_by_position_and_rescaled_one_by_one(tmp_path, direction):
    volume = Volume(CT.voxels_zyx, replace(GRID, direction=direction))
    write_series(volume, tmp_path)
    assert_is(open_scan(tmp_path), volume)


def test_compressed_dicom_without_endings_is_read(tmp_path):
    for file in write_series(CT, tmp_path, change=lambda _, tags: tags.compress(RLELossless)):
        file.rename(tmp_path / f"IM{file.stem[-1]}")
    assert_is(open_scan(tmp_path))


def test_other_files_among_the_slices_are_passed_over(tmp_path):
    write_series(CT, tmp_path / "ct")
    write_series(CT, tmp_path / "ct", "2.25.2", change=lambda _, tags: setattr(tags, "Modality", "DX"))
    write_series(CT, tmp_path / "scout", change=lambda _, tags: tags.ImageType.append("LOCALIZER"))
    for name in ("LICENSE", "ct/._1.dcm", "ct/a.xml"):
        (tmp_path / name).write_text("<other/>")
    (tmp_path / "ct/loop").symlink_to(tmp_path)
    assert_is(open_scan(tmp_path))


def test_one_of_several_series_must_be_chosen(tmp_path):
    write_series(CT, tmp_path)
    write_series(Volume(-CT.voxels_zyx, GRID), tmp_path, "2.25.2")
    with pytest.raises(AlkunetError, match=r"2\.25\.1 \(9 slices\).*\n.*2\.25\.2 \(9 slices\)"):
        open_scan(tmp_path)
    assert_is(open_scan(tmp_path, series_uid="2.25.1"))


def test_a_copied_slice_counts_once_and_a_different_one_is_refused(tmp_path):
    files = write_series(CT, tmp_path)
    shutil.copy(files[4], tmp_path / "copy.dcm")
    assert_is(open_scan(tmp_path))
    other = pydicom.dcmread(files[4])
    other.PixelData = pydicom.dcmread(files[5]).PixelData
    other.save_as(tmp_path / "copy.dcm")
    with pytest.raises(AlkunetError, match=r"doubled slices.*copy\.dcm"):
        read_volume(tmp_path)


def test_slices_of_different_spacing_are_refused(tmp_path):
    write_series(CT, tmp_path, change=lambda k, tags: k > 5 and setattr(tags, "PixelSpacing", [1, 1]))
    with pytest.raises(AlkunetError, match="different size, spacing or orientation"):
        read_volume(tmp_path)


@pytest.mark.parametrize("change", [{"PixelSpacing": [1, 1]}, {"ImagePositionPatient": None}])
def test_one_other_picture_in_a_series_is_named_and_passed_over(tmp_path, caplog, change):
    files = write_series(CT, tmp_path, change=lambda k, tags: k == 8 and tags.update(change))
    assert_is(open_scan(tmp_path), CT.read(np.s_[0:8, 0:20, 0:24]))
    assert files[8].name in caplog.text


@pytest.mark.parametrize("kept", [0, 0.1, 0.3, 0.4, 0.9])
def test_a_cut_slice_is_named_and_leaves_a_gap(tmp_path, caplog, kept):
    cut = write_series(CT, tmp_path)[4]
    os.truncate(cut, int(kept * cut.stat().st_size))
    scan = read_volume(tmp_path)
    assert cut.name in caplog.text
    assert [(gap.low_mm, gap.high_mm) for gap in scan.gaps] == [(-291.25, -288.75)]
    assert np.array_equal(np.delete(scan.voxels_zyx, 4, 0), np.delete(CT.voxels_zyx, 4, 0))


def test_a_cut_compressed_slice_is_named_when_it_is_needed(tmp_path):
    cut = write_series(CT, tmp_path, change=lambda _, tags: tags.compress(RLELossless))[4]
    os.truncate(cut, cut.stat().st_size - 200)
    assert np.array_equal(open_scan(tmp_path).read(np.s_[0:4, 0:20, 0:24]).voxels_zyx, CT.voxels_zyx[:4])
    with pytest.raises(AlkunetError, match=f"{cut.name}: its pixels cannot be decoded"):
        read_volume(tmp_path)


def test_a_dicom_directory_file_is_no_damage(tmp_path):
    write_series(CT, tmp_path)
    index = pydicom.Dataset()
    index.SOPClassUID, index.SOPInstanceUID = pydicom.uid.MediaStorageDirectoryStorage, "2.25.9"
    index.save_as(tmp_path / "DICOMDIR", implicit_vr=True, enforce_file_format=True)
    assert find_ct_series(tmp_path)[1] == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"PixelSpacing": [0, 0]}, "impossible size, pixel spacing or orientation"),
        ({"PixelSpacing": [-0.9, 0.7]}, "impossible size, pixel spacing or orientation"),
        ({"ImageOrientationPatient": [1, 0, 0, 0.5, 0.866, 0]}, "impossible size, pixel spacing or orientation"),
        ({"PhotometricInterpretation": "MONOCHROME1"}, "stored as MONOCHROME1"),
        ({"RescaleType": "MGML"}, "a map in MGML"),
        ({"ImagePositionPatient": None}, "has no ImagePositionPatient"),
    ],
)
def test_an_unusable_series_is_refused_and_spoils_no_other(tmp_path, change, cause):
    write_series(CT, tmp_path, "2.25.1", change=lambda _, tags: tags.update(change))
    write_series(CT, tmp_path, "2.25.2")
    with pytest.raises(AlkunetError, match=cause):
        assert open_scan(tmp_path, series_uid="2.25.1").grid
    assert_is(open_scan(tmp_path, series_uid="2.25.2"))


@pytest.mark.parametrize(
    ("change", "cause"), [({"RescaleIntercept": None}, "lacks the rescaling"), ({"PatientID": "P2"}, "two patient IDs")]
)
def test_one_slice_that_differs_in_meaning_is_refused(tmp_path, change, cause):
    write_series(CT, tmp_path, change=lambda index, tags: index == 3 and tags.update(change))
    with pytest.raises(AlkunetError, match=cause):
        read_volume(tmp_path)


@pytest.mark.parametrize("kind", [pydicom.uid.RawDataStorage, "1.3.12.2.1107.5.9.1"], ids=["raw", "private"])
def test_a_scanners_own_objects_of_modality_ct_are_no_damage(tmp_path, kind):
    write_series(CT, tmp_path)
    other = pydicom.Dataset()
    other.update({"SOPClassUID": kind, "SOPInstanceUID": "2.25.9", "Modality": "CT", "SeriesInstanceUID": "2.25.8"})
    other.save_as(tmp_path / "exam.dcm", implicit_vr=True, enforce_file_format=True)
    assert_is(open_scan(tmp_path))
