"""One LIDC XML file: what each reader outlined in a CT series, and how they rated it."""

import io
import math
from array import array
from dataclasses import dataclass, field

import numpy as np
from lxml import etree

from nnunetv2_alkunet.core.errors import AlkunetError

RATINGS = (
    "subtlety",
    "internalStructure",
    "calcification",
    "sphericity",
    "margin",
    "lobulation",
    "spiculation",
    "texture",
    "malignancy",
)
CT_ROOT = "LidcReadMessage"


@dataclass(frozen=True)
class Contour:
    """A closed chain of pixels on one slice, lying just outside the nodule: round it, or round a hole in it."""

    z_mm: float
    slice_uid: str
    is_exclusion: bool
    points_xy: array
    """Column, row, column, row, ... of the pixel matrix as it is stored. An array is small, and compares by value."""

    @property
    def pixels_xy(self) -> np.ndarray:
        return np.array(self.points_xy, int).reshape(-1, 2)


@dataclass(frozen=True)
class Read:
    """One reader's outline of one nodule. `reader` counts the file's reading sessions; it names nobody across files."""

    reader: int
    name: str
    contours: tuple[Contour, ...]
    ratings: tuple[str, ...] = ("",) * len(RATINGS)


@dataclass(frozen=True)
class Reading:
    """All the outlines of a series. Two are equal if those are, whichever files they came from.

    `marks` are single points: nodules under 3 mm, and lesions that a reader called no nodule.
    """

    series_uid: str
    reads: tuple[Read, ...]
    file: str = field(default="", compare=False)
    marks: tuple[Contour, ...] = field(default=(), compare=False)


def series_uid_in(xml: bytes, file: str) -> str | None:
    """The series that a file is about, from its first lines alone. None for X-ray readings and any other XML."""
    try:
        for event, element in etree.iterparse(io.BytesIO(xml), events=("start", "end"), resolve_entities=False):
            name = element.tag.rpartition("}")[2]
            if element.getparent() is None and name != CT_ROOT:
                return None
            if event == "end" and name.lower() == "seriesinstanceuid" and (uid := (element.text or "").strip()):
                return uid
    except etree.XMLSyntaxError as error:
        raise _broken(file, error.msg) from None
    raise _broken(file, "it names no series")


def parse_reading(xml: bytes, file: str) -> Reading:
    """Read a CT file's outlines and marks."""
    series_uid = series_uid_in(xml, file)
    if series_uid is None:
        raise AlkunetError(f"{file} is not an LIDC reading of a CT. Use the files whose root element is {CT_ROOT}.")
    try:
        root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False, remove_comments=True))
    except etree.XMLSyntaxError as error:
        raise _broken(file, error.msg) from None
    sessions = root.findall("{*}readingSession")
    if not sessions:
        raise _broken(file, "it holds no reading session")
    reads, marks = [], []
    for reader, session in enumerate(sessions):
        for nodule in session.iterfind("{*}unblindedReadNodule"):
            contours = [_contour(roi, file) for roi in nodule.iterfind("{*}roi")]
            if outlines := tuple(contour for contour in contours if len(contour.points_xy) > 2):
                ratings = tuple(_text(nodule, f"characteristics/{{*}}{name}") for name in RATINGS)
                reads.append(Read(reader, _text(nodule, "noduleID"), outlines, ratings))
            else:
                marks += contours
        marks += [_contour(mark, file, inclusion="TRUE") for mark in session.iterfind("{*}nonNodule")]
    return Reading(series_uid, tuple(reads), file, tuple(mark for mark in marks if mark.points_xy))


def _contour(roi: etree._Element, file: str, inclusion: str = "") -> Contour:
    try:
        z_mm = float(_text(roi, "imageZposition"))
        xs, ys = ([int(element.text) for element in roi.iter(tag)] for tag in ("{*}xCoord", "{*}yCoord"))
        points_xy = array("i", [value for point in zip(xs, ys, strict=True) for value in point])
    except (TypeError, ValueError, OverflowError):
        z_mm = math.nan
    inclusion = inclusion or _text(roi, "inclusion").upper()
    if not math.isfinite(z_mm) or inclusion not in ("TRUE", "FALSE"):
        raise _broken(file, f"the roi at line {roi.sourceline} lacks a valid z position, inclusion or coordinate")
    return Contour(z_mm, _text(roi, "imageSOP_UID"), inclusion == "FALSE", points_xy)


def _text(element: etree._Element, path: str) -> str:
    return (element.findtext(f"{{*}}{path}") or "").strip()


def _broken(file: str, cause: str) -> AlkunetError:
    return AlkunetError(f"{file} is broken XML: {cause}. Download it again.")
