"""One open scan: its findings as the detector and a person change them."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError, error_line
from nnunetv2_alkunet.core.outputs import set_aside
from nnunetv2_alkunet.imaging import GapError
from nnunetv2_alkunet.imaging.balls import ball_diameter
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.nodule import open_ct
from nnunetv2_alkunet.nodules.outlining import Outline, merge, outline_found
from nnunetv2_alkunet.nodules.search import search
from nnunetv2_alkunet.viewer.editing import Editor
from nnunetv2_alkunet.viewer.entries import Entries
from nnunetv2_alkunet.viewer.finding import REJECTED, Finding
from nnunetv2_alkunet.viewer.journal import Journal
from nnunetv2_alkunet.viewer.planes import AXIAL, Planes
from nnunetv2_alkunet.viewer.prior import Prior
from nnunetv2_alkunet.viewer.saved import Saved

MOST_WEAKER, SEARCHING = 50, "Searching for nodules"
log = logging.getLogger(__package__)


class ConflictError(AlkunetError):
    """Another tab has changed the scan."""


class Review:
    """Safe from several threads. `stamp` changes whenever `state` would."""

    def __init__(self, saved: Saved, journal_file: Path, prior: Prior | None = None) -> None:
        self.saved, self.segmenter, self.prior = saved, saved.segmenter, prior
        self.planes = Planes(open_ct(saved.task.open()))
        self.stamp, self.weaker, self.busy, self.notices = 0, 0, list[str](), list[str]()
        self._lock, self._is_closed, self._worker = RLock(), False, ThreadPoolExecutor(1)
        self._entries = Entries(self.planes, self.segmenter.model.card.intervals)
        self.journal = self._resumed(Journal(journal_file, self.planes.scan.grid))
        self._later("Reading the scan", lambda: self.planes.volume)
        if self.journal.candidates is None and not self.journal.found:
            self._later(SEARCHING, self._search)
        self._later("Outlining", self._outline_candidates)
        if prior:
            self._later("Registering the prior scan", partial(prior.register, self.segmenter.model, self.planes))
            self._later("Measuring growth", self._follow)

    def close(self) -> None:
        self._is_closed = True
        self._worker.shutdown(wait=False, cancel_futures=True)

    def state(self) -> dict[str, Any]:
        with self._lock:
            journal, stamp, shown = self.journal, self.stamp, self._shown()
            state = {
                "stamp": stamp,
                "revision": journal.revision,
                "busy": self.busy[:1],
                "notices": list(self.notices),
                "canUndo": journal.done > 0,
                "canRedo": journal.done < len(journal.changes),
                "isSaved": journal.is_saved,
                "isSearched": journal.candidates is not None,
                "weaker": self.weaker,
                "weakerConfidences": [each[3] for each in (journal.candidates or ())[self._confident :][:MOST_WEAKER]],
            }
        return state | {"findings": list(map(self._entries.entry, shown))}

    def act(self, action: Mapping[str, Any]) -> int | None:
        """Carry out a person's step, if they have seen all before it. Returns the number of the finding it is about."""
        with self._lock:
            kind, journal = action["kind"], self.journal
            if kind == "weaker":
                self.weaker = min(max(int(action["count"]), 0), MOST_WEAKER)
                self._later("Outlining", self._outline_candidates)
                return None
            if action["revision"] != journal.revision:
                raise ConflictError("Another tab has changed this scan, so that was not done. This is its state now.")
            if kind == "save":
                self._save()
                return None
            if kind in ("undo", "redo"):
                if not 0 <= (index := journal.done - (kind == "undo")) < len(journal.changes):
                    return None
                tab, changed = journal.changes[index]
                if kind == "undo" and tab != action["tab"] and not action.get("insists"):
                    raise ConflictError("That change was made in another tab. Undo again to take it back.")
                journal.add(kind)
            else:
                changed = self._changed_by(action)
                for finding in changed:
                    self._entries.nodule(finding)  # what cannot be measured is refused before it is kept
                journal.add("change", changed, tab=str(action["tab"]))
            self.stamp += 1
            if self.prior:
                self._later("Measuring growth", self._follow)
            return changed[0].number

    def _changed_by(self, action: Mapping[str, Any]) -> list[Finding]:
        editor, kind, number = self._editor(self._shown()), action["kind"], action.get("number")
        if kind in ("paint", "erase"):
            stroke = self.planes.stroke(action["path"], range(3).index(action["axis"]), float(action["radius"]))
            return editor.paint(number, stroke, is_in=kind == "paint")
        if kind in ("include", "exclude"):
            return editor.correct(action["number"], self.planes.point_mm(action["at"]), is_in=kind == "include")
        if kind == "click":
            return editor.click(self.planes.point_mm(action["at"]), insists=bool(action.get("insists")))
        return editor.judge(action["number"], kind)

    def _editor(self, findings: list[Finding]) -> Editor:
        return Editor(
            self.segmenter, self.planes.volume, {each.number: each for each in findings}, self.journal.highest + 1
        )

    def _shown(self) -> list[Finding]:
        candidates = (self.journal.candidates or ())[: self._confident + self.weaker]
        least = min([self.segmenter.least_to_find, *(each[3] for each in candidates)])
        findings = self.journal.findings.values()
        return [
            each for each in findings if each.verdict or not each.is_weak or (each.outline.confidence or 0) >= least
        ]

    @property
    def _confident(self) -> int:
        return sum(each[3] >= self.segmenter.least_to_find for each in self.journal.candidates or ())

    def _resumed(self, journal: Journal) -> Journal:
        """A review goes on only with the scan and the masks that it knows. Else it starts from what is saved."""
        grid = self.planes.grid
        middle = self.planes.plane(AXIAL, grid.size_xyz[2] // 2, 0)
        basis = [hashlib.sha256(str(grid).encode() + middle).hexdigest(), *self.saved.checksums]
        if journal.basis == basis:
            return journal
        findings, candidates = self.saved.read(self.planes.scan)
        if journal.file.exists():
            aside = set_aside(journal.file)
            if journal.revision and not journal.is_saved:
                self.notices.append(
                    f"The scan or its masks have changed since your last, unsaved review. That is kept in {aside}."
                )
        journal = Journal(journal.file, self.planes.scan.grid)
        outlined = sum(each[3] >= self.segmenter.least_to_find for each in candidates or ())
        journal.add("open", findings, basis=basis, candidates=candidates, outlined=outlined, is_saved=len(basis) > 1)
        return journal

    def _save(self) -> None:
        """Weaker candidates are saved only once they are accepted."""
        if SEARCHING in self.busy or self.journal.outlined < self._confident:
            raise AlkunetError("The search is still running. Save when it has ended.")
        kept = [each for each in self._shown() if each.verdict != REJECTED and (each.verdict or not each.is_weak)]
        whole = dict(zip(merge([each.outline for each in kept])[::-1], kept[::-1], strict=True))
        nodules = {
            each: self._entries.nodule(replace(each, outline=outline))
            for outline, each in reversed(whole.items())
            if outline
        }
        self.notices = self.saved.write(self.planes.scan, self.planes.volume, nodules, self.journal.candidates)
        self.journal.add("save", basis=[self.journal.basis[0], *self.saved.checksums], is_saved=True)
        self.stamp += 1

    def _later(self, title: str, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except CancelledError:
                pass
            except Exception as error:  # the page must hear of it, whatever it is
                if not (line := error_line(error)):
                    log.exception("%s failed", title)
                self.notices.append(f"{title} failed: {(line or repr(error)).removeprefix('error: ')}")
            with self._lock:
                self.busy.remove(title)
                self.stamp += 1

        with self._lock:
            self.busy.append(title)
            self.stamp += 1
        self._worker.submit(run)

    def _go_on(self) -> None:
        if self._is_closed:
            raise CancelledError

    def _search(self) -> None:
        ct = replace(self.planes.volume, file=self.saved.task.scan.place)
        found = search(self.segmenter.detector, self.segmenter.model, ct, math.inf, self._go_on)
        table = np.column_stack([found.points_xyz_mm, found.confidences, found.diameters_mm])
        with self._lock:
            self._go_on()
            self.journal.add("search", candidates=table.tolist(), is_saved=False)

    def _outline_candidates(self) -> None:
        """One by one, so that the list fills as they come."""
        candidates, journal = self.journal.candidates or [], self.journal
        while (index := journal.outlined) < min(self._confident + self.weaker, len(candidates)):
            *point_xyz_mm, confidence, diameter_mm = candidates[index]
            clicks, is_weak = Clicks(np.array(point_xyz_mm)), index >= self._confident
            outline = outline_found(self.segmenter.model, self.planes.volume, clicks.point, diameter_mm)
            with self._lock:
                self._go_on()
                free = outline and self._editor(list(journal.findings.values())).beside_others(outline, of_any=True)
                found = []
                if isinstance(free, Outline):
                    own_mm = ball_diameter(free.mask.marked_mm3())
                    free = replace(free, confidence=confidence, detected_mm=own_mm if is_weak else diameter_mm)
                    with suppress(GapError):
                        self._entries.nodule(finding := Finding(journal.highest + 1, clicks, free, is_weak=is_weak))
                        found.append(finding)
                if not (found or is_weak or isinstance(free, int)):
                    place = ", ".join(f"{mm:.1f}" for mm in point_xyz_mm)
                    self.notices.append(f"The detector's finding at ({place}) could not be outlined. Look there.")
                journal.add("found", found, outlined=index + 1)
                self.stamp += 1
        self._follow()

    def _follow(self) -> None:
        for finding in self._shown() if self.prior and self.prior.timeline else ():
            if self.prior and finding.outline not in self._entries.growth and finding.verdict != REJECTED:
                self._go_on()
                self._entries.growth[finding.outline] = self.prior.growth(self._entries.nodule(finding))
                self.stamp += 1
