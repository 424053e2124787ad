"""Everything that is measured on one nodule."""

from dataclasses import dataclass

import numpy as np

from nnunetv2_alkunet.imaging import Volume
from nnunetv2_alkunet.nodules.diameters import diameters_mm

SOLID_FROM_HU = -300


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """The fields are the columns of `nodules.csv`. The volume's bounds come from the model that outlined it."""

    volume_mm3: float
    volume_low_mm3: float | None = None
    volume_high_mm3: float | None = None
    long_axis_mm: float
    short_axis_mm: float
    mean_diameter_mm: float
    longest_3d_mm: float
    mean_hu: float
    solid_percent: float
    centre_x_mm: float
    centre_y_mm: float
    centre_z_mm: float

    @classmethod
    def of(cls, mask: Volume, image: Volume) -> "Measurements":
        """Of the non-zero voxels of `mask`, which has some, in a CT on the same grid."""
        inside_zyx = mask.voxels_zyx != 0
        hu = image.voxels_zyx[inside_zyx]
        long_mm, short_mm, longest_mm = diameters_mm(Volume(inside_zyx, mask.grid))
        x_mm, y_mm, z_mm = mask.grid.to_point_mm(np.argwhere(inside_zyx).mean(0)[::-1]).tolist()
        return cls(
            volume_mm3=len(hu) * mask.grid.voxel_mm3,
            long_axis_mm=long_mm,
            short_axis_mm=short_mm,
            mean_diameter_mm=(long_mm + short_mm) / 2,
            longest_3d_mm=longest_mm,
            mean_hu=float(hu.mean(dtype=float)),
            solid_percent=100 * float(np.mean(hu >= SOLID_FROM_HU)),
            centre_x_mm=x_mm,
            centre_y_mm=y_mm,
            centre_z_mm=z_mm,
        )
