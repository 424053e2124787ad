"""The report of `alkunet segment`: a map of the lungs, a table, and three planes and a surface for each nodule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.formats.nodule_table import DETECTOR, FAILED, Row, click_of
from nnunetv2_alkunet.imaging import Scan, slice_thickness_mm
from nnunetv2_alkunet.nodules.detector_card import DetectorCard
from nnunetv2_alkunet.nodules.intervals import COVERAGE_PERCENT
from nnunetv2_alkunet.nodules.lung_rads import NOT_CONSIDERED
from nnunetv2_alkunet.nodules.measurements import SOLID_FROM_HU
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.nodules.search import Search
from nnunetv2_alkunet.nodules.views import draw_click, draw_slices, draw_views
from nnunetv2_alkunet.report.growth import growth_table
from nnunetv2_alkunet.report.lung_map import lung_map
from nnunetv2_alkunet.report.page import data_uri, write_page
from nnunetv2_alkunet.report.table import Table, shown

MOST_PICTURED, MOST_CLICKS_PICTURED = 500, 100


def pictures_of(nodules: Mapping[int, Nodule]) -> list[dict[str, Any]]:
    """For each, its number, the views' width and their `data:` addresses. They are drawn in the order of the slices."""
    drawn = {}
    for number, each in sorted(nodules.items(), key=lambda item: item[1].box[0].start):
        slices = [(at, data_uri(jpeg, "image/jpeg")) for at, jpeg in draw_slices(each.scan, each.mask)]
        drawn[number] = _addressed(*draw_views(each.scan, each.mask)) | {"nodule": number, "slices": slices}
    return [drawn[number] for number in nodules]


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
        "detector": detector_entry(card, result.least_confidence),
        "notes": cautions,
    }


def detector_entry(card: DetectorCard, least_confidence: float) -> dict[str, str]:
    return {"name": card.name, "record": card.record_in_words(least_confidence), "credit": card.credit}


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
    _runs: dict[str, list[tuple[str, Mapping[str, Any]]]] = field(default_factory=dict)

    @property
    def tracks(self) -> list[tuple[str, Mapping[str, Any]]]:
        """The first scan's name and entry of each run of `track`, unless one of its scans has been replaced since."""
        return [
            (name, each)
            for run in self._runs.values()
            for name, each in run
            if "rows" in each and len(run) == each["scans"]
        ]

    @property
    def room_for_clicks(self) -> int:
        return MOST_CLICKS_PICTURED - len(self.clicks)

    @property
    def room(self) -> int:
        return MOST_PICTURED - len(self.pictures)

    def add(self, scan: Mapping[str, Any]) -> None:
        """One scan's `rows` of `nodules.csv`, its `model`'s name, scores and credit, and its nodules' `pictures`.

        It may have a `heading`, the pictures of its `clicks` on nothing, `search_entries`, and its part in a `track`.
        """
        name = scan["rows"][0]["scan"]
        self.headings[name] = scan.get("heading", "")
        for point, each in list(scan.get("clicks", {}).items())[: self.room_for_clicks]:
            self.clicks[name, point] = each
        if "search" in scan:
            self.searches[name] = scan["search"]
        if "track" in scan:
            self._runs.setdefault(scan["track"]["run"], []).append((name, scan["track"]))
        for known, entry in ((self.detectors, scan.get("detector")), (self.models, scan["model"])):
            known.extend([entry] if entry and entry not in known else [])
        self.rows.extend(scan["rows"])
        for number, each in enumerate(scan["pictures"][: self.room], start=1):
            self.pictures[name, each.get("nodule", number)] = each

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
            cohort=_cohort(scans),
            tracks=[
                (name, each, growth_table(each["rows"], f"growth-{number}"))
                for number, (name, each) in enumerate(self.tracks, start=1)
            ],
            not_considered=NOT_CONSIDERED,
            coverage=COVERAGE_PERCENT,
            solid_from_hu=SOLID_FROM_HU,
        )


def _table(rows: Sequence[Mapping[str, Any]], number: int) -> Table:
    """Without the columns that are empty throughout."""

    def cells(row: Mapping[str, Any]) -> dict[str, str]:
        def joined(keys: Sequence[str], form: str, between: str) -> str:
            return between.join(filter(None, (shown(row, key, form) for key in keys)))

        return {
            "Nodule": str(row["nodule"] or row["status"]),
            "Found at, LPS mm" if DETECTOR in row else "Click, LPS mm": joined(
                [f"click_{axis}_mm" for axis in "xyz"], ".1f", ", "
            ),
            "Side": shown(row, "side"),
            "Type": shown(row, "type"),
            "Review": shown(row, "review"),
            "Slice": shown(row, "slice", "d"),
            "Volume, mm³": shown(row, "volume_mm3", ",.0f"),
            f"{COVERAGE_PERCENT}% interval": joined(["volume_low_mm3", "volume_high_mm3"], ",.0f", " to "),
            "Axial, mm": joined(["long_axis_mm", "short_axis_mm"], ".1f", " × "),
            "Mean in its plane, mm": shown(row, "plane_mean_mm", ".1f"),
            "Longest in 3-D, mm": shown(row, "longest_3d_mm", ".1f"),
            "Mean HU": shown(row, "mean_hu", ".0f"),
            "Solid, %": shown(row, "solid_percent", ".0f"),
            "Lung-RADS": shown(row, "lung_rads"),
            "Confidence": shown(row, "confidence", ".2f"),
            "Quality": shown(row, "quality", ".2f"),
            "Slices, mm": shown(row, "slice_mm", "g"),
        }

    table = [cells(row) for row in rows]
    header = [title for title in table[0] if any(row[title] for row in table)]
    words = [index for index, title in enumerate(header) if title in list(table[0])[:5]]
    return Table(f"scan-{number}", "", header, [[row[title] for title in header] for row in table], text_columns=words)


def _cohort(scans: Mapping[str, Sequence[Mapping[str, Any]]]) -> Table:
    def cells(name: str, rows: Sequence[Mapping[str, Any]]) -> list[str]:
        nodules = [row for row in rows if row["nodule"]]
        largest = max(nodules, key=lambda row: row["volume_mm3"], default={})
        qualities = [row["quality"] for row in nodules if row.get("quality") is not None]
        return [
            name,
            "failed" if rows[0]["status"] == FAILED else str(len(nodules)),
            *(shown(largest, *each) for each in (("volume_mm3", ",.0f"), ("plane_mean_mm", ".1f"), ("type", ""))),
            max((shown(row, "lung_rads") for row in nodules), key=lambda text: text.split("/")[::-1], default=""),
            f"{min(qualities):.2f}" if qualities else "",
            str(sum(bool(row["note"]) for row in rows) or ""),
            str(sum(bool(row.get("review")) for row in rows) or ""),
        ]

    header = ["Scan", "Nodules", "Largest, mm³", "Its mean, mm", "Its type", "Highest Lung-RADS", "Lowest quality"]
    return Table("cohort", "", [*header, "With a note", "Reviewed"], [cells(*each) for each in scans.items()])
