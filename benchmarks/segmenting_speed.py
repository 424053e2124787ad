"""The time and memory of `segment`.

    python benchmarks/segmenting_speed.py DATA [--only nodule|command|memory] [--repeats 5]

DATA holds `lidc/LIDC-IDRI-0003.tar.xz` and `luna16/annotations.csv`. Memory needs Linux and 3 GB of temporary disk.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom

from nnunetv2_alkunet import Segmenter
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.formats.luna_tables import read_places
from nnunetv2_alkunet.imaging import Volume, crop, find_ct_series, write_volume
from nnunetv2_alkunet.nodules.model import BUILT_IN

SLICES, POINTS = 1000, 100
# The peak is read by the process itself, since `ru_maxrss` would count this one's memory at the fork.
COMMAND = """import atexit, pathlib, re
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1] if status.exists() else "nan"))
from nnunetv2_alkunet.cli.main import main
main()"""


class RealScan:
    """LIDC-IDRI-0003, unpacked into `folder`, with LUNA16's three points."""

    def __init__(self, data: Path, folder: Path) -> None:
        shutil.unpack_archive(data / "lidc/LIDC-IDRI-0003.tar.xz", folder)
        (self.series,), _ = find_ct_series(folder)
        self.ct = self.series.read(self.series.grid.whole)
        self.points = read_places(data / "luna16/annotations.csv")[self.series.uid]


def medians(jobs: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Seconds, taken in turns after one run each to warm up."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for job, own in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            job()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in seconds]


def stock_prediction(hu_zyx: np.ndarray) -> Callable[[], object]:
    """nnU-Net's predictor, mirroring, on the network that it plans for 48³ crops. Weights do not change its time."""
    import torch
    from dynamic_network_architectures.architectures.unet import PlainConvUNet
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(device=torch.device("cpu"), perform_everything_on_device=False)
    predictor.allowed_mirroring_axes = (0, 1, 2)
    predictor.network = PlainConvUNet(
        *(1, 4, [32, 64, 128, 256], torch.nn.Conv3d, 3, [1, 2, 2, 2], 2, 2, 2, True),
        norm_op=torch.nn.InstanceNorm3d,
        norm_op_kwargs={"affine": True},
        nonlin=torch.nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    ).eval()
    image = torch.tensor(hu_zyx / 400).float()[None, None]
    return lambda: predictor._internal_maybe_mirror_and_predict(image)


def time_nodules(scan: RealScan, model_file: Path, repeats: int) -> None:
    segmenter = Segmenter(model_file)

    def ours() -> None:
        assert all(segmenter.at(scan.ct, point) for point in scan.points)

    all_s, stock_s = medians([ours, stock_prediction(crop(scan.ct, scan.points[0], size=48).voxels_zyx)], repeats)
    each_s = all_s / len(scan.points)
    print(f"A nodule, from click to measurements: {each_s:.2f} s")
    print(f"Stock nnU-Net on its crop: {stock_s:.2f} s, {stock_s / each_s:.1f} times as long")


def command(path: Path, points: Sequence, output: Path, model_file: Path = BUILT_IN) -> float:
    """Returns its peak memory in MB."""
    clicks = ["--point", *np.ravel(points)] if len(points) else []
    words = ["segment", path, *clicks, "-o", output, "--overwrite", "--model", model_file]
    done = subprocess.run([sys.executable, "-c", COMMAND, *map(str, words)], check=True, stdout=subprocess.PIPE)
    return float(done.stdout.split()[-1]) * 1024 / 1e6


def write_tall_series(scan: RealScan, tall: Volume, folder: Path) -> None:
    folder.mkdir()
    tags = pydicom.dcmread(scan.series.files[0])
    for index, plane in enumerate(tall.voxels_zyx):
        tags.SOPInstanceUID = pydicom.uid.generate_uid()
        tags.ImagePositionPatient = tall.grid.to_point_mm([0, 0, index]).round(4).tolist()
        tags.PixelData = (plane - int(tags.RescaleIntercept)).astype(np.int16).tobytes()
        tags.save_as(folder / f"{index}.dcm")


def measure_memory(scan: RealScan, folder: Path, model_file: Path) -> None:
    """On a stack of copies of the slab round the nodules, so that every click finds a nodule of its own."""
    grid, copies = scan.ct.grid, -(-POINTS // len(scan.points))
    height = SLICES // copies
    first = int(grid.to_index_xyz(scan.points)[:, 2].mean()) - height // 2
    slab = scan.ct.read((slice(first, first + height), *grid.whole[1:]))
    tall = Volume(
        slab.voxels_zyx[np.arange(SLICES) % height], replace(slab.grid, size_xyz=(*grid.size_xyz[:2], SLICES))
    )
    rises_mm = np.outer(np.arange(copies) * height, (0, 0, grid.spacing_xyz_mm[2]))
    points = (rises_mm[:, None] + scan.points).reshape(-1, 3)[:POINTS]
    for name in ("dicom", "tall.nii.gz", "tall.mhd", "tall.nrrd"):
        if name == "dicom":
            write_tall_series(scan, tall, folder / name)
        else:
            write_volume(tall, folder / name)
        start = time.perf_counter()
        peak_mb = command(folder / name, points, folder / f"out_{name}", model_file)
        nodules = sum(bool(row["nodule"]) for row in read_table(folder / f"out_{name}/nodules.csv", ["nodule"]))
        seconds = time.perf_counter() - start
        print(
            f"{SLICES} slices as {name}, {nodules} nodules: {peak_mb:.0f} MB at the peak, {seconds:.0f} s", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=("nodule", "command", "memory"))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--model", type=Path, default=BUILT_IN)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), arguments.model
        scan = RealScan(arguments.data, folder / "download")
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        if arguments.only in (None, "command"):
            jobs = [
                lambda points=points: command(folder / "download", points, folder / "out", model)
                for points in (scan.points[:1], scan.points)
            ]
            one_s, three_s = medians(jobs, arguments.repeats)
            print(f"The command on the DICOM folder: {one_s:.1f} s for one point, {three_s:.1f} s for three")
        if arguments.only in (None, "nodule"):
            time_nodules(scan, model, arguments.repeats)
        if arguments.only in (None, "memory"):
            measure_memory(scan, folder, model)


if __name__ == "__main__":
    main()
