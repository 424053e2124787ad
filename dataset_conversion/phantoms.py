"""Small synthetic chest CTs in LUNA-16's layout, with LIDC XML: for the demo and tests, never for accuracy."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from dataset_conversion.lidc_xml import Read
from dataset_conversion.phantom_xml import trace_outlines, write_lidc_xml
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.imaging import Box, Grid, Volume, write_volume

_SIDE_MM, _HEIGHT_MM = 84.0, 60.0
_LUNG_RADIUS_MM = 35.0
_LUNG_HU, _TISSUE_HU, _GROUND_GLASS_HU = -850.0, 40.0, -480.0
_VESSELS = 14
_NODULES = 4


def write_phantom_luna16(folder: str | Path, *, scans: int = 20, seed: int = 0) -> None:
    """Write `subset*/<uid>.mhd`, `annotations.csv`, `xml/` and `seg-lungs-LUNA16/` into `folder`.

    Each scan is a lung in its wall, with vessels, noise and its own spacing; every fourth has direction (-1, -1, 1).
    It has three nodules that three or four readers outlined, each a little differently, and which `annotations.csv`
    lists; a fourth has one or two readers. Nodules are solid, ground-glass or hollow, and some touch the wall.
    """
    folder = Path(folder)
    annotations = []
    for number in range(scans):
        random = np.random.default_rng([seed, number])
        series_uid = f"2.25.{seed + 1}{number:04}"
        phantom = _Phantom(_grid(random, flipped=number % 4 == 3), random)
        first_angle = random.uniform(0, 2 * np.pi)
        for place in range(_NODULES):
            readers = random.integers(1, 3) if place == _NODULES - 1 else random.choice([3, 4, 4])
            (x, y, z), diameter_mm = phantom.add_nodule(first_angle + place * 2 * np.pi / _NODULES, int(readers))
            if readers >= 3:
                annotations.append(
                    {"seriesuid": series_uid, "coordX": x, "coordY": y, "coordZ": z, "diameter_mm": diameter_mm}
                )
        write_volume(phantom.scan(), folder / f"subset{number % 10}/{series_uid}.mhd")
        write_volume(phantom.lung_mask(), folder / f"seg-lungs-LUNA16/{series_uid}.mhd")
        write_lidc_xml(series_uid, phantom.reads, folder / f"xml/{number:03}.xml")
    write_table(annotations, folder / "annotations.csv")


def _grid(random: np.random.Generator, *, flipped: bool) -> Grid:
    pixel_mm, slice_mm = round(random.uniform(0.7, 0.9), 3), float(random.choice([1.0, 1.25, 2.0, 2.5]))
    side, sign = round(_SIDE_MM / pixel_mm), -1.0 if flipped else 1.0
    return Grid(
        (side, side, round(_HEIGHT_MM / slice_mm)),
        (pixel_mm, pixel_mm, slice_mm),
        tuple(random.uniform(-200, 100, 3).round(1).tolist()),
        (sign, 0.0, 0.0, 0.0, sign, 0.0, 0.0, 0.0, 1.0),
    )


class _Phantom:
    """A scan in the making. Positions are millimetres from its middle, along the stored (z, y, x) axes."""

    def __init__(self, grid: Grid, random: np.random.Generator) -> None:
        self.grid, self.random = grid, random
        self.reads: list[Read] = []
        self._spacing_zyx_mm = np.array(grid.spacing_xyz_mm[::-1])
        self._middle_zyx = (np.array(grid.shape_zyx) - 1) / 2
        z, y, x = self._offsets_mm(grid.whole, np.zeros(3))
        self._into_wall_mm = np.hypot(y, x) - _LUNG_RADIUS_MM - 1.5 * np.sin(z / 9 + random.uniform(0, 6))
        self._hu = np.full(grid.shape_zyx, _LUNG_HU + random.uniform(-40, 40), np.float32)
        self._paint(grid.whole, -self._into_wall_mm, _TISSUE_HU)
        for _ in range(_VESSELS):
            self._add_vessel()

    def add_nodule(self, angle: float, readers: int) -> tuple[list[float], float]:
        """Paint a lobed ellipsoid and have it outlined. Returns its centre in LPS and its diameter."""
        random = self.random
        radius_mm = float(np.exp(random.uniform(np.log(3), np.log(8))))
        on_wall = random.random() < 0.25
        from_axis_mm = _LUNG_RADIUS_MM - 0.7 * radius_mm if on_wall else random.uniform(19, 23)
        centre_mm = np.array([random.uniform(-14, 14), from_axis_mm * np.sin(angle), from_axis_mm * np.cos(angle)])
        box = self._box_around(centre_mm, 1.5 * radius_mm + 2)
        stretched = [offset / random.uniform(0.85, 1.2) for offset in self._offsets_mm(box, centre_mm)]
        from_centre_mm = np.sqrt(sum(offset**2 for offset in stretched))
        lobes = random.uniform(0.02, 0.12)
        outside_mm = from_centre_mm - radius_mm * (1 + lobes * self._ripple(from_centre_mm.shape, radius_mm / 3))
        outside_mm = np.maximum(outside_mm, self._into_wall_mm[box])
        is_solid = random.random() < 0.75
        if is_solid and radius_mm > 6 and random.random() < 0.4:
            outside_mm = np.maximum(outside_mm, 0.35 * radius_mm - from_centre_mm)
        self._paint(box, outside_mm, _TISSUE_HU + random.uniform(-60, 40) if is_solid else _GROUND_GLASS_HU)

        typical = [
            radius_mm / 2 + 1,
            1,
            6,
            4,
            4 if is_solid else 2,
            1 + 20 * lobes,
            1,
            5 if is_solid else 1,
            radius_mm / 2,
        ]
        for reader in random.permutation(4)[:readers].tolist():
            mask_zyx = outside_mm < random.normal(0.1, 0.2) + 0.25 * self._ripple(outside_mm.shape, 2.0)
            ratings = np.rint(typical + random.normal(0, 0.5, 9)).clip(1, 5).astype(int)
            ratings[1:3] = typical[1:3]  # soft tissue without calcification: categories, not scales
            outlines = trace_outlines(mask_zyx, box, self.grid)
            self.reads.append(Read(reader, f"Nodule {len(self.reads):03}", outlines, tuple(map(str, ratings))))
        centre_xyz = (self._middle_zyx + centre_mm / self._spacing_zyx_mm)[::-1]
        return self.grid.to_point_mm(centre_xyz).round(3).tolist(), round(2 * radius_mm, 3)

    def scan(self) -> Volume:
        noise = self.random.standard_normal(self._hu.shape, np.float32) * self.random.uniform(15, 45)
        return Volume(np.rint(self._hu + noise).astype(np.int16), self.grid)

    def lung_mask(self) -> Volume:
        """A little too tight, as automatic ones are: it cuts nodules on the wall."""
        return Volume(np.where(self._into_wall_mm < -1, 3, 0).astype(np.uint8), self.grid)

    def _add_vessel(self) -> None:
        through_mm, along = self.random.uniform(-24, 24, 3), self.random.normal(size=3)
        along /= np.linalg.norm(along)
        box = self._box_around(through_mm, 3 + 25 * np.abs(along))
        offsets_mm = self._offsets_mm(box, through_mm)
        along_mm = sum(offset * np.float32(step) for offset, step in zip(offsets_mm, along, strict=True))
        across_mm = np.sqrt(np.abs(sum(offset**2 for offset in offsets_mm) - along_mm**2))
        self._paint(box, across_mm - self.random.uniform(0.8, 1.9) + (along_mm / 17) ** 2, _TISSUE_HU - 60)

    def _paint(self, box: Box, outside_mm: np.ndarray, hu: float) -> None:
        """Brighten the shape where `outside_mm` is negative, with an edge as soft as a scanner's."""
        share = np.clip(0.5 - outside_mm / 1.5, 0, 1)
        self._hu[box] += share * np.maximum(hu - self._hu[box], 0)

    def _ripple(self, shape_zyx: tuple[int, ...], scale_mm: float) -> np.ndarray:
        field = ndimage.gaussian_filter(
            self.random.normal(size=shape_zyx), scale_mm / self._spacing_zyx_mm, mode="wrap"
        )
        return ((field - field.mean()) / field.std()).clip(-2, 2)

    def _box_around(self, centre_mm: np.ndarray, reach_mm: float | np.ndarray) -> Box:
        starts, stops = (
            np.clip(self._middle_zyx + (centre_mm + side * reach_mm) / self._spacing_zyx_mm, 0, self.grid.shape_zyx)
            for side in (-1, 1)
        )
        return tuple(slice(int(start), int(np.ceil(stop))) for start, stop in zip(starts, stops, strict=True))

    def _offsets_mm(self, box: Box, centre_mm: np.ndarray) -> list[np.ndarray]:
        return [
            ((index - middle) * step - centre).astype(np.float32)
            for index, middle, step, centre in zip(
                np.ogrid[box], self._middle_zyx, self._spacing_zyx_mm, centre_mm, strict=True
            )
        ]
