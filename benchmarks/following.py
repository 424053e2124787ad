"""Following nodules through simulated pairs of scans, since no two real scans of one patient could be had.

    python benchmarks/following.py                          the tables, from the scores in results/following/
    python benchmarks/following.py DATA [SCANS [DATASET]]   score anew first

The later scan is the earlier one after another breath, a shift and a turn on the table, with noise of its own, and at
times in thicker slices. Its nodules stay rigid, or grow by half. DATASET is what `built_in_data.py` wrote, of which the
cubes of the patients that the model has not seen are used.
"""

import argparse
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from real_scans import HELP, lidc_scans
from scipy import ndimage
from scipy.spatial.transform import Rotation

from nnunetv2_alkunet import AlkunetError, Nodule, Segmenter
from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.export.training_data import TrainingData
from nnunetv2_alkunet.export.validation import Crop
from nnunetv2_alkunet.imaging import Grid, Volume
from nnunetv2_alkunet.imaging.balls import ball_diameter
from nnunetv2_alkunet.imaging.lung_box import lung_box
from nnunetv2_alkunet.nodules.following import Timeline
from nnunetv2_alkunet.nodules.registration import Chest, Registration

RESULTS = Path(__file__).parent / "results/following"
NOISE_HU, TURN_DEGREES, SOFTNESS_MM, DAYS, COARSE = 25, 3, 8, 365, 2
TRIALS = {"same": (1.0, 1), "grown": (1.5, 1), "thick": (1.0, 3), "thick_grown": (1.5, 3)}  # growth, and slices as mm
TITLES = {
    "same": "No growth",
    "grown": "+50%",
    "thick": "No growth, thicker slices",
    "thick_grown": "+50%, thicker slices",
}


@dataclass(frozen=True)
class Motion:
    """Where each place of the later scan lay in the earlier. Round each nodule it is rigid, but for the growth."""

    middle_xyz_mm: np.ndarray
    shift_xyz_mm: np.ndarray
    turn: np.ndarray
    stretch_xyz: np.ndarray
    waves: np.ndarray  # (n, direction and wave vector, 3)
    balls: Sequence[tuple[np.ndarray, float]]
    growth: float

    @classmethod
    def draw(cls, grid: Grid, nodules: Sequence[Nodule], growth: float, rng: np.random.Generator) -> "Motion":
        size_mm = np.ptp(grid.corners_mm(), axis=0).min()
        turn = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * TURN_DEGREES, degrees=True).as_matrix()
        stretch_xyz = rng.uniform(-1, 1) * np.array([0.03, 0.05, 0.12])
        waves = rng.normal(size=(4, 2, 3)) * [[min(size_mm / 60, 2)], [1 / 50]]
        balls = [(each.measurements.centre_xyz_mm, each.measurements.longest_3d_mm / 2 + 1) for each in nodules]
        return cls(
            grid.corners_mm().mean(0), rng.uniform(-1, 1, 3) * size_mm / 12, turn, stretch_xyz, waves, balls, growth
        )

    def earlier(self, points_xyz_mm: np.ndarray) -> np.ndarray:
        offsets = (points_xyz_mm - self.middle_xyz_mm) @ self.turn + self.shift_xyz_mm
        breath = self._breath(offsets)
        for centre_xyz_mm, radius_mm in self.balls:
            own = self._before_breath(centre_xyz_mm - self.middle_xyz_mm)
            beyond_mm = np.linalg.norm(offsets - own, axis=-1, keepdims=True) - radius_mm * np.cbrt(self.growth)
            weight = (1 + np.cos(np.pi * (beyond_mm / (SOFTNESS_MM + radius_mm)).clip(0, 1))) / 2
            rigid = self._breath(own) + (offsets - own) * (1 / np.cbrt(self.growth) - 1)
            breath = breath + weight * (rigid - breath)
        return self.middle_xyz_mm + offsets + breath

    def later(self, point_xyz_mm: np.ndarray) -> np.ndarray:
        guess_xyz_mm = point_xyz_mm
        for _ in range(30):
            guess_xyz_mm = guess_xyz_mm + point_xyz_mm - self.earlier(guess_xyz_mm)
        return guess_xyz_mm

    def _breath(self, offsets: np.ndarray) -> np.ndarray:
        return offsets * self.stretch_xyz + np.sin(offsets @ self.waves[:, 1].T) @ self.waves[:, 0]

    def _before_breath(self, offset: np.ndarray) -> np.ndarray:
        guess = offset
        for _ in range(20):
            guess = offset - self._breath(guess)
        return guess


def rescanned(ct: Volume, motion: Motion, slices: int, rng: np.random.Generator) -> Volume:
    """By cubic splines, which blur little. The lung's density follows its volume."""
    grid, splines = ct.grid, ndimage.spline_filter(ct.voxels_zyx.clip(-1024), output=np.float32)
    hu_zyx, plane_xyz = np.empty(grid.shape_zyx, np.float32), np.indices((*grid.size_xyz[:2], 1)).T[0]
    for z in range(len(hu_zyx)):
        index_xyz = grid.to_index_xyz(motion.earlier(grid.to_point_mm(plane_xyz + np.array([0, 0, z]))))
        hu_zyx[z] = ndimage.map_coordinates(
            splines, np.moveaxis(index_xyz, -1, 0)[::-1], prefilter=False, mode="mirror"
        )
    hu_zyx += 150 * motion.stretch_xyz.sum() * (-hu_zyx / 850).clip(0, 1)
    depth = len(hu_zyx) // slices
    hu_zyx = hu_zyx[: depth * slices].reshape(depth, slices, *hu_zyx.shape[1:]).mean(1)
    hu_zyx += NOISE_HU * rng.standard_normal(hu_zyx.shape, np.float32)
    spacing_xyz_mm = (*grid.spacing_xyz_mm[:2], slices * grid.spacing_xyz_mm[2])
    origin_xyz_mm = tuple(grid.to_point_mm([0, 0, (slices - 1) / 2]))
    return Volume(
        hu_zyx.round().astype(np.int16),
        Grid((*grid.size_xyz[:2], depth), spacing_xyz_mm, origin_xyz_mm, grid.direction),
    )


def rows_for(
    segmenter: Segmenter, name: str, ct: Volume, nodules: Sequence[Nodule], trial: str
) -> list[dict[str, Any]]:
    growth, slice_mm = TRIALS[trial]
    rng = np.random.default_rng(zlib.crc32(f"{name} {trial}".encode()))
    motion = Motion.draw(ct.grid, nodules, growth, rng)
    later = rescanned(ct, motion, int(np.ceil(slice_mm / ct.grid.spacing_xyz_mm[2])) if slice_mm > 1 else 1, rng)
    rows = [
        {
            "case": name,
            "trial": trial,
            "type": each.measurements.type,
            "diameter_mm": each.measurements.mean_diameter_mm,
        }
        for each in nodules
    ]
    try:
        timeline = Timeline(segmenter.model, [ct, later], [0, DAYS])
    except AlkunetError:
        return [row | {"verdict": "not registered"} for row in rows]
    for row, nodule, track in zip(rows, nodules, timeline.follow_all([nodules]), strict=True):
        comparison, found = timeline.compare(track, 1), track[1].nodule
        row["verdict"] = comparison.verdict
        if found:
            off_mm = np.linalg.norm(found.measurements.centre_xyz_mm - motion.later(nodule.measurements.centre_xyz_mm))
            row["is_right"] = int(
                off_mm <= max(ball_diameter(growth * nodule.measurements.volume_mm3) / 2, later.grid.spacing_xyz_mm[2])
            )
            row["ratio"] = track[1].size
        if comparison.change:
            row["is_covered"] = int(abs(np.log(comparison.change.ratio / growth)) <= np.log(comparison.change.spread))
    return rows


def of_cubes(segmenter: Segmenter, dataset: Path, step: int) -> Iterator[dict[str, Any]]:
    data = TrainingData(dataset, dataset / "splits_final.json")
    table = pd.read_csv(data.table)
    cases = data.crops_among(
        [row.case for row in table.itertuples() if not segmenter.model.card.was_trained_on(row.patient)]
    )

    def rows_of(case: str) -> list[dict[str, Any]]:
        crop = Crop.read(data, case)
        nodule = segmenter.at(crop.image, crop.central_point)
        return (
            [row for trial in TRIALS for row in rows_for(segmenter, case, crop.image, [nodule], trial)]
            if nodule
            else []
        )

    return (row for rows in mapped_ahead(rows_of, cases[step - 1 :: step], cores()) for row in rows)


def of_scans(segmenter: Segmenter, data: Path, scans: Path | None) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The detector's findings, cut to the lungs' box, in one trial a scan. And how alike two patients' lungs are."""
    rows, chests = [], {}
    for number, scan in enumerate(lidc_scans(data, scans)):
        chest = chests[scan.patient] = Chest(*lung_box(scan.ct))
        ct = scan.ct.read(scan.ct.grid.box_around(chest.ct.grid))
        rows += rows_for(segmenter, scan.patient, ct, segmenter.find(ct), list(TRIALS)[number % len(TRIALS)])
    strangers = [
        {"first": a, "later": b, "likeness": Registration(chests[a], chests[b]).likeness} for a, b in pairwise(chests)
    ]
    return rows, strangers


def print_tables(folder: Path) -> None:
    print(
        "| Simulated pairs | Nodules | Matched | Wrongly | Called grown | The interval holds "
        "| Solid, from 6 mm | Within 15% | Called grown |"
    )
    print("|---|" + "---:|" * 8)
    cubes, scans = (
        pd.read_csv(file) if file.exists() else pd.DataFrame(columns=["trial"])
        for file in (folder / "cubes.csv", folder / "scans.csv")
    )
    groups = [(f"Cubes: {TITLES[trial].lower()}", own) for trial, own in cubes.groupby("trial", sort=False)]
    groups += [
        (f"Whole scans: {name}", scans[scans.trial.str.contains("grown") == grown])
        for name, grown in (("no growth", False), ("+50%", True))
    ]
    for title, own in groups:
        if len(own):
            solid = own[(own.type == "solid") & (own.diameter_mm >= 6)]
            is_near = (solid.ratio / solid.trial.map(lambda trial: TRIALS[trial][0]) - 1).abs() < 0.15
            shares = (
                own.is_right == 1,
                own.verdict == "grown",
                own.is_covered.dropna(),
                is_near,
                solid.verdict == "grown",
            )
            matched, grown, covered, near, solid_grown = (f"{each.mean():.1%}" for each in shares)
            print(
                f"| {title} | {len(own)} | {matched} | {sum(own.is_right == 0)} | {grown} | {covered} "
                f"| {len(solid)} | {near} | {solid_grown} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__}\n{HELP}", formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "scans", "dataset"):
        parser.add_argument(name, type=Path, nargs="?")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take each so manyth cube")
    parser.add_argument("--scores", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    if arguments.data:
        arguments.scores.mkdir(exist_ok=True)
        segmenter = Segmenter(arguments.model)
        tables = dict(zip(("scans", "strangers"), of_scans(segmenter, arguments.data, arguments.scans), strict=True))
        tables["cubes"] = list(of_cubes(segmenter, arguments.dataset, arguments.every)) if arguments.dataset else []
        for name, rows in tables.items():
            if rows:
                pd.DataFrame(rows).round(3).to_csv(arguments.scores / f"{name}.csv", index=False)
    print_tables(arguments.scores)


if __name__ == "__main__":
    main()
