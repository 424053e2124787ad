"""A map of the lungs from the front and from the feet, with the place of each finding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnunetv2_alkunet.imaging import Grid, Volume, resample
from nnunetv2_alkunet.imaging.pictures import shadow_picture
from nnunetv2_alkunet.report.page import data_uri

_STEP_MM, _MARGIN_MM = 2.5, 15.0
# For each view: the patient's axes (x, y, z) that run to the right and down, and the letters on its four sides.
_VIEWS = {"From the front": ((0, 2), "RLSI"), "From the feet": ((0, 1), "RLAP")}


def lung_map(lungs: Volume, places: Mapping[str, tuple[np.ndarray, float]]) -> list[dict[str, Any]]:
    """`places` are points and diameters by their labels. Each view gives them as percentages of its picture."""
    points_mm = lungs.marked_points_mm()
    points_mm = np.vstack([points_mm, *(point for point, _ in places.values())])
    low_mm = points_mm.min(0) - _MARGIN_MM
    size_xyz = np.ceil((np.ptp(points_mm, axis=0) + 2 * _MARGIN_MM) / _STEP_MM).astype(int)
    grid = Grid(tuple(size_xyz.tolist()), (_STEP_MM,) * 3, tuple(low_mm + _STEP_MM / 2))
    lungs_xyz, extent_mm = resample(lungs, grid).voxels_zyx.T[:, :, ::-1], size_xyz * _STEP_MM
    views = []
    for title, ((right, down), letters) in _VIEWS.items():
        marks = []
        for label, (point_mm, diameter_mm) in places.items():
            percent = 100 * np.abs((0, 0, 1) - (point_mm - low_mm) / extent_mm).round(4)
            size = round(100 * diameter_mm / extent_mm[right], 2)
            marks.append({"label": label, "left": percent[right], "top": percent[down], "size": size})
        picture = data_uri(shadow_picture(lungs_xyz.sum(3 - right - down).T), "image/png")
        views.append({"title": title, "letters": letters, "picture": picture, "marks": marks})
    return views
