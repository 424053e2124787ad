"""CT series among DICOM files: found by their headers, checked, and decoded a slice at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.paths import require_utf8_name, visible_files
from nnunetv2_alkunet.imaging.dicom_headers import Found, Plane, SliceHeader, read_header
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Volume, require_voxel_limit
from nnunetv2_alkunet.imaging.hounsfield import AIR_HU

_OFF_GRID_VOXELS = 0.2
_SAME_POSITION_MM = 0.01
_SLICES_KEPT = 128
_ONE_DECODER = Lock()  # GDCM is not safe in threads


@dataclass(eq=False)
class DicomSeries:
    """One CT series. `grid` raises unless its slices, ordered by position, form a regular lattice.

    A slice that is there twice counts once, if the two hold the same pixels.
    """

    uid: str
    patient: str
    slices: list[SliceHeader] = field(default_factory=list)
    _planes: dict[Plane, str] = field(default_factory=dict)
    _fault: str | None = None
    _is_rescaled: bool | None = None

    def add(self, found: Found) -> None:
        self.slices.append(found.header)
        if self._is_rescaled is None:
            self._is_rescaled = found.is_rescaled
        if isinstance(found.plane, str):
            self._fault = found.plane
        elif found.patient != self.patient:
            self._fault = "has slices of two patient IDs. Move out those that do not belong"
        elif found.is_rescaled != self._is_rescaled:
            self._fault = "lacks the rescaling to HU in some slices. Export it again"
        else:
            self._planes.setdefault(found.plane, found.header.file)

    @property
    def folder(self) -> Path:
        return Path(self.slices[0].file).parent

    @property
    def files(self) -> list[Path]:
        return [Path(header.file) for header in self.slices]

    @cached_property
    def grid(self) -> Grid:
        if self._fault:
            raise AlkunetError(f"{self.folder}: series {self.uid} {self._fault}.")
        size_xy, spacing_xy_mm, _ = next(iter(self._planes))
        if not Grid((*size_xy, 1), (*spacing_xy_mm, 1), direction=tuple(self._axes.ravel().tolist())).is_regular:
            raise self._refusal("has an impossible size, pixel spacing or orientation", "Export it again")
        require_voxel_limit((*size_xy, len(self.slices)), self.folder)
        if len(self._stack) < 2:
            raise self._refusal("has only one slice", "Download the whole series")
        positions_mm = np.array([copies[0].position_xyz_mm for copies in self._stack])
        offsets_mm = (positions_mm - positions_mm[0]) @ self._axes
        step_mm = offsets_mm[-1, 2] / (len(offsets_mm) - 1)
        if np.abs(offsets_mm[:, :2] / spacing_xy_mm).max() > _OFF_GRID_VOXELS:
            tilt = np.degrees(np.arctan2(np.hypot(*offsets_mm[1:, :2].T), offsets_mm[1:, 2])).max()
            raise self._refusal(f"has a gantry tilt of {tilt:.1f}°", "Resample it to an upright grid")
        if np.abs(offsets_mm[:, 2] / step_mm - np.arange(len(offsets_mm))).max() > _OFF_GRID_VOXELS:
            raise self._irregular(np.diff(offsets_mm[:, 2]))
        return Grid(
            (*size_xy, len(offsets_mm)),
            (*spacing_xy_mm, float(step_mm)),
            tuple(positions_mm[0].tolist()),
            tuple(self._axes.ravel().tolist()),
        )

    @property
    def slice_of_uid(self) -> dict[str, int]:
        """The z index of each SOP instance UID."""
        return {header.uid: index for index, copies in enumerate(self._stack) for header in copies}

    def thickness_mm(self, box: Box) -> float:
        """Of the thickest slice in `box`, by its header. Slices that overlap are thicker than their spacing."""
        return max(copies[0].thickness_mm for copies in self._stack[box[0]])

    def read(self, box: Box) -> Volume:
        part = self.grid.part(box)
        # Each block is copied so that its whole slice can be freed.
        blocks = [self._decode_once(copies[0])[box[1:]].copy() for copies in self._stack[box[0]]]
        return Volume(np.stack(blocks), part)

    @cached_property
    def _decode_once(self) -> Callable[[SliceHeader], np.ndarray]:
        """Neighbouring nodules' crops share most of their slices."""
        return lru_cache(_SLICES_KEPT)(_decode)

    @cached_property
    def _axes(self) -> np.ndarray:
        (first, first_file), *others = self._planes.items()
        for other, file in others:
            if not np.allclose(np.concatenate(other), np.concatenate(first), rtol=0, atol=1e-4):
                raise self._refusal(
                    f"has slices of different size, spacing or orientation ({Path(first_file).name} and "
                    f"{Path(file).name})",
                    "Move out those that do not belong",
                )
        along_row, along_column = np.reshape(first.orientation, (2, 3))
        return np.column_stack([along_row, along_column, np.cross(along_row, along_column)])

    @cached_property
    def _stack(self) -> list[list[SliceHeader]]:
        """The files at each position, in order along the normal."""
        heights_mm = np.array([header.position_xyz_mm for header in self.slices]) @ self._axes[:, 2]
        order = np.argsort(heights_mm, kind="stable")
        breaks = np.flatnonzero(np.diff(heights_mm[order]) > _SAME_POSITION_MM) + 1
        stack = [[self.slices[index] for index in copies] for copies in np.split(order, breaks)]
        for first, *others in stack:
            for other in others:
                if not np.array_equal(_decode(first), _decode(other)):
                    raise self._refusal(
                        f"has doubled slices: {Path(first.file).name} and {Path(other.file).name} are different "
                        f"images at z = {first.position_xyz_mm[2]:g} mm",
                        "Move one of them out",
                    )
        return stack

    def _irregular(self, gaps_mm: np.ndarray) -> AlkunetError:
        usual_mm = np.sort(gaps_mm)[(len(gaps_mm) - 1) // 2]
        steps = gaps_mm / usual_mm
        worst = int(np.abs(steps - 1).argmax())
        below, above = (Path(copies[0].file).name for copies in self._stack[worst : worst + 2])
        where = f"{below} and {above} are {gaps_mm[worst]:.3g} mm apart, most others {usual_mm:.3g} mm"
        if steps[worst] > 1.5 and np.abs(steps - np.rint(steps)).max() < _OFF_GRID_VOXELS:
            return self._refusal(f"has missing slices: {where}", "Download the series again")
        return self._refusal(f"has uneven slice spacing: {where}", "Resample it to even spacing")

    def _refusal(self, cause: str, fix: str) -> AlkunetError:
        return AlkunetError(f"{self.folder}: series {self.uid} {cause}. {fix}.")


def find_ct_series(
    folder: Path, *, map_files: Callable[[Callable, list[str]], Iterable] = map
) -> tuple[list[DicomSeries], list[str]]:
    """The CT series anywhere under `folder`, sorted by UID, and a message for each DICOM file that is damaged.

    Files may have any name and lie in any arrangement. Other modalities, localisers, hidden files and files that are
    not DICOM are passed over. `map_files` may be a parallel `map`.
    """
    series_of_uid: dict[str, DicomSeries] = {}
    unreadable = []
    for found in map_files(read_header, [str(file) for file in visible_files(folder)]):
        if isinstance(found, str):
            unreadable.append(found)
        elif found:
            series_of_uid.setdefault(found.series_uid, DicomSeries(found.series_uid, found.patient)).add(found)
    return [series_of_uid[uid] for uid in sorted(series_of_uid)], unreadable


def _decode(header: SliceHeader) -> np.ndarray:
    """One slice in HU, as (y, x). ITK decodes every common compression and applies the slice's own rescaling."""
    import SimpleITK as sitk

    file = header.file
    require_utf8_name(file)
    try:
        with _ONE_DECODER:
            pixels = sitk.GetArrayFromImage(sitk.ReadImage(file, imageIO="GDCMImageIO"))[0]
    except RuntimeError:
        raise AlkunetError(f"{file}: its pixels cannot be decoded; it may be cut short. Download it again.") from None
    if header.padding_hu:
        pixels = np.where(_padding(pixels, *header.padding_hu), np.int16(AIR_HU), pixels)
    whole_hu = pixels.astype(np.int16)
    return whole_hu if np.array_equal(whole_hu, pixels) else pixels.astype(np.float32)


def _padding(pixels_yx: np.ndarray, low_hu: float, high_hu: float) -> np.ndarray:
    """Some scanners name a value that tissue has too. Then only what reaches in from the edge is padding."""
    marked_yx = np.abs(pixels_yx - (low_hu + high_hu) / 2) < (high_hu - low_hu) / 2 + 0.5
    if high_hu <= AIR_HU:
        return marked_yx
    from scipy import ndimage

    edge_yx = np.pad(np.zeros_like(marked_yx[1:-1, 1:-1]), 1, constant_values=True)
    return ndimage.binary_propagation(marked_yx & edge_yx, mask=marked_yx)
