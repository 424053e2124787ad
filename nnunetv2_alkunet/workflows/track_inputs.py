"""A patient's scans, in the order of their dates."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from itertools import pairwise
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.choosing import FoundScan, choose_scan, listed, match_scans, usable
from nnunetv2_alkunet.imaging.scan_folders import find_scans

MOST_SCANS = 12


def gather(paths: Sequence[Path], series: Sequence[str], output: Path) -> list[FoundScan]:
    """A scan for each path, or all those of a single one. Any of the `series` chooses among a folder's."""
    scans = []
    for path in paths:
        found, _ = find_scans(path, output)
        matches = (match_scans(found, [name]) for name in series if len(found) > 1)
        chosen = list(dict.fromkeys(scan for match in matches for scan in match.values())) or found
        scans += usable(chosen) if len(paths) == 1 else [choose_scan(chosen, None, path, "--series")]
    if not 2 <= len(scans) <= MOST_SCANS:
        raise AlkunetError(f"track takes 2 to {MOST_SCANS} scans of one patient, and was given:{listed(scans)}")
    require_one_patient(scans)
    return scans


def require_one_patient(scans: Sequence[FoundScan]) -> None:
    if len({scan.series.patient for scan in scans if scan.series} - {""}) > 1:
        raise AlkunetError(f"the scans have different patient IDs. Give those of one patient:{listed(scans)}")


def date_of(scan: FoundScan) -> date | None:
    return _parsed(scan.series.details.date) if scan.series else None


def in_order(scans: Sequence[FoundScan], given: Sequence[str | date]) -> tuple[list[FoundScan], list[int]]:
    """With the days since the first. Scans of one name get their place in that order after it."""
    if given and len(given) != len(scans):
        raise AlkunetError(f"--dates has {len(given)} dates. Give one for each scan, in this order:{listed(scans)}")
    if odd := [each for each in given if not _parsed(str(each))]:
        raise AlkunetError(f"{odd[0]} is no date of the form 2024-03-31. Write the year, the month and the day.")
    dates = [_parsed(str(each)) for each in given] or list(map(date_of, scans))
    dated = sorted(((day, scan) for day, scan in zip(dates, scans, strict=True) if day), key=lambda each: each[0])
    if lacking := [scan for day, scan in zip(dates, scans, strict=True) if not day]:
        raise AlkunetError(f"{lacking[0].place} has no date. Give each scan's with --dates, such as 2024-03-31.")
    for (day, first), (next_day, second) in pairwise(dated):
        if day == next_day:
            raise AlkunetError(
                f"two scans are of {day}, so neither is the later. Keep one, choosing with --series, or give their "
                f"true --dates:{listed([first, second])}"
            )
    uses = Counter(scan.name.casefold() for scan in scans)
    ordered = [
        replace(scan, name=f"{scan.name}_{place}") if uses[scan.name.casefold()] > 1 else scan
        for place, (_, scan) in enumerate(dated, start=1)
    ]
    return ordered, [(day - dated[0][0]).days for day, _ in dated]


def _parsed(text: str) -> date | None:
    """Only with the year first, since 03/04 is a different day in different countries."""
    try:
        match = re.fullmatch(r"(\d{4})([-/.]?)(\d\d)\2(\d\d)([ T].*)?", text.strip())
        return date(*map(int, match.group(1, 3, 4))) if match else None
    except ValueError:
        return None
