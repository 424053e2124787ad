"""Writing files so that a half-written one never passes for whole, and reading JSON."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.errors import AlkunetError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def written_whole(file: str | Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a path to write to; it becomes `file` in one step if the block ends without an error.

    The path has the name of `file`, in a hidden folder beside it. So writers that go by the ending work, and a listing
    by ending never meets what a killed process left. Side files (the `.raw` of an `.mhd`) are moved first.
    `durable` also waits for the disk, which a power cut calls for and a killed process does not.
    """
    file = Path(file)
    folder = file.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    folder.mkdir(parents=True)
    try:
        yield folder / file.name
        for part in sorted(folder.iterdir(), key=lambda part: part.name == file.name):
            if durable:
                with part.open("rb+") as stream:
                    os.fsync(stream.fileno())
            part.replace(file.with_name(part.name))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_leftovers(folder: Path) -> None:
    """Delete what a process that was killed in `written_whole` left in `folder`."""
    for leftover in list(folder.glob(f".{'[0-9a-f]' * 12}{PARTIAL_SUFFIX}")):
        shutil.rmtree(leftover)


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise AlkunetError(f"{file} is not valid JSON ({error}). Mend it or write it again.") from error


def write_json(content: Any, file: str | Path) -> None:
    """Write `content` as indented JSON, whole or not at all."""
    with written_whole(file) as partial:
        partial.write_text(json.dumps(content, indent=2), encoding="utf-8")
