from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.imaging import AIR_HU, Grid, Volume, find_lungs, rearrange, write_volume
from nnunetv2_alkunet.imaging.lungs import FoundLungs, blank, lungs_to_keep, read_lungs
from tests.imaging.chest import GRID, chest


@cache
def found():
    return find_lungs(chest().scan).voxels_zyx


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def box_of(*slices):
    return tuple(slice(*axis.indices(size)[:2]) for axis, size in zip(slices, GRID.shape_zyx, strict=True))


def test_the_lungs_hold_what_is_on_their_pleura_and_no_other_air():
    parts = chest()
    assert dice(found(), parts.lungs) > 0.95
    assert found()[parts.nodule].all()
    assert found()[parts.mass].mean() > 0.85
    assert not found()[parts.bowel | parts.table].any()
    assert not (found() & parts.trachea)[70:].any()  # above the carina


@pytest.mark.parametrize("orientation", ["RAI", "AIR"])
def test_the_order_of_storage_changes_nothing(orientation):
    lungs = find_lungs(sitk.DICOMOrient(chest().scan.to_image(), orientation))
    assert dice(rearrange(lungs, GRID).voxels_zyx, found()) > 0.9999


def test_a_header_that_tilts_the_scan_changes_nothing():
    tilted = replace(GRID, direction=(1, 0, 0, 0, 0.8, -0.6, 0, 0.6, 0.8))
    assert np.array_equal(find_lungs(Volume(chest().scan.voxels_zyx, tilted)).voxels_zyx, found())


PARTS = {
    "slab": np.s_[70:78, :, :],
    "slice": np.s_[72:73, :, :],
    "base with bowel": np.s_[:30, :, :],
    "one lung": np.s_[:, :, :64],
    "cube on the wall": np.s_[45:61, 46:65, 10:29],
    "cube within": np.s_[45:61, 46:65, 28:47],
}


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_part_of_a_chest(part):
    assert dice(find_lungs(chest().scan.read(box_of(*part))).voxels_zyx, chest().lungs[part]) > 0.92


@pytest.mark.parametrize("padding_hu", [-3024, -1000])
def test_lungs_that_the_field_of_view_cuts(padding_hu):
    _, y, x = np.indices(GRID.shape_zyx)
    seen = np.hypot(y - 56, x - 64) < 36
    scan = Volume(np.where(seen, chest().scan.voxels_zyx, padding_hu), GRID)
    assert dice(lungs_to_keep(scan).read(GRID.whole).voxels_zyx, chest().lungs & seen) > 0.92


NO_LUNG = {
    "abdomen": np.s_[:17, :, :],
    "neck": np.s_[90:, :, :],
    "table": np.s_[:, 97:107, :],
    "room": np.s_[:, :12, 40:80],
    "voxel": np.s_[:1, :1, :1],
}


@pytest.mark.parametrize("part", NO_LUNG.values(), ids=NO_LUNG)
def test_no_lung_gives_an_empty_mask_and_is_not_blanked(part):
    scan = chest().scan.read(box_of(*part))
    assert not find_lungs(scan).voxels_zyx.any()
    with pytest.raises(AlkunetError, match="shows no lung"):
        lungs_to_keep(scan)


def test_a_block_of_the_mask_is_that_of_the_whole():
    part = PARTS["cube on the wall"]
    assert np.array_equal(FoundLungs(chest().scan).read(box_of(*part)).voxels_zyx, found()[part])


@pytest.mark.parametrize("part", [np.s_[:, :, :], PARTS["cube on the wall"]], ids=["whole", "cube"])
def test_an_image_that_is_masked_is_not_masked_again(part):
    plain = chest().scan.read(box_of(*part))
    masked = Volume(plain.voxels_zyx.copy(), plain.grid)
    kept = blank(masked, Volume(chest().lungs, GRID))
    assert np.array_equal(kept, chest().lungs[part])
    assert np.array_equal(masked.voxels_zyx, np.where(kept, plain.voxels_zyx, AIR_HU))
    assert lungs_to_keep(masked) is None


def test_a_spacing_in_the_wrong_unit_is_refused():
    with pytest.raises(AlkunetError, match="Check its spacing"):
        find_lungs(Volume(np.zeros((8, 8, 8)), Grid((8, 8, 8), (700.0,) * 3)))


@pytest.mark.parametrize(("slices", "is_kept"), [(1, False), (5, True)])
def test_luna16s_trachea_is_kept_only_where_it_is_as_large_as_a_lung(tmp_path, slices, is_kept):
    values, grid = np.full((10, 10, 10), 3, np.uint8), Grid((10, 10, 10), (10.0,) * 3)
    values[:slices] = 5
    write_volume(Volume(values, grid), tmp_path / "lungs.mhd")
    assert np.array_equal(read_lungs(tmp_path / "lungs.mhd", grid).voxels_zyx, (values == 3) | is_kept)
