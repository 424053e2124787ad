"""The time and memory of `measure` and `track`, on few scans and on many.

    python benchmarks/measuring_speed.py DATA [--scans 10]

DATA holds `lidc/LIDC-IDRI-0003.tar.xz` and `luna16/annotations.csv`. The later scans are one simulated copy of it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from following import Motion, rescanned
from segmenting_speed import RealScan
from timing import timed

from nnunetv2_alkunet import segment
from nnunetv2_alkunet.imaging import write_volume


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scans", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, count, rng = Path(name), arguments.scans, np.random.default_rng(0)
        scan = RealScan(arguments.data, dicom := folder / "download")
        write_volume(
            rescanned(scan.ct, Motion.draw(scan.ct.grid, [], 1, rng), 1, rng), later := folder / "later.nii.gz"
        )
        write_volume(scan.ct, first := folder / "first.nii.gz")
        segment(first, scan.points, folder / "drawn")
        for kind, file in (("scans", first), ("masks", mask := folder / "drawn/first.nii.gz")):
            (folder / kind).mkdir()
            for number in range(count):
                (folder / kind / f"{number}.nii.gz").hardlink_to(file)
        dates = [f"{2000 + year}-01-01" for year in range(count)]
        commands = {
            "`measure`, DICOM with three nodules": ["measure", dicom, mask],
            f"`measure`, {count} such scans as `.nii.gz`": ["measure", folder / "scans", folder / "masks"],
            "`track`, two scans, at three points": [
                "track",
                dicom,
                later,
                "--dates",
                *dates[:2],
                "--point",
                *np.ravel(scan.points),
            ],
            "`track`, two scans, with the search": ["track", dicom, later, "--dates", *dates[:2]],
            f"`track`, {count} scans, with the search": ["track", dicom, *[later] * (count - 1), "--dates", *dates],
        }
        print("| On LIDC-IDRI-0003, one run each | Time | Peak memory |\n|---|---:|---:|")
        for number, (title, words) in enumerate(commands.items()):
            timing = timed(["alkunet", *words, "-o", folder / f"out{number}"], folder / "log", {})
            print(f"| {title} | {timing} | {timing.memory} |", flush=True)


if __name__ == "__main__":
    main()
