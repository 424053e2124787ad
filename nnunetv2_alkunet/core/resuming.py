"""The ledger: what a command wrote into a folder, and from which inputs.

It tells a second run which work is finished, and which files are the command's own to replace.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from nnunetv2_alkunet.core.files import naming, require_readable, written_whole

FORMAT_VERSION = 1
LEDGER_ENDING = ".alkunet.jsonl"
_HEADER_ENDINGS = (".mhd", ".nhdr")  # their voxels are in a file of the same stem
_BLOCK_BYTES = 2**20


def fingerprint(inputs: Iterable[Path], *settings: object) -> str:
    """Changes when one of `inputs` is edited or swapped, even for an older file, or when the `repr` of a setting does.

    The files are not read, since most commands need only a small part of a scan.
    """
    files = list(inputs)
    for header in [file for file in files if file.suffix.lower() in _HEADER_ENDINGS]:
        files += [header.with_suffix(ending) for ending in (".raw", ".zraw", ".raw.gz")]
    statuses = (file.stat() for file in files if file.exists())
    stamps = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns, each.st_ino) for each in statuses]
    return hashlib.sha256(ascii((settings, stamps)).encode()).hexdigest()[:32]


def checksum(file: Path) -> str:
    """Of the content, so that a folder can be copied or moved with its ledger."""
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Record:
    """One piece of finished work. `files` has the checksum of each file by its name within the folder."""

    files: Mapping[str, str]
    fingerprint: str = ""
    result: Any = None

    @classmethod
    def of(cls, folder: Path, names: Iterable[str], fingerprint: str = "", result: Any = None) -> "Record":
        return cls({name: checksum(folder / name) for name in names}, fingerprint, result)


class Ledger:
    """A hidden file of JSON lines, one for each record. Of several with one key, the last holds."""

    def __init__(self, folder: Path, name: str = "") -> None:
        self.folder, self.file = folder, folder / (f".{name}" * bool(name) + LEDGER_ENDING)
        self.records: dict[str, Record] = {}
        self.checksums: dict[str, str] = {}
        self._lock = Lock()
        for line in self.file.read_bytes().splitlines() if self.file.is_file() else ():
            with suppress(ValueError, KeyError, TypeError):  # a line that a full disk has cut is no record
                entries = json.loads(line)
                require_readable(entries["format_version"], FORMAT_VERSION, self.file)
                self._keep(entries["key"], Record(dict(entries["files"]), entries["fingerprint"], entries["result"]))

    def owns(self, name: str) -> bool:
        """Whether the file is still as it was written."""
        file = self.folder / name
        is_within = name in self.checksums and not Path(name).anchor and ".." not in Path(name).parts
        return is_within and file.is_file() and not file.is_symlink() and checksum(file) == self.checksums[name]

    def recall(self, key: str, fingerprint: str) -> Record | None:
        """The record of work on these inputs, if all its files are still as they were written."""
        record = self.records.get(key)
        return record if record and record.fingerprint == fingerprint and all(map(self.owns, record.files)) else None

    def add(self, key: str, record: Record) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock, naming(self.file), self.file.open("a", encoding="ascii") as stream:
            stream.write(_line(key, record))
            self._keep(key, record)

    def rewrite(self, records: Mapping[str, Record]) -> None:
        """Hold these records and no others."""
        with written_whole(self.file) as partial:
            partial.write_text("".join(_line(*entry) for entry in records.items()), encoding="ascii")
        self.records, self.checksums = {}, {}
        for key, record in records.items():
            self._keep(key, record)

    def _keep(self, key: str, record: Record) -> None:
        self.records[key] = record
        self.checksums.update(record.files)


def ledgers_under(folder: Path) -> list[Ledger]:
    return [
        Ledger(file.parent, file.name.removesuffix(LEDGER_ENDING).removeprefix("."))
        for file in folder.rglob(f"*{LEDGER_ENDING}")
    ]


def _line(key: str, record: Record) -> str:
    """It starts with the line break, so that it never joins a line that was cut."""
    return "\n" + json.dumps({"format_version": FORMAT_VERSION, "key": key, **asdict(record)})
