"""The rows of `growth.csv`."""

from collections.abc import Sequence

from nnunetv2_alkunet.formats.nodule_table import Row
from nnunetv2_alkunet.nodules.following import Comparison, Sighting

COLUMNS = (
    *("nodule", "scan", "since", "days", "verdict", "change_percent", "change_low_percent", "change_high_percent"),
    *("doubling_days", "earlier_volume_mm3", "volume_mm3", "earlier_mean_mm", "plane_mean_mm", "type", "lung_rads"),
    *("centre_x_mm", "centre_y_mm", "centre_z_mm", "note"),
)


def growth_row(
    number: int,
    track: Sequence[Sighting],
    later: int,
    comparison: Comparison,
    names: Sequence[str],
    days: Sequence[int],
) -> Row:
    then, now, change = track[comparison.since].nodule, track[later].nodule, comparison.change
    percents = change.percents if change else (None,) * 3
    cautions = dict.fromkeys(
        caution for each in (then, now) if each for caution in each.cautions if "interval" not in caution
    )
    cells = (
        *(number, names[later], names[comparison.since], days[later] - days[comparison.since], comparison.verdict),
        *percents,
        change and change.doubling_days and round(change.doubling_days),
        *(each and each.measurements.volume_mm3 for each in (then, now)),
        *(each and each.measurements.plane_mean_mm for each in (then, now)),
        *(now and now.measurements.type, now and now.lung_rads),
        *(now.measurements.centre_xyz_mm if now else track[later].point_xyz_mm).tolist(),
        "; ".join(filter(None, [comparison.note, *cautions])),
    )
    return {
        name: round(cell, 1) + 0.0 if isinstance(cell, float) else cell
        for name, cell in zip(COLUMNS, cells, strict=True)
    }


def in_words(row: Row) -> str:
    change = "{change_percent:+.0f}% ({change_low_percent:+.0f} to {change_high_percent:+.0f}) in {days} days"
    parts = ["{verdict}", change * (row["change_percent"] is not None)]
    parts += ["doubling in {doubling_days} days" * (row["verdict"] == "grown"), "{note}" * bool(row["note"])]
    return f"nodule {{nodule}}: {', '.join(filter(None, parts))}".format(**row)
