"""`alkunet segment` as a function."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from tqdm import tqdm

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.inference.segmenting import outputs
from nnunetv2_alkunet.inference.segmenting.examining import Examiner
from nnunetv2_alkunet.inference.segmenting.finding import LEAST_CONFIDENCE
from nnunetv2_alkunet.inference.segmenting.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.inference.segmenting.points import Coordinates, read_points
from nnunetv2_alkunet.inference.segmenting.scans import plan_tasks
from nnunetv2_alkunet.report.nodules import NoduleReport
from nnunetv2_alkunet.tables import write_table
from nnunetv2_alkunet.threads import cores, mapped_ahead

_LISTED_AT_MOST = 20
_SUMMARY = "/"  # the key of the table and the report, which no scan can have
_MOST_SCANS_AT_ONCE, _VOXELS_AT_ONCE = 4, 2**27


@dataclass(frozen=True)
class Segmentation:
    """`rows` are what it added to `nodules.csv`. `failed` gives the cause for each scan that could not be read."""

    folder: Path
    rows: list[dict[str, Any]] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> str:
        several = len({row["scan"] for row in self.rows}) > 1
        lines = [f"{row['scan']}, " * several + _in_words(row) for row in self.rows[:_LISTED_AT_MOST]]
        if len(self.rows) > len(lines):
            lines.append(f"and {len(self.rows) - len(lines)} more in {self.folder / outputs.TABLE}")
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes), f"See {self.folder / outputs.REPORT}"])


def _in_words(row: dict[str, Any]) -> str:
    if row["nodule"] is None:
        return f"point {row['points']}: {row['status']}"
    interval = (
        "" if row["volume_low_mm3"] is None else f" ({row['volume_low_mm3']:.0f} to {row['volume_high_mm3']:.0f})"
    )
    return (
        f"nodule {row['nodule']}: {row['volume_mm3']:.0f} mm3{interval}, {row['long_axis_mm']} x "
        f"{row['short_axis_mm']} mm, {row['mean_hu']:.0f} HU, in {row['slice_mm']:g} mm slices"
        + (f"; {row['note']}" if row["note"] else "")
    )


def segment(
    scan: str | Path,
    points: ArrayLike | str | Path,
    output: str | Path,
    *,
    coordinates: Coordinates | str | None = None,
    series: str | None = None,
    model: str | Path | None = None,
    least_confidence: float = LEAST_CONFIDENCE,
    overwrite: bool = False,
) -> Segmentation:
    """Outline and measure the nodule at each point, and write label images, `nodules.csv` and `report.html`.

    Args:
        scan: a CT file, a DICOM folder, or a folder of CT files.
        points: one (x, y, z), several, a table with `seriesuid,coordX,coordY,coordZ`, or a 3D Slicer point list.
        coordinates: `"lps"` (the default) or `"ras"` millimetres, or `"voxel"` indices from 0.
        series: which scan of a folder: a series UID, or a file's name without its ending.
        model: a file from `export`; by default the built-in model.
        least_confidence: below this, a click counts as one on no nodule.

    Bad points and headers raise before anything is written. Of several scans, one whose voxels cannot be used is
    listed in `failed`, and the others go on. The outputs appear together at the end, and an interrupted call resumes
    when it is repeated.
    """
    if not 0 <= least_confidence <= 1:
        raise AlkunetError(f"the least confidence must be from 0 to 1, not {least_confidence}.")
    result, model_file = Segmentation(Path(output)), Path(model or BUILT_IN)
    tasks, elsewhere = plan_tasks(Path(scan), read_points(points, coordinates), series, result.folder)
    network = ExportedModel(model_file)
    network.require_plain_ct()
    inputs = [model_file, *([Path(points)] if isinstance(points, str | Path) else [])]
    folder = outputs.checked_outputs(result.folder, tasks, inputs, overwrite=overwrite)
    if elsewhere:
        result.notes.append(
            f"passed over the points of {len(elsewhere)} seriesuid that match no scan here, such as {elsewhere[0]}"
        )

    report, total = NoduleReport(), sum(len(task.clicks_xyz_mm) for task in tasks)
    threads = min(
        cores(), _MOST_SCANS_AT_ONCE, max(1, _VOXELS_AT_ONCE // max(math.prod(task.grid.size_xyz) for task in tasks))
    )
    with (
        folder.writing(resumable=True),
        tqdm(total=total, unit="point", leave=False, disable=None, delay=2) as progress,
    ):
        stems = [task.stem for task in tasks]
        kept = {key: record for key, record in outputs.earlier_results(folder).items() if key not in stems}
        for record in kept.values():
            report.add(record.result["rows"], record.result["model"], record.result["pictures"])
        examiner = Examiner(network, least_confidence, folder, progress.update)
        examinations = mapped_ahead(
            lambda task: examiner.examine(task, report.room), tasks, threads, stop=examiner.stop
        )
        for task, examination in zip(tasks, examinations, strict=True):
            if examination.failure and len(tasks) == 1:
                raise AlkunetError(examination.failure)
            if examination.failure:
                result.failed[task.name] = examination.failure
            result.rows.extend(examination.rows)
            result.notes.extend(examination.notes)
            report.add(examination.rows, examination.model, examination.pictures)
        write_table(report.rows, folder.staged / outputs.TABLE)
        report.write(folder.staged / outputs.REPORT)
        folder.finish(_SUMMARY, [outputs.REPORT, outputs.TABLE])
        folder.publish(
            [*stems, _SUMMARY], also_clear=(name for task in tasks for name in outputs.names_of(task).values())
        )
        folder.published.rewrite(kept | {key: folder.finished.records[key] for key in (*stems, _SUMMARY)})
    return result
