"""Masks: finding their files, laying them on their scans, and parting them into nodules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.paths import visible_files
from nnunetv2_alkunet.imaging.cropping import rearrange
from nnunetv2_alkunet.imaging.geometry import Box, Grid, Volume, nested
from nnunetv2_alkunet.imaging.reading import IMAGE_ENDINGS, PICTURE_ENDINGS, Image, image_name, read_volume

MAX_NODULES, MAX_NODULE_ML = 1000, 750
_LUNA16_LUNGS, _LUNA16_TRACHEA = (3, 4), 5
TOUCHING = np.ones((3, 3, 3), bool)  # voxels that meet at a corner are of one piece


def find_masks(folder: Path, ending: str | None = None) -> dict[str, Path]:
    """The masks in `folder` by case name: those with `ending` if there are any, and else those of any volume format."""
    if not folder.is_dir():
        raise AlkunetError(f"{folder} is not a folder. Name a folder with one mask a case.")
    listed = sorted(folder.iterdir(), key=lambda file: file.name)
    for endings in [(ending.lower(),), IMAGE_ENDINGS] if ending else [IMAGE_ENDINGS, PICTURE_ENDINGS]:
        files: dict[str, Path] = {}
        for file in listed:
            case = file.name.lower().endswith(endings) and image_name(file, IMAGE_ENDINGS + endings)
            if case and files.setdefault(case, file) != file:
                raise AlkunetError(f"{folder} holds both {files[case].name} and {file.name}. Keep one mask a case.")
        if files:
            return files
    return {}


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


def read_mask(mask: Image, grid: Grid) -> np.ndarray:
    """A mask's values on its scan's grid. It may be stored in another axis order, or cover only part of the scan."""
    stored = read_volume(mask)
    values_zyx = stored.voxels_zyx
    if values_zyx.dtype != np.uint8:
        values_zyx = values_zyx.clip(0, 2**15 - 1).astype(np.uint16)
        if not np.array_equal(values_zyx, stored.voxels_zyx):
            raise AlkunetError(
                f"{_name(mask)} is not a mask: it holds negative, fractional or huge values. Save it as whole numbers, "
                "with 0 for the background, and check that scans and masks were not swapped."
            )
    if not (placed := rearrange(Volume(values_zyx, stored.grid), grid)):
        raise AlkunetError(
            f"{_name(mask)} is on another grid than its scan: {stored.grid}, against {grid}. "
            "Export it again with the scan as its reference volume."
        )
    return placed.voxels_zyx


def read_pieces(mask: Image, grid: Grid, labels: Sequence[int] = ()) -> Iterator[tuple[Box, Volume]]:
    """Each connected piece of each of the `labels` (all values above 0 by default): its tight box and its voxels."""
    from scipy import ndimage  # scoring overlap need not wait for it

    values_zyx, total = read_mask(mask, grid), 0
    for value, region in enumerate(ndimage.find_objects(values_zyx), start=1):
        if region is None or (labels and value not in labels):
            continue
        pieces_zyx, count = ndimage.label(values_zyx[region] == value, TOUCHING)
        if (total := total + count) > MAX_NODULES:
            raise AlkunetError(f"{_name(mask)} holds over {MAX_NODULES} separate pieces. Check that it is of nodules.")
        for piece, inner in enumerate(ndimage.find_objects(pieces_zyx), start=1):
            box, piece_zyx = nested(region, inner), pieces_zyx[inner] == piece
            if (volume_ml := np.count_nonzero(piece_zyx) * grid.voxel_mm3 / 1000) > MAX_NODULE_ML:
                raise AlkunetError(
                    f"{_name(mask)}: value {value} covers {volume_ml:.0f} ml in one piece, which is an organ rather "
                    "than a nodule. Name the nodules' value with --label."
                )
            yield box, Volume(piece_zyx, grid.part(box))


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


def read_lungs(file: Path, grid: Grid) -> Volume:
    """Any value above 0 is lung, except in LUNA-16's coding, where 3 and 4 are and 5 is the trachea."""
    values_zyx = read_mask(file, grid)
    lungs_zyx = values_zyx > 0
    if not lungs_zyx.any():
        raise AlkunetError(f"{file} is an empty lung mask, and would blank the whole scan. Replace it.")
    values = values_zyx[lungs_zyx]
    if values.min() in _LUNA16_LUNGS and values.max() == _LUNA16_TRACHEA:
        lungs_zyx &= values_zyx != _LUNA16_TRACHEA
    return Volume(lungs_zyx, grid)
