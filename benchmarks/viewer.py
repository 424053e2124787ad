"""The viewer's speed in Chromium, with no GPU. Or its picture for the README.

    python benchmarks/viewer.py DATA [--only small|large]
    python benchmarks/viewer.py --picture docs/viewer.png

DATA holds `lidc/LIDC-IDRI-0003.tar.xz` and `luna16/annotations.csv`.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from browser import chromium, running, settled
from playwright.sync_api import Browser, Page
from segmenting_speed import SLICES, RealScan, write_tall_series

from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet.imaging import Volume

LAPTOP, FRAMES = {"width": 1366, "height": 768}, 65
# A notch of the wheel in each frame, through planes that have not been fetched. It counts those that were shown.
SCROLL = """async (canvas, frames) => {
    const [seen, start] = [new Set(), performance.now()];
    for (let frame = 0; frame < frames; frame++) {
        canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: 100 }));
        await new Promise(requestAnimationFrame);
        seen.add(canvas.dataset.shown);
    }
    return (seen.size - 1) / (performance.now() - start) * 1000;
}"""


def click_seconds(page: Page) -> float:
    """Each of the first findings is rejected, and outlined again by a click."""
    seconds, box = [], page.locator("#axial").bounding_box()
    page.keyboard.press("o")
    for index in range(3):
        page.locator("#findings li").nth(index).click()
        page.keyboard.press("r")
        page.locator("#findings li.rejected").nth(index).click()
        page.wait_for_timeout(300)
        count, start = page.locator("#findings li").count(), time.perf_counter()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.evaluate(
            """async (count) => {
            const [list, toast] = ["findings", "toast"].map((id) => document.getElementById(id));
            while (list.children.length === count && toast.hidden)
                await new Promise(requestAnimationFrame);
            }""",
            count,
        )
        seconds.append(time.perf_counter() - start)
        assert page.locator("#findings li").count() > count
    return statistics.median(seconds)


def time_scan(browser: Browser, title: str, scan: Path, out: Path) -> None:
    page, start = browser.new_page(viewport=LAPTOP), time.perf_counter()
    with running(scan, "-o", out) as server:
        page.goto(server.address)
        page.wait_for_selector("#axial[data-shown]:not([data-shown=''])")
        first_s = time.perf_counter() - start
        settled(page)
        found_s = time.perf_counter() - start
        rates = [page.locator(f"#{pane}").evaluate(SCROLL, FRAMES) for pane in ("axial", "coronal", "sagittal")]
        click_s, memory_gb = click_seconds(page), psutil.Process(server.pid).memory_info().rss / 1e9
        print(
            f"| {title} | {first_s:.1f} s | {found_s:.1f} s | {', '.join(f'{each:.0f}' for each in rates)} "
            f"| {click_s:.2f} s | {memory_gb:.1f} GB |"
        )
        page.close()


def draw(browser: Browser, folder: Path, file: Path) -> None:
    write_phantom_luna16(folder, scans=3)
    scan = next(folder.glob("subset2/*.mhd")).rename(folder / "subset2/A synthetic phantom.mhd")
    with running(scan, "-o", folder / "out") as server:
        page = browser.new_page(viewport=LAPTOP)
        page.goto(server.address)
        settled(page)
        for key in "na0":
            page.keyboard.press(key)
            page.wait_for_timeout(500)
        page.screenshot(path=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", choices=("small", "large"))
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        if arguments.picture:
            return draw(browser, folder, arguments.picture)
        scan = RealScan(arguments.data, folder / "download")
        print(
            "| DICOM | First slice | All findings | Planes a second: axial, coronal, sagittal "
            "| A click's outline | Server's memory |"
        )
        print("|---|---:|---:|---:|---:|---:|")
        if arguments.only != "large":
            time_scan(browser, "LIDC-IDRI-0003, 140 slices", folder / "download", folder / "small")
        if arguments.only != "small":
            grid, depth = scan.ct.grid, scan.ct.grid.size_xyz[2]
            spacing_xyz_mm = (*grid.spacing_xyz_mm[:2], grid.spacing_xyz_mm[2] * depth / SLICES)
            tall = replace(grid, size_xyz=(*grid.size_xyz[:2], SLICES), spacing_xyz_mm=spacing_xyz_mm)
            write_tall_series(
                scan, Volume(scan.ct.voxels_zyx[np.arange(SLICES) * depth // SLICES], tall), folder / "tall"
            )
            time_scan(browser, "The same lungs in 1,000 slices", folder / "tall", folder / "large")


if __name__ == "__main__":
    main()
