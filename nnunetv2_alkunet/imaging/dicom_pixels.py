"""A DICOM slice's pixels, in Hounsfield units."""

import io
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError, last_line
from nnunetv2_alkunet.core.files import naming
from nnunetv2_alkunet.imaging.dicom_files import DicomFile, quiet_dicom
from nnunetv2_alkunet.imaging.dicom_headers import SliceHeader
from nnunetv2_alkunet.imaging.hounsfield import AIR_HU

_SLICES_KEPT = 128
_END_OF_ITEMS = b"\xfe\xff\xdd\xe0\0\0\0\0"
_LAYOUT = (
    *("SamplesPerPixel", "PhotometricInterpretation", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
)


def decoder() -> Callable[[SliceHeader], np.ndarray]:
    """Gives slices as (y, x). It keeps the last, which neighbouring crops share, and a multi-frame file's bytes."""
    read = lru_cache(1)(_pixel_tags)
    return lru_cache(_SLICES_KEPT)(lambda header: _in_hu(_stored(header, read), header))


def _pixel_tags(file: DicomFile) -> Any:
    from pydicom import uid

    tags = file.read(specific_tags=[*_LAYOUT, "NumberOfFrames", "PixelData"])
    if "TransferSyntaxUID" not in tags.file_meta:
        is_little_endian = tags.original_encoding[1]
        tags.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
    return tags


def _stored(header: SliceHeader, read: Callable[[DicomFile], Any]) -> np.ndarray:
    from pydicom.pixels import pixel_array

    try:
        with quiet_dicom():
            tags, frame = read(header.file), header.frame or 0
            is_compressed = tags.file_meta.TransferSyntaxUID.is_compressed
            pixels = _decompressed(tags, frame) if is_compressed else pixel_array(tags, index=frame)
        return pixels.reshape(header.plane.size_xy[::-1])
    except Exception as error:  # damaged bytes can make pydicom raise nearly anything
        if isinstance(error, OSError) and error.errno and error.filename != header.file.path:
            raise  # no fault of the file: the temporary folder is full
        raise AlkunetError(
            f"{header.file}: its pixels cannot be decoded ({last_line(error)}); it may be cut short. Download it again."
        ) from None


def _decompressed(tags: Any, frame: int) -> np.ndarray:
    """ITK decodes every common compression, but only from a file. It gets one that holds the frame and nothing else."""
    import SimpleITK as sitk
    from pydicom import encaps

    start = _start_of_file(tags.file_meta.TransferSyntaxUID, *map(tags.get, _LAYOUT))
    pixels = encaps.get_frame(tags.PixelData, frame, number_of_frames=int(tags.get("NumberOfFrames") or 1))
    with tempfile.TemporaryDirectory() as folder, naming(file := Path(folder, "frame.dcm")):
        file.write_bytes(start + encaps.encapsulate([pixels], has_bot=False) + _END_OF_ITEMS)
        return sitk.GetArrayFromImage(sitk.ReadImage(file, imageIO="GDCMImageIO"))


@lru_cache(maxsize=8)
def _start_of_file(syntax: Any, *layout: Any) -> bytes:
    """Up to the items of its compressed pixels. It is the same for all of a series' slices."""
    from pydicom import Dataset, FileMetaDataset, encaps, uid

    tags, content, no_items = Dataset(), io.BytesIO(), encaps.encapsulate([], has_bot=False)
    for keyword, value in zip(_LAYOUT, layout, strict=True):
        setattr(tags, keyword, value)
    tags.SOPClassUID, tags.SOPInstanceUID, tags.file_meta = uid.CTImageStorage, "2.25.1", FileMetaDataset()
    tags.file_meta.TransferSyntaxUID, tags.PixelData = syntax, no_items
    tags.save_as(content, enforce_file_format=True)
    return content.getvalue().removesuffix(no_items + _END_OF_ITEMS)


def _in_hu(stored_yx: np.ndarray, header: SliceHeader) -> np.ndarray:
    slope, intercept = header.rescaling or (1, 0)
    with np.errstate(all="ignore"):
        hu_yx = stored_yx.astype(np.float32) * np.float32(slope) + np.float32(intercept)
        if header.padding_hu:
            hu_yx[_padding(hu_yx, *header.padding_hu)] = AIR_HU
        whole_yx = hu_yx.astype(np.int16)
    return whole_yx if np.array_equal(whole_yx, hu_yx) else hu_yx


def _padding(pixels_yx: np.ndarray, low_hu: float, high_hu: float) -> np.ndarray:
    """Some scanners name a value that tissue has too. Then only what reaches in from the edge is padding."""
    marked_yx = (pixels_yx > low_hu - 0.5) & (pixels_yx < high_hu + 0.5)
    if high_hu <= AIR_HU:
        return marked_yx
    from scipy import ndimage

    edge_yx = np.pad(np.zeros_like(marked_yx[1:-1, 1:-1]), 1, constant_values=True)
    return ndimage.binary_propagation(marked_yx & edge_yx, mask=marked_yx)
