"""The report of `alkunet segment`: a map of the lungs, a table, and three planes and a surface for each nodule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.formats.nodule_table import DETECTOR, Row, click_of
from nnunetv2_alkunet.imaging import Scan, slice_thickness_mm
from nnunetv2_alkunet.nodules.detector_card import DetectorCard
from nnunetv2_alkunet.nodules.intervals import COVERAGE_PERCENT
from nnunetv2_alkunet.nodules.measurements import SOLID_FROM_HU
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.nodules.search import Search
from nnunetv2_alkunet.nodules.views import draw_click, draw_views
from nnunetv2_alkunet.report.lung_map import lung_map
from nnunetv2_alkunet.report.page import data_uri, write_page
from nnunetv2_alkunet.report.table import Table

MOST_PICTURED, MOST_CLICKS_PICTURED = 500, 100
_FIGURES = {
    "long_axis_mm": "Long axis, mm",
    "short_axis_mm": "Short axis, mm",
    "mean_diameter_mm": "Mean, mm",
    "longest_3d_mm": "Longest in 3-D, mm",
}


def pictures_of(nodules: Sequence[Nodule]) -> list[dict[str, Any]]:
    """For each, the views' width and their `data:` addresses. They are drawn in the order of the slices."""
    drawn = {each: draw_views(each.scan, each.mask) for each in sorted(nodules, key=lambda each: each.box[0].start)}
    return [_addressed(*drawn[each]) for each in nodules]


def pictures_at(scan: Scan, clicks_xyz_mm: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """The same for clicks that gave no nodule, by their numbers."""
    in_order = sorted(clicks_xyz_mm, key=lambda point: scan.grid.to_index_xyz(clicks_xyz_mm[point])[2])
    return {point: _addressed(*draw_click(scan, clicks_xyz_mm[point])) for point in in_order}


def search_entries(scan: Scan, result: Search, rows: Sequence[Row], card: DetectorCard) -> dict[str, Any]:
    """What is kept of a search beside its `rows`."""
    places = {
        str(row["nodule"] or f"?{row['points']}"): (click_of(row), row["mean_diameter_mm"] or 0)
        for row in rows
        if row["points"]
    }
    missing_mm, slice_mm = (
        sum(gap.high_mm - gap.low_mm for gap in getattr(scan, "gaps", ())),
        slice_thickness_mm(scan, scan.grid.whole),
    )
    name, cautions = rows[0]["scan"], []
    if missing_mm:
        cautions.append(f"{name} lacks {missing_mm:.3g} mm of slices, and no nodule can be found there")
    if card.thickest_mm and round(slice_mm, 1) > card.thickest_mm:
        cautions.append(
            f"{name} has slices of {slice_mm:.3g} mm, where small nodules are missed more often than in those of up to "
            f"{card.thickest_mm:g} mm that the detector was tested on"
        )
    return {
        "candidates": result.candidates,
        "search": {"map": lung_map(result.lungs, places), "cautions": cautions},
        "detector": {"name": card.name, "record": card.record_in_words(result.least_confidence), "credit": card.credit},
        "notes": cautions,
    }


def _addressed(field_mm: float, pngs: Mapping[str, bytes]) -> dict[str, Any]:
    return {"field_mm": field_mm, "views": {name: data_uri(png, "image/png") for name, png in pngs.items()}}


@dataclass(frozen=True)
class NoduleReport:
    """Gathers the pictures. It says whose a scan is only if the rows do."""

    rows: list[Mapping[str, Any]] = field(default_factory=list)
    models: list[Mapping[str, Any]] = field(default_factory=list)
    pictures: dict[tuple[str, int], Mapping[str, Any]] = field(default_factory=dict)
    clicks: dict[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict)
    headings: dict[str, str] = field(default_factory=dict)
    searches: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    detectors: list[Mapping[str, Any]] = field(default_factory=list)

    @property
    def room_for_clicks(self) -> int:
        return MOST_CLICKS_PICTURED - len(self.clicks)

    @property
    def room(self) -> int:
        return MOST_PICTURED - len(self.pictures)

    def add(self, scan: Mapping[str, Any]) -> None:
        """One scan's `rows` of `nodules.csv`, its `model`'s name, scores and credit, and its nodules' `pictures`.

        It may have a `heading`, the pictures of its `clicks` on nothing, and `search_entries`.
        """
        name = scan["rows"][0]["scan"]
        self.headings[name] = scan.get("heading", "")
        for point, each in list(scan.get("clicks", {}).items())[: self.room_for_clicks]:
            self.clicks[name, point] = each
        if "search" in scan:
            self.searches[name] = scan["search"]
            self.detectors.extend([scan["detector"]] * (scan["detector"] not in self.detectors))
        self.rows.extend(scan["rows"])
        self.models.extend([scan["model"]] * (scan["model"] not in self.models))
        for number, each in enumerate(scan["pictures"][: self.room], start=1):
            self.pictures[name, number] = each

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


def _table(rows: Sequence[Mapping[str, Any]], number: int) -> Table:
    def cells(row: Mapping[str, Any]) -> list[str]:
        def shown(key: str, form: str) -> str:
            return "" if row.get(key) is None else format(row[key], form)

        bounds = [shown(key, ",.0f") for key in ("volume_low_mm3", "volume_high_mm3")]
        return [
            str(row["nodule"] or row["status"]),
            ", ".join(shown(f"click_{axis}_mm", ".1f") for axis in "xyz"),
            shown("slice", "d"),
            shown("volume_mm3", ",.0f"),
            " to ".join(filter(None, bounds)),
            *(shown(key, ".1f") for key in _FIGURES),
            shown("mean_hu", ".0f"),
            shown("solid_percent", ".0f"),
            shown("confidence", ".2f"),
            shown("slice_mm", "g"),
        ]

    place = "Found at, LPS mm" if DETECTOR in rows[0] else "Click, LPS mm"
    header = ["Nodule", place, "Slice", "Volume, mm³", f"{COVERAGE_PERCENT}% interval", *_FIGURES.values()]
    header += ["Mean HU", "Solid, %", "Confidence", "Slices, mm"]
    return Table(f"scan-{number}", "", header, [cells(row) for row in rows], text_columns=(0, 1))
