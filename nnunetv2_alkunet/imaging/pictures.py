"""PNG pictures of masks: outlines on a slice, and shaded surfaces. Arrays are drawn as they lie, row 0 on top."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from scipy import ndimage
from skimage.measure import marching_cubes

LUNG_WINDOW_HU = (-1200.0, 300.0)
REFERENCE_COLOUR, PREDICTION_COLOUR = "#35e0ff", "#ff9d2e"
_BACKGROUND, _SHADOW, _CALIPERS = "#14181d", "#7f93a8", "#0a84ff"
_SUPERSAMPLING = 2
_TURN, _TILT = np.radians(30), np.radians(20)
_LIGHT = np.array([-0.35, -0.45, -0.82])
"""Towards the lamp, as (right, down, away) on the screen."""


def slice_picture(
    image_yx: np.ndarray,
    outlines: Sequence[tuple[np.ndarray, str]],
    spacing_yx_mm: Sequence[float],
    *,
    window: tuple[float, float] = LUNG_WINDOW_HU,
    side_px: int = 256,
    lines_xy: Iterable[np.ndarray] = (),
    as_jpeg: bool = False,
) -> bytes:
    """The slice in grey, with the edge of each (mask, colour) along its voxels' faces.

    The first outline is drawn just outside its mask and the others just inside, so that where they agree both show.
    `lines_xy` are calipers: each has its two ends, in the picture's pixels.
    """
    extent_mm = np.multiply(image_yx.shape, spacing_yx_mm)
    height, width = np.maximum(1, np.round(extent_mm * side_px / extent_mm.max())).astype(int).tolist()
    low, high = window
    grey = np.clip(np.nan_to_num((image_yx.astype(float) - low) / (high - low or 1)), 0, 1)
    picture = Image.fromarray((255 * grey).astype(np.uint8)).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.array(picture.convert("RGB"))
    for index, (mask_yx, colour) in enumerate(outlines):
        inside = np.array(Image.fromarray(mask_yx != 0).resize((width, height), Image.Resampling.NEAREST))
        grow = ndimage.binary_erosion if index else ndimage.binary_dilation
        pixels[inside ^ grow(inside, np.ones((3, 3) if as_jpeg else (5, 5), bool))] = ImageColor.getrgb(colour)
    picture = Image.fromarray(pixels)
    for ends_xy in lines_xy:
        ImageDraw.Draw(picture).line(ends_xy.ravel().round().tolist(), _CALIPERS, 2)
    if not as_jpeg:
        return _png(picture)
    picture.save(stream := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return stream.getvalue()


def surface_picture(
    mask_zyx: np.ndarray,
    spacing_zyx_mm: Sequence[float],
    colour: str = PREDICTION_COLOUR,
    *,
    field_mm: float | None = None,
    side_px: int = 256,
) -> bytes:
    """The mask's surface, seen obliquely from low y with high z on top, and centred on the array's centre.

    `field_mm` is the picture's side, by default the array's diagonal. Equal arrays and fields give one scale.
    """
    side = side_px * _SUPERSAMPLING
    picture = Image.new("RGB", (side, side), _BACKGROUND)
    if mask_zyx.any():
        extent_mm = np.multiply(mask_zyx.shape, spacing_zyx_mm)
        solid = np.pad(mask_zyx != 0, 1).astype(np.float32)
        # Blurring rounds the voxels' steps. Half the mask is kept, so that a single voxel keeps a surface.
        smooth = (solid + ndimage.gaussian_filter(solid, 0.8)) / 2
        corners_zyx, faces, _, _ = marching_cubes(smooth, 0.45, allow_degenerate=False)
        triangles = (((corners_zyx - 0.5) * spacing_zyx_mm - extent_mm / 2) @ _view().T)[faces]
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        lit = np.abs(normals @ _LIGHT) / np.maximum(np.linalg.norm(normals, axis=1), 1e-12)
        shades = np.outer(0.25 + 0.75 * lit, ImageColor.getrgb(colour)).astype(int)
        on_screen = side * (triangles[..., :2] / (field_mm or np.linalg.norm(extent_mm)) + 0.5)
        far_to_near = np.argsort(-triangles[..., 2].sum(axis=1))
        draw = ImageDraw.Draw(picture)
        for points, shade in zip(
            on_screen[far_to_near].reshape(-1, 6).tolist(), shades[far_to_near].tolist(), strict=True
        ):
            draw.polygon(points, fill=tuple(shade))
    return _png(picture.reduce(_SUPERSAMPLING))


def shadow_picture(thickness_yx: np.ndarray, *, height_px: int = 340) -> bytes:
    """Brighter where a mask is thicker along the line of sight."""
    shade = Image.fromarray(np.sqrt(thickness_yx / (thickness_yx.max() or 1)).astype(np.float32))
    shade = shade.resize((round(height_px * shade.width / shade.height), height_px), Image.Resampling.BICUBIC)
    dark, bright = (np.array(ImageColor.getrgb(colour)) for colour in (_BACKGROUND, _SHADOW))
    return _png(Image.fromarray((dark + np.array(shade).clip(0, 1)[..., None] * (bright - dark)).astype(np.uint8)))


def side_by_side(pngs: Iterable[bytes]) -> bytes:
    return _png(Image.fromarray(np.hstack([np.array(Image.open(io.BytesIO(png)).convert("RGB")) for png in pngs])))


def _view() -> np.ndarray:
    """Rows are the screen's right, down and away, in (z, y, x)."""
    up = np.array([1.0, 0.0, 0.0])
    right = np.array([0.0, np.sin(_TURN), np.cos(_TURN)])
    level = np.array([0.0, np.cos(_TURN), -np.sin(_TURN)])
    return np.stack([right, -np.cos(_TILT) * up - np.sin(_TILT) * level, np.cos(_TILT) * level - np.sin(_TILT) * up])


def _png(picture: Image.Image) -> bytes:
    stream = io.BytesIO()
    picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(stream, "PNG")
    return stream.getvalue()
