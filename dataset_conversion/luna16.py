"""LUNA-16's scans and list of nodules, with masks from LIDC-IDRI's outlines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dataset_conversion import lidc
from dataset_conversion.dataset import Conversion, Origin, build_dataset
from dataset_conversion.destination import Destination
from dataset_conversion.lidc_xml import Reading
from dataset_conversion.nodules import LabelledScan, ReferenceNodule
from dataset_conversion.outlines import marked_points, outlined_nodules
from dataset_conversion.readings import load_readings
from dataset_conversion.settings import DEFAULT_SETTINGS, ConversionSettings
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.formats.luna_tables import read_places
from nnunetv2_alkunet.imaging import open_scan, require_hounsfield
from nnunetv2_alkunet.imaging.masks import images_by_name, the_only

CREDIT = f"LUNA16: Setio et al., CC BY 4.0. {lidc.CREDIT}"
MATCH_MM = 2.0
_LISTED_FROM_READERS = 3
# LUNA-16 names no patients. All its scans are of different people but these two.
_PATIENT_OF_SERIES = {
    "1.3.6.1.4.1.14519.5.2.1.6279.6001.316900421002460665752357657094": "LIDC-IDRI-0332",
    "1.3.6.1.4.1.14519.5.2.1.6279.6001.159996104466052855396410079250": "LIDC-IDRI-0332",
}


def convert_luna16(
    luna_dir: str | Path,
    xml: str | Path,
    dataset_id: int,
    settings: ConversionSettings = DEFAULT_SETTINGS,
    *,
    name: str = "LUNA16",
    raw: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> Conversion:
    """Write `Dataset<dataset_id>_<name>` from LUNA-16. An interrupted call resumes when it is repeated.

    Args:
        luna_dir: holds `annotations.csv` and any of the `subset*` folders.
        xml: LIDC-IDRI's XML, as a folder, a zip or a tar archive.
        raw: the folder to write into; by default that in the environment variable `nnUNet_raw`.
        overwrite: replace a dataset of the same ID and name, once the new one is whole. It is moved aside, unless an
            earlier conversion wrote all of it and the new one has no problems.
        workers: how many processes; by default up to 8, as the cores and the number of scans warrant.

    Returns:
        The dataset. A bad scan raises nothing: it is left out and listed in `problems`.

    >>> len(convert_luna16("luna16", "luna16/xml", 16).cases)
    3
    """
    luna_dir = Path(luna_dir)
    inputs = [luna_dir, luna_dir / "annotations.csv", xml, settings.lung_folder]
    destination = Destination.choose(dataset_id, name, raw, overwrite, inputs)
    scans: dict[str, list[Path]] = defaultdict(list)
    for subset in sorted(filter(Path.is_dir, luna_dir.glob("subset*"))):
        for series_uid, files in images_by_name(subset).items():
            scans[series_uid] += files
    if not scans:
        raise AlkunetError(f"{luna_dir} holds no subset*/*.mhd. Name the folder in which the subsets were unpacked.")
    points_of_series = read_places(luna_dir / "annotations.csv")
    readings = load_readings(xml, scans.keys())
    sources = [_Scan(uid, scans[uid], readings.get(uid), points_of_series.get(uid, [])) for uid in sorted(scans)]
    absent = sum(len(points) for uid, points in points_of_series.items() if uid not in scans)
    notes = [f"{absent} annotations are of scans that are not in {luna_dir}."] if absent else []
    origin = Origin("luna16", has_readers=True, credit=CREDIT)
    return build_dataset(sources, origin, settings, destination, workers, problems=readings.unreadable, notes=notes)


def nodule_at(point_xyz_mm: Sequence[float], nodules: Sequence[ReferenceNodule]) -> ReferenceNodule | None:
    """Of the nodules whose outlines' box comes within 2 mm of the point, the one with the nearest centre.

    The box, not the mask, because the centre of a hollow or curved nodule lies outside it.
    """

    def is_near(nodule: ReferenceNodule) -> bool:
        grid = nodule.mask.grid
        index_xyz = grid.to_index_xyz(point_xyz_mm)
        beyond_xyz = index_xyz - index_xyz.clip(-0.5, np.array(grid.size_xyz) - 0.5)
        return bool(np.linalg.norm(beyond_xyz * grid.spacing_xyz_mm) <= MATCH_MM)

    near = filter(is_near, nodules)
    return min(near, key=lambda nodule: float(np.linalg.norm(nodule.centre_xyz_mm - point_xyz_mm)), default=None)


@dataclass(frozen=True)
class _Scan:
    identifier: str
    files: list[Path]
    reading: Reading | str
    points_xyz_mm: list[list[float]]

    @property
    def title(self) -> str:
        return f"LUNA_{self.identifier.rpartition('.')[2][-10:]}"

    def load(self, settings: ConversionSettings) -> LabelledScan:
        file = the_only(self.files, "the scan")
        if isinstance(self.reading, str):
            raise AlkunetError(f"{file}: {self.reading}")
        scan = open_scan(file)
        require_hounsfield(scan, file)
        nodules = outlined_nodules(self.reading, scan.grid, consensus=settings.consensus)
        labelled = [nodule for nodule in nodules if nodule.readers >= settings.min_readers]

        listed: list[ReferenceNodule] = []
        problems, notes = [], []
        for point in self.points_xyz_mm:
            annotation = f"the annotation at {_spelled(point)}"
            nodule = nodule_at(point, nodules)
            if nodule is None:
                where = "on no outlined nodule" if scan.grid.contains(point) else f"off the scan, which has {scan.grid}"
                problems.append(f"{file}: {annotation} lies {where}. Check annotations.csv and the scan's header.")
            elif nodule in listed:
                notes.append(f"{annotation} shares its nodule with another: a reader outlined the two as one.")
            elif nodule not in labelled:
                notes.append(
                    f"{annotation} is left out: {nodule.readers} readers outlined it, fewer than --min-readers."
                )
            else:
                listed.append(nodule)
        if problems and settings.labels_everything:
            raise AlkunetError(" ".join(problems))  # a nodule would be labelled as background

        # LUNA-16 lists no nodule with fewer than three readers, so a lower --min-readers adds those.
        cropped = [nodule for nodule in labelled if nodule in listed or nodule.readers < _LISTED_FROM_READERS]
        if not settings.whole_scans:
            notes += [
                f"the nodule at {_spelled(nodule.centre_xyz_mm.tolist())} is left out: not in annotations.csv."
                for nodule in labelled
                if nodule not in cropped
            ]
        patient = _PATIENT_OF_SERIES.get(self.identifier, self.identifier)
        marks = marked_points(self.reading, scan.grid)
        return LabelledScan(scan, patient, self.identifier, nodules, labelled, cropped, problems, notes, file, marks)


def _spelled(point_xyz_mm: Sequence[float]) -> str:
    return "({:.1f}, {:.1f}, {:.1f})".format(*point_xyz_mm)
