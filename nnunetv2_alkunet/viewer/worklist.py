"""The scans that the viewer was given, how far each has been reviewed, and the few that are open."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from filelock import FileLock, Timeout

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.resuming import Ledger
from nnunetv2_alkunet.imaging.choosing import choose_scan
from nnunetv2_alkunet.imaging.scan_folders import find_scans
from nnunetv2_alkunet.nodules.segmenter import Segmenter
from nnunetv2_alkunet.viewer import journal
from nnunetv2_alkunet.viewer.prior import Prior
from nnunetv2_alkunet.viewer.review import Review
from nnunetv2_alkunet.viewer.saved import Saved
from nnunetv2_alkunet.workflows.segment_folder import SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import plan_tasks

MOST_OPEN = 2


class Worklist:
    """The page names a scan by its index here, so it can ask for no other file."""

    def __init__(
        self,
        path: Path,
        folder: Path,
        segmenter: Segmenter,
        *,
        series: str | None = None,
        prior: Path | None = None,
        identify: bool = False,
        with_ct: bool = False,
    ) -> None:
        self.folder, (self.tasks, self.notes) = folder, plan_tasks(path, None, series, folder)
        SegmentFolder(folder, self.tasks, [], overwrite=True, identify=identify, with_ct=with_ct)  # refuses a bad place
        self._saved = [Saved(folder, task, segmenter, identify, with_ct) for task in self.tasks]
        self._open: dict[int, Review] = {}
        self._lock, self._prior = Lock(), None
        if prior:
            current = choose_scan([task.scan for task in self.tasks], None, path, "--series, to go with --prior")
            self._prior = Prior(choose_scan(find_scans(prior, folder)[0], None, prior, "a folder of its own"), current)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps a second viewer out of the folder."""
        (self.folder / journal.FOLDER).mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / journal.FOLDER / "lock", timeout=0).acquire()
        except Timeout:
            raise AlkunetError(f"Another viewer is open on {self.folder}. Use its address, or stop it.") from None
        with lock:
            try:
                yield
            finally:
                for review in self._open.values():
                    review.close()

    def describe(self) -> list[dict[str, Any]]:
        records, entries = Ledger(self.folder, "segment").records, []
        for index, task in enumerate(self.tasks):
            result = record.result if (record := records.get(task.scan.stem)) else {}
            steps = [line["step"] for line in journal.lines_of(self._journal_file(index))]
            last = next((step for step in reversed(steps) if step in ("change", "undo", "redo", "save")), "save")
            status = (
                "unsaved"
                if last != "save"
                else "done"
                if result.get("is_reviewed")
                else "to review"
                if result
                else "new"
            )
            nodules = sum(bool(row["nodule"]) for row in result["rows"]) if result else None
            entries.append({"name": task.name, "title": self.title(index), "status": status, "nodules": nodules})
        return entries

    def title(self, index: int) -> str:
        """Whose it is. That is for the screen, and goes into no file."""
        scan = self.tasks[index].scan
        if not (series := scan.series):
            return scan.place.relative_to(scan.root).as_posix() if scan.root in scan.place.parents else scan.place.name
        return " · ".join(filter(None, [series.patient, series.details.date, series.details.description])) or scan.name

    def review(self, index: int) -> Review:
        with self._lock:
            review = self._open.pop(index, None) or Review(self._saved[index], self._journal_file(index), self._prior)
            self._open[index] = review
            if len(self._open) > MOST_OPEN:
                self._open.pop(next(iter(self._open))).close()
            return review

    def _journal_file(self, index: int) -> Path:
        return self.folder / journal.FOLDER / f"{self.tasks[index].scan.stem}.jsonl"
