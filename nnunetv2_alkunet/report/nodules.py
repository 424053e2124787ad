"""The report of `alkunet segment`: a table, and three planes and a surface for each nodule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.imaging import AIR_HU, Grid, Scan, Volume, crop_grid, resample, resample_mask
from nnunetv2_alkunet.measurement.intervals import COVERAGE_PERCENT
from nnunetv2_alkunet.measurement.nodule import SOLID_FROM_HU
from nnunetv2_alkunet.report.page import data_uri, write_page
from nnunetv2_alkunet.report.pictures import PREDICTION_COLOUR, slice_picture, surface_picture
from nnunetv2_alkunet.report.table import Table

MOST_PICTURED = 500
_SMALLEST_FIELD_MM, _FIELD_A_NODULE = 40.0, 1.8
_SIDE_PX, _SURFACE_VOXELS = 256, 32
# For each plane: the axis (x, y, z) that it is thin in, and whether the head must be turned to the top.
_PLANES = {"Axial": (2, False), "Coronal": (1, True), "Sagittal": (0, True)}
_FIGURES = {
    "long_axis_mm": "Long axis, mm",
    "short_axis_mm": "Short axis, mm",
    "mean_diameter_mm": "Mean, mm",
    "longest_3d_mm": "Longest in 3-D, mm",
}


@dataclass(frozen=True)
class Pictures:
    """Each view as a `data:` address."""

    field_mm: float
    views: Mapping[str, str]


def nodule_pictures(scan: Scan, mask: Volume) -> Pictures:
    """Through the nodule's middle, along the patient's axes however the scan is stored, as radiologists view them."""
    points_xyz_mm = mask.grid.to_point_mm(np.argwhere(mask.voxels_zyx)[:, ::-1])
    extent_mm = float(np.ptp(points_xyz_mm, axis=0).max() + max(mask.grid.spacing_xyz_mm))
    middle_xyz_mm = (points_xyz_mm.min(0) + points_xyz_mm.max(0)) / 2
    field_mm = max(_SMALLEST_FIELD_MM, _FIELD_A_NODULE * extent_mm)
    cube = crop_grid(scan.grid, middle_xyz_mm, size=_SIDE_PX, spacing_mm=field_mm / _SIDE_PX)
    pngs = {}
    for name, (thin_axis, head_up) in _PLANES.items():
        plane = _middle_plane(cube, thin_axis)
        image_yx, mask_yx = (
            each.voxels_zyx.squeeze()[:: -1 if head_up else 1]
            for each in (resample(scan, plane, fill=AIR_HU), resample_mask(mask, plane))
        )
        pngs[name] = slice_picture(image_yx, [(mask_yx, PREDICTION_COLOUR)], (1, 1), side_px=_SIDE_PX)
    step_mm = 1.2 * extent_mm / _SURFACE_VOXELS
    near = Grid((_SURFACE_VOXELS,) * 3, (step_mm,) * 3, tuple(middle_xyz_mm - step_mm * (_SURFACE_VOXELS - 1) / 2))
    pngs["Surface"] = surface_picture(resample_mask(mask, near).voxels_zyx, near.spacing_xyz_mm, field_mm=field_mm)
    return Pictures(field_mm, {name: data_uri(png, "image/png") for name, png in pngs.items()})


@dataclass(frozen=True)
class NoduleReport:
    """Gathers the pictures. It is given no header of any scan, so it cannot show one."""

    rows: list[Mapping[str, Any]] = field(default_factory=list)
    models: list[Mapping[str, Any]] = field(default_factory=list)
    pictures: dict[tuple[str, int], Pictures] = field(default_factory=dict)

    @property
    def room(self) -> int:
        return MOST_PICTURED - len(self.pictures)

    def add(self, rows: Sequence[Mapping[str, Any]], model: Mapping[str, Any], pictures: Sequence[Mapping]) -> None:
        """One scan's rows of `nodules.csv`, its model's name, scores and credit, and its pictures from nodule 1 on."""
        self.rows.extend(rows)
        self.models.extend([model] * (model not in self.models))
        for number, each in enumerate(pictures[: self.room], start=1):
            self.pictures[rows[0]["scan"], number] = Pictures(**each)

    def write(self, file: Path) -> None:
        scans: dict[str, list[Mapping[str, Any]]] = {}
        for row in self.rows:
            scans.setdefault(row["scan"], []).append(row)
        write_page(
            "nodules.html",
            file,
            report=self,
            scans=[(name, own, _table(own, number)) for number, (name, own) in enumerate(scans.items(), start=1)],
            nodules=sum(row["nodule"] is not None for row in self.rows),
            coverage=COVERAGE_PERCENT,
            solid_from_hu=SOLID_FROM_HU,
        )


def _middle_plane(cube: Grid, thin_axis_xyz: int) -> Grid:
    box = list(cube.whole)
    box[2 - thin_axis_xyz] = slice(_SIDE_PX // 2, _SIDE_PX // 2 + 1)
    return cube.part(tuple(box))


def _table(rows: Sequence[Mapping[str, Any]], number: int) -> Table:
    def cells(row: Mapping[str, Any]) -> list[str]:
        def shown(key: str, form: str) -> str:
            return "" if row[key] is None else format(row[key], form)

        bounds = [shown(key, ",.0f") for key in ("volume_low_mm3", "volume_high_mm3")]
        return [
            str(row["nodule"] or row["status"]),
            ", ".join(shown(f"click_{axis}_mm", ".1f") for axis in "xyz"),
            shown("volume_mm3", ",.0f"),
            " to ".join(filter(None, bounds)),
            *(shown(key, ".1f") for key in _FIGURES),
            shown("mean_hu", ".0f"),
            shown("solid_percent", ".0f"),
            shown("confidence", ".2f"),
            shown("slice_mm", "g"),
        ]

    header = ["Nodule", "Click, LPS mm", "Volume, mm³", f"{COVERAGE_PERCENT}% interval", *_FIGURES.values()]
    header += ["Mean HU", "Solid, %", "Confidence", "Slices, mm"]
    return Table(f"scan-{number}", "", header, [cells(row) for row in rows], text_columns=(0, 1))
