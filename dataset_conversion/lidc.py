"""LIDC-IDRI as TCIA or the Imaging Data Commons delivers it."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from dataset_conversion.dataset import Conversion, Origin, build_dataset
from dataset_conversion.destination import Destination
from dataset_conversion.lidc_xml import Reading
from dataset_conversion.nodules import LabelledScan
from dataset_conversion.outlines import marked_points, on_planes, outlined_nodules
from dataset_conversion.parallel import parallel_map
from dataset_conversion.readings import load_readings
from dataset_conversion.settings import DEFAULT_SETTINGS, ConversionSettings
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import DicomSeries, find_ct_series, require_hounsfield

CREDIT = "LIDC-IDRI: Armato et al., The Cancer Imaging Archive, CC BY 3.0"
_HEADERS_WORTH_A_WORKER = 1500


def convert_lidc(
    lidc_dir: str | Path,
    dataset_id: int,
    settings: ConversionSettings = DEFAULT_SETTINGS,
    *,
    xml: str | Path | None = None,
    name: str = "LIDC",
    raw: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> Conversion:
    """Convert every CT series under `lidc_dir`, with the outlines in `xml` or else those lying among the slices.

    The other arguments and the result are as for `convert_luna16`.

    >>> convert_lidc("LIDC-IDRI", 17).patients
    1
    """
    destination = Destination.choose(dataset_id, name, raw, overwrite, [lidc_dir, xml, settings.lung_folder])
    in_parallel = partial(parallel_map, title="Finding series", workers=workers, worth_a_worker=_HEADERS_WORTH_A_WORKER)
    found, unreadable = find_ct_series(Path(lidc_dir), map_files=in_parallel)
    if not found:
        raise AlkunetError(
            "\n".join([f"{lidc_dir} holds no CT slices in DICOM. Name the unpacked download.", *unreadable])
        )
    readings = load_readings(xml or lidc_dir, {series.uid for series in found})
    sources = [
        _outlined([_Series(series, readings.get(uid)) for series in acquisitions])
        for uid, acquisitions in groupby(sorted(found, key=attrgetter("uid")), attrgetter("uid"))
    ]
    origin = Origin("lidc", has_readers=True, credit=CREDIT)
    return build_dataset(sources, origin, settings, destination, workers, problems=unreadable + readings.unreadable)


@dataclass(frozen=True)
class _Series:
    series: DicomSeries
    reading: Reading | str

    @property
    def identifier(self) -> str:
        return self.series.uid

    @property
    def title(self) -> str:
        return self.series.patient.replace("LIDC-IDRI-", "LIDC_")

    @property
    def files(self) -> list[Path]:
        return self.series.files

    def load(self, settings: ConversionSettings) -> LabelledScan:
        series = replace(self.series)  # the slices that this copy keeps are freed with it
        if isinstance(self.reading, str):
            raise AlkunetError(f"{series.folder}: {self.reading}")
        if not series.patient:
            raise AlkunetError(f"{series.folder} has no patient ID, which the folds need. Use the original files.")
        require_hounsfield(series, series.folder)
        reading = on_planes(self.reading, series)
        nodules = outlined_nodules(reading, series.grid, consensus=settings.consensus)
        labelled = [nodule for nodule in nodules if nodule.readers >= settings.min_readers]
        marks = marked_points(reading, series.grid)
        return LabelledScan(series, series.patient, series.uid, nodules, labelled, labelled, marks_xyz_mm=marks)


def _outlined(acquisitions: list[_Series]) -> _Series:
    """Of a series' acquisitions, the one whose slices the outlines name."""
    first, *others = acquisitions
    if not others or isinstance(first.reading, str):
        return first
    named = {contour.slice_uid for read in first.reading.reads for contour in read.contours}
    fitting = (each for each in acquisitions if named <= {header.uid for header in each.series.slices})
    return next(fitting, replace(first, reading="it has several acquisitions, and the outlines name no one's slices."))
