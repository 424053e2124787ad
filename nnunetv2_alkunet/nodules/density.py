"""A nodule's type, and whether it is calcified, as LIDC-IDRI's radiologists would rate them."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging import Scan, Volume, crop, resample_mask
from nnunetv2_alkunet.imaging.balls import ball_diameter

TYPES = NON_SOLID, PART_SOLID, SOLID = ("non-solid", "part-solid", "solid")
WEIGHTS = Path(__file__).with_name("density.json")
SURROUNDINGS_MM, MOST_VOXELS_ACROSS, LUNG_BELOW_HU = 5, 40, -600
HAZE_SHARES, CORE_SHARE, FEWEST_INNER, LEAST_HAZE = (0.08, 0.55), 0.8, 60, 0.4
USUAL_LUNG_HU, SOFT_TISSUE_HU, CALCIUM_HU = -850.0, 0.0, 200


def figures_of(scan: Scan, mask: Volume, slice_mm: float) -> dict[str, float]:
    """What the ratings are learnt from. They are taken in voxels of 1 mm, so that they mean the same in any scan.

    A small solid nodule is as faint as a large one of ground glass, and more so in thick slices. Its size tells.
    """
    points_xyz_mm = mask.marked_points_mm()
    extent_mm = np.ptp(points_xyz_mm, axis=0) + max(mask.grid.spacing_xyz_mm)
    step_mm = max(extent_mm.max() / MOST_VOXELS_ACROSS, 1)
    size = 2 * np.ceil(extent_mm / step_mm / 2 + SURROUNDINGS_MM).astype(int) + 1
    view = crop(scan, (points_xyz_mm.min(0) + points_xyz_mm.max(0)) / 2, size=size, spacing_mm=step_mm)
    hu_zyx, inside_zyx = view.voxels_zyx.astype(float), resample_mask(mask, view.grid).voxels_zyx
    if not inside_zyx.any():
        inside_zyx[view.grid.voxel_at(points_xyz_mm[0])] = True
    depth_zyx, away_zyx = (ndimage.distance_transform_edt(side) for side in (inside_zyx, ~inside_zyx))
    around_hu = hu_zyx[(away_zyx > 2) & (away_zyx <= SURROUNDINGS_MM)]
    lung_hu = np.median([USUAL_LUNG_HU, *around_hu[around_hu < LUNG_BELOW_HU]])
    # 0 is the lung beside it, and 1 is soft tissue.
    share_zyx = ((hu_zyx - lung_hu) / (SOFT_TISSUE_HU - lung_hu)).clip(0, 1.1)
    own, core = share_zyx[inside_zyx], share_zyx[depth_zyx >= depth_zyx.max() / 2 + 0.25]
    low, middle, high = np.percentile(own, [20, 50, 90])
    diameter_mm, own_hu = ball_diameter(len(points_xyz_mm) * mask.grid.voxel_mm3), hu_zyx[inside_zyx]
    inner = share_zyx[depth_zyx > 2]
    return {
        "haze": np.count_nonzero((inner > HAZE_SHARES[0]) & (inner < HAZE_SHARES[1])) / max(len(inner), FEWEST_INNER),
        "has_core": float(ndimage.binary_erosion(inside_zyx & (share_zyx > CORE_SHARE), np.ones((2, 3, 3))).any()),
        "constant": 1.0,
        "low": low,
        "middle": middle,
        "high": high,
        "core": core.mean(),
        "core_spread": core.std(),
        "rim": np.median(share_zyx[(away_zyx > 0) & (away_zyx < 1.5)]),
        "smallness": 5 / max(diameter_mm, 3),
        "blur": min(slice_mm / diameter_mm, 1.5),
        "peak": float(np.clip(own_hu.max(), -300, 1000)) / 1000,
        "calcium": float(np.sqrt(np.mean(own_hu >= CALCIUM_HU))),
    }


def score(figures: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    return sum(weight * figures[name] for name, weight in weights.items())


def rate(figures: Mapping[str, float], rules: Mapping[str, Mapping[str, float]] | None = None) -> tuple[str, bool]:
    """The type, and whether it is calcified. Each of the `rules` weighs the figures into a logit."""
    holds = {name: score(figures, weights) > 0 for name, weights in (rules or _built_in()).items()}
    kind = SOLID if holds["is_solid"] else PART_SOLID if holds["has_solid"] else NON_SOLID
    if figures["has_core"] and figures["haze"] >= LEAST_HAZE:
        kind = PART_SOLID  # by definition. The readers rated too few of these for it to be learnt
    return kind, bool(holds["is_calcified"]) and kind != NON_SOLID


@cache
def _built_in() -> dict[str, Any]:
    return json.loads(WEIGHTS.read_bytes())
