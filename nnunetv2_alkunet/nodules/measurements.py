"""Everything that is measured on one nodule."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging import Box, Scan, Volume, slice_thickness_mm
from nnunetv2_alkunet.nodules.density import NON_SOLID, SOLID, figures_of, rate
from nnunetv2_alkunet.nodules.diameters import calipers_in, largest_calipers, longest_mm
from nnunetv2_alkunet.nodules.lung_rads import Size

SOLID_FROM_HU = -300


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """The fields are columns of `nodules.csv`. The volume's bounds come from the model that outlined it."""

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
    plane: str
    plane_long_mm: float
    plane_short_mm: float
    plane_mean_mm: float
    type: str
    solid_long_mm: float
    solid_mean_mm: float
    solid_volume_mm3: float
    calcified: bool

    @classmethod
    def of(cls, mask: Volume, scan: Scan, box: Box | None = None) -> "Measurements":
        """Of the non-zero voxels of `mask`, which has some. It lies on `box` of a CT, or on all of it."""
        box = box or scan.grid.whole
        mask, hu_zyx = Volume(mask.voxels_zyx != 0, mask.grid), scan.read(box).voxels_zyx
        hu, axial, largest = hu_zyx[mask.voxels_zyx], calipers_in(mask, "axial"), largest_calipers(mask)
        x_mm, y_mm, z_mm = mask.grid.to_point_mm(np.argwhere(mask.voxels_zyx).mean(0)[::-1]).tolist()
        kind, calcified = rate(figures_of(scan, mask, slice_thickness_mm(scan, box)))
        solid = _solid_part(mask, hu_zyx, kind)
        of_solid = largest if solid is mask else solid and largest_calipers(solid)
        return cls(
            volume_mm3=len(hu) * mask.grid.voxel_mm3,
            long_axis_mm=axial.long_mm,
            short_axis_mm=axial.short_mm,
            mean_diameter_mm=axial.mean_mm,
            longest_3d_mm=longest_mm(mask),
            mean_hu=float(hu.mean(dtype=float)),
            solid_percent=100 * float(np.mean(hu >= SOLID_FROM_HU)),
            centre_x_mm=x_mm,
            centre_y_mm=y_mm,
            centre_z_mm=z_mm,
            plane=largest.plane,
            plane_long_mm=largest.long_mm,
            plane_short_mm=largest.short_mm,
            plane_mean_mm=largest.mean_mm,
            type=kind,
            solid_long_mm=of_solid.long_mm if of_solid else 0.0,
            solid_mean_mm=of_solid.mean_mm if of_solid else 0.0,
            solid_volume_mm3=solid.marked_mm3() if solid else 0.0,
            calcified=calcified,
        )

    @property
    def centre_xyz_mm(self) -> np.ndarray:
        return np.array([self.centre_x_mm, self.centre_y_mm, self.centre_z_mm])

    @property
    def size(self) -> Size:
        return Size(self.type, self.plane_mean_mm, self.solid_mean_mm)


def _solid_part(mask: Volume, hu_zyx: np.ndarray, kind: str) -> Volume | None:
    """All of a solid nodule, none of a non-solid one, and else the largest piece of `SOLID_FROM_HU` or more."""
    if kind in (SOLID, NON_SOLID):
        return mask if kind == SOLID else None
    pieces_zyx, count = ndimage.label(mask.voxels_zyx & (hu_zyx >= SOLID_FROM_HU))
    return Volume(pieces_zyx == np.bincount(pieces_zyx.ravel())[1:].argmax() + 1, mask.grid) if count else None
