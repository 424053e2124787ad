"""What may be replaced.

A command replaces only files that it wrote itself and that are unchanged since. With `--overwrite`, anything else in
the way is moved aside. An input is never touched, however it is linked.
"""

import logging
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from os.path import lexists
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.files import PARTIAL_SUFFIX, remove_leftovers, scratch_in
from nnunetv2_alkunet.core.paths import require_writable
from nnunetv2_alkunet.core.resuming import Ledger, Record, checksum, ledgers_under

WHOLE_FOLDER = "folder"
log = logging.getLogger(__package__)


class Outputs:
    """The files that one command puts into `folder`. They grow in the hidden folder `staged`, and are then published.

    `name` keeps apart the commands that share a folder. An interrupted run leaves `staged` for the next.
    """

    def __init__(self, folder: Path, name: str, inputs: Iterable[Path] = ()) -> None:
        require_writable(folder)
        self.folder, self.staged = folder, folder / f".{name}{PARTIAL_SUFFIX}"
        self._name, self._inputs = name, inputs

    @cached_property
    def published(self) -> Ledger:
        return Ledger(self.folder, self._name)

    @cached_property
    def finished(self) -> Ledger:
        """Of the work in `staged`."""
        return Ledger(self.staged)

    def check(self, names: Iterable[str], *, overwrite: bool) -> None:
        """Before any work: refuse to write over an input, and unless `overwrite`, over anything but our own files."""
        taken = [name for name in names if lexists(self.folder / name)]
        self.require_no_input(self.folder / name for name in taken)
        if not overwrite and (others := [name for name in taken if not self.published.owns(name)]):
            raise AlkunetError(
                f"{self.folder} holds {name_some(others)}, which this command did not write, or which changed since. "
                "Name another place with -o, or pass --overwrite to have that moved aside."
            )

    def require_no_input(self, places: Iterable[Path]) -> None:
        for place in places:
            if source := self._input_at.get(_identity(place)):
                what = f"{place} is an input" if source == place else f"{place} is an input, or leads to one ({source})"
                raise AlkunetError(f"{what}, and the output would take its place. Name another place for the output.")

    @contextmanager
    def writing(self, *, resumable: bool = False) -> Iterator[None]:
        """Keep other runs out for the length of the block. A folder that is made here and stays empty is removed."""
        from filelock import FileLock, Timeout  # it loads asyncio, which is worth putting off

        is_new, lock_file = not self.folder.exists(), self.folder / f".{self._name}.lock"
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(lock_file, timeout=0).acquire()
        except Timeout:
            raise AlkunetError(
                f"Another run is writing into {self.folder} ({self._name}). Wait for it, or name another place."
            ) from None
        vars(self).pop("published", None)  # another run may have ended since the check
        try:
            if not resumable:
                shutil.rmtree(self.staged, ignore_errors=True)
            self.staged.mkdir(exist_ok=True)
            yield
            resumable = False
        finally:
            if not (resumable and self.finished.checksums):
                shutil.rmtree(self.staged, ignore_errors=True)
            lock.lock.release()
            lock_file.unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):
                    self.folder.rmdir()

    def finish(self, key: str, names: Iterable[str], fingerprint: str = "", result: Any = None) -> None:
        """Record a piece of work whose files lie whole in `staged`."""
        self.finished.add(key, Record.of(self.staged, names, fingerprint, result))

    def clear(self, names: Iterable[str]) -> None:
        """Free these names in `folder`: delete our own unchanged files, and move anything else aside."""
        others = []
        for name in dict.fromkeys(names):
            if self.published.owns(name):
                (self.folder / name).unlink()
            elif lexists(self.folder / name):
                others.append(name)
        if others:
            aside = superseded_name(self.folder / self._name)
            for name in others:
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).rename(aside / name)
            log.warning("Moved %s aside, into %s", name_some(others), aside)

    def publish(self, keys: Sequence[str], *, also_clear: Iterable[str] = ()) -> None:
        """Move finished work into `folder`, in place of what these keys had there.

        The last file, such as a table of the others, is removed first and arrives last. So where it is, all are.
        """
        records = {key: self.finished.records[key] for key in keys}
        names = [name for record in records.values() for name in record.files]
        earlier = [name for key in keys for name in self.published.records.get(key, Record({})).files]
        self.clear([*reversed(names), *also_clear, *filter(self.published.owns, set(earlier) - set(names))])
        for key, record in records.items():
            self.published.add(key, record)
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staged / name).replace(self.folder / name)

    def publish_all(self, last: str, *, also_clear: Iterable[str] = ()) -> None:
        """Publish everything in `staged` as one piece of work."""
        self.finish(last, [*(name for name in files_under(self.staged) if name != last), last])
        self.publish([last], also_clear=also_clear)
        self.published.rewrite({last: self.finished.records[last]})

    def keep_only(self, keys: Collection[str]) -> None:
        """Clear from `staged` what failed work, killed workers and runs with other settings left."""
        wanted = {self.staged / name for key in keys for name in self.finished.records[key].files}
        wanted |= {self.finished.file, *(parent for file in wanted for parent in file.parents)}
        for path in sorted(set(self.staged.rglob("*")) - wanted, reverse=True):
            path.rmdir() if path.is_dir() else path.unlink()

    def publish_as_folder(self, *, keep_earlier: bool = False) -> Path | None:
        """Rename `staged` to `name`. Returns where an earlier folder of that name was moved to, if it was kept."""
        remove_leftovers(self.staged)
        claim_folder(self.staged, known=self.finished.checksums)
        place = self.folder / self._name
        aside = set_aside(place) if keep_earlier and lexists(place) else clear_folder(place)
        self.staged.rename(place)
        return aside

    @cached_property
    def _input_at(self) -> dict[tuple[int, int], Path]:
        """The input that needs each file, folder and link on the way to any input."""
        found: dict[tuple[int, int], Path] = {}
        seen = set()
        for source in self._inputs:
            pending = [source.absolute()]
            while pending:
                if (place := pending.pop()) not in seen and lexists(place):
                    seen.add(place)
                    found.setdefault(_identity(place), source)
                    pending.append(place.parent)
                    if place.is_symlink() and place.exists():
                        pending.append(place.parent / place.readlink())
        return found


def files_under(folder: Path) -> list[str]:
    """The names within `folder` of all but folders and ledgers."""
    ledgers = {ledger.file for ledger in ledgers_under(folder)}
    paths = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    return [path.relative_to(folder).as_posix() for path in paths if path not in ledgers]


def claim_folder(
    folder: Path, ledger: str = "", fingerprint: str = "", *, known: Mapping[str, str] | None = None
) -> None:
    """Record all that `folder` holds as the command's own. `known` has checksums that need not be taken again."""
    files = {name: (known or {}).get(name) or checksum(folder / name) for name in files_under(folder)}
    Ledger(folder, ledger).rewrite({WHOLE_FOLDER: Record(files, fingerprint)})


def clear_folder(folder: Path) -> Path | None:
    """Delete `folder` if its ledgers own every file in it. Otherwise move it aside, and return where to."""
    if folder.is_symlink() or not folder.is_dir():
        return set_aside(folder) if lexists(folder) else None
    others = {folder / name for name in files_under(folder)}
    for ledger in ledgers_under(folder):
        names = (name for record in ledger.records.values() for name in record.files)
        others -= {ledger.folder / name for name in names if ledger.folder / name in others and ledger.owns(name)}
    if others:
        return set_aside(folder)
    with scratch_in(folder.parent) as scratch:  # so that no half of it is ever seen
        folder.rename(scratch / folder.name)
    return None


def set_aside(path: Path) -> Path:
    return path.rename(superseded_name(path))


def _identity(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino


def superseded_name(path: Path) -> Path:
    """Where to set `path` aside, so that nothing of it is lost and no program takes it for the current one."""
    return path.with_name(f"superseded_{path.name}_{datetime.now():%Y%m%d_%H%M%S_%f}")
