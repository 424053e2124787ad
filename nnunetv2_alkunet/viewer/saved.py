"""Between a review and the folder that `segment` writes: opening what is there, and saving into it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.resuming import Ledger, checksum
from nnunetv2_alkunet.formats.nodule_table import DETECTOR, IDENTITY, NOT_FOUND, click_of, mask_rows, scan_row
from nnunetv2_alkunet.imaging import Scan, Volume
from nnunetv2_alkunet.imaging.balls import ball_diameter
from nnunetv2_alkunet.imaging.lungs import FoundLungs
from nnunetv2_alkunet.imaging.mask_files import without_copies
from nnunetv2_alkunet.imaging.masks import read_numbered, the_only
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.nodule import ACCEPTED, EDITED, Nodule
from nnunetv2_alkunet.nodules.outlining import Outline
from nnunetv2_alkunet.nodules.paired import central_point
from nnunetv2_alkunet.nodules.search import Search
from nnunetv2_alkunet.nodules.segmenter import Segmenter
from nnunetv2_alkunet.report.nodules import search_entries
from nnunetv2_alkunet.viewer.finding import OF_THE_MODEL, Finding
from nnunetv2_alkunet.workflows.segment_folder import IMAGE_ENDINGS, SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import Task
from nnunetv2_alkunet.workflows.segment_run import Segmentation, stage_all
from nnunetv2_alkunet.workflows.segment_scan import in_training

USUAL_MM = 8.0  # for a saved candidate, whose diameter is not kept
ROUNDING = 0.051  # of a row's figures


@dataclass(frozen=True)
class Saved:
    """One scan's part of the output folder."""

    folder: Path
    task: Task
    segmenter: Segmenter
    identify: bool = False
    with_ct: bool = False

    @property
    def checksums(self) -> list[str]:
        return list(map(checksum, self._masks))

    def read(self, scan: Scan) -> tuple[list[Finding], list[list[float]] | None]:
        """Its nodules, and the detector's candidates if it was searched. A mask that was edited elsewhere counts."""
        ledger = Ledger(self.folder, "segment")
        if not self._masks:
            return [], None
        result = record.result if (record := ledger.records.get(self.task.scan.stem)) else {}
        file = the_only(without_copies({"": self._masks})[""] if record else self._masks[:1], "the edited mask")
        rows, findings = {row["nodule"]: row for row in result.get("rows", ())}, []
        ours = {*scan_row("", "", ""), *IDENTITY, DETECTOR}
        for number, (box, mask) in read_numbered([file], scan).items():
            row, volume_mm3 = rows.get(number, {}), mask.marked_mm3()
            is_same = _is_of(row, mask, scan.read(box))
            is_ours = is_same and row["model"] == self.segmenter.model.card.name
            is_the_models = is_ours and bool(row["volume_low_mm3"] or row.get("quality"))
            is_edited = row.get("review") == EDITED or bool(record and not is_same)
            detected_mm = ball_diameter(volume_mm3) if row.get(DETECTOR) and not is_edited else None
            outline = Outline(
                box, mask, row.get("confidence"), False, detected_mm, row.get("quality") if is_the_models else None
            )
            clicks = Clicks(central_point(mask) if row.get("click_x_mm") is None else click_of(row))
            verdict, cells = (
                ACCEPTED * bool(row.get("review") or is_edited),
                {key: row[key] for key in row if key not in ours},
            )
            cells |= {key: row[key] for key in OF_THE_MODEL if key in row and is_same and not is_ours}
            findings.append(Finding(number, clicks, outline, verdict, is_edited, is_the_models, cells=cells))
        return findings, [[*each, USUAL_MM] for each in result["candidates"]] if "candidates" in result else None

    def write(
        self, scan: Scan, ct: Volume, kept: Mapping[Finding, Nodule], candidates: Sequence[Sequence[float]] | None
    ) -> list[str]:
        """Returns notes on what could not be written."""
        card, detector = self.segmenter.model.card, None if candidates is None else self.segmenter.detector.card
        nodules = {finding.number: replace(nodule, review=finding.review) for finding, nodule in kept.items()}
        about: dict[str, Any] = {"model": card.name, "in_training": in_training(self.task, card, detector)}
        about |= {DETECTOR: detector.name} if detector else {}
        rows = [
            row
            | about
            | {"points": str(finding.number)}
            | dict(zip((f"click_{axis}_mm" for axis in "xyz"), finding.clicks.point.round(2).tolist(), strict=True))
            | dict(finding.cells)
            for row, finding in zip(mask_rows(self.task.name, nodules), kept, strict=True)
        ] or [scan_row(self.task.name, NOT_FOUND, "") | about]
        entries: dict[str, Any] = {"is_reviewed": all(finding.verdict for finding in kept)}
        if detector:
            table = np.reshape(candidates or (), (-1, 5))
            search = Search(
                FoundLungs(ct).coarse, self.segmenter.least_to_find, table[:, :3], table[:, 3], table[:, 4], [], {}
            )
            entries |= search_entries(scan, search, rows, detector)
        options = {"identify": self.identify, "with_ct": self.with_ct, "with_candidates": bool(detector)}
        folder, result = (
            SegmentFolder(self.folder, [self.task], [], overwrite=True, **options),
            Segmentation(self.folder),
        )
        stage_all(
            folder, [self.task], lambda task: folder.stage(task, card, rows, scan, nodules, entries=entries), result
        )
        return result.notes

    @property
    def _masks(self) -> list[Path]:
        files = (self.folder / f"{self.task.scan.stem}{ending}" for ending in IMAGE_ENDINGS)
        return [file for file in files if file.is_file()]


def _is_of(row: Mapping[str, Any], mask: Volume, ct: Volume) -> bool:
    """Whether the row has this mask's figures. A mask that was moved or redrawn may keep its volume."""
    figures = mask.marked_mm3(), *mask.marked_points_mm().mean(0), ct.voxels_zyx[mask.voxels_zyx].mean(dtype=float)
    saved = [row.get(name) for name in ("volume_mm3", *(f"centre_{axis}_mm" for axis in "xyz"), "mean_hu")]
    return np.allclose(np.array(saved, float), figures, rtol=0, atol=ROUNDING)
