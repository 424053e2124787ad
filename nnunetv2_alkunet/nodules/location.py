"""Where a nodule lies: its side, and its distance from the pleura."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import clear_border

from nnunetv2_alkunet.imaging import AIR_HU, Grid, Scan, Volume, resample
from nnunetv2_alkunet.imaging.cropping import ct_on
from nnunetv2_alkunet.imaging.lungs import FoundLungs

PIXEL_MM, WIDEST_MM, NARROWEST_CHEST_MM = 4.0, 512, 200
AIR_BELOW_HU, FEWEST_LUNG_PIXELS, OFF_MIDLINE_MM = -500, 30, 20
REACHES_MM, UNSURE_MM = (24, 64), 6
PLEURA_MM = 1.5  # the lungs' mask reaches about so far beyond it


def side_of(scan: Scan, centre_xyz_mm: np.ndarray) -> str | None:
    """The patient's `left` or `right`; None if the scan shows too little of the chest to tell."""
    count, middle_xyz_mm = round(WIDEST_MM / PIXEL_MM), scan.grid.corners_mm().mean(0)
    plane = Grid((count, count, 1), (PIXEL_MM,) * 3, (*(middle_xyz_mm[:2] - WIDEST_MM / 2), centre_xyz_mm[2]))
    is_air = ct_on(plane, scan).voxels_zyx[0] < AIR_BELOW_HU
    pieces, _ = ndimage.label(clear_border(is_air))
    body_x = np.nonzero(ndimage.binary_opening(~is_air | (pieces > 0), iterations=3))[1]
    if not len(body_x) or np.ptp(body_x) * PIXEL_MM < NARROWEST_CHEST_MM:
        return None
    x, y, _ = plane.to_index_xyz(centre_xyz_mm)
    # A lung can reach across the midline, so the side is that of the nearest lung, unless the two are joined.
    lung_yx = np.argwhere((pieces > 0) & (np.bincount(pieces.ravel()) >= FEWEST_LUNG_PIXELS)[pieces])
    if len(lung_yx):
        nearest = pieces[tuple(lung_yx[np.linalg.norm(lung_yx - (y, x), axis=1).argmin()])]
        lung_x = np.nonzero(pieces == nearest)[1].mean()
        x = lung_x if abs(lung_x - body_x.mean()) * PIXEL_MM > OFF_MIDLINE_MM else x
    return "left" if x > body_x.mean() else "right"


def pleura_mm(scan: Scan, mask: Volume) -> float | None:
    """From the nodule's surface to the lung's, not counting fissures. None if the scan does not show that."""
    points_xyz_mm = mask.marked_points_mm()
    radius_mm = np.ptp(points_xyz_mm, axis=0).max() / 2
    for reach_mm in REACHES_MM:
        box = scan.grid.box_around(Grid.around(points_xyz_mm.mean(0), radius_mm + reach_mm))
        assert box
        lungs = FoundLungs(block := scan.read(box)).coarse
        if not lungs.voxels_zyx.any():
            return None
        # The pleura has tissue beyond it. Air that the mask leaves out, as at the block's edge, is none.
        inside_zyx = lungs.voxels_zyx | (resample(block, lungs.grid, fill=AIR_HU).voxels_zyx < AIR_BELOW_HU)
        spacing_zyx_mm = lungs.grid.spacing_xyz_mm[::-1]
        if not inside_zyx.all():
            depth_mm = ndimage.distance_transform_edt(inside_zyx, spacing_zyx_mm) - max(spacing_zyx_mm) / 2
            index_zyx = lungs.grid.to_index_xyz(points_xyz_mm)[:, ::-1].T
            nearest_mm = float(ndimage.map_coordinates(depth_mm, index_zyx, order=1, mode="nearest").min())
            if nearest_mm <= reach_mm - UNSURE_MM:
                return max(nearest_mm - PLEURA_MM, 0.0)
    return None
