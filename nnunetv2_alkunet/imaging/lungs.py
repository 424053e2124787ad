"""Lung masks: found in a CT or read from a file, and blanking all else."""

from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.cropping import resample_mask
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Scan, Volume
from nnunetv2_alkunet.imaging.hounsfield import AIR_HU
from nnunetv2_alkunet.imaging.masks import read_mask
from nnunetv2_alkunet.imaging.reading import Image, open_scan

_LUNA16_LUNGS, _LUNA16_TRACHEA, _MOST_TRACHEA_ML = (3, 4), 5, 250
_DENSEST_HU = 200  # so that bone and contrast do not outweigh the lung beside them
_LEAST_SHARE = 0.35  # under a half, so that the mask takes in the pleura
_DENT_MARGIN_VOXELS = 3
_VOXELS_AT_ONCE = 2**22
_MOST_M3, _LONGEST_MM, _LEAST_SIDE_MM = 1.5, 3000, 2


def find_lungs(scan: Image) -> Volume:
    """A boolean mask of the lungs on the grid of a CT in HU, which may be anything that `open_scan` takes.

    It holds the lungs' vessels, and the nodules and masses on their pleura, but not the trachea. The scan may show
    any part of a chest. Where it shows no lung, the mask is empty.

    >>> lungs = find_lungs("ct.nii.gz")
    >>> lungs.grid.size_xyz, lungs.voxels_zyx[13, 25, 25].item()
    ((90, 80, 40), True)
    """
    lungs = FoundLungs(open_scan(scan))
    return lungs.read(lungs.grid.whole)


def lungs_to_keep(scan: Scan, source: str | Path = "the scan") -> Scan | None:
    """The mask to `blank` a scan with; None if it is masked already, since a second mask would cut into the first."""
    lungs = FoundLungs(scan)
    if lungs.is_masked:
        return None
    if lungs.is_empty:
        raise AlkunetError(f"{source} shows no lung, so a lung mask would blank all of it. Use a CT of the chest.")
    return lungs


def blank(image: Volume, lungs: Scan) -> np.ndarray:
    """Set all but the lungs to air, in place, in a scan or a crop of it. Returns where the lungs are in the image."""
    if image.grid.matches(lungs.grid):
        lungs_zyx = lungs.read(lungs.grid.whole).voxels_zyx
    elif box := lungs.grid.box_around(image.grid):
        lungs_zyx = resample_mask(lungs.read(box), image.grid).voxels_zyx
    else:
        lungs_zyx = np.zeros(image.grid.shape_zyx, bool)
    image.voxels_zyx[~lungs_zyx] = AIR_HU
    return lungs_zyx


def read_lungs(file: Path, grid: Grid) -> Volume:
    """Any value above 0 is lung, except in LUNA-16's coding, where 3 and 4 are and 5 is the trachea.

    In some of LUNA-16's masks the trachea's value has run into a lung. Then it is kept.
    """
    values_zyx = read_mask(file, grid)
    lungs_zyx = values_zyx > 0
    if not lungs_zyx.any():
        raise AlkunetError(f"{file} is an empty lung mask, and would blank the whole scan. Replace it.")
    values = values_zyx[lungs_zyx]
    is_luna16 = values.min() in _LUNA16_LUNGS and values.max() == _LUNA16_TRACHEA
    if is_luna16 and np.count_nonzero(values == _LUNA16_TRACHEA) * grid.voxel_mm3 < 1000 * _MOST_TRACHEA_ML:
        lungs_zyx &= values_zyx != _LUNA16_TRACHEA
    return Volume(lungs_zyx, grid)


class FoundLungs:
    """The mask of `find_lungs` as a `Scan`. It is kept in coarse voxels, and interpolated where it is read.

    Attributes:
        is_empty: the scan shows no lung.
        is_masked: outside the lungs, the scan is blank but for a remnant that is too small to be a body.
    """

    def __init__(self, scan: Scan) -> None:
        from nnunetv2_alkunet.imaging import lung_air, lung_dents  # SciPy takes a while to import

        self.grid = scan.grid
        order, upward = anatomical_order(self.grid)
        extent_mm = np.multiply(self.grid.size_xyz, self.grid.spacing_xyz_mm)[::-1]
        require_patient_size(self.grid)
        fine, coarse = (np.ceil(extent_mm / each.STEP_MM - 0.01).clip(1).astype(int) for each in (lung_air, lung_dents))
        hu = np.ascontiguousarray(_shrunk(scan, fine).transpose(order)[::upward])
        is_blank = lung_air.blank_in(hu)
        aerated = lung_air.aerated_lung(hu, is_blank)
        depth = lung_dents.depth_in_filled(_resized(aerated.astype(np.float32), coarse[order]) > 0.45)
        filled = (_resized(depth, hu.shape) + 0.5).clip(0, 1)
        # A ball cannot reach a nodule's base, where the pleura curves away beneath it.
        dents = (filled > 0.5) & ~lung_air.grown(aerated)
        for _ in range(_DENT_MARGIN_VOXELS):
            dents = lung_air.grown(dents)
        share = np.maximum(filled, aerated | dents)
        self._share_zyx = np.ascontiguousarray(share[::upward].transpose(np.argsort(order)))
        is_lung = share > _LEAST_SHARE
        self.is_empty = not is_lung.any()
        rest = np.count_nonzero(~is_lung & ~is_blank)
        self.is_masked = rest < min(np.count_nonzero(is_blank), np.count_nonzero(is_lung) / 2)

    @property
    def coarse(self) -> Volume:
        """The boolean mask in its own voxels."""
        steps_xyz = np.divide(self.grid.size_xyz, self._share_zyx.shape[::-1])
        spacing_mm, origin_mm = steps_xyz * self.grid.spacing_xyz_mm, self.grid.to_point_mm((steps_xyz - 1) / 2)
        grid = Grid(self._share_zyx.shape[::-1], tuple(spacing_mm), tuple(origin_mm), self.grid.direction)
        return Volume(self._share_zyx > _LEAST_SHARE, grid)

    def read(self, box: Box) -> Volume:
        part, shape = self.grid.part(box), self._share_zyx.shape
        along_z, along_y, along_x = (_weights(shape[axis], self.grid.shape_zyx[axis])[box[axis]] for axis in range(3))
        mask_zyx, rows = np.zeros(part.shape_zyx, bool), self._share_zyx.reshape(shape[0], -1)
        for z in range(len(mask_zyx)):
            if (plane := (along_z[[z]] @ rows).reshape(shape[1:])).any():
                mask_zyx[z] = along_y @ (along_x @ plane.T).T > _LEAST_SHARE
        return Volume(mask_zyx, part)


def require_patient_size(grid: Grid) -> None:
    extent_mm = np.multiply(grid.size_xyz, grid.spacing_xyz_mm)
    if np.prod(extent_mm.clip(_LEAST_SIDE_MM)) > _MOST_M3 * 1e9 or extent_mm.max() > _LONGEST_MM:
        raise AlkunetError(f"a scan of {grid} is too large to be of a patient. Check its spacing, or crop it.")


def anatomical_order(grid: Grid) -> tuple[list[int], int]:
    """The axes of an array on the grid that lie nearest the patient's z, y and x, and the step towards the head."""
    to_left, _, to_head = np.reshape(grid.direction, (3, 3))[:, ::-1]
    along = int(np.abs(to_head).argmax())
    return [along, *sorted({0, 1, 2} - {along}, key=lambda axis: abs(to_left[axis]))], 1 if to_head[along] > 0 else -1


def _shrunk(scan: Scan, shape_zyx: Any) -> np.ndarray:
    """Mean HU in other voxels. The scan is read a few slices at a time."""
    depth, height, width = scan.grid.shape_zyx
    along_y, along_x = _weights(height, shape_zyx[1]), _weights(width, shape_zyx[2])
    planes, count = np.empty((depth, *shape_zyx[1:]), np.float32), _VOXELS_AT_ONCE // (height * width) + 1
    for first in range(0, depth, count):
        block = scan.read((slice(first, min(first + count, depth)), *scan.grid.whole[1:]))
        for z, plane in enumerate(block.voxels_zyx, first):
            planes[z] = (along_x @ (along_y @ plane.astype(np.float32).clip(AIR_HU, _DENSEST_HU)).T).T
    return _resized(planes, shape_zyx)


def _resized(values: np.ndarray, shape: Any) -> np.ndarray:
    for axis, size in enumerate(shape):
        if size != values.shape[axis]:
            rows = np.moveaxis(values, axis, 0)
            resized = _weights(len(rows), size) @ rows.reshape(len(rows), -1)
            values = np.moveaxis(resized.reshape(size, *rows.shape[1:]), 0, axis)
    return np.ascontiguousarray(values)


def _weights(old: int, new: int) -> Any:
    """The sparse matrix from `old` voxels to `new` over the same length: it averages, or interpolates linearly."""
    from scipy import sparse

    apart = np.abs((np.arange(new)[:, None] + 0.5) * old / new - (np.arange(old) + 0.5))
    overlap = np.clip((1 + max(old / new, 1)) / 2 - apart, 0, 1)
    return sparse.csr_array((overlap / overlap.sum(1, keepdims=True)).astype(np.float32))
