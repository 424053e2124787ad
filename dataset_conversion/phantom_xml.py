"""Masks written as LIDC XML, for phantoms."""

from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lxml import etree
from lxml.builder import ElementMaker
from scipy import ndimage
from skimage.measure import find_contours

from dataset_conversion.lidc_xml import CT_ROOT, RATINGS, Contour, Read
from nnunetv2_alkunet.core.files import written_whole
from nnunetv2_alkunet.imaging import Box, Grid

_NAMESPACE = "http://www.nih.gov"
_READERS = 4


def trace_outlines(mask_zyx: np.ndarray, box: Box, grid: Grid) -> tuple[Contour, ...]:
    """Contours as LIDC draws them, through the pixels just outside the mask, which covers `box` of `grid`."""
    contours = []
    for offset in np.flatnonzero(mask_zyx.any(axis=(1, 2))):
        plane = np.pad(mask_zyx[offset], 2)
        solid = ndimage.binary_fill_holes(plane)
        z_mm = round(float(grid.to_point_mm([0, 0, box[0].start + offset])[2]), 4)
        for is_exclusion, region in ((False, ndimage.binary_dilation(solid)), (True, solid & ~plane)):
            for line_yx in find_contours(region, 0.99, fully_connected="high") if region.any() else ():
                pixels_xy = np.rint(line_yx[:, ::-1]).astype(int) + np.array([box[2].start, box[1].start]) - 2
                chain = pixels_xy[np.insert(np.diff(pixels_xy, axis=0).any(axis=1), 0, True)]
                contours.append(Contour(z_mm, "", is_exclusion, array("i", chain.ravel().tolist())))
    return tuple(contours)


def write_lidc_xml(series_uid: str, reads: Sequence[Read], file: Path) -> None:
    """Write four reading sessions with the given reads."""
    tag = ElementMaker(namespace=_NAMESPACE, nsmap={None: _NAMESPACE})

    def roi(contour: Contour) -> etree._Element:
        return tag.roi(
            tag.imageZposition(str(contour.z_mm)),
            tag.imageSOP_UID(contour.slice_uid),
            tag.inclusion("FALSE" if contour.is_exclusion else "TRUE"),
            *(tag.edgeMap(tag.xCoord(str(x)), tag.yCoord(str(y))) for x, y in contour.pixels_xy.tolist()),
        )

    def nodule(read: Read) -> etree._Element:
        ratings = tag.characteristics(*map(tag, RATINGS, read.ratings))
        return tag.unblindedReadNodule(tag.noduleID(read.name), ratings, *map(roi, read.contours))

    sessions = [tag.readingSession(*(nodule(read) for read in reads if read.reader == k)) for k in range(_READERS)]
    root = tag(CT_ROOT, tag.ResponseHeader(tag.SeriesInstanceUid(series_uid)), *sessions)
    with written_whole(file) as partial:
        partial.write_bytes(etree.tostring(root, xml_declaration=True, encoding="UTF-8", pretty_print=True))
