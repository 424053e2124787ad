"""Masks: laying them on their scans, and parting them into nodules."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.paths import visible_files
from nnunetv2_alkunet.imaging.cropping import rearrange
from nnunetv2_alkunet.imaging.dicom_masks import is_dicom_mask, read_dicom_structures
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Scan, Volume, nested
from nnunetv2_alkunet.imaging.mask_files import highest_nodule
from nnunetv2_alkunet.imaging.reading import PICTURE_ENDINGS, Image, image_name, read_volume
from nnunetv2_alkunet.imaging.slicer_segments import SlicerFile, on_another_grid
from nnunetv2_alkunet.imaging.structures import Drawn, Names, Structure, choose, tight_box

MAX_NODULES, MAX_NODULE_ML = 1000, 750
_HIGHEST_VALUE, _SCALING_ERROR = 2**15 - 1, 0.02
TOUCHING = np.ones((3, 3, 3), bool)  # voxels that meet at a corner are of one piece


def require_same_grid(reference: Volume, other: Volume, *, by_index: bool = False) -> None:
    """Raise unless each voxel of `other` lies on the reference's. With `by_index`, only the sizes must agree."""
    ours, theirs, name = reference.grid, other.grid, other.file or "the prediction"
    if theirs.size_xyz != ours.size_xyz:
        raise AlkunetError(
            f"{name} has {theirs.size_xyz} voxels where {reference.file or 'the reference'} has {ours.size_xyz}. "
            "Resample it onto the reference's grid."
        )
    pairs = ((a, b) for a in (ours, reference.other_grid) for b in (theirs, other.other_grid) if a and b)
    if not by_index and not any(a.matches(b) for a, b in pairs):
        is_alike = Grid(ours.size_xyz, ours.spacing_xyz_mm).matches(Grid(ours.size_xyz, theirs.spacing_xyz_mm))
        raise AlkunetError(
            f"{name} lies on another grid than {reference.file or 'the reference'}: its "
            f"{'origin or direction' if is_alike else 'spacing'} differs. "
            "Resample it onto the reference's grid, or pass --by-index if only its header is wrong."
        )


def read_structures(mask: Image, *, by_name: bool = False) -> list[Structure] | None:
    """Those of a DICOM-SEG, an RTSTRUCT or Slicer's file; None for a label image.

    Slicer's file is a label image too if it has one layer, unless its segments are wanted `by_name`.
    """
    if not isinstance(mask, str | Path) or str(mask).endswith((".nii.gz", ".nii")):
        return None
    if (file := Path(mask)).name.lower().endswith(".nrrd") and file.is_file():
        slicer = SlicerFile(file)
        return (slicer.segments or None) if by_name or slicer.is_layered else None
    if image_name(file) or image_name(file, PICTURE_ENDINGS) or not file.is_file():
        return None
    if not is_dicom_mask(file):
        raise AlkunetError(f"{file} is no DICOM-SEG or RTSTRUCT, and has no image's ending. Name a mask's file.")
    return read_dicom_structures(file)


def whole_numbers(voxels_zyx: np.ndarray) -> np.ndarray | None:
    """A mask's values as unsigned integers; None if they are no labels. nibabel's scaling may leave 1 as 1.00002."""
    if voxels_zyx.dtype == np.uint8:
        return voxels_zyx
    planes = np.flatnonzero(voxels_zyx.any((1, 2)))
    marked = voxels_zyx if len(planes) == len(voxels_zyx) else voxels_zyx[planes]
    rounded = np.rint(marked) if marked.dtype.kind == "f" else marked
    if not 0 <= rounded.min(initial=0) <= (highest := rounded.max(initial=0)) <= _HIGHEST_VALUE:
        return None
    if rounded is not marked and np.abs(marked - rounded).max(initial=0) > _SCALING_ERROR:
        return None
    values_zyx = np.zeros(voxels_zyx.shape, np.min_scalar_type(int(highest)))
    values_zyx[planes] = rounded
    return values_zyx


def read_mask(mask: Image, grid: Grid) -> np.ndarray:
    """A label image's values on its scan's grid. It may be stored in another axis order, or cover only part of it."""
    stored = read_volume(mask)
    if (values_zyx := whole_numbers(stored.voxels_zyx)) is None:
        raise AlkunetError(
            f"{_name(mask)} is not a mask: it holds negative, fractional or huge values. Save it as whole numbers, "
            "with 0 for the background, and check that scans and masks were not swapped."
        )
    if not (placed := rearrange(Volume(values_zyx, stored.grid), grid)):
        raise on_another_grid(_name(mask), stored.grid, grid)
    return placed.voxels_zyx


def read_pieces(
    masks: Sequence[Image], scan: Scan, labels: Sequence[int] = (), structure: Names = None
) -> Iterator[tuple[Box, Volume]]:
    """Each connected piece of each of the `labels` or chosen structures: its tight box and its voxels.

    `masks` are one label image, or files of structures. Structures of one file that overlap count as one.
    """
    return _pieces(_regions(masks, scan, labels, structure), scan.grid, _name(masks[0]))


def read_numbered(
    masks: Sequence[Image], scan: Scan, labels: Sequence[int] = (), structure: Names = None
) -> dict[int, tuple[Box, Volume]]:
    """Those pieces, counted from 1. Where all parts are named like `Nodule 3`, each is whole and keeps its number."""
    regions, grid = list(_regions(masks, scan, labels, structure)), scan.grid
    pieces = list(_pieces(regions, grid, _name(masks[0])))
    is_named = isinstance(masks[0], str | Path) and image_name(Path(masks[0])) and highest_nodule(Path(masks[0]))
    found = (re.fullmatch(r"'Nodule (\d{1,4})'" + r"|value (\d+)" * bool(is_named), what) for what, _ in regions)
    numbers = [int(match[match.lastindex or 0]) if match else 0 for match in found]
    if not all(numbers) or len(set(numbers)) < len(numbers):
        return dict(enumerate(pieces, start=1))
    whole = {}
    for number, (_, (region, marked_zyx)) in sorted(zip(numbers, regions, strict=True)):
        if tight := tight_box(marked_zyx):
            whole[number] = nested(region, tight), Volume(marked_zyx[tight], grid.part(nested(region, tight)))
    return whole


def _pieces(regions: Iterable[tuple[str, Drawn]], grid: Grid, name: str) -> Iterator[tuple[Box, Volume]]:
    from scipy import ndimage  # scoring overlap need not wait for it

    total = 0
    for what, (region, marked_zyx) in regions:
        pieces_zyx, count = ndimage.label(marked_zyx, TOUCHING)
        if (total := total + count) > MAX_NODULES:
            raise AlkunetError(f"{name} holds over {MAX_NODULES} separate pieces. Check that it is of nodules.")
        for piece, inner in enumerate(ndimage.find_objects(pieces_zyx), start=1):
            box, piece_zyx = nested(region, inner), pieces_zyx[inner] == piece
            if (volume_ml := np.count_nonzero(piece_zyx) * grid.voxel_mm3 / 1000) > MAX_NODULE_ML:
                raise AlkunetError(
                    f"{name}: {what} covers {volume_ml:.0f} ml in one piece, which is an organ rather than a nodule. "
                    "Name the nodules' value with --label, or their name with --structure."
                )
            yield box, Volume(piece_zyx, grid.part(box))


def _regions(masks: Sequence[Image], scan: Scan, labels: Sequence[int], names: Names) -> Iterable[tuple[str, Drawn]]:
    from scipy import ndimage

    found = [read_structures(mask, by_name=bool(names)) for mask in masks]
    if None not in found:
        structures = [each for own in found for each in own or () if not labels or each.value in labels]
        # Slicer's layers each count from 1, so that a value may not tell a nodule from an organ.
        is_chosen = labels and not names and len({(each.file, each.value) for each in structures}) == len(structures)
        return _merged(structures if is_chosen else choose(structures, names), scan)
    values_zyx = read_mask(the_only(masks, "the mask"), scan.grid)
    if names and values_zyx.any():
        raise AlkunetError(f"{_name(masks[0])} has values, not named structures. Use --label in place of --structure.")
    return (
        (f"value {value}", (box, values_zyx[box] == value))
        for value, box in enumerate(ndimage.find_objects(values_zyx), start=1)
        if box and (not labels or value in labels)
    )


def _merged(structures: Sequence[Structure], scan: Scan) -> list[tuple[str, Drawn]]:
    """A nodule and its core are one. Two files that overlap are two opinions, between which the user must choose."""
    regions: list[tuple[Structure, Drawn]] = []
    for structure in structures:
        if not (drawn := structure.shape.draw(scan)):
            continue
        place = len(regions)
        for index in reversed(range(len(regions))):
            if _overlap(drawn, regions[index][1]):
                earlier, theirs = regions.pop(place := index)
                if earlier.file != structure.file:
                    raise AlkunetError(
                        f"{earlier.name!r} in {earlier.file} and {structure.name!r} in {structure.file} outline the "
                        "same place. Choose with --structure, or move one file out."
                    )
                structure, drawn = earlier, _union(drawn, theirs)
        regions.insert(place, (structure, drawn))
    return [(repr(structure.name), drawn) for structure, drawn in regions]


def _overlap(first: Drawn, second: Drawn) -> bool:
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first[0], second[0], strict=True))
    if any(axis.start >= axis.stop for axis in box):
        return False
    return bool(np.any(first[1][_within(box, first[0])] & second[1][_within(box, second[0])]))


def _union(first: Drawn, second: Drawn) -> Drawn:
    box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(first[0], second[0], strict=True))
    marked_zyx = np.zeros([axis.stop - axis.start for axis in box], bool)
    for own, own_zyx in (first, second):
        marked_zyx[_within(own, box)] |= own_zyx
    return box, marked_zyx


def _within(inner: Box, outer: Box) -> Box:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def _name(mask: Image) -> str:
    return str(mask) if isinstance(mask, str | Path) else "the mask"


def images_by_name(folder: Path) -> dict[str, list[Path]]:
    """The image files anywhere under `folder`, by name without the ending."""
    files = defaultdict(list)
    for file in visible_files(folder):
        if name := image_name(file):
            files[name].append(file)
    return dict(files)


def the_only(files: Sequence[Path], what: str) -> Path:
    if len(files) > 1:
        raise AlkunetError(f"{files[0]} and {files[1]} could both be {what}. Move one of them out.")
    return files[0]
