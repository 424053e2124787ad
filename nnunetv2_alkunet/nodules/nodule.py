"""A nodule, whether a click, the detector or a mask gave it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from nnunetv2_alkunet.imaging import (
    Box,
    Scan,
    Volume,
    open_scan,
    require_hounsfield,
    require_no_gap,
    slice_number,
    slice_thickness_mm,
)
from nnunetv2_alkunet.imaging.balls import ball_diameter
from nnunetv2_alkunet.imaging.masks import read_numbered
from nnunetv2_alkunet.imaging.reading import Image
from nnunetv2_alkunet.imaging.structures import Names
from nnunetv2_alkunet.nodules import location
from nnunetv2_alkunet.nodules.density import NON_SOLID
from nnunetv2_alkunet.nodules.intervals import VolumeIntervals
from nnunetv2_alkunet.nodules.lung_rads import Course, categories
from nnunetv2_alkunet.nodules.measurements import Measurements
from nnunetv2_alkunet.nodules.outlining import Outline
from nnunetv2_alkunet.nodules.quality import UNSURE_BELOW

MASS_MM, LONGEST_MM, LARGE_HAZE_MM = 30, 40, 18
MOST_TIMES_DETECTED = 1.6  # by which the outline's and the detector's diameters may differ, either way
ACCEPTED, EDITED = "accepted", "edited"


@dataclass(frozen=True, eq=False)
class Nodule:
    """A measured nodule. In a notebook, it shows its picture.

    Attributes:
        mask: boolean, on the part of the scan's grid that `box` cuts out.
        box: three slices in (z, y, x) order, so `labels[nodule.box][nodule.mask.voxels_zyx] = 1` draws it.
        confidence: the model's belief that a nodule is there; None if it has none, or if a mask gave the nodule.
        quality: the DSC, from 0 to 1, that such an outline of the model's has on average; None where that is unknown.
        slice_mm: the thickness of the scan's slices there.
        cautions: reasons to look closely, in words.
        is_automatic: the detector found it, and the confidence is the detector's.
        is_cut_off: it goes on beyond the scan, or beyond the widest view.
        review: `accepted` or `edited` if a person did so in the viewer, and else empty.
        course: what Lung-RADS makes of the patient's earlier scan, if it was followed from one.
        tracking_uid: for DICOM, the same in each scan that it was followed through.

    >>> nodule = Segmenter().at("ct.nii.gz", (30, 40, -80))
    >>> round(nodule.measurements.mean_diameter_mm), nodule.confidence > 0.5, nodule.cautions
    (12, True, ())
    """

    scan: Scan = field(repr=False)
    mask: Volume = field(repr=False)
    box: Box = field(repr=False)
    measurements: Measurements
    confidence: float | None
    slice_mm: float
    cautions: Sequence[str]
    is_automatic: bool = False
    quality: float | None = None
    is_cut_off: bool = False
    review: str = ""
    course: Course = Course.BASELINE
    tracking_uid: str = field(default="", repr=False)

    @classmethod
    def of(cls, scan: Scan, outline: Outline, intervals: VolumeIntervals | None = None) -> "Nodule":
        require_no_gap(scan, outline.mask.grid.corners_mm())
        box, figures = outline.box, Measurements.of(outline.mask, scan, outline.box)
        slice_mm, ends = slice_thickness_mm(scan, box), zip(box, scan.grid.shape_zyx, strict=True)
        is_mass = figures.mean_diameter_mm > MASS_MM or figures.longest_3d_mm > LONGEST_MM
        ball_mm = ball_diameter(figures.volume_mm3)
        detected_mm = outline.detected_mm or ball_mm
        is_misfit = max(detected_mm / ball_mm, ball_mm / detected_mm) > MOST_TIMES_DETECTED
        is_at_edge = any(not side.start or side.stop == size for side, size in ends)
        is_haze, is_drawn = (
            figures.type == NON_SOLID and figures.plane_mean_mm >= LARGE_HAZE_MM,
            bool(intervals or outline.confidence),
        )
        doubts = {
            f"the detector saw about {detected_mm:.0f} mm, so the outline may be wrong": is_misfit,
            "it reaches the scan's edge and may go on beyond": is_at_edge,
            "it outgrows the widest view and is cut off": outline.is_cut_off,
            "it is a mass, and outlines of masses are less sure": is_mass and is_drawn,
            "it is large ground glass, whose outline is unsure": is_haze and is_drawn,
        }
        cautions = [text for text, applies in doubts.items() if applies]
        if intervals and (cause := intervals.why_none(figures.volume_mm3, slice_mm)):
            cautions.append(cause)
        if intervals and cautions:
            cautions.append("so its volume has no interval")
        elif intervals:
            low_mm3, high_mm3 = intervals.around(figures.volume_mm3, slice_mm, outline.quality)
            figures = replace(figures, volume_low_mm3=low_mm3, volume_high_mm3=high_mm3)
        if outline.quality is not None and outline.quality < UNSURE_BELOW:
            cautions.insert(0, "the outline is unsure")
        return cls(
            scan,
            outline.mask,
            box,
            figures,
            outline.confidence,
            slice_mm,
            tuple(cautions),
            is_automatic=bool(outline.detected_mm),
            quality=outline.quality,
            is_cut_off=is_at_edge or outline.is_cut_off,
        )

    @property
    def slice_number(self) -> int:
        """Of the slice through its centre, as viewers show it."""
        return slice_number(self.scan, self.measurements.centre_xyz_mm)

    @cached_property
    def side(self) -> str | None:
        """The patient's `left` or `right`; None if the scan shows too little of the chest."""
        return location.side_of(self.scan, self.measurements.centre_xyz_mm)

    @cached_property
    def pleura_mm(self) -> float | None:
        """From its surface to the lung's; None if the scan does not show that."""
        return location.pleura_mm(self.scan, self.mask)

    @property
    def lung_rads(self) -> str:
        """The category by size, type and growth, or each that its volume's interval reaches, as in `3/4A`."""
        figures = self.measurements
        low, high = (
            (end or figures.volume_mm3) / figures.volume_mm3
            for end in (figures.volume_low_mm3, figures.volume_high_mm3)
        )
        return categories(figures.size, (low, high), self.course)

    def _repr_png_(self) -> bytes:
        from nnunetv2_alkunet.imaging.pictures import side_by_side
        from nnunetv2_alkunet.nodules.views import draw_views

        return side_by_side(draw_views(self.scan, self.mask)[1].values())


def measure(scan: Image, mask: Image, *, labels: Sequence[int] = (), structure: Names = None) -> list[Nodule]:
    """Measure each connected piece of each value above 0 of anyone's mask, in the order of the values.

    A segment that is named as in `Nodule 3`, as those of `segment` are, is one nodule even if it is in pieces.

    Args:
        scan, mask: paths, or SimpleITK or nibabel images, or `Volume`s. The mask may be flipped or cropped, but its
            voxels must be the scan's. It may also be a DICOM-SEG or an RTSTRUCT file.
        labels: only these values.
        structure: only the segments or structures of this name or these, in which `*` is any text.

    >>> [round(nodule.measurements.mean_diameter_mm) for nodule in measure("ct.nii.gz", "mask.nii.gz")]
    [11, 16]
    """
    return list(measure_numbered(open_ct(scan), [mask], labels, structure).values())


def measure_numbered(
    ct: Scan, masks: Sequence[Image], labels: Sequence[int] = (), structure: Names = None
) -> dict[int, Nodule]:
    return {
        number: Nodule.of(ct, Outline(*each)) for number, each in read_numbered(masks, ct, labels, structure).items()
    }


def open_ct(image: Image) -> Scan:
    """`open_scan`, for a scan that must be in Hounsfield units."""
    scan = open_scan(image)
    require_hounsfield(scan, source_of(scan))
    return scan


def source_of(scan: Scan) -> str:
    """For a message."""
    return str(getattr(scan, "file", None) or getattr(scan, "folder", "the scan"))
