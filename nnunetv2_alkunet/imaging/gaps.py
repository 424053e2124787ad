"""Whether slices are missing so near a nodule that it cannot be measured."""

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.geometry import Scan

HALF_VIEW_MM, MARGIN_MM = 16.0, 5.0


class GapError(AlkunetError):
    """Its message names no file, so it may go into a table."""


def require_no_gap(scan: Scan, points_xyz_mm: ArrayLike) -> None:
    """For a click, or a nodule's corners. Its view reaches `HALF_VIEW_MM` from its middle and `MARGIN_MM` beyond it."""
    for gap in getattr(scan, "gaps", ()):
        points = np.atleast_2d(points_xyz_mm)
        if gap.is_near(points.mean(0), HALF_VIEW_MM) or gap.is_near(points, MARGIN_MM):
            place = ", ".join(f"{mm:.1f}" for mm in points.mean(0))
            raise GapError(
                f"the scan has missing slices, {gap.high_mm - gap.low_mm:.3g} mm of them, within the view of "
                f"({place}), so nothing can be measured there. Download the series again."
            )
