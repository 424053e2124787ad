"""Measurements of shapes whose size is known."""

from dataclasses import asdict

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nnunetv2_alkunet.imaging import Grid, Volume
from nnunetv2_alkunet.nodules.diameters import largest_calipers
from nnunetv2_alkunet.nodules.measurements import Measurements

CENTRE_MM = (15.1, 14.8, 15.3)


def ellipsoid(radii_mm, turn, spacing_xyz_mm=(0.7, 0.7, 1.25)):
    grid = Grid(tuple(int(31 / step) + 1 for step in spacing_xyz_mm), spacing_xyz_mm)
    offsets_mm = grid.to_point_mm(np.indices(grid.size_xyz).T) - CENTRE_MM
    return Volume(np.linalg.norm(offsets_mm @ turn.as_matrix() / radii_mm, axis=-1) <= 1, grid)


def of(mask):
    return Measurements.of(mask, Volume(np.zeros(mask.grid.shape_zyx), mask.grid))


@given(st.floats(6, 14), st.floats(0.6, 1), st.floats(0, 180), st.sampled_from([0.7, 1.25, 2.5]))
def test_an_ellipsoid_has_its_axes_to_within_a_pixel(radius_mm, ratio, degrees, slice_mm):
    radii_mm = radius_mm * np.array([1, ratio, 0.9])
    figures = of(ellipsoid(radii_mm, Rotation.from_euler("z", degrees, degrees=True), (0.7, 0.7, slice_mm)))
    long_mm, short_mm, _ = 2 * radii_mm
    assert figures.volume_mm3 == pytest.approx(4 / 3 * np.pi * radii_mm.prod(), rel=0.04)
    assert (figures.long_axis_mm, figures.short_axis_mm) == pytest.approx((long_mm, short_mm), abs=0.7)
    assert figures.mean_diameter_mm == pytest.approx((long_mm + short_mm) / 2, abs=0.5)
    assert figures.longest_3d_mm == pytest.approx(long_mm, abs=max(0.7, slice_mm / 2))
    assert (figures.centre_x_mm, figures.centre_y_mm, figures.centre_z_mm) == pytest.approx(CENTRE_MM, abs=0.2)


def test_a_standing_ellipsoid_is_longer_in_3d_than_in_any_slice():
    figures = of(ellipsoid((5, 4, 13), Rotation.identity()))
    assert (figures.long_axis_mm, figures.short_axis_mm, figures.longest_3d_mm) == pytest.approx((10, 8, 26), abs=0.5)


@pytest.mark.parametrize(
    ("radii_mm", "plane"), [((2.5, 2, 6), "coronal"), ((2, 2.5, 6), "sagittal"), ((6, 2.5, 2), "axial")]
)
def test_the_plane_that_shows_it_largest_is_measured_too(radii_mm, plane):
    figures = of(ellipsoid(radii_mm, Rotation.identity(), (0.5, 0.5, 0.6)))
    assert (figures.plane, figures.plane_long_mm, figures.plane_short_mm) == pytest.approx((plane, 12, 5), abs=0.5)
    assert figures.plane_mean_mm >= figures.mean_diameter_mm


@given(st.floats(3, 10), st.sampled_from([0.7, 1.25, 2.5]))
def test_choosing_the_largest_of_three_planes_hardly_swells_a_ball(radius_mm, slice_mm):
    figures = of(ellipsoid((radius_mm,) * 3, Rotation.identity(), (0.7, 0.7, slice_mm)))
    assert figures.plane_mean_mm == pytest.approx(2 * radius_mm, abs=max(0.4, slice_mm / 3))


def test_the_calipers_cross_at_right_angles_in_one_slice():
    calipers = largest_calipers(ellipsoid((5, 8, 13), Rotation.from_euler("x", 30, degrees=True)))
    long_mm, short_mm = np.diff(calipers.ends_xyz_mm, axis=1)[:, 0]
    assert (calipers.plane, np.ptp(calipers.ends_xyz_mm[..., 0]), long_mm @ short_mm) == pytest.approx(
        ("sagittal", 0, 0)
    )
    assert np.linalg.norm([long_mm, short_mm], axis=1) == pytest.approx([calipers.long_mm, calipers.short_mm])


@pytest.mark.parametrize("orientation", ["RAI", "PLS", "SLP", "AIR"])
def test_axial_means_the_patients_axial_however_the_image_is_stored(orientation):
    mask = ellipsoid((5, 8, 13), Rotation.from_euler("xyz", (20, 10, 40), degrees=True))
    image = sitk.DICOMOrient(mask.to_image(), orientation)
    assert asdict(of(Volume(sitk.GetArrayFromImage(image), Grid.of(image)))) == pytest.approx(asdict(of(mask)))


@pytest.mark.parametrize("size_xyz", [(1, 1, 1), (9, 1, 1), (1, 1, 9), (5, 5, 1)])
def test_points_lines_and_sheets_have_a_size_too(size_xyz):
    figures = of(Volume(np.ones(size_xyz[::-1], bool), Grid(size_xyz, (1, 1, 2))))
    assert figures.volume_mm3 == 2 * np.prod(size_xyz)
    assert 0 < figures.short_axis_mm <= figures.long_axis_mm <= figures.longest_3d_mm


def test_a_solid_core_of_half_the_radius_is_an_eighth():
    whole, core = (ellipsoid((radius,) * 3, Rotation.identity()) for radius in (12, 6))
    figures = Measurements.of(whole, Volume(np.where(core.voxels_zyx, 40, -600).astype(np.int16), whole.grid))
    assert figures.solid_percent == pytest.approx(12.5, abs=0.3)
    assert figures.mean_hu == pytest.approx(-520, abs=2)
    assert figures.volume_low_mm3 is None
