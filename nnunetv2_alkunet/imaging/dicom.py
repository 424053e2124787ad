"""CT series among DICOM files: found by their headers, checked, and decoded a slice at a time."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Volume

_OFF_GRID_VOXELS = 0.2
_SAME_POSITION_MM = 0.01
_SLICES_KEPT = 128
_LAST_TAG_NEEDED = 0x00280030  # PixelSpacing


class SliceHeader(NamedTuple):
    file: str
    uid: str
    position_xyz_mm: tuple[float, ...]


class _Plane(NamedTuple):
    size_xy: tuple[int, int]
    spacing_xy_mm: tuple[float, ...]
    orientation: tuple[float, ...]


class _Found(NamedTuple):
    series_uid: str
    patient: str
    plane: _Plane
    header: SliceHeader


@dataclass(eq=False)
class DicomSeries:
    """One CT series. `grid` raises unless its slices, ordered by position, form a regular lattice.

    A slice that is there twice counts once, if the two hold the same pixels.
    """

    uid: str
    patient: str
    slices: list[SliceHeader] = field(default_factory=list)
    _planes: dict[_Plane, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return Path(self.slices[0].file).parent

    @cached_property
    def grid(self) -> Grid:
        size_xy, spacing_xy_mm, _ = next(iter(self._planes))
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

    def read(self, box: Box) -> Volume:
        part = self.grid.part(box)
        # Each block is copied so that its whole slice can be freed.
        blocks = [self._decode_once(copies[0].file)[box[1:]].copy() for copies in self._stack[box[0]]]
        return Volume(np.stack(blocks), part)

    @cached_property
    def _decode_once(self) -> Callable[[str], np.ndarray]:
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
                if not np.array_equal(_decode(first.file), _decode(other.file)):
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
    for found in map_files(_read_header, [str(file) for file in visible_files(folder)]):
        if isinstance(found, str):
            unreadable.append(found)
        elif found:
            series = series_of_uid.setdefault(found.series_uid, DicomSeries(found.series_uid, found.patient))
            series.slices.append(found.header)
            series._planes.setdefault(found.plane, found.header.file)
    return [series_of_uid[uid] for uid in sorted(series_of_uid)], unreadable


def visible_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files under `folder` in order of name, through links too, without hidden files and folders."""
    if not folder.is_dir():
        raise AlkunetError(f"{folder} is not a folder. Check the path.")
    if folder.resolve() in _above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from visible_files(path, _above | {folder.resolve()})
        elif path.is_file() or path.is_symlink():
            yield path


def _read_header(file: str) -> _Found | str | None:
    """A CT slice's header, None for any other file, or a message for a damaged one."""
    from pydicom.errors import InvalidDicomError  # a fifth of a second to import, which other formats need not pay
    from pydicom.filereader import read_partial

    try:
        with Path(file).open("rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            named_dicom = file.lower().endswith(".dcm")
            tags = read_partial(stream, lambda tag, _vr, _length: int(tag) > _LAST_TAG_NEEDED, force=named_dicom)
            if "Modality" not in tags and named_dicom:
                raise ValueError("it has no DICOM header")
            if tags.get("Modality") != "CT" or not {"LOCALIZER", "SCREEN SAVE"}.isdisjoint(tags.get("ImageType", ())):
                return None
            if int(tags.get("NumberOfFrames") or 1) > 1:
                return f"{file} is a multi-frame CT, which is not supported. Convert it to NIfTI."
            if "Secondary Capture" in tags.SOPClassUID.name:
                return None
            row_step_mm, column_step_mm = map(float, tags.PixelSpacing)
            plane = _Plane(
                (tags.Columns, tags.Rows),
                (column_step_mm, row_step_mm),
                tuple(np.array(tags.ImageOrientationPatient, float).reshape(6).tolist()),
            )
            x, y, z = map(float, tags.ImagePositionPatient)
            header = SliceHeader(file, str(tags.SOPInstanceUID), (x, y, z))
            return _Found(str(tags.SeriesInstanceUID), str(tags.get("PatientID") or ""), plane, header)
    except InvalidDicomError:
        return None
    except Exception as error:  # damaged bytes can make pydicom raise nearly anything
        return f"{file} cannot be read as a CT slice: {error}. Download it again, or move it out."


def _decode(file: str) -> np.ndarray:
    """One slice in HU, as (y, x). ITK decodes every common compression and applies the slice's own rescaling."""
    try:
        pixels = sitk.GetArrayFromImage(sitk.ReadImage(file, imageIO="GDCMImageIO"))[0]
    except RuntimeError:
        raise AlkunetError(f"{file}: its pixels cannot be decoded; it may be cut short. Download it again.") from None
    whole_hu = pixels.astype(np.int16)
    return whole_hu if np.array_equal(whole_hu, pixels) else pixels.astype(np.float32)
