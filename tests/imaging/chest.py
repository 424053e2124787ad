"""A synthetic chest on a table, with all the air that is not lung."""

from functools import cache
from types import SimpleNamespace

import numpy as np

from nnunetv2_alkunet.imaging import Grid, Volume

GRID = Grid((128, 112, 100), (2.5, 2.5, 3.0), (-158.75, -138.75, -148.5))
NODULE_XYZ_MM, MASS_XYZ_MM = (-112.0, 0.0, 10.0), (104.0, 0.0, 10.0)


@cache
def chest():
    x, y, z = np.moveaxis(GRID.to_point_mm(np.indices(GRID.size_xyz).T), -1, 0)

    def within(centre_xyz_mm, *radii_mm):
        radii_mm = np.broadcast_to(radii_mm, 3)
        return sum(((a - b) / r) ** 2 for a, b, r in zip((x, y, z), centre_xyz_mm, radii_mm, strict=True)) < 1

    random = np.random.default_rng(0)
    lungs = within((-68, 0, 10), 48, 70, 105) | within((68, 0, 10), 48, 70, 105)
    parts = SimpleNamespace(
        lungs=lungs,
        nodule=lungs & within(NODULE_XYZ_MM, 8),
        mass=lungs & within(MASS_XYZ_MM, 28),
        trachea=(np.hypot(x, y) < 9) & (z > 40),
        bowel=within((55, 0, -122), 35, 35, 24),
        table=(np.abs(x) < 130) & (y > 100) & (y < 130),
    )
    hu = np.where(within((0, 0, 0), 140, 100, np.inf) & (z < 135), 30.0, -1000.0)  # the airway opens into the room
    hu[(np.abs(x) < 133) & (y > 97) & (y < 133)] = 200
    hu[parts.table] = -900
    hu[lungs] = np.where(random.random(lungs.sum()) < 0.02, -400, -860)
    hu[parts.trachea | parts.bowel | ((np.hypot(y, z - 45) < 5) & (np.abs(x) < 30))] = -1000
    hu[parts.nodule | parts.mass] = 30
    hu += random.normal(0, 15, hu.shape)
    hu[np.hypot(x, y) > 165] = -3024
    parts.scan = Volume(hu.round().astype(np.int16), GRID)
    parts.scan.voxels_zyx.flags.writeable = False
    return parts
