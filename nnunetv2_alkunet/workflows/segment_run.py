"""Running a command's work over its scans, and what it reports back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.formats import growth_table
from nnunetv2_alkunet.formats.nodule_table import Row, in_words
from nnunetv2_alkunet.workflows.segment_folder import GROWTH, REPORT, TABLE, SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import Task

_LISTED_AT_MOST = 20
_MOST_SCANS_AT_ONCE, _VOXELS_AT_ONCE = 4, 2**27


@dataclass(frozen=True)
class Segmentation:
    """`rows` are what it added to `nodules.csv`, and `growth` to `growth.csv`.

    `failed` gives the cause for each scan that could not be read. `scans` says whose each DICOM series is, and where a
    file of a folder lies. That is in no output.
    """

    folder: Path
    rows: list[Row] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    scans: dict[str, str] = field(default_factory=dict)
    growth: list[Row] = field(default_factory=list)

    def summary(self) -> str:
        rows, words, table = (
            (self.growth, growth_table.in_words, GROWTH) if self.growth else (self.rows, in_words, TABLE)
        )
        several = len({row["scan"] for row in rows}) > 1
        lines = [f"{row['scan']}, " * several + words(row) for row in rows[:_LISTED_AT_MOST]]
        if len(rows) > len(lines):
            lines.append(f"and {len(rows) - len(lines)} more in {self.folder / table}")
        lines += [f"scan {scan}" for scan in self.scans.values()]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes), f"See {self.folder / REPORT}"])


def stage_all(
    folder: SegmentFolder,
    tasks: Sequence[Task],
    stage: Callable[[Task], str | None],
    result: Segmentation,
    stop: Event | None = None,
) -> None:
    """`stage` returns the cause if a scan fails. That ends a run of one scan, and is listed for one of several."""
    threads = min(cores(), _MOST_SCANS_AT_ONCE, max(1, _VOXELS_AT_ONCE // max(1, *(task.voxels for task in tasks))))
    with folder.writing():
        for task, cause in zip(tasks, mapped_ahead(stage, tasks, threads, stop=stop), strict=True):
            if cause and len(tasks) == 1:
                raise AlkunetError(cause)
            result.failed.update({task.name: cause} if cause else {})
            rows, notes = folder.add_to_report(task)
            result.rows.extend(rows)
            result.notes.extend(notes)
