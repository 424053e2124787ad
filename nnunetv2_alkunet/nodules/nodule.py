"""A nodule, whether a click or a mask gave it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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
from nnunetv2_alkunet.imaging.masks import read_pieces
from nnunetv2_alkunet.imaging.reading import Image
from nnunetv2_alkunet.imaging.structures import Names
from nnunetv2_alkunet.nodules.intervals import VolumeIntervals
from nnunetv2_alkunet.nodules.measurements import Measurements
from nnunetv2_alkunet.nodules.outlining import Outline

MASS_MM, LONGEST_MM = 30, 40
MOST_TIMES_DETECTED = 1.6  # by which the outline's and the detector's diameters may differ, either way


@dataclass(frozen=True, eq=False)
class Nodule:
    """A measured nodule. In a notebook, it shows its picture.

    Attributes:
        mask: boolean, on the part of the scan's grid that `box` cuts out.
        box: three slices in (z, y, x) order, so `labels[nodule.box][nodule.mask.voxels_zyx] = 1` draws it.
        confidence: the model's belief that a nodule is there; None if it has none, or if a mask gave the nodule.
        slice_mm: the thickness of the scan's slices there.
        cautions: reasons to look closely, in words.
        is_automatic: the detector found it, and the confidence is the detector's.

    >>> nodule = Segmenter().at("ct.nii.gz", (30, 40, -80))
    >>> round(nodule.measurements.mean_diameter_mm), nodule.confidence > 0.5, nodule.cautions
    (11, True, ())
    """

    scan: Scan = field(repr=False)
    mask: Volume = field(repr=False)
    box: Box = field(repr=False)
    measurements: Measurements
    confidence: float | None
    slice_mm: float
    cautions: Sequence[str]
    is_automatic: bool = False

    @classmethod
    def of(cls, scan: Scan, outline: Outline, intervals: VolumeIntervals | None = None) -> "Nodule":
        require_no_gap(scan, outline.mask.grid.corners_mm())
        box, figures = outline.box, Measurements.of(outline.mask, scan.read(outline.box))
        slice_mm, ends = slice_thickness_mm(scan, box), zip(box, scan.grid.shape_zyx, strict=True)
        is_mass = figures.mean_diameter_mm > MASS_MM or figures.longest_3d_mm > LONGEST_MM
        ball_mm = ball_diameter(figures.volume_mm3)
        detected_mm = outline.detected_mm or ball_mm
        is_misfit = max(detected_mm / ball_mm, ball_mm / detected_mm) > MOST_TIMES_DETECTED
        doubts = {
            f"the detector saw about {detected_mm:.0f} mm, so the outline may be wrong": is_misfit,
            "it reaches the scan's edge and may go on beyond": any(not a.start or a.stop == size for a, size in ends),
            "it outgrows the widest view and is cut off": outline.is_cut_off,
            "it is a mass, and outlines of masses are less sure": is_mass,
        }
        cautions = [text for text, applies in doubts.items() if applies]
        if intervals and (cause := intervals.why_none(figures.volume_mm3, slice_mm)):
            cautions.append(cause)
        if intervals and cautions:
            cautions.append("so its volume has no interval")
        elif intervals:
            low_mm3, high_mm3 = intervals.around(figures.volume_mm3, slice_mm)
            figures = replace(figures, volume_low_mm3=low_mm3, volume_high_mm3=high_mm3)
        return cls(
            scan, outline.mask, box, figures, outline.confidence, slice_mm, tuple(cautions), bool(outline.detected_mm)
        )

    @property
    def slice_number(self) -> int:
        """Of the slice through its centre, as viewers show it."""
        figures = self.measurements
        return slice_number(self.scan, (figures.centre_x_mm, figures.centre_y_mm, figures.centre_z_mm))

    def _repr_png_(self) -> bytes:
        from nnunetv2_alkunet.imaging.pictures import side_by_side
        from nnunetv2_alkunet.nodules.views import draw_views

        return side_by_side(draw_views(self.scan, self.mask)[1].values())


def measure(scan: Image, mask: Image, *, labels: Sequence[int] = (), structure: Names = None) -> list[Nodule]:
    """Measure each connected piece of each value above 0 of anyone's mask, in the order of the values.

    Args:
        scan, mask: paths, or SimpleITK or nibabel images, or `Volume`s. The mask may be flipped or cropped, but its
            voxels must be the scan's. It may also be a DICOM-SEG or an RTSTRUCT file.
        labels: only these values.
        structure: only the segments or structures of this name or these, in which `*` is any text.

    >>> [round(nodule.measurements.mean_diameter_mm) for nodule in measure("ct.nii.gz", "mask.nii.gz")]
    [11, 16]
    """
    ct = open_ct(scan)
    return [Nodule.of(ct, Outline(box, piece)) for box, piece in read_pieces([mask], ct, labels, structure)]


def open_ct(image: Image) -> Scan:
    """`open_scan`, for a scan that must be in Hounsfield units."""
    scan = open_scan(image)
    require_hounsfield(scan, source_of(scan))
    return scan


def source_of(scan: Scan) -> str:
    """For a message."""
    return str(getattr(scan, "file", None) or getattr(scan, "folder", "the scan"))
