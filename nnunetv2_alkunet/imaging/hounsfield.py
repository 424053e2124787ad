"""Whether an image of lung is in Hounsfield units, judged by where the bulk of its values lies."""

import math
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.geometry import Scan

AIR_HU = -1024
PADDING_HU = -1500  # nothing real is this low: scanners put such values outside their field of view
_PLANES, _SIDE = 9, 128
_AERATED_HU, _LEAST_AERATED_SHARE = -650, 0.002


def require_hounsfield(scan: Scan, source: str | Path) -> None:
    """Refuse a chest image, or a crop of one, whose values were shifted, windowed or normalised."""
    rows, columns = (math.ceil(side / _SIDE) for side in scan.grid.shape_zyx[1:])

    def sample(z: int) -> np.ndarray:
        return scan.read((slice(z, z + 1), *scan.grid.whole[1:])).voxels_zyx[0, ::rows, ::columns].ravel()

    depth = scan.grid.size_xyz[2]
    if (middle := sample(depth // 2)).max() > _AERATED_HU and not _fault(middle):
        return  # one plane with lung and tissue in their places settles it
    if fault := _fault(np.concatenate([sample(z) for z in {round(z) for z in np.linspace(0, depth - 1, _PLANES)}])):
        raise AlkunetError(
            f"{source} is not in Hounsfield units: {fault}. Use the scan as the scanner gave it, with its rescaling "
            "applied once and with no window or normalisation."
        )


def _fault(sample: np.ndarray) -> str | None:
    """Padding, and what a lung mask has blanked, is one low value that tells nothing. Interpolation gives it a rim."""
    values, counts = np.unique(sample, return_counts=True)
    if (low := values < -1000).any() and counts[low].max() > 0.01 * len(sample):
        counts[counts[low].argmax()] = 0

    def count(low_hu: float, high_hu: float) -> int:
        return int(counts[(values >= low_hu) & (values <= high_hu)].sum())

    if count(-2000, -1250) > count(-150, math.inf):
        return "its lung lies near -1850 and its soft tissue near -1000, as when the intercept is applied twice"
    if count(800, 1250) > count(-990, -50):
        return "its soft tissue lies near +1000, as in stored values that lack their intercept"
    if count(-1250, _AERATED_HU) < _LEAST_AERATED_SHARE * counts.sum():
        return f"it has no lung or air (under {_AERATED_HU}), as after windowing or normalising"
    return None
