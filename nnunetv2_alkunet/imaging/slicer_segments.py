"""The segments of 3D Slicer's `.seg.nrrd`. Those that overlap are in separate layers, along a fourth axis."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError, unreadable
from nnunetv2_alkunet.core.paths import require_utf8_name
from nnunetv2_alkunet.imaging.cropping import rearrange
from nnunetv2_alkunet.imaging.geometry import Grid, Scan, Volume, require_voxel_limit
from nnunetv2_alkunet.imaging.image_files import not_a_volume, nrrd_header, voxels_of
from nnunetv2_alkunet.imaging.structures import Drawn, Structure, tight_box

SLICER_ENDING = ".seg.nrrd"
_ENTRY = re.compile(r"Segment(\d{1,9})_(\w+):=(.*)")
_DEFAULT_NAME = re.compile(r"Segment(_\d+)+")


class SlicerFile:
    """Its header is read at once, and without ITK."""

    def __init__(self, file: Path) -> None:
        header = nrrd_header(file)
        self.file, self._entries = file, defaultdict[int, dict[str, str]](dict)
        for match in filter(None, map(_ENTRY.fullmatch, header)):
            self._entries[int(match[1])][match[2]] = match[3]
        self.is_layered = bool(self._entries) and "dimension: 4" in header

    @property
    def segments(self) -> list[Structure]:
        """Before Slicer 4.11, each had a layer to itself and the header did not say so."""
        segments = []
        for number, entries in sorted(self._entries.items()):
            layer, value = entries.get("Layer", str(number * self.is_layered)), entries.get("LabelValue", "1")
            if not re.fullmatch(r"\d{1,9} \d{1,9}", f"{layer} {value}", re.ASCII):
                raise unreadable(self.file, f"segment {number} has no valid layer and value")
            name = entries.get("Name") or f"Segment_{number + 1}"
            shape = _Segment(self, int(layer), int(value))
            segments.append(Structure(self.file, int(value), name, shape, bool(_DEFAULT_NAME.fullmatch(name))))
        return segments

    @cached_property
    def layers(self) -> list[Volume]:
        import SimpleITK as sitk

        require_utf8_name(self.file)
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(self.file))
        try:
            reader.ReadImageInformation()
            require_voxel_limit((*reader.GetSize(), reader.GetNumberOfComponents()), self.file)
            if reader.GetDimension() != 3 or not (grid := Grid.of(reader)).is_regular:
                raise not_a_volume(self.file)
            voxels = voxels_of(reader.Execute()).reshape(*grid.shape_zyx, -1)
        except RuntimeError as error:
            raise unreadable(self.file, error) from None
        return [Volume(layer_zyx, grid) for layer_zyx in np.moveaxis(voxels, -1, 0)]


@dataclass(frozen=True)
class _Segment:
    source: SlicerFile
    layer: int
    value: int

    @property
    def grid(self) -> Grid:
        return self.source.layers[0].grid

    @property
    def points_mm(self) -> np.ndarray:
        return self.grid.corners_mm()

    def draw(self, scan: Scan | Grid) -> Drawn | None:
        file, grid = self.source.file, scan if isinstance(scan, Grid) else scan.grid
        if self.layer >= len(self.source.layers):
            raise unreadable(file, f"it lacks layer {self.layer}")
        marked_zyx = self.source.layers[self.layer].voxels_zyx == self.value
        if not (tight := tight_box(marked_zyx)):
            return None
        part = Volume(marked_zyx, self.grid).read(tight)
        box = grid.box_around(part.grid)
        if not box or not (placed := rearrange(part, grid.part(box))):
            raise on_another_grid(file, self.grid, grid)
        return box, placed.voxels_zyx


def on_another_grid(mask: Path | str, its_grid: Grid, grid: Grid) -> AlkunetError:
    return AlkunetError(
        f"{mask} is on another grid than its scan: {its_grid}, against {grid}. "
        "Export it again with the scan as its reference volume."
    )
