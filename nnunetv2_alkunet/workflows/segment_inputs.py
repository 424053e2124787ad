"""The scans under a path, and which of them the points are for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.paths import visible_files
from nnunetv2_alkunet.formats.points import Points
from nnunetv2_alkunet.imaging import DicomSeries, Grid, Scan, find_ct_series, image_name, open_scan

Source = Path | DicomSeries


@dataclass(frozen=True, eq=False)
class Task:
    """One scan and its clicks. `name` is a file's name without its ending or a series' UID, never a folder's name."""

    name: str
    source: Source
    grid: Grid
    clicks_xyz_mm: np.ndarray

    @property
    def stem(self) -> str:
        """Of its outputs' names. A UID is text from a file's header, and must not lead out of the folder."""
        return re.sub(r"^\.|[^\w.]", "_", self.name)[:128] if isinstance(self.source, DicomSeries) else self.name

    @property
    def patient(self) -> str:
        return self.source.patient if isinstance(self.source, DicomSeries) else ""

    @property
    def files(self) -> list[Path]:
        return self.source.files if isinstance(self.source, DicomSeries) else [self.source]

    def open(self) -> Scan:
        """A scan whose voxels are let go with it."""
        return replace(self.source) if isinstance(self.source, DicomSeries) else open_scan(self.source)


def plan_tasks(path: Path, points: Points, series: str | None, output: Path) -> tuple[list[Task], list[str]]:
    """A task for each scan with points, checked against its header, and the table's names that match no scan."""
    sources = _find_sources(path, output)
    if series is not None:
        if series not in sources:
            raise AlkunetError(f"{path} holds no scan {series}. Give --series one of: {_some(sources)}.")
        sources = {series: sources[series]}
    if None in points.of_scan and len(sources) > 1:
        raise AlkunetError(f"{path} holds {len(sources)} scans: {_some(sources)}. Choose one with --series.")

    # File systems and spreadsheets change a name's letter case and the encoding of its accents.
    name_of_spelling = {_spelling(name): name for name in sources}
    points_of_scan, elsewhere = defaultdict(list), []
    for key, points_xyz in points.of_scan.items():
        if key is None or key in sources:
            points_of_scan[key or next(iter(sources))].append(points_xyz)
        elif _spelling(key) in name_of_spelling:
            points_of_scan[name_of_spelling[_spelling(key)]].append(points_xyz)
        else:
            elsewhere.append(key)

    tasks = []
    for name, given in points_of_scan.items():
        source, *namesakes = sources[name]
        if namesakes:
            raise AlkunetError(
                f"{_place(source)} and {_place(namesakes[0])} both go by {name}. Name a path that holds only the CT."
            )
        grid = source.grid if isinstance(source, DicomSeries) else open_scan(source).grid
        tasks.append(Task(name, source, grid, points.coordinates.in_scan(np.vstack(given), grid, str(_place(source)))))
    if not tasks:
        raise AlkunetError(
            f"no seriesuid in the table, such as {elsewhere[0]}, is a scan in {path}. It must be a "
            f"file's name without its ending, or a series UID: {_some(sources)}."
        )
    return tasks, elsewhere


def _find_sources(path: Path, output: Path) -> Mapping[str, Sequence[Source]]:
    if not path.is_dir():
        open_scan(path)
        return {str(image_name(path)): [path]}
    found, unreadable = find_ct_series(path)
    if unreadable:
        raise AlkunetError(unreadable[0])
    sources: dict[str, list[Source]] = defaultdict(list, {series.uid: [series] for series in found})
    # Images among DICOM files are masks or conversions, and so are those in an output folder inside this one.
    earlier = output.resolve() if path.resolve() in output.resolve().parents else None
    for file in () if found else visible_files(path):
        if (name := image_name(file)) and earlier not in file.parent.resolve().joinpath(file.name).parents:
            sources[name].append(file)
    if not sources:
        raise AlkunetError(f"{path} holds no CT in DICOM, NIfTI, MetaImage or NRRD. Check the path.")
    return sources


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _place(source: Source) -> Path:
    return source.folder if isinstance(source, DicomSeries) else source


def _some(sources: Mapping[str, Sequence[Source]]) -> str:
    return name_some(
        f"{name} ({len(source.slices)} slices)" if isinstance(source, DicomSeries) else name
        for name, (source, *_) in sources.items()
    )
