"""Pictures of the labels on their crops, for checking a dataset at a glance."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import binary_dilation

from nnunetv2_alkunet.core.files import written_whole
from nnunetv2_alkunet.imaging import Volume

_WINDOW_HU = (-1200, 300)
_OUTLINE_RGB = (255, 80, 40)
_VIEW_PIXELS = 128
_CAPTION_PIXELS = 16
_TILE_PIXELS = (2 * _VIEW_PIXELS + 10, _VIEW_PIXELS + _CAPTION_PIXELS + 4)
_COLUMNS, _ROWS = 6, 8


def write_tile(cube: Volume, label: Volume, caption: str, file: Path) -> None:
    """The axial and the coronal plane through a crop's middle, with the label's outline."""
    middle = cube.grid.size_xyz[0] // 2
    tile = Image.new("RGB", _TILE_PIXELS)
    planes: list[tuple[int | slice, ...]] = [(middle,), (slice(None, None, -1), middle)]
    for place, plane in enumerate(planes):
        grey = np.interp(cube.voxels_zyx[plane], _WINDOW_HU, (0, 255)).astype(np.uint8)
        view = np.array(Image.fromarray(grey).resize((_VIEW_PIXELS,) * 2, Image.Resampling.BILINEAR).convert("RGB"))
        inside = np.array(Image.fromarray(label.voxels_zyx[plane]).resize(view.shape[:2], Image.Resampling.NEAREST))
        view[binary_dilation(inside) & ~inside] = _OUTLINE_RGB
        tile.paste(Image.fromarray(view), (place * (_VIEW_PIXELS + 2), _CAPTION_PIXELS))
    ImageDraw.Draw(tile).text((2, 2), caption, fill="white")
    with written_whole(file) as partial:
        tile.save(partial, compress_level=1)


def write_sheets(tiles: Sequence[Path], folder: Path) -> None:
    """Gather the tiles as `sheet_01.png`, `sheet_02.png`, ..."""
    width, height = _TILE_PIXELS
    for number, start in enumerate(range(0, len(tiles), _COLUMNS * _ROWS), start=1):
        page = tiles[start : start + _COLUMNS * _ROWS]
        sheet = Image.new("RGB", (width * min(len(page), _COLUMNS), height * math.ceil(len(page) / _COLUMNS)))
        for place, file in enumerate(page):
            with Image.open(file) as tile:
                sheet.paste(tile, (place % _COLUMNS * width, place // _COLUMNS * height))
        with written_whole(folder / f"sheet_{number:02}.png") as partial:
            sheet.save(partial, compress_level=1)
