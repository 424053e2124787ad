"""Writing images, whole or not at all."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np

from nnunetv2_alkunet.core.errors import last_line
from nnunetv2_alkunet.core.files import written_whole
from nnunetv2_alkunet.core.paths import is_nifti, require_utf8_name
from nnunetv2_alkunet.imaging.geometry import Grid, Volume

_GZIP_LEVEL = 2


def write_volume(volume: Volume, file: str | Path, *, source: Path | None = None) -> None:
    """Write in the format that the ending names. A boolean mask becomes uint8. `source` is as for `written_image`.

    >>> write_volume(crop(open_scan("ct.nii.gz"), (30, 40, -80)), "nodule.nrrd")
    """
    import SimpleITK as sitk

    with written_image(file, source=source, grid=volume.grid) as partial:
        upright = replace(volume, grid=volume.grid.squared) if is_nifti(Path(file)) else volume
        sitk.WriteImage(upright.to_image(), partial)


@contextmanager
def written_image(file: str | Path, *, source: Path | None = None, grid: Grid | None = None) -> Iterator[Path]:
    """`written_whole` for ITK, which leaves a cut file on a full disk and does not complain.

    For a `.nii.gz` it yields a `.nii` and packs that itself, in a fraction of ITK's time. A NIfTI file keeps both the
    sform and the qform of the scan `source`, so that every program lays the two over each other. `grid` is the new
    image's, if that is not the scan's own.
    """
    require_utf8_name(file)
    with written_whole(file) as partial:
        plain = partial.with_suffix("") if partial.name.lower().endswith(".nii.gz") else partial
        try:
            yield plain
        except RuntimeError as error:
            raise OSError(f"{file} could not be written: {last_line(error)}") from None
        for written in partial.parent.iterdir():
            _require_room_after(written)
        if plain.suffix.lower() == ".nii" and not _is_as_long_as_declared(plain):
            raise OSError(f"{file} could not be written: it came out cut short. Is the disk full?")
        if plain.suffix.lower() == ".nii" and source and is_nifti(source):
            _keep_placements(plain, source, grid)
        if plain != partial:
            partial.write_bytes(imagecodecs.gzip_encode(plain.read_bytes(), level=_GZIP_LEVEL))
            plain.unlink()


def _require_room_after(file: Path) -> None:
    """A file that a full disk has cut can take no further byte. ITK misses an error in a file's last block."""
    with file.open("ab", buffering=0) as stream:
        length = stream.tell()
        stream.write(b"\0")
        stream.truncate(length)


def _keep_placements(file: Path, source: Path, grid: Grid | None) -> None:
    from nnunetv2_alkunet.imaging import nifti  # nibabel takes a quarter of a second to import

    header = nifti.read_header(source)
    if header.placements:
        nifti.keep_placements(file, header, np.linalg.solve(header.placements[0], grid.affine) if grid else np.eye(4))


def _is_as_long_as_declared(file: Path) -> bool:
    """For a NIfTI-1 file just written here. Three fields are not worth importing nibabel for."""
    with file.open("rb") as stream:
        rank, *sizes, bits, offset = struct.unpack("=40x8h16xh34xf", stream.read(112).ljust(112, b"\0"))
    return rank > 0 and file.stat().st_size == int(offset) + math.prod(sizes[:rank]) * bits // 8
