"""`alkunet segment` as a function."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.inference.segmenting import outputs
from nnunetv2_alkunet.inference.segmenting.finding import LEAST_CONFIDENCE, Outline, find_nodule
from nnunetv2_alkunet.inference.segmenting.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.inference.segmenting.nodules import Nodule, merge, table_rows
from nnunetv2_alkunet.inference.segmenting.points import Coordinates, read_points
from nnunetv2_alkunet.inference.segmenting.scans import Task, plan_tasks
from nnunetv2_alkunet.report.nodules import NoduleReport
from nnunetv2_alkunet.tables import write_table

_LISTED_AT_MOST = 20


@dataclass(frozen=True)
class Segmentation:
    """`rows` are those of `nodules.csv`. `failed` gives the cause for each scan that could not be read."""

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
        f"{row['short_axis_mm']} mm, {row['mean_hu']:.0f} HU" + (f"; {row['note']}" if row["note"] else "")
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
    listed in `failed`, and the others go on.
    """
    if not 0 <= least_confidence <= 1:
        raise AlkunetError(f"the least confidence must be from 0 to 1, not {least_confidence}.")
    result, model_file = Segmentation(Path(output)), Path(model or BUILT_IN)
    tasks, elsewhere = plan_tasks(Path(scan), read_points(points, coordinates), series, result.folder)
    network = ExportedModel(model_file)
    network.require_plain_ct()
    inputs = [model_file, *([Path(points)] if isinstance(points, str | Path) else [])]
    outputs.check_folder(result.folder, tasks, inputs, overwrite=overwrite)
    if elsewhere:
        some = ", ".join(map(repr, elsewhere[:3])) + ", ..." * (len(elsewhere) > 3)
        result.notes.append(f"passed over the points of {len(elsewhere)} seriesuid that match no scan here: {some}")

    report = NoduleReport(network.card.name, network.card.scores, network.card.credit)
    total = sum(len(task.clicks_xyz_mm) for task in tasks)
    with tqdm(total=total, unit="point", leave=False, disable=None, delay=2) as progress:
        for task in tasks:
            try:
                nodules = _examine(task, network, least_confidence, report, progress)
            except AlkunetError as error:
                if len(tasks) == 1:
                    raise
                # The cause names paths, which may name patients, so it stays out of the table.
                result.failed[task.name], failure = str(error), "the scan is damaged or not in HU"
                result.rows.extend(table_rows(task.name, task.clicks_xyz_mm, [], in_training=None, failure=failure))
                continue
            in_training = network.card.was_trained_on(task.name, task.patient)
            result.notes.extend(outputs.write_scan(task, nodules, result.folder, network.card.name))
            result.rows.extend(table_rows(task.name, task.clicks_xyz_mm, nodules, in_training=in_training))
    write_table(result.rows, result.folder / outputs.TABLE)
    report.write(result.rows, result.folder / outputs.REPORT)
    return result


def _examine(
    task: Task, model: ExportedModel, least_confidence: float, report: NoduleReport, progress: tqdm
) -> list[Nodule]:
    """All that needs the scan's voxels. It goes in the order of the slices, so that few are decoded twice."""
    scan, clicks_xyz_mm = task.open(), task.clicks_xyz_mm
    outlines: list[Outline | None] = [None] * len(clicks_xyz_mm)
    for index in np.argsort(scan.grid.to_index_xyz(clicks_xyz_mm)[:, 2]):
        outlines[index] = find_nodule(model, scan, clicks_xyz_mm[index], least_confidence=least_confidence)
        progress.update()
    nodules = []
    for number, (outline, points) in sorted(merge(outlines).items(), key=lambda item: -item[1][0].box[0].start):
        nodules.append(Nodule.of(number, points, outline, scan, model.card.intervals))
        report.add_pictures(task.name, number, scan, outline.mask)
    return sorted(nodules, key=lambda nodule: nodule.number)
