"""Zips, multi-frame files, compressions, and series that hold two acquisitions."""

import zipfile

import numpy as np
import pytest
from pydicom import uid

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.imaging import Grid, Volume, dicom_files, find_ct_series, holds_dicom, open_scan, read_volume
from tests.imaging.dicom_files import join_as_frames, write_series

GRID = Grid((40, 36, 12), (0.7, 0.9, 2.5), (12.5, -40.0, -300.0))
CT = Volume(np.random.default_rng(0).integers(-1400, 400, GRID.shape_zyx, np.int16), GRID)


def assert_is(scan, volume=CT):
    assert scan.grid.matches(volume.grid)
    assert np.array_equal(read_volume(scan).voxels_zyx, volume.voxels_zyx)


def zipped(files, archive, name="{}"):
    archive.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        for file in files:
            opened.writestr(name.format(file.name), file.read_bytes())
            opened.writestr(f"__MACOSX/._{file.name}", "left by macOS")
            file.unlink()
    return archive


@pytest.mark.parametrize("name", ["a/{}", "../{}", "/{}"])
def test_a_zip_is_read_in_place_whatever_its_members_are_called(tmp_path, name):
    archive = zipped(write_series(CT, tmp_path), tmp_path / "in/ct.ZIP", name)
    for path in (archive, archive.parent):
        assert holds_dicom(path)
        assert not find_ct_series(path)[1]
        assert_is(open_scan(path, series_uid="P1"))
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [archive]


@pytest.mark.parametrize("limit", ["MAX_ZIP_BYTES", "MAX_MEMBER_BYTES"])
def test_a_zip_over_the_limit_is_refused_and_blocks_no_other_series(tmp_path, monkeypatch, limit):
    archive = zipped(write_series(CT, tmp_path, "2.25.2"), tmp_path / "ct.zip")
    monkeypatch.setattr(dicom_files, limit, 1000)
    with pytest.raises(AlkunetError, match=r"ct\.zip unpacks to .* over the limit"):
        open_scan(archive)
    write_series(CT, tmp_path)
    assert open_scan(tmp_path).uid == "2.25.1"


def test_damage_within_a_zip_gives_no_other_pixels(tmp_path):
    archive = zipped(write_series(CT, tmp_path), tmp_path / "ct.zip")
    content = bytearray(archive.read_bytes())
    content[2000] ^= 1
    archive.write_bytes(content)
    assert "Bad CRC" in find_ct_series(archive)[1][0]


@pytest.mark.parametrize("syntax", [None, uid.RLELossless, uid.JPEGLSLossless])
def test_each_frame_of_an_enhanced_file_has_its_own_rescaling(tmp_path, syntax):
    file = join_as_frames(write_series(CT, tmp_path)[::-1], tmp_path / "ct", syntax)
    assert_is(open_scan(file))
    assert_is(open_scan(zipped([file], tmp_path / "ct.zip")))


def test_a_deflated_series_is_read(tmp_path):
    syntax = uid.DeflatedExplicitVRLittleEndian
    write_series(CT, tmp_path, change=lambda _, tags: setattr(tags.file_meta, "TransferSyntaxUID", syntax))
    assert_is(open_scan(tmp_path))


def test_other_files_that_start_like_bare_dicom_are_none(tmp_path):
    (tmp_path / "a.raw").write_bytes(b"\x08\x00" + np.random.default_rng(0).bytes(5000))
    assert not holds_dicom(tmp_path)


def write_two_passes(folder, shift_mm, *, numbered):
    volumes = [CT, Volume(-CT.voxels_zyx, Grid(GRID.size_xyz, GRID.spacing_xyz_mm, (12.5, -40, -300 + shift_mm)))]
    for number, volume in enumerate(volumes, start=1):
        values = {"SeriesInstanceUID": "2.25.1", "SeriesNumber": 4, "AcquisitionNumber": number if numbered else None}

        def change(index, tags, values=values):
            tags.update(values | {"InstanceNumber": index + 1})

        write_series(volume, folder, f"2.25.{number}", change=change)
    return volumes


@pytest.mark.parametrize("shift_mm", [0, 0.6])
def test_two_acquisitions_are_chosen_between(tmp_path, shift_mm):
    first, second = write_two_passes(tmp_path, shift_mm, numbered=True)
    with pytest.raises(AlkunetError, match=r"2\.25\.1_1 .*acquisition 1.*\n.*2\.25\.1_2 "):
        open_scan(tmp_path)
    assert_is(open_scan(tmp_path, series_uid="2.25.1_1"), first)
    assert_is(open_scan(tmp_path, series_uid="4_2"), second)


def test_two_passes_that_nothing_tells_apart_are_not_mixed(tmp_path):
    write_two_passes(tmp_path, 0.6, numbered=False)
    with pytest.raises(AlkunetError, match="two passes whose slices alternate"):
        read_volume(tmp_path)


def test_an_acquisition_number_for_each_turn_of_the_gantry_parts_nothing(tmp_path):
    write_series(CT, tmp_path, change=lambda index, tags: setattr(tags, "AcquisitionNumber", index // 4))[5].unlink()
    assert open_scan(tmp_path).grid.matches(GRID)


def test_a_position_far_from_the_others_takes_no_memory(tmp_path):
    write_series(CT, tmp_path, change=lambda k, tags: k == 3 and setattr(tags, "ImagePositionPatient", [0, 0, 9e4]))
    with pytest.raises(AlkunetError, match="only 12 slices in a span of"):
        read_volume(tmp_path)
