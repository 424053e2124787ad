"""The jobs of a benchmark. Each is one of nnU-Net's commands, chosen from what is on disk when the job starts.

So a job that is run again, by a second benchmark or by Slurm after a time limit, goes on where it was cut.
"""

import hashlib
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json, write_json
from nnunetv2_alkunet.core.outputs import WHOLE_FOLDER, Outputs, claim_folder, clear_folder, log, set_aside
from nnunetv2_alkunet.core.resuming import Ledger, Record, fingerprint
from nnunetv2_alkunet.core.threads import cores
from nnunetv2_alkunet.experiment.catalogue import FULL_RESOLUTION, PLANNERS, Ensemble, Entry
from nnunetv2_alkunet.experiment.dataset import Dataset

FINISHED, KEPT = "finished", "scored"  # the second has left only its per-case scores
_MOST_WORKERS = 4
_LEDGER = "benchmark"


def _workers() -> str:
    return str(min(_MOST_WORKERS, cores()))


class Job:
    """`key` names the job's files, and `title` is for people."""

    needs_device: ClassVar[bool] = False

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def title(self) -> str:
        raise NotImplementedError

    def action(self) -> str:
        """What running the job now would do, or `FINISHED` or `KEPT`."""
        raise NotImplementedError

    @property
    def is_done(self) -> bool:
        return self.action() in (FINISHED, KEPT)

    def command(self) -> list[str]:
        raise NotImplementedError

    @contextmanager
    def prepared(self) -> Iterator[list[str]]:
        """Yield the command with all that it needs in place. The block raises if the command fails."""
        yield self.command()


@dataclass(frozen=True)
class Preparation(Job):
    """Existing plans are never planned again, since they may have been edited."""

    dataset: Dataset
    entry: Entry

    @property
    def configuration(self) -> str:
        is_variant = self.entry.plans == "ALKUNetPlans" and not self.dataset.plans_file(self.entry).exists()
        return FULL_RESOLUTION if is_variant else self.entry.configuration

    @property
    def key(self) -> str:
        return f"prepare_{self.entry.plans}"

    @property
    def title(self) -> str:
        return self.entry.plans

    def action(self) -> str:
        if self.dataset.is_preprocessed(self.entry):
            return FINISHED
        if self.dataset.plans_file(self.entry).exists():
            return "preprocess"
        if self.entry.plans not in PLANNERS:
            raise AlkunetError(f"{self.dataset.plans_file(self.entry)} does not exist. Plan it with its planner first.")
        return "plan"

    def command(self) -> list[str]:
        options = ["-d", str(self.dataset.number), "-c", self.configuration, "-np", _workers()]
        if self.action() == "plan":
            return ["nnUNetv2_plan_and_preprocess", *options, "-npfp", _workers(), "-pl", PLANNERS[self.entry.plans]]
        return ["nnUNetv2_preprocess", *options, "-plans_name", self.entry.plans]


@dataclass(frozen=True)
class Training(Job):
    needs_device: ClassVar[bool] = True

    dataset: Dataset
    entry: Entry
    fold: int
    device: str
    keep_probabilities: bool
    scores_dir: Path

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def scores_file(self) -> Path:
        return self.scores_dir / self.entry.folder_name / f"fold_{self.fold}.csv"

    @property
    def folder(self) -> Path:
        return self.dataset.results / self.entry.folder_name / f"fold_{self.fold}"

    @property
    def summary_file(self) -> Path:
        return self.folder / "validation/summary.json"

    @property
    def key(self) -> str:
        return f"{self.entry.folder_name}_fold_{self.fold}"

    @property
    def title(self) -> str:
        return f"{self.entry.name}, fold {self.fold}"

    @property
    def validation(self) -> Path:
        return self.summary_file.parent

    def action(self) -> str:
        if not zipfile.is_zipfile(self._final):
            if any(map(zipfile.is_zipfile, self.folder.glob("checkpoint_*.pth"))):
                return "resume"
            return KEPT if self.scores_file.exists() else "train"
        if not self._is_validated():
            return "validate"
        return "validate" if self.keep_probabilities and not any(self.validation.glob("*.npz")) else FINISHED

    def remember_weights(self) -> None:
        """Of a finished fold that was trained elsewhere, so that a swap of its weights shows from now on."""
        if WHOLE_FOLDER not in (ledger := Ledger(self.validation, _LEDGER)).records:
            ledger.add(WHOLE_FOLDER, Record({}, self._weights()))

    @property
    def _final(self) -> Path:
        return self.folder / "checkpoint_final.pth"

    def _weights(self) -> str:
        """By the checksums in the checkpoint's own index, which copying the results to another machine keeps."""
        with zipfile.ZipFile(self._final) as checkpoint:
            return fingerprint([], [(entry.filename, entry.CRC) for entry in checkpoint.infolist()])

    def _is_validated(self) -> bool:
        if not self.summary_file.exists():
            return False
        if record := Ledger(self.validation, _LEDGER).records.get(WHOLE_FOLDER):
            return record.fingerprint == self._weights()
        return self.summary_file.stat().st_mtime >= self._final.stat().st_mtime  # all that nnU-Net leaves to go by

    def command(self) -> list[str]:
        entry = self.entry
        command = ["nnUNetv2_train", self.dataset.name, entry.configuration, str(self.fold)]
        command += ["-tr", entry.trainer, "-p", entry.plans, "-device", self.device]
        # Probabilities that are there are renewed, so that they never belong to other weights.
        command += ["--npz"] if self.keep_probabilities or any(self.folder.glob("validation/*.npz")) else []
        return command + {"resume": ["--c"], "validate": ["--val"]}.get(self.action(), [])

    @contextmanager
    def prepared(self) -> Iterator[list[str]]:
        # Stock nnU-Net writes checkpoints in place, and would crash on one that was cut short.
        for file in list(self.folder.glob("checkpoint_*.pth")):
            if not zipfile.is_zipfile(file):
                set_aside(file)
        command = self.command()
        # It also writes over a validation in place. One without a summary was cut short.
        if self.summary_file.exists():
            _clear(self.validation)
        yield command
        if self.summary_file.exists() and zipfile.is_zipfile(self._final):
            claim_folder(self.validation, _LEDGER, self._weights())


@dataclass(frozen=True)
class Ensembling(Job):
    """One fold of an ensemble, laid out like a model's so that it is compared in the same way."""

    ensemble: Ensemble
    members: tuple[Training, ...]
    output_dir: Path

    @property
    def name(self) -> str:
        return self.ensemble.name

    @property
    def fold(self) -> int:
        return self.members[0].fold

    @property
    def scores_file(self) -> Path:
        return self.members[0].scores_dir / self.model_folder.name / f"fold_{self.fold}.csv"

    @property
    def model_folder(self) -> Path:
        """The digest tells apart ensembles of one name, such as those of two schedules."""
        members = "+".join(member.folder_name for member in self.ensemble.members)
        readable = re.sub(r"[^\w+]", "-", self.ensemble.name, flags=re.ASCII)[:80]
        return self.output_dir / "ensembles" / f"{readable}_{hashlib.sha256(members.encode()).hexdigest()[:6]}"

    @property
    def folder(self) -> Path:
        return self.model_folder / f"fold_{self.fold}"

    @property
    def key(self) -> str:
        return f"ensemble_{self.model_folder.name}_{self.folder.name}"

    @property
    def title(self) -> str:
        return f"{self.ensemble.name}, fold {self.fold}"

    def action(self) -> str:
        record = Ledger(self.folder, _LEDGER).records.get(WHOLE_FOLDER)
        actions = {member.action() for member in self.members}
        if KEPT in actions and actions <= {KEPT, FINISHED} and self.scores_file.exists():
            return KEPT
        if not (self.folder / "validation").is_dir() or actions != {FINISHED}:
            return "ensemble"
        is_current = record.fingerprint == self._members_now() if record else self._is_listed_as_current()
        return FINISHED if is_current else "ensemble"

    def command(self, output: Path | None = None) -> list[str]:
        folders = ["-i", *(member.validation for member in self.members), "-o", output or self.folder / "validation"]
        return ["nnUNetv2_ensemble", *map(str, folders), "-np", _workers()]

    @contextmanager
    def prepared(self) -> Iterator[list[str]]:
        # The command looks for these in its first folder, and a validation folder has none.
        first = self.members[0]
        for name in ("plans.json", "dataset.json"):
            if not (first.validation / name).exists():
                write_json(read_json(first.folder.parent / name), first.validation / name)
                Ledger(first.validation, _LEDGER).add(name, Record.of(first.validation, [name]))
        members, outputs = self._members_now(), Outputs(self.model_folder, self.folder.name)
        with outputs.writing():
            yield self.command(outputs.staged / "validation")
            claim_folder(outputs.staged, _LEDGER, members)
            _clear(self.folder)
            outputs.staged.rename(self.folder)

    def _is_listed_as_current(self) -> bool:
        """An ensemble without a ledger lists the times of its members' summaries."""
        listing = self.folder / "members.txt"
        lines = sorted(f"{member.key} {member.summary_file.stat().st_mtime_ns}" for member in self.members)
        return listing.exists() and sorted(listing.read_text("utf-8").splitlines()) == lines

    def _members_now(self) -> str:
        return fingerprint(sorted(file for member in self.members for file in member.validation.glob("*.npz")))


def _clear(folder: Path) -> None:
    if aside := clear_folder(folder):
        log.warning("Moved %s aside, to %s", folder, aside)
