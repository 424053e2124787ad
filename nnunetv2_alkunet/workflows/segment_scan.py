"""What `segment` does with one scan: outline at its clicks or search it, and stage the results."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnunetv2_alkunet import __version__
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.resuming import fingerprint
from nnunetv2_alkunet.formats.nodule_table import (
    DETECTOR,
    FAILED,
    explain_misses,
    scan_row,
    search_rows,
    table_rows,
    yes_or_no,
)
from nnunetv2_alkunet.formats.points import Coordinates
from nnunetv2_alkunet.imaging import Scan
from nnunetv2_alkunet.imaging.lung_box import NoLungError
from nnunetv2_alkunet.nodules.card import Provenance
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
        model, points_xyz_mm = self.segmenter.model, task.clicks_xyz_mm
        wanted = points_xyz_mm.tolist() if task.clicks else self.segmenter.detector.checksum
        settings = (wanted, task.columns, self.least_confidence, self.other, self.folder.identify, self.folder.with_ct)
        if self.folder.has_staged(task, inputs := fingerprint(task.scan.files, settings, model.checksum, __version__)):
            self.advance(len(task.clicks) or 1)
            return None
        try:
            (self._click if task.clicks else self._search)(task, task.open(), inputs)
        except AlkunetError as error:
            # The cause names paths, which may name patients, so it stays out of the folder.
            note = "the scan shows no lung" if isinstance(error, NoLungError) else "the scan is damaged or not in HU"
            rows = table_rows(task.name, points_xyz_mm, [None] * len(task.clicks), model.card.name, None)
            rows = rows or [scan_row(task.name, FAILED, note, model.card.name)]
            self.folder.stage(task, model.card, [row | {"status": FAILED, "note": note} for row in rows])
            return str(error)
        return None

    def _click(self, task: Task, scan: Scan, inputs: str) -> None:
        card, gaps, clicks_xyz_mm = self.segmenter.model.card, dict[int, str](), task.clicks_xyz_mm
        found = task.outline(self.segmenter, scan, on_point=self.advance, on_gap=gaps.__setitem__)
        misses = {index: clicks_xyz_mm[index] for index, nodule in enumerate(found) if not nodule}
        rows = table_rows(task.name, clicks_xyz_mm, found, card.name, in_training(task, card))
        explain_misses(rows, scan, gaps, _hints(self.segmenter, scan, misses, self.other) if self.other else {})
        self.folder.stage(task, card, rows, scan, dict(enumerate(dict.fromkeys(filter(None, found)), start=1)), inputs)

    def _search(self, task: Task, scan: Scan, inputs: str) -> None:
        card, detector = self.segmenter.model.card, self.segmenter.detector.card
        result = self.segmenter.search(scan, on_step=lambda: self.advance(0))
        rows = search_rows(task.name, scan, result, card.name, in_training(task, card, detector))
        rows = [row | {DETECTOR: detector.name} for row in rows]
        entries = search_entries(scan, result, rows, detector)
        self.folder.stage(task, card, rows, scan, dict(enumerate(filter(None, result.found), start=1)), inputs, entries)
        self.advance()


def in_training(task: Task, *cards: Provenance | None) -> str | None:
    """`yes` if any of the models has seen the scan, and `no` if none has."""
    seen = {card.was_trained_on(task.name, task.patient) for card in cards if card}
    return yes_or_no(True in seen or (False if seen == {False} else None))


def _hints(segmenter: Segmenter, scan: Scan, misses: dict[int, np.ndarray], other: Coordinates) -> dict[int, str]:
    """For those of the first clicks on nothing whose numbers would hit a nodule in the `other` system."""
    turned = {index: Coordinates.RAS.to_lps_mm(point, scan.grid) for index, point in misses.items()}
    inside = [index for index in turned if scan.grid.contains(turned[index])][:_MOST_HINTS]
    found = segmenter.at_each(scan, [turned[index] for index in inside], on_gap=lambda *_: None) if inside else []
    hint = f"as {other.name} coordinates, the same numbers hit a nodule: if they are, pass --coordinates {other.value}"
    return {index: hint for index, nodule in zip(inside, found, strict=True) if nodule}
