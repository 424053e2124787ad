"""The way from a CT to candidates, with the built-in networks."""

from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

from nnunetv2_alkunet.imaging import Grid, Volume, open_scan
from nnunetv2_alkunet.imaging.lung_box import MARGIN_MM, lung_box
from nnunetv2_alkunet.nodules.candidates import ALL_FLIPS, Candidates, first_look, second_look
from nnunetv2_alkunet.nodules.detector import Detector
from tests.imaging.chest import chest
from tests.segmenting.scenes import ball, scene

GRID = Grid((61, 54, 90), (1.0, 1.0, 1.0), (5.0, -20.0, 100.0))


@pytest.fixture(scope="module")
def detector():
    return Detector()


def places(*rows):
    table = np.array(rows, float)
    return Candidates(table[:, :3], table[:, 3], table[:, 4])


@pytest.mark.parametrize("cells_thick", [1, 5])
def test_slabs_of_any_thickness_give_the_same_candidates(detector, cells_thick):
    noise = np.random.default_rng(0).normal(0, 150, GRID.shape_zyx)
    ct = Volume(scene(ball(GRID, (30, 0, 140), 5), grid=GRID).voxels_zyx + noise.astype(np.int16), GRID)
    whole = first_look(detector.first_look, ct)
    tiled = first_look(detector.first_look, ct, tile_voxels=4 * cells_thick * 64 * 56)
    assert len(whole) > 1
    for name, values in vars(whole).items():
        np.testing.assert_allclose(getattr(tiled, name), values, atol=1e-3)


@pytest.mark.parametrize("radius_mm", [3, 6, 13])
def test_the_second_look_moves_to_the_centre_and_gives_the_size(detector, radius_mm):
    centre = np.array([36.3, 6.8, 144.4])
    ct = scene(ball(GRID, centre, radius_mm), grid=GRID)
    seen = second_look(detector.second_look, ct, places((*np.add(centre, (1.5, -1.5, 1)), 2 * radius_mm, 0)), ALL_FLIPS)
    assert np.linalg.norm(seen.centres_xyz_mm[0] - centre) < 1
    assert seen.diameters_mm[0] == pytest.approx(2 * radius_mm, rel=0.25)


def test_each_mirroring_is_undone_in_its_offset():
    def centroid(views):
        weights = views[:, 0] - views.min()
        sums = np.einsum("nzyx,azyx->na", weights, np.indices(weights.shape[1:]) - 15.5)
        return np.pad(sums / weights.sum((1, 2, 3))[:, None] / 4, [(0, 0), (1, 1)])

    ct = scene(ball(GRID, (36, 6, 144), 4), grid=GRID)
    for flip in ALL_FLIPS:
        seen = second_look(centroid, ct, places((39, 1, 146, 8, 0)), [flip])
        assert seen.centres_xyz_mm[0] == pytest.approx((36, 6, 144), abs=0.05)


def test_a_candidate_within_a_likelier_one_or_round_it_is_dropped():
    kept = places(
        (0, 0, 0, 30, 1), (10, 0, 0, 5, 0.5), (40, 0, 0, 4, 3), (48, 0, 0, 20, 2), (40, 5, 0, 4, 0)
    ).distinct()
    assert kept.logits.tolist() == [3, 1, 0]


def test_more_nodules_than_the_usual_number_of_looks_are_all_found(detector):
    grid = Grid((80, 80, 80), (1.0, 1.0, 1.0))
    offsets = np.indices(grid.shape_zyx) % 20 - 10
    ct = scene(np.linalg.norm(offsets, axis=0) - 3.5, grid=grid)
    found = detector.candidates(ct, Volume(np.ones((1, 1, 1), bool), Grid((1, 1, 1), (80.0,) * 3, (40.0,) * 3)))
    assert np.count_nonzero(found.logits > 0) == 4**3


def test_the_box_is_of_the_lungs_and_few_of_the_slices_beyond_are_read():
    scan, read = chest().scan, set()
    longer = Volume(
        scan.voxels_zyx[np.arange(-120, 100).clip(0)], scan.grid.part((slice(-120, 100), *scan.grid.whole[1:]))
    )
    counted = SimpleNamespace(grid=longer.grid, read=lambda box: read.update(range(220)[box[0]]) or longer.read(box))
    box, _ = lung_box(counted)
    assert box.grid.size_xyz == pytest.approx(np.add((232, 140, 210), 2 * MARGIN_MM), abs=8)
    assert read & set(range(110)) == set(range(0, 110, 3))
    assert lung_box(open_scan(sitk.DICOMOrient(longer.to_image(), "IRA")))[0].grid.matches(box.grid)
