"""A label image as a segmentation for 3D Slicer, with a name, a colour and a term for each nodule."""

import colorsys
from pathlib import Path

import SimpleITK as sitk

from nnunetv2_alkunet.imaging import Volume, written_image

_TERMINOLOGY = (
    "Segmentation category and type - DICOM master list~SCT^49755003^Morphologically Abnormal Structure"
    "~SCT^27925004^Nodule~^^~Anatomic codes - DICOM master list~SCT^39607008^Lung~^^"
)
_GOLDEN_RATIO = 0.618


def colour_of(number: int) -> tuple[float, float, float]:
    """RGB from 0 to 1. Any few numbers in a row get hues far apart."""
    return colorsys.hsv_to_rgb((0.09 + (number - 1) * _GOLDEN_RATIO) % 1, 0.8, 1.0)


def write_seg_nrrd(labels: Volume, count: int, file: Path) -> None:
    """`labels` holds the nodules 1 to `count`."""
    image = labels.to_image()
    image.SetMetaData("Segmentation_MasterRepresentation", "Binary labelmap")
    image.SetMetaData("Segmentation_ContainedRepresentationNames", "Binary labelmap|")
    image.SetMetaData("Segmentation_ReferenceImageExtentOffset", "0 0 0")
    for number in range(1, count + 1):
        entries = {
            "ID": f"Nodule_{number}",
            "Name": f"Nodule {number}",
            "Color": " ".join(f"{share:.3f}" for share in colour_of(number)),
            "LabelValue": str(number),
            "Layer": "0",
            "Extent": " ".join(f"0 {size - 1}" for size in labels.grid.size_xyz),
            "Tags": f"TerminologyEntry:{_TERMINOLOGY}|",
        }
        for key, value in entries.items():
            image.SetMetaData(f"Segment{number - 1}_{key}", value)
    with written_image(file) as partial:
        sitk.WriteImage(image, partial, useCompression=True, compressionLevel=1)
