"""The scan that a DICOM-SEG or an RTSTRUCT was drawn on, found by the UIDs that it gives."""

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from nnunetv2_alkunet.imaging.dicom import DicomSeries, find_ct_series
from nnunetv2_alkunet.imaging.dicom_masks import read_references


class SeriesIndex:
    """The CT series under `images`. Each goes by the folder that it has to itself there, or else by its UID."""

    def __init__(self, images: Path) -> None:
        found, self.unreadable = find_ct_series(images)
        folders = [_top_folder(series, images) for series in found]
        uses = Counter(folders)
        self.by_name: dict[str, DicomSeries] = {}
        self.in_folder: dict[str, list[str]] = {}
        for series, folder in zip(found, folders, strict=True):
            name = folder if folder and uses[folder] == 1 else series.uid
            name += f"_{len(self.in_folder.get(folder, ())) + 1}" * (name in self.by_name)  # a second acquisition
            self.by_name[name] = series
            self.in_folder.setdefault(folder, []).append(name)

    def scan_with(self, uids: Collection[str]) -> str | None:
        fitting = [name for name, series in self.by_name.items() if series.uid in uids]
        return fitting[0] if len(fitting) == 1 else None

    def scan_of(self, mask: Path, image_names: Collection[str]) -> str | None:
        """By the series' UID, which may also be an image file's name; else by its slices' or its frame of reference."""
        references = read_references(mask)
        if scan := self.scan_with(references.series) or min(references.series & {*image_names}, default=None):
            return scan
        fitting = [name for name, uids in self._slices.items() if uids & references.slices]
        if not references.series:  # else its series is absent, and another of the same study is no substitute
            fitting = fitting or [name for name, uids in self._frames.items() if uids & references.frames_of_reference]
        return fitting[0] if len(fitting) == 1 else None

    @cached_property
    def _slices(self) -> dict[str, set[str]]:
        return {name: {header.uid for header in series.slices} for name, series in self.by_name.items()}

    @cached_property
    def _frames(self) -> dict[str, frozenset[str]]:
        return {name: read_references(series.files[0]).frames_of_reference for name, series in self.by_name.items()}


def _top_folder(series: DicomSeries, images: Path) -> str:
    parts = series.folder.relative_to(images).parts if series.folder.is_relative_to(images) else ()
    return re.sub(r"\.(zip|dcm)$", "", parts[0], flags=re.IGNORECASE) if parts else ""
