"""Anyone's own scans and masks, paired by name or by the masks' references."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dataset_conversion.dataset import Conversion, Origin, build_dataset
from dataset_conversion.destination import Destination
from dataset_conversion.nodules import LabelledScan, ReferenceNodule, from_feet_to_head
from dataset_conversion.settings import DEFAULT_SETTINGS, ConversionSettings
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.paths import visible_files
from nnunetv2_alkunet.datasets.description import read_description
from nnunetv2_alkunet.datasets.patients import (
    CASES_NAME,
    PLACEHOLDER,
    UnknownPatientsError,
    patients_by_name,
    read_patients,
    read_pattern,
)
from nnunetv2_alkunet.imaging import DicomSeries, image_name, open_scan, require_hounsfield
from nnunetv2_alkunet.imaging.masks import read_pieces, the_only
from nnunetv2_alkunet.imaging.pairing import CHANNEL_SUFFIX, Source, pair
from nnunetv2_alkunet.imaging.structures import Names, as_names


def convert_pairs(
    images: str | Path,
    masks: str | Path,
    dataset_id: int,
    settings: ConversionSettings = DEFAULT_SETTINGS,
    *,
    patients: str | Path | None = None,
    labels: Sequence[int] = (),
    structure: Names = None,
    name: str = "Nodules",
    raw: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> Conversion:
    """Convert the scans in `images`, each a file or a folder of DICOM slices, with their namesakes in `masks`.

    A scan's name may end in `_0000`, and a mask's in `_mask`, `_seg`, `_segmentation` or `_label`. A
    DICOM-SEG or RTSTRUCT may have any name, since it refers to its scan.

    Args:
        patients: a table with the columns `case` (a scan's name) and `patient`, or a pattern such as `{patient}_*`.
            By default the `cases.csv` beside an `imagesTr` folder; failing that, a DICOM scan's patient ID, and for
            others their names if these leave no doubt.
        labels: the mask values that are nodules; by default all above 0.
        structure: the nodules' name, or names, in a DICOM-SEG, an RTSTRUCT or 3D Slicer's file. `*` is any text.

    The other arguments and the result are as for `convert_luna16`.

    >>> convert_pairs("own/scans", "own/masks", 18).cases
    ('chest_01', 'chest_02')
    """
    settings.require_defaults("min_readers", "consensus", because="each scan has one mask")
    destination = Destination.choose(dataset_id, name, raw, overwrite, [images, masks, patients, settings.lung_folder])
    scans, masks_of_scan, problems = pair(Path(images), Path(masks))
    patients = patients or _in_dataset_of(Path(images), CASES_NAME)
    patients = patients or read_pattern(_in_dataset_of(Path(images), "dataset.json"))
    description = _in_dataset_of(Path(masks), "dataset.json")
    if not labels and description and "ignore" in read_description(description)["labels"]:
        raise AlkunetError(f"{description} declares an ignore label, which is no nodule. Give the nodules' --label.")
    is_given, patient_of_scan = bool(patients), _patients(scans, patients)
    choice = tuple(labels), as_names(structure)
    sources = [
        _Pair(scan, scans[scan], masks_of_scan.get(scan, []), Path(masks), patient_of_scan[scan], is_given, *choice)
        for scan in sorted(scans)
    ]
    by_headers = not is_given and _are_all_dicom(scans)
    origin = Origin("pairs", has_readers=False, patients_from_dicom=by_headers, labels=tuple(labels))
    return build_dataset(sources, origin, settings, destination, workers, problems=problems)


def _in_dataset_of(folder: Path, name: str) -> Path | None:
    """The file of that name in the nnU-Net dataset that `folder` is part of, if there is one."""
    file = folder.absolute().parent / name
    return file if folder.absolute().name in ("imagesTr", "labelsTr") and file.is_file() else None


def _are_all_dicom(scans: dict[str, list[Source]]) -> bool:
    return all(isinstance(scan, DicomSeries) or scan.is_dir() for own in scans.values() for scan in own)


def _patients(scans: dict[str, list[Source]], given: str | Path | None) -> dict[str, str]:
    """Empty text stands for a DICOM scan whose header has to tell."""
    if given and PLACEHOLDER not in str(given):
        return _read_patients(Path(given), scans)
    try:
        fix = "Give --patients one of them, or a table with the columns case and patient."
        return patients_by_name(scans, str(given) if given else None, fix)
    except UnknownPatientsError:
        if _are_all_dicom(scans):
            return dict.fromkeys(scans, "")
        raise


def _read_patients(table: Path, scans: dict[str, list[Source]]) -> dict[str, str]:
    """Every scan must be in the table: one that was taken for a new patient could leak into another fold."""
    patient_of_scan: dict[str, str] = {}
    for cell, patient in read_patients(table).items():
        name = image_name(Path(cell)) or cell
        scan = name if name in scans else name.removesuffix(CHANNEL_SUFFIX)
        if patient_of_scan.setdefault(scan, patient) != patient:
            raise AlkunetError(f"{table} gives scan '{scan}' two patients. Keep one.")
    if missing := sorted(scans.keys() - patient_of_scan.keys()):
        raise AlkunetError(
            f"{table} gives no patient for {len(missing)} of the scans, such as '{missing[0]}'. Add a row for each, "
            "with the scan's name in the column 'case'."
        )
    return patient_of_scan


@dataclass(frozen=True)
class _Pair:
    identifier: str
    scans: list[Source]
    masks: list[Path]
    mask_folder: Path
    patient: str
    is_patient_given: bool  # else it is from the names, and a DICOM header knows better
    labels: tuple[int, ...]
    structure: tuple[str, ...]

    @property
    def title(self) -> str:
        return self.identifier

    @property
    def files(self) -> list[Path]:
        paths = [path for scan in self.scans for path in (scan.files if isinstance(scan, DicomSeries) else [scan])]
        inside = [file for path in paths if path.is_dir() for file in visible_files(path)]
        return [*paths, *self.masks, *inside]

    def load(self, settings: ConversionSettings) -> LabelledScan:
        places = [scan.folder if isinstance(scan, DicomSeries) else scan for scan in self.scans]
        path = the_only(places, f"the scan {self.identifier}")
        if not self.masks:
            raise AlkunetError(f"{path} has no mask named {self.identifier} in {self.mask_folder}. Add or rename one.")
        mask = the_only(self.masks, f"the mask of {self.identifier}") if image_name(self.masks[0]) else self.masks[0]
        source = self.scans[0]
        scan = replace(source) if isinstance(source, DicomSeries) else open_scan(source)  # a copy, to let its voxels go
        pieces = read_pieces(self.masks, scan, self.labels, self.structure)
        nodules = from_feet_to_head(ReferenceNodule(*piece) for piece in pieces)
        empty = f"{mask} has no voxel with the value of --label" if self.labels else f"{mask} is an empty mask"
        if not nodules and not settings.labels_everything:
            raise AlkunetError(f"{empty}, so there is nothing to crop. Draw its nodules, or move the pair out.")
        require_hounsfield(scan, path)
        in_header, series_uid = (scan.patient, scan.uid) if isinstance(scan, DicomSeries) else ("", self.identifier)
        notes = [] if nodules else [f"{empty}; its scan is kept as one without nodules."]
        patient = in_header if in_header and not self.is_patient_given else self.patient
        if not patient:
            raise AlkunetError(f"{path} has no patient ID, and its name does not tell. Give --patients.")
        file = None if isinstance(scan, DicomSeries) else path
        return LabelledScan(scan, patient, series_uid, nodules, nodules, nodules, notes=notes, file=file)
