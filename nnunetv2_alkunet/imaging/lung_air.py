"""Which of the air in a CT is lung: not the room, the table, the large airways or the bowel.

Arrays are stacks of axial slices whose rows run across the patient, in voxels of about `STEP_MM`.
"""

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging.hounsfield import AIR_HU

STEP_MM = 2.0
_AERATED_HU = -450  # halfway between lung and soft tissue
_GAS_HU, _PADDING_HU, _EMPHYSEMA_HU, _LUNG_HU = -1000, -990, -980, -910
_VESSEL_HU, _LEAST_VESSEL_SHARE = 100, 0.002  # lungs have over twice that share, and a room a tenth
_TRUNK_CM2 = 200  # a field that shows more tissue than this in a slice also shows the walls round its lungs
_WIDEST_LUNG_MM = 200  # a mattress is wider
_ENOUGH_ML, _LEAST_SHARE_OF_FIELD, _LEAST_SHARE_OF_LUNG = 50, 0.002, 0.05
_AXIAL = (1, 2)
_IN_PLANE = ndimage.generate_binary_structure(3, 1) & np.array([False, True, False])[:, None, None]


def blank_in(hu: np.ndarray) -> np.ndarray:
    """Padding, and what a mask has blanked, with the voxels that it blurs into. Unlike real air, it has no noise."""
    is_flat = hu < _PADDING_HU
    for axis in _AXIAL:
        is_flat &= np.abs(hu - np.roll(hu, 1, axis)).clip(max=np.abs(hu - np.roll(hu, -1, axis))) < 0.01
    return grown(is_flat | (hu < AIR_HU + 0.5))


def aerated_lung(hu: np.ndarray, is_blank: np.ndarray) -> np.ndarray:
    """The lungs without their vessels and nodules."""
    air = (hu < _AERATED_HU) & ~is_blank
    field = _Field(hu, air, is_blank)
    # What reaches the edge of the field is judged apart, since the airway may join the lungs to the room.
    spaces, count = ndimage.label(~field.body & ~is_blank, _IN_PLANE)
    is_open = (np.bincount(spaces[field.at_edge], minlength=count + 1) > 0)[spaces] & (spaces > 0)
    air &= ~is_open | field.like_lung(is_open)
    # Cores are clear of their walls, so that their density is their own and a thin wall parts them.
    cores = ~grown(~air, _AXIAL)
    lung = field.like_lung(cores)
    if lung.any():
        least = max(_LEAST_SHARE_OF_FIELD * np.count_nonzero(~is_blank), _LEAST_SHARE_OF_LUNG * np.count_nonzero(lung))
        parts, _ = ndimage.label(lung & ~grown(field.like_gas(lung), (0,)))  # gas blurs into the next slice
        lung = (np.bincount(parts.ravel()) > min(least, _ENOUGH_ML * 1000 / STEP_MM**3))[parts] & (parts > 0)
    for _ in range(3):
        lung |= grown(lung) & air
    lung |= grown(lung) & (hu < _AERATED_HU) & (hu > _PADDING_HU)
    return lung


def grown(mask: np.ndarray, axes: tuple[int, ...] = (0, 1, 2)) -> np.ndarray:
    """With each voxel's neighbours along `axes`. SciPy's dilation is far slower."""
    result = mask.copy()
    for axis in axes:
        source, target = mask.swapaxes(0, axis), result.swapaxes(0, axis)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return result


class _Field:
    """What tells lung from other air: its density, its vessels, and the body round it."""

    def __init__(self, hu: np.ndarray, air: np.ndarray, is_blank: np.ndarray) -> None:
        self._hu, self._air, self._vessels = hu, air, _vessels(hu)
        self.body = grown(~grown(grown(air | is_blank, (1,)), (2,)), _AXIAL)  # without the table's thin shell
        self._shows_trunk = self.body.sum(_AXIAL).max() * STEP_MM**2 > 100 * _TRUNK_CM2
        beyond = is_blank.copy()
        beyond[:, [0, -1]] = beyond[:, :, [0, -1]] = True
        self.at_edge, self._at_body = (grown(grown(each, _AXIAL), _AXIAL) for each in (beyond, self.body))

    def like_lung(self, mask: np.ndarray) -> np.ndarray:
        """The connected parts that vessels cross, or that are as dense as healthy lung and lie within the body."""
        parts, count = ndimage.label(mask)
        medians_hu, has_vessels = self._describe(parts, count)
        edge, wall = (np.bincount(parts[each], minlength=count + 1) for each in (self.at_edge, self._at_body))
        widths_mm = STEP_MM * np.array([0, *(box[2].stop - box[2].start for box in ndimage.find_objects(parts))])
        is_within = (wall > 2 * edge) | (widths_mm < _WIDEST_LUNG_MM) & (not self._shows_trunk)
        return mask & (has_vessels & (medians_hu > _EMPHYSEMA_HU) | is_within & (medians_hu > _LUNG_HU))[parts]

    def like_gas(self, lung: np.ndarray) -> np.ndarray:
        """The pieces of a slice that have no vessels and are nearer to gas than to this lung: airway and bowel."""
        parts, count = ndimage.label(lung, _IN_PLANE)
        medians_hu, has_vessels = self._describe(parts, count)
        return (~has_vessels & (medians_hu < (np.median(self._hu[lung]) + _GAS_HU) / 2))[parts]

    def _describe(self, parts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """By each part's number: the median HU of its air, and whether it has vessels."""
        within = self._air & (parts > 0)
        numbers, span = parts[within].astype(np.int64), 2**16
        sizes = np.bincount(numbers, minlength=count + 1)
        # One sort orders the values within each part. The last key stands in for parts that have no air.
        keys = np.sort(np.append(numbers * span + self._hu[within].astype(np.int64) % span, (count + 1) * span))
        medians_hu = keys[np.cumsum(sizes) - (sizes + 1) // 2] % span - span
        return medians_hu, np.bincount(parts[self._vessels], minlength=count + 1) > _LEAST_VESSEL_SHARE * sizes


def _vessels(hu: np.ndarray) -> np.ndarray:
    """Voxels much denser than those 4 mm to either side, along each axis. A table is the same all along the patient."""
    padded, vessels, lowered = np.pad(hu, 2, "edge"), np.ones(hu.shape, bool), hu - _VESSEL_HU
    for axis in range(3):
        for side in (slice(4, None), slice(-4)):
            vessels &= lowered > padded[tuple(side if each == axis else slice(2, -2) for each in range(3))]
    return vessels
