"""The built-in model on LIDC-IDRI-0003, a whole CT that it was not trained on.

    python benchmarks/segmenting_scan.py DATA [--clicks 200]

DATA holds `lidc/LIDC-IDRI-0003.tar.xz` and `luna16/annotations.csv`.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from dataset_conversion.luna16 import nodule_at
from dataset_conversion.outlines import outlined_nodules
from dataset_conversion.readings import load_readings
from nnunetv2_alkunet.export.validation import overlap_with
from nnunetv2_alkunet.formats.luna_tables import read_places
from nnunetv2_alkunet.imaging import Grid, Volume, find_ct_series
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.nodules.outlining import outline_at

ORIENTATIONS = ("RAS", "LPI", "RAI", "PLS", "SLP", "AIR")
CLEAR_OF_NODULES_MM = 10


class RealScan:
    def __init__(self, data: Path, folder: Path) -> None:
        shutil.unpack_archive(data / "lidc/LIDC-IDRI-0003.tar.xz", folder)
        (self.series,), _ = find_ct_series(folder)
        self.ct = self.series.read(self.series.grid.whole)
        self.points = read_places(data / "luna16/annotations.csv")[self.series.uid]
        reading = load_readings(folder).get(self.series.uid)
        assert not isinstance(reading, str), reading
        self.nodules = outlined_nodules(reading, self.ct.grid)

    def consensus_at(self, point_xyz_mm: list[float]) -> np.ndarray:
        nodule, mask_zyx = nodule_at(point_xyz_mm, self.nodules), np.zeros(self.ct.grid.shape_zyx, bool)
        assert nodule
        mask_zyx[nodule.box] = nodule.mask.voxels_zyx
        return mask_zyx

    def stored_as(self, orientation: str) -> Volume:
        image = sitk.DICOMOrient(self.ct.to_image(), orientation)
        return Volume(sitk.GetArrayFromImage(image), Grid.of(image))

    def clicks_on_no_nodule(self, count: int) -> dict[str, np.ndarray]:
        """Drawn evenly from voxels chosen by their HU and their depth in the lungs, away from all outlined nodules."""
        hu, grid = self.ct.voxels_zyx[:, ::2, ::2], self.ct.grid
        spacing_zyx_mm = np.multiply(grid.spacing_xyz_mm[::-1], (1, 2, 2))
        parts, _ = ndimage.label(ndimage.binary_opening(hu < -500, np.ones((1, 3, 3))))
        sizes = np.bincount(parts.ravel())
        sizes[[0, *np.unique(parts[:, [0, -1]]), *np.unique(parts[:, :, [0, -1]])]] = 0  # tissue and the air outside
        lungs = ndimage.binary_closing(np.isin(parts, np.flatnonzero(sizes > sizes.max() / 4)), np.ones((1, 7, 7)))
        depth_mm, height_mm = (ndimage.distance_transform_edt(side, spacing_zyx_mm) for side in (lungs, ~lungs))
        from_middle = np.abs(np.arange(hu.shape[2]) - np.argwhere(lungs)[:, 2].mean()) * spacing_zyx_mm[2]
        lung_before, lung_after = lungs.cumsum(2) > 0, np.flip(np.flip(lungs, 2).cumsum(2), 2) > 0
        between = lung_before & lung_after
        places = {
            "Plain lung": (depth_mm > 0) & (hu < -700),
            "Vessels": (depth_mm > 5) & (hu > -300),
            "Chest wall": (height_mm > 0) & (height_mm < 10) & (hu > -300) & (from_middle > 90),
            "Between the lungs": between & (height_mm > 5) & (hu > -50) & (hu < 400),
        }
        marked_mm = np.vstack([n.mask.grid.to_point_mm(np.argwhere(n.marked_zyx)[:, ::-1]) for n in self.nodules])
        clicks, rng = {}, np.random.default_rng(0)
        for place, voxels_zyx in places.items():
            drawn_mm = grid.to_point_mm(rng.choice(np.argwhere(voxels_zyx), 2 * count)[:, ::-1] * (2, 2, 1))
            clear = [np.linalg.norm(marked_mm - point, axis=1).min() > CLEAR_OF_NODULES_MM for point in drawn_mm]
            clicks[place] = drawn_mm[clear][:count]
        return clicks


def print_nodules(model: ExportedModel, scan: RealScan) -> None:
    copies = [scan.stored_as(orientation) for orientation in ORIENTATIONS]
    print("| Consensus, mm³ | Measured, mm³ (interval) | DSC | Largest change when reoriented |\n|---:|---:|---:|---:|")
    scores = []
    for point in scan.points:
        outline, reference_zyx = outline_at(model, scan.ct, point), scan.consensus_at(point)
        assert outline, f"no nodule at {point}"
        figures = Nodule.of(scan.ct, outline, model.card.intervals).measurements
        counts = [each.mask.voxels_zyx.sum() if (each := outline_at(model, copy, point)) else 0 for copy in copies]
        scores.append(100 * overlap_with(outline, reference_zyx)["Dice"])
        print(
            f"| {reference_zyx.sum() * scan.ct.grid.voxel_mm3:.0f} | {figures.volume_mm3:.0f} "
            f"({figures.volume_low_mm3 or np.nan:.0f} to {figures.volume_high_mm3 or np.nan:.0f}) | {scores[-1]:.1f} "
            f"| {np.abs(counts / outline.mask.voxels_zyx.sum() - 1).max():.2%} |"
        )
    print(f"\nMean DSC: {np.mean(scores):.1f}\n")


def print_false_masks(model: ExportedModel, scan: RealScan, count: int) -> None:
    print("| Click on | Clicks | Return a mask |\n|---|---:|---:|")
    for place, clicks in scan.clicks_on_no_nodule(count).items():
        masks = sum(outline_at(model, scan.ct, click) is not None for click in clicks)
        print(f"| {place} | {len(clicks)} | {masks} ({masks / len(clicks):.1%}) |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clicks", type=int, default=200, help="for each kind of place")
    parser.add_argument("--model", type=Path, default=BUILT_IN)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, scan = ExportedModel(arguments.model), RealScan(arguments.data, Path(folder))
    print_nodules(model, scan)
    print_false_masks(model, scan, arguments.clicks)


if __name__ == "__main__":
    main()
