from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nnunetv2_alkunet.imaging import AIR_HU, Grid, Volume, crop, crop_grid, rearrange, resample, resample_mask


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3)


ORIENTATIONS = st.sampled_from(["".join(code) for axes in permutations(["LR", "PA", "SI"]) for code in product(*axes)])
UPRIGHT_GRIDS = st.builds(Grid, st.tuples(*[st.integers(6, 14)] * 3), triples(0.5, 3), triples(-900, 900))
ROTATIONS = triples(-3, 3).map(lambda turn: tuple(Rotation.from_rotvec(turn).as_matrix().ravel()))


def noise_on(grid):
    return Volume(np.random.default_rng(0).integers(-1000, 400, grid.shape_zyx, np.int16), grid)


def stored_as(volume, orientation):
    image = sitk.DICOMOrient(volume.to_image(), orientation)
    return Volume(sitk.GetArrayFromImage(image), Grid.of(image))


def points_of(grid):
    return grid.to_point_mm(np.moveaxis(np.indices(grid.shape_zyx)[::-1], 0, -1))


@given(UPRIGHT_GRIDS, ROTATIONS, triples(-20, 20))
def test_indices_and_points_agree_with_itk(grid, direction, index_xyz):
    grid = replace(grid, direction=direction)
    point = noise_on(grid).to_image().TransformContinuousIndexToPhysicalPoint(index_xyz)
    assert grid.to_point_mm(index_xyz) == pytest.approx(point, abs=1e-6)
    assert grid.to_index_xyz(point) == pytest.approx(index_xyz, abs=1e-6)


@given(UPRIGHT_GRIDS, ROTATIONS, triples(-0.2, 1.2), st.integers(8, 15), st.floats(0.5, 2))
def test_a_crop_holds_the_scan_at_its_own_place_and_air_beyond_the_edge(grid, direction, where, size, spacing_mm):
    grid = replace(grid, direction=direction)

    def ramp(points):
        return (points - grid.origin_xyz_mm) @ (7.0, -11.0, 17.0)

    centre = grid.to_point_mm(np.multiply(where, grid.size_xyz))
    cube = crop(Volume(ramp(points_of(grid)), grid), centre, size=size, spacing_mm=spacing_mm)
    index_xyz, last = grid.to_index_xyz(points_of(cube.grid)), np.array(grid.size_xyz) - 1
    inside = np.all((index_xyz >= 0) & (index_xyz <= last), axis=-1)
    outside = np.any((index_xyz < -0.51) | (index_xyz > last + 0.51), axis=-1)
    assert cube.voxels_zyx[inside] == pytest.approx(ramp(points_of(cube.grid))[inside], abs=0.501)
    assert np.all(cube.voxels_zyx[outside] == AIR_HU)
    assert np.abs(index_xyz[(size // 2,) * 3] - grid.to_index_xyz(centre)).max() < 0.52


@given(UPRIGHT_GRIDS, ORIENTATIONS, st.tuples(*[st.integers(4, 7)] * 3))
def test_the_order_of_storage_changes_neither_crop_nor_label(grid, orientation, half_steps):
    scan, centre = noise_on(grid), grid.to_point_mm(np.array(half_steps) / 2)
    first, second = (crop(each, centre, size=12) for each in (scan, stored_as(scan, orientation)))
    assert first.grid.matches(second.grid)
    on_the_border = np.abs(grid.to_index_xyz(points_of(first.grid)) % 1 - 0.5).min(axis=-1) < 1e-6
    assert np.abs(first.voxels_zyx - second.voxels_zyx)[~on_the_border].max(initial=0) <= 1
    mask = Volume(scan.voxels_zyx > -300, grid)
    labels = [resample_mask(each, first.grid).voxels_zyx for each in (mask, stored_as(mask, orientation))]
    assert np.array_equal(*labels)


def test_at_the_scans_own_spacing_a_crop_is_a_copy():
    scan = noise_on(Grid((20, 21, 22), (0.7,) * 3, (3.3, -9.1, 0.2)))
    cube = crop(scan, scan.grid.to_point_mm([9.3, 10.8, 12.4]), size=8, spacing_mm=0.7)
    assert np.array_equal(cube.voxels_zyx, scan.voxels_zyx[8:16, 7:15, 5:13])


def test_a_crop_far_from_the_scan_is_air():
    assert np.all(crop(noise_on(Grid((4, 4, 4), (1, 1, 1))), (500, 0, 0), size=8).voxels_zyx == AIR_HU)


@pytest.mark.parametrize("slices", [1, 2, 3])
def test_a_mask_on_two_millimetre_slices_keeps_its_height(slices):
    mask = Volume(np.ones((slices, 5, 5), bool), Grid((5, 5, slices), (1, 1, 2), (0, 0, -317.3)))
    label = resample_mask(mask, crop_grid(mask.grid, (2, 2, -317.3), size=16))
    assert label.voxels_zyx[:, 8, 8].sum() == 2 * slices


def test_a_crop_goes_back_to_where_it_came_from():
    grid = Grid((40, 40, 20), (0.8, 0.8, 2.0), (50, 60, -70), (-1, 0, 0, 0, -1, 0, 0, 0, 1))
    centre = grid.to_point_mm([12, 25, 9])
    ball_zyx = np.linalg.norm(points_of(grid) - centre, axis=-1) < 6
    cube = resample(Volume(ball_zyx, grid), crop_grid(grid, centre, size=24, spacing_mm=0.8))
    box = grid.box_around(cube.grid)
    back_zyx = np.zeros_like(ball_zyx)
    back_zyx[box] = resample(cube, grid.part(box)).voxels_zyx >= 0.5
    assert np.array_equal(back_zyx, ball_zyx)


@given(UPRIGHT_GRIDS, ORIENTATIONS, ORIENTATIONS)
def test_a_flipped_turned_or_cropped_volume_is_rearranged_exactly(grid, own_orientation, other_orientation):
    scan = stored_as(noise_on(grid), own_orientation)
    box = (slice(1, 5), slice(2, 3), slice(0, 6))
    expected = np.zeros_like(scan.voxels_zyx)
    expected[box] = scan.voxels_zyx[box]
    assert np.array_equal(rearrange(stored_as(scan.read(box), other_orientation), scan.grid).voxels_zyx, expected)


@pytest.mark.parametrize(
    "change",
    [
        {"origin_xyz_mm": (0.4, 0, 0)},
        {"origin_xyz_mm": (3, 0, 0)},
        {"spacing_xyz_mm": (0.9, 1, 1)},
        {"spacing_xyz_mm": (0.4, 1, 1)},
        {"direction": (-1, 0, 0, 0, -1, 0, 0, 0, 1)},
    ],
)
def test_a_volume_on_another_lattice_is_not_rearranged(change):
    grid = Grid((10, 10, 10), (1, 1, 1))
    assert rearrange(noise_on(replace(grid, **change)), grid) is None
