"""The one reader of scans and masks; geometry, cropping and putting back. Imports no torch.

Points are LPS millimetres in (x, y, z) order, as in DICOM, ITK and LUNA-16. Arrays are (z, y, x).
"""

from nnunetv2_alkunet.imaging.cropping import crop, crop_grid, rearrange, resample, resample_mask
from nnunetv2_alkunet.imaging.dicom import DicomSeries, find_ct_series, holds_dicom
from nnunetv2_alkunet.imaging.gaps import GapError, require_no_gap
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Scan, Volume, nested
from nnunetv2_alkunet.imaging.hounsfield import AIR_HU, require_hounsfield
from nnunetv2_alkunet.imaging.lungs import find_lungs
from nnunetv2_alkunet.imaging.reading import (
    image_name,
    open_scan,
    read_as_stored,
    read_volume,
    slice_number,
    slice_thickness_mm,
)
from nnunetv2_alkunet.imaging.writing import write_volume, written_image

# The others serve the package itself.
__all__ = ["Grid", "Volume", "crop", "find_lungs", "open_scan", "read_volume", "write_volume"]
