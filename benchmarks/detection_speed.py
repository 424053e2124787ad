"""The time and memory of `segment` with no points, beside MONAI's RetinaNet.

    python benchmarks/detection_speed.py DATA [--only command|sizes] [--repeats 5]

DATA holds `lidc/LIDC-IDRI-0003.tar.xz` and `luna16/annotations.csv`. Sizes need Linux and 2 GB of temporary disk.
"""

import argparse
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from segmenting_speed import SLICES, RealScan, command, medians, write_tall_series

from nnunetv2_alkunet import Segmenter
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import Volume, crop, write_volume

RETINANET_SPACING_XYZ_MM = (0.703125, 0.703125, 1.25)


def retinanet_window(side: int) -> tuple[Callable[[], object], int]:
    """The network of MONAI's bundle `lung_nodule_ct_detection` on one window, and the window's voxels.

    Weights do not change its time.
    """
    import torch
    from monai.apps.detection.networks.retinanet_network import RetinaNet, resnet_fpn_feature_extractor
    from monai.networks.nets import resnet50

    backbone = resnet50(spatial_dims=3, n_input_channels=1, conv1_t_stride=(2, 2, 1), conv1_t_size=(7, 7, 7))
    network = RetinaNet(3, 1, 3, resnet_fpn_feature_extractor(backbone, 3, False, [1, 2]), (16, 16, 8)).eval()
    window = torch.rand(1, 1, side, side, side // 2)
    return torch.no_grad()(lambda: network(window)), window.numel()


def time_command(scan: RealScan, folder: Path, repeats: int, side: int) -> None:
    """RetinaNet's time is that of its network alone, on windows that do not overlap. Its bundle takes longer."""
    window, voxels = retinanet_window(side)
    segmenter, grid = Segmenter(), scan.ct.grid
    jobs = [lambda: command(folder / "download", [], folder / "out"), lambda: segmenter.find(scan.ct), window]
    ours_s, in_memory_s, window_s = medians(jobs, repeats)
    windows = math.prod(grid.size_xyz) * grid.voxel_mm3 / math.prod(RETINANET_SPACING_XYZ_MM) / voxels
    print(f"The command on the DICOM folder: {ours_s:.1f} s. Segmenter.find in memory: {in_memory_s:.1f} s")
    print(f"RetinaNet: {windows:.0f} windows of {window_s:.1f} s, {windows * window_s / ours_s:.0f} times the command")


def inputs(scan: RealScan, folder: Path) -> Iterator[tuple[str, Path]]:
    ct, grid = scan.ct, scan.ct.grid
    write_volume(crop(ct, scan.points[1], size=48), folder / "cube.nii.gz")
    yield "A 48 mm cube", folder / "cube.nii.gz"
    yield "The scan, 140 slices", folder / "download"
    depth, (*pixel_mm, slice_mm) = grid.size_xyz[2], grid.spacing_xyz_mm
    for title, steps in (("The same lungs in 1,000 slices", SLICES / depth), ("1,000 slices, 720 below the lungs", 2)):
        tall_grid = replace(grid, size_xyz=(*grid.size_xyz[:2], SLICES), spacing_xyz_mm=(*pixel_mm, slice_mm / steps))
        planes = (depth - (np.arange(SLICES, 0, -1) - 0.5) / steps).astype(int).clip(0)
        tall = Volume(ct.voxels_zyx[planes], tall_grid)
        write_tall_series(scan, tall, folder / "tall")
        yield f"{title}, DICOM", folder / "tall"
        shutil.rmtree(folder / "tall")
        write_volume(tall, folder / "tall.nii.gz")
        yield f"{title}, .nii.gz", folder / "tall.nii.gz"
    for number in range(10):
        write_volume(ct, folder / f"ten/{number}.nii.gz")
    yield "Ten copies of the scan, .nii.gz", folder / "ten"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=("command", "sizes"))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--window", type=int, default=128, help="the side of RetinaNet's")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scan = RealScan(arguments.data, folder / "download")
        if arguments.only != "sizes":
            time_command(scan, folder, arguments.repeats, arguments.window)
        for title, path in inputs(scan, folder) if arguments.only != "command" else ():
            shutil.rmtree(folder / "out", ignore_errors=True)
            start = time.perf_counter()
            peak_mb, seconds = command(path, [], folder / "out"), time.perf_counter() - start
            nodules = sum(bool(row["nodule"]) for row in read_table(folder / "out/nodules.csv", ["nodule"]))
            print(f"| {title} | {nodules} | {seconds:.1f} s | {peak_mb:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
