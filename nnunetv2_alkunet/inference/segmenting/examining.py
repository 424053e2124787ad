"""The work on one scan: finding, measuring and picturing its nodules, unless an interrupted run has done so."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.inference.segmenting.finding import Outline, find_nodule
from nnunetv2_alkunet.inference.segmenting.model import ExportedModel
from nnunetv2_alkunet.inference.segmenting.nodules import Nodule, merge, table_rows
from nnunetv2_alkunet.inference.segmenting.outputs import write_scan
from nnunetv2_alkunet.inference.segmenting.scans import Task
from nnunetv2_alkunet.outputs import Outputs
from nnunetv2_alkunet.report.nodules import nodule_pictures
from nnunetv2_alkunet.resuming import fingerprint


@dataclass(frozen=True)
class Examination:
    """What became of one scan. `failure` is the cause if it has no outputs."""

    rows: list[dict[str, Any]]
    model: dict[str, Any]
    pictures: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: str = ""


@dataclass(frozen=True)
class Examiner:
    """`on_points` is told whenever so many more are done."""

    model: ExportedModel
    least_confidence: float
    outputs: Outputs
    on_points: Callable[[int], object]
    stop: Event = field(default_factory=Event)

    def examine(self, task: Task, most_pictures: int) -> Examination:
        settings = (task.clicks_xyz_mm.tolist(), self.least_confidence, version("nnunetv2_alkunet"))
        inputs, card = fingerprint([*task.files, Path(self.model.source)], settings), self.model.card
        if earlier := self.outputs.finished.recall(task.stem, inputs):
            self.on_points(len(task.clicks_xyz_mm))
            return Examination(**earlier.result)
        model = {"name": card.name, "scores": card.scores, "credit": card.credit}
        try:
            nodules, pictures = self._look(task, most_pictures)
        except AlkunetError as error:
            # The cause names paths, which may name patients, so it stays out of the folder.
            failure = "the scan is damaged or not in HU"
            rows = table_rows(task.name, task.clicks_xyz_mm, [], card.name, in_training=None, failure=failure)
            self.outputs.finish(task.stem, [], result=asdict(Examination(rows, model)))
            return Examination(rows, model, failure=str(error))
        files, notes = write_scan(task, nodules, self.outputs.staged, card.name)
        in_training = card.was_trained_on(task.name, task.patient)
        rows = table_rows(task.name, task.clicks_xyz_mm, nodules, card.name, in_training=in_training)
        done = Examination(rows, model, pictures, notes)
        self.outputs.finish(task.stem, files, inputs, asdict(done))
        return done

    def _look(self, task: Task, most_pictures: int) -> tuple[list[Nodule], list[dict[str, Any]]]:
        """All that needs the scan's voxels. It goes in the order of the slices, so that few are decoded twice."""
        scan, clicks_xyz_mm = task.open(), task.clicks_xyz_mm
        outlines: list[Outline | None] = [None] * len(clicks_xyz_mm)
        for index in np.argsort(scan.grid.to_index_xyz(clicks_xyz_mm)[:, 2]):
            if self.stop.is_set():
                raise CancelledError
            outlines[index] = find_nodule(
                self.model, scan, clicks_xyz_mm[index], least_confidence=self.least_confidence
            )
            self.on_points(1)
        nodules, pictures = {}, {}
        for number, (outline, points) in sorted(merge(outlines).items(), key=lambda item: -item[1][0].box[0].start):
            nodules[number] = Nodule.of(number, points, outline, scan, self.model.card.intervals)
            if number <= most_pictures:
                pictures[number] = asdict(nodule_pictures(scan, outline.mask))
        return [nodules[number] for number in sorted(nodules)], [pictures[number] for number in sorted(pictures)]
