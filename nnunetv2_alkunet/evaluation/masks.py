"""A case's masks as label images on one grid, whatever their formats."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation.boxes import occupied_boxes
from nnunetv2_alkunet.evaluation.case import Scoring
from nnunetv2_alkunet.evaluation.labels import Labels
from nnunetv2_alkunet.imaging import Grid, Volume, read_as_stored, rearrange
from nnunetv2_alkunet.imaging.geometry import require_voxel_limit
from nnunetv2_alkunet.imaging.mask_files import highest_nodule
from nnunetv2_alkunet.imaging.masks import read_structures, whole_numbers
from nnunetv2_alkunet.imaging.reading import Image
from nnunetv2_alkunet.imaging.slicer_segments import SLICER_ENDING
from nnunetv2_alkunet.imaging.structures import Names, Structure, are_all_nodules, choose, named

MAX_UNDECLARED_LABELS = 255

_Mask = Volume | list[Structure]


def read_case(reference: Image, others: Sequence[Image], scoring: Scoring) -> list[Volume]:
    """The reference and then the others. Chosen structures, and numbered nodules, get the one label that is scored."""
    images, names = [reference, *others], scoring.structure
    found = [read_structures(image, by_name=bool(names)) for image in images]
    masks: list[_Mask] = []
    for place, (image, structures) in enumerate(zip(images, found, strict=True)):
        if structures is None:
            masks.append(_as_one_label(_label_image(image), scoring.labels, is_reference=not place))
        elif place and are_all_nodules(structures) and not named(structures, names):
            masks.append(structures)  # the names are the reference's
        else:
            masks.append(choose(structures, names))
    if all(isinstance(mask, Volume) and not _may_be_cropped(mask) for mask in masks):
        if names:
            raise AlkunetError(
                f"{_name(reference)} and its prediction have no named structures. Leave out --structure."
            )
        return [mask for mask in masks if isinstance(mask, Volume)]
    grid = _shared_grid(masks, _name(reference), by_index=scoring.by_index)
    return [
        _put_back(mask, grid, by_index=scoring.by_index)
        if isinstance(mask, Volume)
        else _drawn(mask, Path(image), grid, scoring.labels)
        for image, mask in zip(images, masks, strict=True)
    ]


def read_once(image: Image, structure: Names) -> Image:
    """A label image in memory, for one that is needed twice. Any other mask as it is."""
    return _label_image(image) if read_structures(image, by_name=bool(structure)) is None else image


def values_in(image: Image, structure: Names = None) -> set[int]:
    """The labels of a mask. Structures count as label 1."""
    if read_structures(image, by_name=bool(structure)) is not None:
        return {1}
    voxels = _label_image(image).voxels_zyx
    values = {value for box in occupied_boxes(voxels) for value in np.unique(voxels[box]).tolist()}
    if len(values) > MAX_UNDECLARED_LABELS or not all(value >= 0 and value % 1 == 0 for value in values):
        raise AlkunetError(f"{_name(image)} looks like an image. A mask holds a few whole numbers from 0 up.")
    return set(map(int, values))


def _label_image(image: Image) -> Volume:
    volume = read_as_stored(image)
    if volume.voxels_zyx.dtype.kind == "f" and (values_zyx := whole_numbers(volume.voxels_zyx)) is not None:
        return replace(volume, voxels_zyx=values_zyx)
    return volume


def _as_one_label(volume: Volume, labels: Labels, *, is_reference: bool) -> Volume:
    """Only where the file's own header, or its twin's, names each value as a nodule."""
    if len(labels.values) != 2 or not volume.file or not (highest := highest_nodule(volume.file)):
        return volume
    voxels_zyx, label = volume.voxels_zyx, labels.values[1]
    is_ignoring = is_reference and labels.ignore is not None and labels.ignore <= highest
    if is_ignoring or voxels_zyx.dtype.kind != "u" or voxels_zyx.max() > highest:
        return volume
    return replace(volume, voxels_zyx=(voxels_zyx > 0) * np.min_scalar_type(label).type(label))


def _may_be_cropped(volume: Volume) -> bool:
    return bool(volume.file and volume.file.name.lower().endswith(SLICER_ENDING))


def _shared_grid(masks: Sequence[_Mask], name: str, *, by_index: bool) -> Grid:
    """That of the first label image, which is its scan's. With none, the least that holds all the masks."""
    volumes = [mask for mask in masks if isinstance(mask, Volume)]
    if whole := [volume for volume in volumes if not _may_be_cropped(volume)]:
        return whole[0].grid
    shapes = [each.shape for mask in masks if not isinstance(mask, Volume) for each in mask]
    grids = [volume.grid for volume in volumes] + [shape.grid for shape in shapes if shape.grid]
    if not grids:
        raise AlkunetError(
            f"Neither {name} nor its prediction has voxels to count. Make label images of the references with "
            "`alkunet convert pairs --whole-scans`."
        )
    grid = max(grids, key=lambda each: each.size_xyz[2] > 1) if not volumes else grids[0]
    if len(volumes) == len(masks) and (by_index or len({each.size_xyz for each in grids}) == 1):
        return grid
    points_mm = np.vstack([*(each.corners_mm() for each in grids), *(shape.points_mm for shape in shapes)])
    index_zyx = grid.to_index_xyz(points_mm)[:, ::-1]
    starts = np.floor(index_zyx.min(0) + 0.51)
    stops = np.maximum(np.ceil(index_zyx.max(0) + 0.49), starts + 2)
    shared = grid.part(tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True)))
    require_voxel_limit(shared.size_xyz, Path(name))
    return shared


def _put_back(volume: Volume, grid: Grid, *, by_index: bool) -> Volume:
    """Slicer may save only the box round its segments. What does not fit is left for the scoring to refuse."""
    if not _may_be_cropped(volume) or (by_index and volume.grid.size_xyz == grid.size_xyz) or not grid.is_regular:
        return volume
    placed = rearrange(volume, grid)
    return replace(placed, file=volume.file) if placed else volume


def _drawn(structures: Sequence[Structure], file: Path, grid: Grid, labels: Labels) -> Volume:
    if len(labels.values) != 2:
        raise AlkunetError(
            f"The structures of {file} are scored as one label, and the labels are "
            f"{', '.join(map(str, labels.values[1:]))}. Give references of one label, or save it as a label image."
        )
    if not grid.is_regular:
        raise AlkunetError(f"{file} cannot be laid on a mask with skewed axes or a bad spacing. Correct its header.")
    label = labels.values[1]
    voxels_zyx = np.zeros(grid.shape_zyx, np.min_scalar_type(label))
    for box, marked_zyx in filter(None, (each.shape.draw(grid) for each in structures)):
        voxels_zyx[box][marked_zyx] = label
    return Volume(voxels_zyx, grid, file)


def _name(image: Image) -> str:
    return str(image if isinstance(image, str | Path) else getattr(image, "file", None) or "A mask")
