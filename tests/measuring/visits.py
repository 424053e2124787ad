"""A phantom lung with vessels, scanned again and again."""

import numpy as np

from nnunetv2_alkunet.imaging import Grid, Volume
from tests.segmenting.scenes import BALL_HU, LUNG_HU

GRID = Grid((88, 88, 60), (1.0, 1.0, 1.5))
A, B, C = (28.0, 30.0, 30.0), (60.0, 56.0, 58.0), (58.0, 28.0, 40.0)


def visit(radii_mm, shift_mm=(0, 0, 0), *, patient=0, grid=GRID, breath=0.0):
    """Balls at the points that `radii_mm` names. The vessels are too faint for the tests' model to outline."""
    points = grid.to_point_mm(np.indices(grid.size_xyz).T) - shift_mm
    points[..., 2] += breath * 14 * np.sin(points[..., 2] / 14)
    rng = np.random.default_rng(patient)
    waves = sum(np.sin(points @ rng.normal(0, 0.3, 3) + rng.uniform(0, 7)) for _ in range(12))
    hu = LUNG_HU + 110 * (waves - 2).clip(0, 2.5)
    for centre, radius_mm in radii_mm.items():
        share = np.clip(0.5 - (np.linalg.norm(points - centre, axis=-1) - radius_mm) / 2, 0, 1)
        hu += share * (BALL_HU - hu)
    return Volume((hu + np.random.default_rng(len(radii_mm)).normal(0, 15, hu.shape)).astype(np.int16), grid)
