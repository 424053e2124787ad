"""The report's part on growth: each nodule's scans side by side, and the curve of its volume."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnunetv2_alkunet.formats.nodule_table import Row
from nnunetv2_alkunet.imaging import Scan
from nnunetv2_alkunet.nodules.following import Sighting
from nnunetv2_alkunet.nodules.views import draw_axial, extent_of, field_for
from nnunetv2_alkunet.report.page import data_uri
from nnunetv2_alkunet.report.table import Table, shown

CURVE_WIDTH, CURVE_HEIGHT, _MARGIN_LEFT, _MARGIN = 320, 160, 56, 22


def growth_exhibit(
    number: int, track: Sequence[Sighting], scans: Sequence[Scan], days: Sequence[int], rows: Mapping[int, Row]
) -> dict[str, Any]:
    """`rows` are by the scan's index. The pictures have one scale. The curve's places are in its own pixels."""
    field_mm = field_for(max(extent_of(each.nodule.mask)[1] for each in track if each.nodule))
    panels, points = [], []
    for index, (sighting, scan, day) in enumerate(zip(track, scans, days, strict=True)):
        nodule = sighting.nodule
        middle_xyz_mm = nodule.measurements.centre_xyz_mm if nodule else sighting.point_xyz_mm
        volume_mm3 = nodule.measurements.volume_mm3 if nodule else 0.0
        picture = draw_axial(scan, nodule.mask if nodule else None, middle_xyz_mm, field_mm)
        state = f"{volume_mm3:,.0f} mm³" if nodule else "not measured" if sighting.doubt else "absent"
        panels.append({"caption": f"Day {day}: {state}", "picture": data_uri(picture, "image/jpeg")})
        row = rows.get(index, {})
        ends = [row.get(f"change_{end}_percent") for end in ("low", "high")]
        bounds = [volume_mm3 if end is None else row["earlier_volume_mm3"] * (1 + end / 100) for end in ends]
        points += [(day, volume_mm3, *bounds)] * (not sighting.doubt)
    top_mm3 = max(high for *_, high in points)

    def height(volume_mm3: float) -> float:
        return round(CURVE_HEIGHT - _MARGIN - volume_mm3 / top_mm3 * (CURVE_HEIGHT - 1.5 * _MARGIN), 1)

    curve = [
        {"day": day, "x": round(_MARGIN_LEFT + day / days[-1] * (CURVE_WIDTH - _MARGIN_LEFT - _MARGIN), 1)}
        | dict(zip(("y", "low", "high"), map(height, volumes), strict=True))
        for day, *volumes in points
    ]
    ticks = [{"label": f"{share * top_mm3:,.0f}", "y": height(share * top_mm3)} for share in (0, 0.5, 1)]
    return {"nodule": number, "field_mm": field_mm, "panels": panels, "curve": curve, "ticks": ticks}


def growth_table(rows: Sequence[Row], name: str) -> Table:
    def cells(row: Row) -> list[str]:
        return [
            *(str(row[key]) for key in ("nodule", "verdict", "days")),
            *(shown(row, key, ",.0f") for key in ("earlier_volume_mm3", "volume_mm3")),
            shown(row, "change_percent", "+.0f"),
            " to ".join(filter(None, (shown(row, f"change_{end}_percent", "+.0f") for end in ("low", "high")))),
            shown(row, "doubling_days", "d") * (row["verdict"] == "grown"),
            *(shown(row, key) for key in ("type", "lung_rads", "note")),
        ]

    header = ["Nodule", "Verdict", "Days", "Then, mm³", "Now, mm³", "Change, %", "Interval", "Doubling, days"]
    return Table(
        name, "", [*header, "Type", "Lung-RADS", "Note"], [cells(row) for row in rows], text_columns=(0, 1, 8, 9, 10)
    )
