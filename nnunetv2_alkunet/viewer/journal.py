"""A scan's review on disk. Each step is a line that is synced before it counts, so a replay restores it all."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.files import naming, require_readable
from nnunetv2_alkunet.imaging import Grid
from nnunetv2_alkunet.viewer.finding import Finding

FORMAT_VERSION, FOLDER = 1, ".review"


class Journal:
    """What was found, and a person's changes to it, of which the first `done` hold. Undoing never loses a finding.

    Attributes:
        basis: tells the scan, and the saved masks that the review started from or last wrote.
        candidates: the detector's, as x, y, z, confidence and diameter; None until it has searched.
        outlined: how many of them have been outlined.
        revision: counts the person's steps.
    """

    def __init__(self, file: Path, grid: Grid) -> None:
        self.file, self._grid = file, grid
        self.basis: list[str] = []
        self.candidates: list[list[float]] | None = None
        self.found: list[Finding] = []
        self.changes: list[tuple[str, list[Finding]]] = []  # the tab that made each, and the findings after it
        self.done = self.outlined = self.revision = self.highest = 0
        self.is_saved = False
        for entries in lines_of(file):
            self._apply(entries["step"], entries, [Finding.from_json(each, grid) for each in entries["findings"]])

    @property
    def findings(self) -> dict[int, Finding]:
        changed = (finding for _, findings in self.changes[: self.done] for finding in findings)
        return dict(sorted({finding.number: finding for finding in (*self.found, *changed)}.items()))

    def add(self, step: str, findings: Sequence[Finding] = (), **entries: Any) -> None:
        line = {"format_version": FORMAT_VERSION, "step": step, "findings": [each.to_json() for each in findings]}
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with naming(self.file), self.file.open("a", encoding="ascii") as stream:
            stream.write("\n" + json.dumps(line | entries))  # the break comes first, so it never joins a cut line
            stream.flush()
            os.fsync(stream.fileno())
        self._apply(step, entries, list(findings))

    def _apply(self, step: str, entries: Mapping[str, Any], findings: list[Finding]) -> None:
        self.highest = max([self.highest, *(finding.number for finding in findings)])
        if step == "change":
            self.changes[self.done :] = [(entries["tab"], findings)]
        else:
            self.found += findings
        if step in ("change", "undo", "redo"):
            self.done, self.revision, self.is_saved = (
                self.done + (-1 if step == "undo" else 1),
                self.revision + 1,
                False,
            )
        self.is_saved = entries.get("is_saved", self.is_saved)
        self.basis = entries.get("basis", self.basis)
        self.candidates = entries.get("candidates", self.candidates)
        self.outlined = entries.get("outlined", self.outlined)


def lines_of(file: Path) -> list[dict[str, Any]]:
    lines = []
    for text in file.read_bytes().splitlines() if file.is_file() else ():
        with suppress(ValueError):  # a line that a kill has cut never counted
            lines.append(json.loads(text))
            require_readable(lines[-1].get("format_version"), FORMAT_VERSION, file)
    return lines
