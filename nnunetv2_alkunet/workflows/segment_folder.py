"""The folder that `segment`, `measure`, `track` and `view` write: label images, one table and one report."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.core.paths import require_utf8_name
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.formats import growth_table
from nnunetv2_alkunet.formats.luna_tables import CANDIDATE_COLUMNS, candidate_rows
from nnunetv2_alkunet.formats.nodule_table import DETECTOR, IDENTITY, Row, click_of, identity_of, with_columns
from nnunetv2_alkunet.formats.slicer import write_seg_nrrd
from nnunetv2_alkunet.imaging import DicomSeries, Grid, Scan, Volume, slice_thickness_mm, write_volume
from nnunetv2_alkunet.imaging.mask_files import CT_FOLDER
from nnunetv2_alkunet.nodules.card import Card
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.report.nodules import NoduleReport, pictures_at, pictures_of
from nnunetv2_alkunet.workflows.segment_inputs import Task

TABLE, REPORT, CANDIDATES, GROWTH = "nodules.csv", "report.html", "candidates.csv", "growth.csv"
IMAGE_ENDINGS, _DICOM = (".nii.gz", ".seg.nrrd"), (".seg.dcm", ".sr.dcm")
_SUMMARY = "/"  # the key of the table and the report, which no scan can have
_SIDE_BY_SIDE_BYTES = 2**27  # each writer takes a copy of the labels


class SegmentFolder:
    """The table and the report take in further scans unasked. A scan's own results are replaced only on request.

    Only with `identify` do they, or the ledger, say whose a scan is. That goes for the earlier scans too.
    """

    def __init__(
        self,
        folder: Path,
        tasks: Sequence[Task],
        inputs: Sequence[Path],
        *,
        overwrite: bool,
        identify: bool,
        with_ct: bool = False,
        with_candidates: bool = False,
        with_growth: bool = False,
    ) -> None:
        self.identify, self.with_ct = identify, with_ct
        self._outputs = Outputs(folder, "segment", [*inputs, *(file for task in tasks for file in task.scan.files)])
        self._stems, self._report = [task.scan.stem for task in tasks], NoduleReport()
        self._names = names = [name for task in tasks for name in (*_names_of(task), *[_ct_of(task)] * with_ct)]
        for name in names:
            require_utf8_name(folder / name)
        if len({name.casefold() for name in names}) < len(names):
            raise AlkunetError("two scans' names differ only in case or in signs, and would share outputs. Rename one.")
        self._candidates: dict[str, list[list[float]]] = {}
        results = [record.result or {} for record in self._outputs.published.records.values()]
        tables = [CANDIDATES] * (with_candidates or any("candidates" in result for result in results))
        tables += [GROWTH] * (with_growth or any("track" in result for result in results))
        self._outputs.check([*names, TABLE, REPORT, *tables], overwrite=overwrite)
        if not overwrite and (earlier := next((name for name in names if (folder / name).exists()), None)):
            raise AlkunetError(f"{folder / earlier} exists. Give -o another folder, or pass --overwrite.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Publishes all at the end. An earlier scan stays in the table for as long as that or any of its files does."""
        outputs, keys = self._outputs, [*self._stems, _SUMMARY]
        with outputs.writing(resumable=True):
            earlier = {
                key: record
                for key, record in outputs.published.records.items()
                if key not in keys and any((outputs.folder / name).exists() for name in (TABLE, *record.files))
            }
            for record in earlier.values():
                for row in record.result["rows"]:
                    if not self.identify and row.keys() >= set(IDENTITY):
                        for column in IDENTITY:
                            del row[column]
                self._add(record.result)
            yield
            write_table(self._report.rows, outputs.staged / TABLE)
            self._report.write(outputs.staged / REPORT)
            if self._candidates:
                write_table(candidate_rows(self._candidates), outputs.staged / CANDIDATES, CANDIDATE_COLUMNS)
            if tracks := self._report.tracks:
                write_table(
                    [row for _, each in tracks for row in each["rows"]], outputs.staged / GROWTH, growth_table.COLUMNS
                )
            outputs.finish(_SUMMARY, [*[CANDIDATES] * bool(self._candidates), *[GROWTH] * bool(tracks), REPORT, TABLE])
            outputs.publish(keys, also_clear=self._names)
            outputs.published.rewrite(earlier | {key: outputs.finished.records[key] for key in keys})

    def has_staged(self, task: Task, fingerprint: str) -> bool:
        return self._outputs.finished.recall(task.scan.stem, fingerprint) is not None

    def stage(
        self,
        task: Task,
        card: Card | None,
        rows: list[Row],
        scan: Scan | None = None,
        nodules: Mapping[int, Nodule] | None = None,
        fingerprint: str = "",
        entries: Mapping[str, Any] | None = None,
    ) -> None:
        """Without its opened `scan`, it has failed and gets rows only. `entries` are more for the report."""
        rows = [with_columns(row | identity_of(task.scan) if self.identify else row, task.columns) for row in rows]
        model = card and {"name": card.name, "scores": card.scores, "credit": card.credit}
        names: list[str] = []
        result: dict[str, Any] = {"rows": rows, "model": model, "pictures": [], "notes": []}
        if scan:
            nodules = nodules or {}
            misses = [row for row in rows if row["nodule"] is None and row["points"]][: self._report.room_for_clicks]
            result["heading"] = _heading(task, scan)
            result["pictures"] = pictures_of(dict(islice(nodules.items(), self._report.room)))
            result["clicks"] = pictures_at(scan, {row["points"]: click_of(row) for row in misses})
            result |= entries or {}
            names, notes = write_scan(task, scan.grid, nodules, self._outputs.staged, _model_names(rows[0]))
            result["notes"] = [*result["notes"], *notes]
            if self.with_ct:
                names.append(_ct_of(task))
                write_volume(scan.read(scan.grid.whole), self._outputs.staged / names[-1], source=_file_of(task))
        self._outputs.finish(task.scan.stem, names, fingerprint, result)

    def add_to_report(self, task: Task) -> tuple[list[Row], list[str]]:
        """Returns the staged scan's rows and notes."""
        self._add(result := self._outputs.finished.records[task.scan.stem].result)
        return result["rows"], result["notes"]

    def _add(self, result: Mapping[str, Any]) -> None:
        self._report.add(result)
        if "candidates" in result:
            self._candidates[result["rows"][0]["scan"]] = result["candidates"]


def write_scan(
    task: Task, grid: Grid, nodules: Mapping[int, Nodule], folder: Path, models: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """The label image in each format. Returns the files' names, and notes on what could not be written."""
    highest = max(nodules, default=0)
    labels = Volume(np.zeros(grid.shape_zyx, np.min_scalar_type(highest)), grid)
    for number, nodule in nodules.items():
        labels.voxels_zyx[nodule.box][nodule.mask.voxels_zyx] = number
    names, notes = _names_of(task), []
    nifti, nrrd, *dicom = (folder / name for name in names)
    # Compressing leaves the interpreter free for the DICOM files.
    with ThreadPoolExecutor(1) as pool:
        images = [
            pool.submit(write_volume, labels, nifti, source=_file_of(task)),
            pool.submit(write_seg_nrrd, labels, list(nodules), nrrd),
        ]
        if labels.voxels_zyx.nbytes > _SIDE_BY_SIDE_BYTES:
            wait(images)
        if nodules and isinstance(series := nodules[highest].scan, DicomSeries):
            from nnunetv2_alkunet.formats.dicom_objects import write_dicom  # half a second to import

            try:
                write_dicom(series, labels, nodules, models, *dicom)
            except AlkunetError as error:
                notes.append(str(error))
        for image in images:
            image.result()
    return names if nodules and not notes else names[: len(IMAGE_ENDINGS)], notes


def _model_names(row: Row) -> dict[str, str]:
    return {key: row[key] for key in ("model", DETECTOR) if row.get(key)}


def _names_of(task: Task) -> list[str]:
    return [task.scan.stem + ending for ending in IMAGE_ENDINGS + _DICOM * bool(task.scan.series)]


def _ct_of(task: Task) -> str:
    return f"{CT_FOLDER}/{task.scan.stem}.nii.gz"


def _file_of(task: Task) -> Path | None:
    return task.scan.source if isinstance(task.scan.source, Path) else None


def _heading(task: Task, scan: Scan) -> str:
    series = scan if isinstance(scan, DicomSeries) else None
    count = len(series.ordered) if series else scan.grid.size_xyz[int(np.abs(scan.grid.direction[6:]).argmax())]
    number = f"series {series.details.number}, " if series and series.details.number.isdecimal() else ""
    return f"{number}{count} slices of up to {slice_thickness_mm(scan, scan.grid.whole):.3g} mm"
