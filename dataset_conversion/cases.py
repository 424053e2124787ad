"""Writing one scan's cases: a crop for each nodule, or the whole scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from dataset_conversion.contact_sheet import write_tile
from dataset_conversion.lidc_xml import RATINGS
from dataset_conversion.nodules import LabelledScan, ReferenceNodule
from dataset_conversion.settings import ConversionSettings
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.datasets.description import NATIVE
from nnunetv2_alkunet.imaging import (
    GapError,
    Grid,
    Scan,
    Volume,
    crop,
    require_no_gap,
    resample_mask,
    write_volume,
)
from nnunetv2_alkunet.imaging.lungs import blank

FILE_ENDING = ".nii.gz"
IGNORE_LABEL = 2
TILES = "tiles"


@dataclass
class ScanRecord:
    """What became of one scan. `files` are relative to the dataset's folder; `cases` and `nodules` are table rows."""

    files: list[str] = field(default_factory=list)
    cases: list[dict[str, Any]] = field(default_factory=list)
    nodules: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class CaseWriter:
    """Writes the cases of `source` into `folder`. Their names start with `name`."""

    def __init__(
        self, source: LabelledScan, name: str, folder: Path, settings: ConversionSettings, lungs: Scan | None
    ) -> None:
        self._source, self._name, self._folder, self._settings, self._lungs = source, name, folder, settings, lungs
        self._record = ScanRecord(problems=list(source.problems), notes=list(source.notes))

    def write(self) -> ScanRecord:
        if self._is_whole:
            if cause := next(filter(None, map(self._gap_at, self._source.labelled)), None):
                raise AlkunetError(f"{self._name} is left out: {cause}")
            self._write_whole_scan()
        else:
            for nodule in self._source.cropped:
                if cause := self._gap_at(nodule):
                    self._record.problems.append(f"{self._name_of(nodule)} is left out: {cause}")
                else:
                    self._write_crop(nodule)
        return self._record

    @property
    def _is_whole(self) -> bool:
        return self._settings.whole_scans

    def _gap_at(self, nodule: ReferenceNodule) -> str | None:
        try:
            require_no_gap(self._source.scan, nodule.mask.grid.corners_mm())
        except GapError as error:
            return str(error)
        return None

    def _write_crop(self, nodule: ReferenceNodule) -> None:
        case, settings = self._name_of(nodule), self._settings
        image = crop(self._source.scan, nodule.centre_xyz_mm, size=settings.size, spacing_mm=settings.spacing_mm)
        grid = image.grid
        own_zyx = resample_mask(nodule.mask, grid).voxels_zyx
        if not own_zyx.any():
            self._record.notes.append(
                f"{case} is left out: its mask of {nodule.volume_mm3:.1f} mm³ leaves no voxel in a crop of "
                f"{settings.spacing_mm:g} mm voxels."
            )
            return
        points_xyz_mm = nodule.mask.marked_points_mm()
        if not grid.contains(points_xyz_mm):
            self._record.notes.append(f"{case} is larger than its crop. A larger --size would hold all of it.")

        self._label_crop(case, image, nodule, Volume(own_zyx, grid))
        self._save(nodule.mask, f"{NATIVE}/{case}")

    def _label_crop(self, case: str, image: Volume, nodule: ReferenceNodule, own: Volume) -> None:
        grid, keep_neighbours = image.grid, self._settings.keep_neighbours
        shown = self._source.labelled if keep_neighbours else [nodule]
        label = _union([each.mask for each in shown], grid) if keep_neighbours else own
        self._write_case(case, image, label, self._nodule_columns(nodule))
        for number, reader in enumerate(nodule.reader_masks):
            masks = [each.reader_masks[reader] for each in shown if reader in each.reader_masks]
            self._save(_union(masks, grid), f"readersTr/{case}_reader{number}")
        self._save_tile(case, image, label)

    def _write_whole_scan(self) -> None:
        source, case = self._source, self._name
        grid = source.scan.grid
        image = source.scan.read(grid.whole)
        label = Volume(np.zeros(grid.shape_zyx, np.uint8), grid)
        for nodule in source.nodules:
            if nodule not in source.labelled or not nodule.volume_mm3:
                label.voxels_zyx[nodule.box][nodule.marked_zyx] = IGNORE_LABEL
        for nodule in source.labelled:
            label.voxels_zyx[nodule.box][nodule.mask.voxels_zyx] = 1

        self._write_case(case, image, label, self._scan_columns())
        for number, reader in enumerate(self._readers):
            mask_zyx = np.zeros(grid.shape_zyx, bool)
            for nodule in source.nodules:
                if reader in nodule.reader_masks:
                    mask_zyx[nodule.box] |= nodule.reader_masks[reader].voxels_zyx
            self._save(Volume(mask_zyx, grid), f"readersTr/{case}_reader{number}")
        self._list_nodules(image)

    @property
    def _readers(self) -> list[int]:
        return sorted({reader for nodule in self._source.nodules for reader in nodule.reader_masks})

    def _scan_columns(self) -> dict[str, Any]:
        return {
            "readers": len(self._readers),
            **self._spacing_columns(),
            "native_volume_mm3": round(sum(nodule.volume_mm3 for nodule in self._source.labelled), 1),
            **dict.fromkeys(RATINGS, ""),
            "nodules": len(self._source.labelled),
        }

    def _list_nodules(self, image: Volume) -> None:
        for nodule in self._source.labelled:
            name, cube = self._name_of(nodule), crop(image, nodule.centre_xyz_mm)
            self._record.nodules.append({"case": self._name, "nodule": name, **self._nodule_columns(nodule)})
            self._save_tile(name, cube, resample_mask(nodule.mask, cube.grid))

    def _write_case(self, case: str, image: Volume, label: Volume, columns: dict[str, Any]) -> None:
        """Blanks `image` in place where there is a lung mask."""
        row = {"case": case, "patient": self._source.patient, "series_uid": self._source.series_uid, **columns}
        if self._lungs:
            in_lungs = blank(image, self._lungs)[label.voxels_zyx == 1]
            row |= {"nodule_voxels": len(in_lungs), "blanked_voxels": int(np.count_nonzero(~in_lungs))}
        self._save(image, f"imagesTr/{case}_0000")
        self._save(label, f"labelsTr/{case}")
        self._record.cases.append(row)

    def _name_of(self, nodule: ReferenceNodule) -> str:
        return f"{self._name}_{self._source.nodules.index(nodule) + 1:02}"

    def _spacing_columns(self) -> dict[str, float]:
        pixel_mm, _, slice_mm = self._source.scan.grid.spacing_xyz_mm
        return {"pixel_mm": round(pixel_mm, 4), "slice_mm": round(slice_mm, 4)}

    def _nodule_columns(self, nodule: ReferenceNodule) -> dict[str, Any]:
        return {
            "readers": nodule.readers,
            **self._spacing_columns(),
            "native_volume_mm3": round(nodule.volume_mm3, 1),
            **dict(zip(RATINGS, nodule.ratings, strict=True)),
            **dict(zip(("coordX", "coordY", "coordZ"), nodule.centre_xyz_mm.round(2).tolist(), strict=True)),
        }

    def _save(self, volume: Volume, stem: str) -> None:
        self._record.files.append(stem + FILE_ENDING)
        write_volume(volume, self._folder / self._record.files[-1], source=self._source.file)

    def _save_tile(self, name: str, image: Volume, label: Volume) -> None:
        self._record.files.append(f"{TILES}/{name}.png")
        write_tile(image, label, name, self._folder / self._record.files[-1])


def _union(masks: Sequence[Volume], grid: Grid) -> Volume:
    return Volume(reduce(np.logical_or, (resample_mask(mask, grid).voxels_zyx for mask in masks)), grid)
