"""CT series among DICOM files: found by their headers, checked, and decoded a slice at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.paths import visible_files
from nnunetv2_alkunet.imaging.dicom_files import DicomFile, files_in
from nnunetv2_alkunet.imaging.dicom_headers import Details, Plane, SliceHeader, read_details, read_headers
from nnunetv2_alkunet.imaging.dicom_pixels import decoder
from nnunetv2_alkunet.imaging.geometry import Box, Gap, Grid, Volume, require_voxel_limit
from nnunetv2_alkunet.imaging.stacking import Stack

_SAME_POSITION_MM = 0.01
_MOST_VOXELS_A_PIXEL = 20
_FEWEST_JOINED, _FEWEST_INTERLEAVED = 3, 8


@dataclass(eq=False)
class DicomSeries:
    """One CT series, or one `acquisition` of a series that holds several. `grid` raises if it is unusable.

    A slice that is there twice counts once, if the two hold the same pixels. `stack` says how the slices lie on the
    grid, which for an even and upright series is their own.
    """

    uid: str
    slices: Sequence[SliceHeader]
    acquisition: str = ""

    @property
    def name(self) -> str:
        return f"{self.uid}_{self.acquisition}" if self.acquisition else self.uid

    @property
    def patient(self) -> str:
        return self.slices[0].patient

    @cached_property
    def details(self) -> Details:
        return read_details(self.slices[0])

    @property
    def folder(self) -> Path:
        """Or the zip, or the multi-frame file."""
        first = self.slices[0]
        return Path(first.file.path) if first.file.member or first.frame is not None else Path(first.file.path).parent

    @property
    def files(self) -> list[Path]:
        return [Path(path) for path in dict.fromkeys(header.file.path for header in self.slices)]

    @cached_property
    def fault(self) -> str | None:
        """Why it is unusable and what to do, as far as the headers tell."""
        first = self.slices[0]
        if fault := next((header.fault for header in self.slices if header.fault), None):
            return fault
        if any(header.patient != first.patient for header in self.slices):
            return "has slices of two patient IDs. Move out those that do not belong"
        if any(bool(header.rescaling) != bool(first.rescaling) for header in self.slices):
            return "lacks the rescaling to HU in some slices. Export it again"
        if odd := _unlike(first.plane, self.slices):
            return (
                f"has slices of different size, spacing or orientation ({first.name} and {odd[0].name}). "
                "Move out those that do not belong"
            )
        if not all(_grid_of(header).is_regular for header in _outermost(self.slices)):
            return "has an impossible size, pixel spacing or orientation. Export it again"
        if len(_by_position(self.slices)) < 2:
            return "has only one slice. Name the folder that holds the whole series"
        return None

    @cached_property
    def stack(self) -> Stack:
        headers = self.ordered
        positions_xyz_mm = np.array([header.position_xyz_mm for header in headers])
        stack = Stack.of(_grid_of(headers[0]), positions_xyz_mm, np.array([each.thickness_mm for each in headers]))
        if math.prod(stack.grid.size_xyz) > _MOST_VOXELS_A_PIXEL * len(headers) * math.prod(stack.slice_size_xy):
            raise self._refusal(f"has only {len(headers)} slices in a span of {stack.grid}. Export it again")
        if not stack.is_even and _are_interleaved(headers):
            raise self._refusal("has two passes whose slices alternate, and no acquisition numbers. Move one out")
        require_voxel_limit(stack.grid.size_xyz, self.folder)
        return stack

    @cached_property
    def ordered(self) -> list[SliceHeader]:
        """One slice for each position, in order along the normal."""
        if self.fault:
            raise self._refusal(self.fault)
        require_voxel_limit((*self.slices[0].plane.size_xy, len(self.slices)), self.folder)
        positions = _by_position(self.slices)
        for first, *others in positions:
            for other in others:
                if not np.array_equal(self._decode(first), self._decode(other)):
                    raise self._refusal(
                        f"has doubled slices: {first.name} and {other.name} are different images at "
                        f"z = {first.position_xyz_mm[2]:g} mm. Move one of them out"
                    )
        return [copies[0] for copies in positions]

    @property
    def grid(self) -> Grid:
        return self.stack.grid

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return self.stack.gaps

    @property
    def slice_of_uid(self) -> dict[str, int]:
        """The index in `ordered` of each SOP instance UID that names one slice."""
        pairs = {(header.uid, index) for index, copies in enumerate(_by_position(self.slices)) for header in copies}
        uses = Counter(uid for uid, _ in pairs)
        return {uid: index for uid, index in pairs if uses[uid] == 1}

    def thickness_mm(self, box: Box) -> float:
        """Of the thickest slice in `box`. Slices that overlap are thicker than their spacing."""
        return float(self.stack.thickness_mm[self.stack.slice_of_plane[box[0]]].max())

    def read(self, box: Box) -> Volume:
        voxels_zyx = self.stack.lay(box, lambda index: self._decode(self.ordered[index]))
        return Volume(voxels_zyx, self.grid.part(box), gaps=self.gaps)

    @cached_property
    def _decode(self) -> Callable[[SliceHeader], np.ndarray]:
        return decoder()

    def _refusal(self, fault: str) -> AlkunetError:
        return AlkunetError(f"{self.folder}: series {self.name} {fault}.")


def find_ct_series(
    path: Path, *, map_files: Callable[[Callable, list[DicomFile]], Iterable] = map
) -> tuple[list[DicomSeries], list[str]]:
    """The CT series in a folder, a zip or a file, sorted by UID, and a message for each file that had to be left out.

    Files may have any name and lie in any arrangement, also in zips. Other modalities, localisers, hidden files and
    files that are not DICOM are passed over in silence. `map_files` may be a parallel `map`.
    """
    files, unreadable = _list_files(path)
    headers: list[SliceHeader] = []
    planes: dict[Plane, Plane] = {}  # one of each, as a collection has a quarter of a million slices
    for found in map_files(read_headers, files):
        if isinstance(found, str):
            unreadable.append(found)
        else:
            headers += [each._replace(plane=planes.setdefault(each.plane, each.plane)) for each in found]
    series = []
    for slices in _joined(_grouped(headers, lambda header: header.series_uid)):
        uid, strays = min(header.series_uid for header in slices), _strays(slices)
        unreadable += [f"{header.file} {cause}." for header, cause in strays.items()]
        parts = _acquisitions([header for header in slices if header not in strays])
        series += [DicomSeries(uid, part, (part[0].acquisition or "0") * (len(parts) > 1)) for part in parts]
    return sorted(series, key=lambda each: each.name), unreadable


def holds_dicom(path: Path) -> bool:
    """Whether a folder, a zip or a file has CT in DICOM, whole or damaged. It stops at the first slice."""
    files, unreadable = _list_files(path) if path.exists() else ([], [])
    return bool(unreadable) or any(map(read_headers, files))


def _list_files(path: Path) -> tuple[list[DicomFile], list[str]]:
    files, unreadable = [], []
    for file in [path] if path.is_file() else visible_files(path):
        try:
            files += files_in(file)
        except AlkunetError as error:
            unreadable.append(str(error))
    return files, unreadable


def _grouped(headers: Iterable[SliceHeader], key: Callable[[SliceHeader], Hashable]) -> list[list[SliceHeader]]:
    groups = defaultdict(list)
    for header in headers:
        groups[key(header)].append(header)
    return list(groups.values())


def _joined(series: list[list[SliceHeader]]) -> Iterator[list[SliceHeader]]:
    """Some anonymisers give each slice a series UID of its own. Such slices are one series if all else says so."""

    def all_else(header: SliceHeader) -> Hashable:
        size_xy, spacing_xy_mm, orientation = header.plane
        rounded = tuple(np.round([*spacing_xy_mm, *orientation], 3).tolist())
        return Path(str(header.file)).parent, header.patient, header.fault, size_xy, rounded, read_details(header)

    yield from (slices for slices in series if len(slices) > 1)
    for slices in _grouped((slices[0] for slices in series if len(slices) == 1), all_else):
        yield from [slices] if len(slices) >= _FEWEST_JOINED else ([header] for header in slices)


def _strays(slices: Sequence[SliceHeader]) -> dict[SliceHeader, str]:
    """Scanners put other pictures among a series' slices: a few unusable ones, or one of another plane."""
    strays = {header: header.fault for header in slices if header.fault}
    if 2 * len(strays) >= len(slices):
        return {}
    sound = [header for header in slices if not header.fault]
    ((plane, _),) = Counter(header.plane for header in sound).most_common(1)
    if len(odd := _unlike(plane, sound)) == 1 and len(sound) > 2:
        strays[odd[0]] = "differs in size, spacing or orientation from the rest of its series. Move it out"
    return strays


def _acquisitions(slices: list[SliceHeader]) -> list[list[SliceHeader]]:
    """Parted if two cover the same stretch. Many scanners count up the acquisition number within one pass."""
    parts = _grouped(slices, lambda header: header.acquisition)
    if len(parts) == 1 or len(parts) == len(slices) or any(header.fault for header in slices):
        return [slices]
    steps_mm = np.diff(np.sort(_heights_mm(slices)))
    if steps_mm.min() > _SAME_POSITION_MM and np.allclose(steps_mm, steps_mm.mean(), rtol=0.01):
        return [slices]
    spans_mm = [(heights_mm.min(), heights_mm.max()) for heights_mm in map(_heights_mm, parts)]
    overlap = any(min(a[1], b[1]) - max(a[0], b[0]) > _SAME_POSITION_MM for a, b in combinations(spans_mm, 2))
    return parts if overlap else [slices]


def _are_interleaved(ordered: Sequence[SliceHeader]) -> bool:
    """Whether the numbers count on from each slice to the next but one."""
    numbers = np.array([header.number for header in ordered], float)
    return bool(np.sum(np.abs(numbers[2:] - numbers[:-2]) == 1) >= max(_FEWEST_INTERLEAVED, len(ordered) / 4))


def _unlike(plane: Plane, slices: Sequence[SliceHeader]) -> list[SliceHeader]:
    planes = {header.plane for header in slices}
    odd = {each for each in planes if not np.allclose(np.concatenate(each), np.concatenate(plane), rtol=0, atol=1e-4)}
    return [header for header in slices if header.plane in odd]


def _outermost(slices: Sequence[SliceHeader]) -> list[SliceHeader]:
    return [slices[0], max(slices, key=lambda header: max(map(abs, header.position_xyz_mm)))]


def _grid_of(header: SliceHeader) -> Grid:
    size_xy, spacing_xy_mm, orientation = header.plane
    along_row, along_column = np.reshape(orientation, (2, 3))
    axes = np.column_stack([along_row, along_column, np.cross(along_row, along_column)])
    return Grid((*size_xy, 1), (*spacing_xy_mm, 1.0), header.position_xyz_mm, tuple(axes.ravel().tolist()))


def _heights_mm(slices: Sequence[SliceHeader]) -> np.ndarray:
    return np.array([header.position_xyz_mm for header in slices]) @ _grid_of(slices[0]).direction[2::3]


def _by_position(slices: Sequence[SliceHeader]) -> list[list[SliceHeader]]:
    """The images at each position, in order along the normal."""
    heights_mm = _heights_mm(slices)
    order = np.argsort(heights_mm, kind="stable")
    breaks = np.flatnonzero(np.diff(heights_mm[order]) > _SAME_POSITION_MM) + 1
    return [[slices[index] for index in copies] for copies in np.split(order, breaks)]
