"""What `segment` does with one scan: outline at its clicks or search it, and stage the results."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnunetv2_alkunet import __version__
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.resuming import fingerprint
from nnunetv2_alkunet.formats.nodule_table import DETECTOR, FAILED, explain_misses, scan_row, search_rows, table_rows
from nnunetv2_alkunet.formats.points import Coordinates
from nnunetv2_alkunet.imaging import Scan
from nnunetv2_alkunet.imaging.lung_box import NoLungError
from nnunetv2_alkunet.nodules.segmenter import Segmenter
from nnunetv2_alkunet.report.nodules import search_entries
from nnunetv2_alkunet.workflows.segment_folder import SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import Task

_MOST_HINTS = 10


@dataclass(frozen=True)
class ScanWork:
    """`other` is the system that the clicks may have been meant in. `advance` counts clicks, or scans searched."""

    segmenter: Segmenter
    folder: SegmentFolder
    least_confidence: float | None
    other: Coordinates | None
    advance: Callable[..., None]

    def stage(self, task: Task) -> str | None:
        """Stage one scan's outputs, unless an interrupted run has. Returns the cause if it has none."""
        clicks_xyz_mm, model = task.clicks_xyz_mm, self.segmenter.model
        wanted = self.segmenter.detector.checksum if clicks_xyz_mm is None else clicks_xyz_mm.tolist()
        settings = (wanted, task.columns, self.least_confidence, self.other, self.folder.identify, model.checksum)
        if self.folder.has_staged(task, inputs := fingerprint(task.scan.files, settings, __version__)):
            self.advance(1 if clicks_xyz_mm is None else len(clicks_xyz_mm))
            return None
        try:
            if clicks_xyz_mm is None:
                self._search(task, task.open(), inputs)
            else:
                self._click(task, task.open(), clicks_xyz_mm, inputs)
        except AlkunetError as error:
            # The cause names paths, which may name patients, so it stays out of the folder.
            note = "the scan shows no lung" if isinstance(error, NoLungError) else "the scan is damaged or not in HU"
            if clicks_xyz_mm is None:
                rows = [scan_row(task.name, FAILED, note, model.card.name, None)]
            else:
                rows = table_rows(task.name, clicks_xyz_mm, [None] * len(clicks_xyz_mm), model.card.name, None)
            self.folder.stage(task, model.card, [row | {"status": FAILED, "note": note} for row in rows])
            return str(error)
        return None

    def _click(self, task: Task, scan: Scan, clicks_xyz_mm: np.ndarray, inputs: str) -> None:
        card, gaps = self.segmenter.model.card, dict[int, str]()
        found = self.segmenter.at_each(scan, clicks_xyz_mm, on_point=self.advance, on_gap=gaps.__setitem__)
        misses = {index: clicks_xyz_mm[index] for index, nodule in enumerate(found) if not nodule}
        rows = table_rows(task.name, clicks_xyz_mm, found, card.name, card.was_trained_on(task.name, task.patient))
        explain_misses(rows, scan, gaps, _hints(self.segmenter, scan, misses, self.other) if self.other else {})
        self.folder.stage(task, card, rows, scan, list(dict.fromkeys(filter(None, found))), inputs)

    def _search(self, task: Task, scan: Scan, inputs: str) -> None:
        card, detector = self.segmenter.model.card, self.segmenter.detector.card
        result = self.segmenter.search(scan, on_step=lambda: self.advance(0))
        seen = {each.was_trained_on(task.name, task.patient) for each in (card, detector)}
        in_training = True in seen or (False if seen == {False} else None)
        rows = [row | {DETECTOR: detector.name} for row in search_rows(task.name, scan, result, card.name, in_training)]
        entries = search_entries(scan, result, rows, detector)
        self.folder.stage(task, card, rows, scan, list(filter(None, result.found)), inputs, entries)
        self.advance()


def _hints(segmenter: Segmenter, scan: Scan, misses: dict[int, np.ndarray], other: Coordinates) -> dict[int, str]:
    """For those of the first clicks on nothing whose numbers would hit a nodule in the `other` system."""
    turned = {index: Coordinates.RAS.to_lps_mm(point, scan.grid) for index, point in misses.items()}
    inside = [index for index in turned if scan.grid.contains(turned[index])][:_MOST_HINTS]
    found = segmenter.at_each(scan, [turned[index] for index in inside], on_gap=lambda *_: None) if inside else []
    hint = f"as {other.name} coordinates, the same numbers hit a nodule: if they are, pass --coordinates {other.value}"
    return {index: hint for index, nodule in zip(inside, found, strict=True) if nodule}
