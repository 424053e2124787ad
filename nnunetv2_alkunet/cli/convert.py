"""`alkunet convert`: LUNA-16, LIDC-IDRI or your own masks as an nnU-Net dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from nnunetv2_alkunet.cli.evaluate import Structure

if TYPE_CHECKING:
    from dataset_conversion import Conversion

DatasetId = Annotated[int, Option("-d", "--dataset-id", help="The new dataset's ID, 0 to 999.")]
Name = Annotated[str, Option(help="The NAME in DatasetXXX_NAME.")]
WholeScans = Annotated[bool, Option("--whole-scans", help="One case a scan, on its own grid, instead of crops.")]
Size = Annotated[int, Option(help="A crop's side in voxels.")]
Spacing = Annotated[float, Option(help="A crop's voxel size in mm.")]
MinReaders = Annotated[int, Option(help="How many readers must have outlined a nodule.")]
Consensus = Annotated[float, Option(help="The share of a nodule's readers who must have marked a voxel.")]
KeepNeighbours = Annotated[bool, Option("--keep-neighbours", help="Also label other nodules that reach into a crop.")]
LungMasks = Annotated[
    str | None, Option(metavar="auto|DIR", help="Blank all but the lungs: found here, or in masks named as the scans.")
]
Detector = Annotated[
    int | None, Option(metavar="N", help="For a detector: N scans' lungs whole, crops of the rest, and every mark.")
]
Raw = Annotated[Path | None, Option(help="The folder to write into.", show_default="$nnUNet_raw")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the dataset of this ID and name.")]
Workers = Annotated[int | None, Option(help="How many processes.", show_default="up to 8")]
app = typer.Typer(no_args_is_help=True, help="Make an nnU-Net dataset of lung nodules.")
_XML_HELP = "LIDC-IDRI's XML: a folder, a zip or a tar archive."


@app.command()
def luna16(
    luna_dir: Annotated[Path, Argument(help="Holds annotations.csv and any of the subset folders.")],
    xml: Annotated[Path, Option(help=_XML_HELP)],
    dataset_id: DatasetId,
    name: Name = "LUNA16",
    whole_scans: WholeScans = False,
    size: Size = 64,
    spacing: Spacing = 1.0,
    min_readers: MinReaders = 3,
    consensus: Consensus = 0.5,
    keep_neighbours: KeepNeighbours = False,
    lung_masks: LungMasks = None,
    detector: Detector = None,
    raw: Raw = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """LUNA-16's scans and nodules, with masks from LIDC-IDRI's outlines."""
    from dataset_conversion import ConversionSettings, convert_luna16

    settings = ConversionSettings(
        whole_scans, size, spacing, keep_neighbours, lung_masks, min_readers, consensus, detector
    )
    _report(
        convert_luna16(luna_dir, xml, dataset_id, settings, name=name, raw=raw, overwrite=overwrite, workers=workers)
    )


@app.command()
def lidc(
    lidc_dir: Annotated[Path, Argument(help="A download from TCIA or the Imaging Data Commons.")],
    dataset_id: DatasetId,
    xml: Annotated[Path | None, Option(help=_XML_HELP, show_default="the XML in LIDC_DIR")] = None,
    name: Name = "LIDC",
    whole_scans: WholeScans = False,
    size: Size = 64,
    spacing: Spacing = 1.0,
    min_readers: MinReaders = 3,
    consensus: Consensus = 0.5,
    keep_neighbours: KeepNeighbours = False,
    lung_masks: LungMasks = None,
    detector: Detector = None,
    raw: Raw = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """LIDC-IDRI's CT series in DICOM, with their readers' outlines."""
    from dataset_conversion import ConversionSettings, convert_lidc

    settings = ConversionSettings(
        whole_scans, size, spacing, keep_neighbours, lung_masks, min_readers, consensus, detector
    )
    _report(
        convert_lidc(lidc_dir, dataset_id, settings, xml=xml, name=name, raw=raw, overwrite=overwrite, workers=workers)
    )


@app.command()
def pairs(
    images: Annotated[Path, Argument(help="A folder of scans: NIfTI, MetaImage or NRRD files, or DICOM folders.")],
    masks: Annotated[Path, Argument(help="A folder of masks, named as the scans, or DICOM-SEG or RTSTRUCT.")],
    dataset_id: DatasetId,
    patients: Annotated[
        str | None,
        Option(help="A table with the columns case (a scan's name) and patient, or a pattern such as {patient}_*."),
    ] = None,
    label: Annotated[
        list[int] | None, Option(help="A mask value that is a nodule.", show_default="all above 0")
    ] = None,
    structure: Structure = None,
    name: Name = "Nodules",
    whole_scans: WholeScans = False,
    size: Size = 64,
    spacing: Spacing = 1.0,
    keep_neighbours: KeepNeighbours = False,
    lung_masks: LungMasks = None,
    detector: Detector = None,
    raw: Raw = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Your own scans and masks."""
    from dataset_conversion import ConversionSettings, convert_pairs

    settings = ConversionSettings(whole_scans, size, spacing, keep_neighbours, lung_masks, detector=detector)
    options: dict[str, Any] = {
        "structure": structure,
        "name": name,
        "raw": raw,
        "overwrite": overwrite,
        "workers": workers,
    }
    _report(convert_pairs(images, masks, dataset_id, settings, patients=patients, labels=label or (), **options))


def _report(conversion: "Conversion") -> None:
    typer.echo(conversion.summary())
    if conversion.problems:
        raise typer.Exit(1)
