"""A nodule's type, calcium and place, in phantoms."""

import numpy as np
import pytest
import SimpleITK as sitk

from nnunetv2_alkunet import measure
from nnunetv2_alkunet.imaging import Volume
from tests.imaging import chest
from tests.segmenting.scenes import GRID, LUNG_HU, SECOND, ball, ball_mm3


def figures(radius_mm, hu, core_mm=0):
    whole, core = (np.clip(0.5 - ball(GRID, SECOND, each) / 1.5, 0, 1) for each in (radius_mm, core_mm))
    scan = Volume(LUNG_HU + (hu - LUNG_HU) * whole + (40 - hu) * core * bool(core_mm), GRID)
    return measure(scan, Volume(whole > 0.5, GRID))[0].measurements


@pytest.mark.parametrize(
    ("radius_mm", "hu", "core_mm", "kind", "calcified"),
    [
        (2.5, 40, 0, "solid", False),
        (10, 40, 0, "solid", False),
        (4, 900, 0, "solid", True),
        (4, -650, 0, "non-solid", False),
        (10, -550, 0, "non-solid", False),
        (8, -600, 3, "part-solid", False),
        (10, -600, 5, "part-solid", False),
    ],
)
def test_type_and_calcium(radius_mm, hu, core_mm, kind, calcified):
    found = figures(radius_mm, hu, core_mm)
    assert (found.type, found.calcified) == (kind, calcified)
    solid_mm = {"solid": radius_mm, "part-solid": core_mm, "non-solid": 0}[kind]
    assert found.solid_mean_mm == pytest.approx(2 * solid_mm, abs=0.7)
    assert found.solid_volume_mm3 == pytest.approx(ball_mm3(solid_mm), rel=0.15)


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "ASL"])
@pytest.mark.parametrize(("x_mm", "side", "pleura_mm"), [(-112, "right", 0), (-95, "right", 16), (68, "left", None)])
def test_side_and_distance_from_the_pleura(orientation, x_mm, side, pleura_mm):
    mask = Volume(ball(chest.GRID, (x_mm, 0, 10 if x_mm < 0 else -50), 5) < 0, chest.GRID)
    (nodule,) = measure(sitk.DICOMOrient(chest.chest().scan.to_image(), orientation), mask)
    assert nodule.side == side
    assert nodule.pleura_mm == pytest.approx(pleura_mm, abs=3) if pleura_mm is not None else nodule.pleura_mm > 20


def test_a_crop_tells_no_side_and_shows_no_pleura():
    mask = Volume(ball(GRID, SECOND, 5) < 0, GRID)
    (nodule,) = measure(Volume(np.where(mask.voxels_zyx, 40, LUNG_HU), GRID), mask)
    assert (nodule.side, nodule.pleura_mm) == (None, None)
