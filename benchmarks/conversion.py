"""Conversion's speed and memory on real data.

    python benchmarks/conversion.py DATA [--repeats 7] [--only speed|xml|memory]

DATA holds `lidc/LIDC-IDRI-0003.tar.xz`, `lidc/all-xml.tar.xz`, `lidc/scans.csv` and `luna16/annotations.csv`.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import SimpleITK as sitk

from dataset_conversion import convert_lidc, convert_luna16
from dataset_conversion.outlines import group_reads, outlined_nodules
from dataset_conversion.readings import load_readings
from nnunetv2_alkunet.core.tables import read_table, write_table
from nnunetv2_alkunet.formats.luna_tables import read_places
from nnunetv2_alkunet.imaging import Volume, find_ct_series, write_volume

SIDE = 64


class RealScan:
    """LIDC-IDRI-0003's CT (512 × 512 × 140, three LUNA-16 nodules), as DICOM and in LUNA-16's layout."""

    def __init__(self, data: Path, folder: Path) -> None:
        shutil.unpack_archive(data / "lidc/LIDC-IDRI-0003.tar.xz", folder / "download")
        (self.series,), _ = find_ct_series(folder / "download")
        self.folder, self.uid, grid = folder, self.series.uid, self.series.grid
        (self.xml,) = self.series.folder.glob("*.xml")
        self.points = read_places(data / "luna16/annotations.csv")[self.uid]
        self.mhd = folder / f"luna/subset0/{self.uid}.mhd"
        write_volume(self.series.read(grid.whole), self.mhd)
        write_table(self.annotations(self.uid), folder / "luna/annotations.csv")

        reading = load_readings(self.xml).get(self.uid)
        assert not isinstance(reading, str), reading
        label_zyx = np.zeros(grid.shape_zyx, bool)
        for nodule in outlined_nodules(reading, grid):
            label_zyx[nodule.box] |= nodule.mask.voxels_zyx & (nodule.readers >= 3)
        self.label = Volume(label_zyx, grid).to_image()

    def annotations(self, uid: str) -> list[dict[str, object]]:
        return [{"seriesuid": uid, "coordX": x, "coordY": y, "coordZ": z} for x, y, z in self.points]

    def usual_recipe(self, scan: sitk.Image) -> None:
        """Resample scan and label to 1 mm, crop, write. It is handed the label ready-made, and writes no readers."""
        size = [round(n * step) for n, step in zip(scan.GetSize(), scan.GetSpacing(), strict=True)]
        for kind, image, method in (("image", scan, sitk.sitkLinear), ("label", self.label, sitk.sitkNearestNeighbor)):
            fine = sitk.Resample(
                image, size, sitk.Transform(), method, scan.GetOrigin(), [1.0] * 3, scan.GetDirection()
            )
            for number, point in enumerate(self.points):
                start = [index - SIDE // 2 for index in fine.TransformPhysicalPointToIndex(point)]
                sitk.WriteImage(sitk.RegionOfInterest(fine, [SIDE] * 3, start), self.folder / f"{kind}{number}.nii.gz")

    def copies(self, count: int) -> tuple[Path, Path]:
        """`count` scans under new UIDs in each layout. The DICOM copies' pixels are holes in sparse files: all 0."""
        luna, lidc = self.folder / f"luna{count}", self.folder / f"lidc{count}"
        uids = [f"{self.uid[:-4]}{number:04}" for number in range(count)]
        write_table([row for uid in uids for row in self.annotations(uid)], luna / "annotations.csv")
        (luna / "subset0").mkdir()
        (luna / f"subset0/{self.uid}.raw").symlink_to(self.mhd.with_suffix(".raw"))
        slices = [(file, file.read_bytes()) for file in self.series.files]
        for uid in uids:
            shutil.copy(self.mhd, luna / f"subset0/{uid}.mhd")
            (lidc / uid).mkdir(parents=True)
            for layout in (luna, lidc):
                (layout / f"{uid}.xml").write_bytes(self.xml.read_bytes().replace(self.uid.encode(), uid.encode()))
            for file, content in slices:
                (lidc / uid / file.name).write_bytes(content[: -512 * 512 * 2].replace(self.uid.encode(), uid.encode()))
                os.truncate(lidc / uid / file.name, len(content))
        return luna, lidc


def measure_speed(scan: RealScan, repeats: int) -> None:
    dicom, raw = scan.series.folder, scan.folder / "raw"
    contests: dict[str, tuple[Callable[[], object], ...]] = {
        ".mhd": (
            lambda: scan.usual_recipe(sitk.ReadImage(scan.mhd)),
            lambda: convert_luna16(scan.folder / "luna", scan.xml, 1, raw=raw, overwrite=True, workers=1),
        ),
        "DICOM": (
            lambda: scan.usual_recipe(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(dicom)))),
            lambda: convert_lidc(dicom, 2, raw=raw, overwrite=True, workers=1),
        ),
    }
    threads = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    print(f"Seconds a scan, median (range) of {repeats} interleaved runs after a warm-up; ITK has {threads} threads")
    for name, sides in contests.items():
        usual, ours = zip(*[[_seconds(side) for side in sides] for _ in range(repeats + 1)][1:], strict=True)
        ratio = statistics.median(usual) / statistics.median(ours)
        print(f"  {name:6} usual recipe {_spread(usual)}, convert {_spread(ours)}: {ratio:.1f}× as fast")


def measure_xml(data: Path) -> None:
    scans = read_table(data / "lidc/scans.csv", ["series_uid", "pixel_mm"])
    start = time.perf_counter()
    readings = load_readings(data / "lidc/all-xml.tar.xz")
    nodules = 0
    for row in scans:
        reading = readings.get(row["series_uid"])
        assert not isinstance(reading, str), reading
        nodules += len(group_reads(reading.reads, [float(row["pixel_mm"])] * 2))
    seconds = time.perf_counter() - start
    print(f"All XML unpacked, parsed and grouped on one core: {seconds:.1f} s ({len(scans)} series, {nodules} nodules)")


def measure_memory(scan: RealScan) -> None:
    print(
        f"Peak resident MB of the command with 2 workers; the scan has {scan.label.GetNumberOfPixels() * 2 / 1e6:.0f}"
    )
    for count in (10, 100):
        luna, lidc = scan.copies(count)
        runs = {".mhd": ["luna16", luna, "--xml", luna], "DICOM": ["lidc", lidc]}
        if count == 10:
            runs[".mhd, whole"] = ["luna16", luna, "--xml", luna, "--whole-scans"]
        for name, arguments in runs.items():
            command = [sys.executable, "-c", "from nnunetv2_alkunet.cli.main import main; main()", "convert"]
            options = ["-d", "3", "--name", "Copies", "--raw", scan.folder / "raw", "--overwrite", "--workers", "2"]
            start = time.perf_counter()
            main_mb, worker_mb = _peak_memory_mb([str(word) for word in (*command, *arguments, *options)])
            seconds = time.perf_counter() - start
            print(
                f"  {count:3} scans, {name:11} main process {main_mb:.0f}, a worker {worker_mb:.0f} ({seconds:.0f} s)"
            )


def _peak_memory_mb(command: list[str]) -> tuple[float, float]:
    """Of the main process and of its largest child, sampled every 20 ms."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    main_bytes = worker_bytes = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            main_bytes = max(main_bytes, process.memory_info().rss)
            worker_bytes = max([worker_bytes, *(child.memory_info().rss for child in process.children())])
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return main_bytes / 1e6, worker_bytes / 1e6


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _spread(seconds: tuple[float, ...]) -> str:
    return f"{statistics.median(seconds):.3f} ({min(seconds):.3f} to {max(seconds):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", choices=("speed", "xml", "memory"))
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {psutil.getloadavg()[0]:.1f} at the start")
    with tempfile.TemporaryDirectory() as folder:
        scan = RealScan(arguments.data, Path(folder))
        if arguments.only in (None, "speed"):
            measure_speed(scan, arguments.repeats)
        if arguments.only in (None, "xml"):
            measure_xml(arguments.data)
        if arguments.only in (None, "memory"):
            measure_memory(scan)


if __name__ == "__main__":
    main()
