from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataset_conversion.lidc_xml import Read, Reading
from dataset_conversion.outlines import on_planes, outlined_nodules
from dataset_conversion.phantom_xml import trace_outlines
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Grid, Volume, open_scan
from tests.conversion.helpers import square
from tests.imaging.dicom_files import write_series

GRID = Grid((40, 30, 6), (0.7, 0.7, 2.5))


def nodules_of(*contours_by_reader, grid=GRID, **options):
    reads = [Read(reader, "", tuple(contours)) for reader, *contours in contours_by_reader]
    return outlined_nodules(Reading("2.25.1", tuple(reads), "a.xml"), grid, **options)


def on_scan(nodule):
    mask_zyx = np.zeros(GRID.shape_zyx, bool)
    mask_zyx[nodule.box] = nodule.mask.voxels_zyx
    return mask_zyx


def test_a_mask_is_the_inside_without_the_outline_and_the_exclusions():
    (nodule,) = nodules_of((0, square(13, 7, 1, 5.0, is_exclusion=True), square(10, 4, 8, 5.0)))
    expected = np.zeros(GRID.shape_zyx, bool)
    expected[2, 4:12, 10:18] = True
    expected[2, 6:9, 12:15] = False
    assert np.array_equal(on_scan(nodule), expected)


@given(st.tuples(*[st.sampled_from([1, -1])] * 3), st.tuples(*[st.floats(-900, 900)] * 3), st.floats(0.45, 5))
def test_outlines_index_the_stored_pixels_whatever_the_geometry(signs, origin, slice_mm):
    grid = Grid(GRID.size_xyz, (0.6, 0.9, slice_mm), origin, tuple(np.diag(signs).ravel()))
    z, y, x = np.indices(GRID.shape_zyx)
    hollow_zyx = np.abs(np.sqrt((x - 25) ** 2 + (y - 12) ** 2 + 6 * (z - 2) ** 2) - 6) < 2.5
    (nodule,) = nodules_of((0, *trace_outlines(hollow_zyx, grid.whole, grid)), grid=grid)
    assert np.array_equal(on_scan(nodule), hollow_zyx)
    assert nodule.centre_xyz_mm[:2] == pytest.approx(grid.to_point_mm([25, 12, 2])[:2])


@pytest.mark.parametrize(("consensus", "side"), [(0.25, 8), (0.5, 7), (0.51, 6), (0.75, 6), (1, 5)])
def test_the_consensus_is_what_that_share_of_the_readers_marked(consensus, side):
    (nodule,) = nodules_of(*[(reader, square(5, 5, 5 + reader)) for reader in range(4)], consensus=consensus)
    assert on_scan(nodule).sum() == side**2


def test_a_reader_who_split_a_nodule_has_one_vote():
    parts = [(0, square(5, 5, 4)), (0, square(7, 5, 9))]
    (nodule,) = nodules_of(*parts, (1, square(5, 5, 2)), (2, square(5, 5, 2)))
    assert nodule.readers == 3
    assert on_scan(nodule).sum() == 4


def test_a_read_round_two_others_joins_them_and_a_distant_one_stays_apart():
    two = [(0, square(6, 6, 3)), (0, square(14, 14, 3))]
    assert len(nodules_of(*two)) == 2
    nodules = nodules_of(*two, (1, square(2, 2, 20)), (2, square(30, 5, 3)))
    assert sorted(nodule.readers for nodule in nodules) == [1, 2]


def test_the_slices_uid_outranks_the_z_position(tmp_path):
    write_series(Volume(np.zeros(GRID.shape_zyx, np.int16), GRID), tmp_path)
    by_uid, by_z = square(5, 5, 3, 999.0, uid="2.25.1.4"), square(5, 5, 3, 10.1, uid="other")
    reading = Reading("2.25.1", (Read(0, "", (by_uid, by_z)),))
    (nodule,) = outlined_nodules(on_planes(reading, open_scan(tmp_path)), GRID)
    assert on_scan(nodule).sum(axis=(1, 2)).tolist() == [0, 0, 0, 9, 9, 0]


@pytest.mark.parametrize(
    ("contour", "cause"),
    [
        (square(5, 5, 3, 15.0), "off the scan"),
        (square(5, 5, 3, -2.5), "off the scan"),
        (square(0, 5, 3), "off the scan"),
        (square(5, 28, 3), "off the scan"),
        (square(5, 5, 3, 3.7), "between two slices"),
    ],
)
def test_an_outline_that_does_not_fit_the_scan_is_refused(contour, cause):
    with pytest.raises(AlkunetError, match=rf"a\.xml.*{cause}"):
        nodules_of((0, contour))


def test_a_scan_stored_in_other_planes_is_refused():
    with pytest.raises(AlkunetError, match="axial"):
        nodules_of((0, square(5, 5, 3)), grid=replace(GRID, direction=(0, 0, 1, 1, 0, 0, 0, 1, 0)))
