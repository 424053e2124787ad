"""Writing files so that a half-written one never passes for whole, and reading JSON and format versions."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError

PARTIAL_SUFFIX = ".partial"
_SCRATCH_NAME = re.compile(rf"\.[0-9a-f]{{12}}{re.escape(PARTIAL_SUFFIX)}")


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden folder for the length of the block, from which files can be moved into `folder` in one step."""
    scratch = folder / f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_leftovers(folder: Path) -> None:
    """Delete the `scratch_in` folders that a killed process left in `folder`."""
    for leftover in list(folder.glob(f".*{PARTIAL_SUFFIX}")):
        if _SCRATCH_NAME.fullmatch(leftover.name):
            shutil.rmtree(leftover)


@contextmanager
def written_whole(file: str | Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a path to write to; it becomes `file` in one step if the block ends without an error.

    The path has the name of `file`, in a hidden folder beside it. So writers that go by the ending work, and a listing
    by ending never meets what a killed process left. Whatever else is written into that folder goes with it, as
    `publish` says. `durable` also waits for the disk, which a power cut calls for and a killed process does not.
    """
    file = Path(file)
    try:
        with scratch_in(file.parent) as scratch:
            yield scratch / file.name
            if durable:
                with (scratch / file.name).open("rb+") as stream:
                    os.fsync(stream.fileno())
            publish(scratch, file.parent, last=file.name)
    except OSError as error:
        if error.errno and (error.filename is None or _SCRATCH_NAME.search(str(error.filename))):
            error.filename, error.filename2 = str(file), None
        raise


def publish(staged: Path, folder: Path, *, last: str | None = None) -> None:
    """Move the files under `staged` to their places under `folder`.

    The one named `last` is moved last, and its earlier version is removed first. So it never stands beside a mixture.
    """
    others = [file for file in staged.rglob("*") if file.is_file() and file != staged / (last or "")]
    if last and others:
        (folder / last).unlink(missing_ok=True)
    for file in sorted(others, key=lambda file: (len(file.parts), file.name)):
        place = folder / file.relative_to(staged)
        place.parent.mkdir(parents=True, exist_ok=True)
        file.replace(place)
    if last:
        (staged / last).replace(folder / last)


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise AlkunetError(f"{file} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise AlkunetError(f"{file} is not valid JSON ({error}). Mend it or write it again.") from error


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """Give a full disk's error the name of the file, which it lacks."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(file)
        raise


def write_bytes(content: bytes, file: Path) -> None:
    """Whole or not at all. For libraries whose own writers lose the cause and the file's name on a full disk."""
    with written_whole(file) as partial:
        partial.write_bytes(content)


def write_json(content: Any, file: str | Path) -> None:
    """Write `content` as indented JSON, whole or not at all."""
    with written_whole(file) as partial:
        partial.write_text(json.dumps(content, indent=2), encoding="utf-8")


def require_readable(found: object, current: int, source: Path | str) -> int:
    """The format version `found` in `source`, if it is one from 1 to `current`. A spreadsheet's 1.0 counts as 1."""
    if isinstance(found, bool) or not isinstance(found, int | float) or found < 1 or found % 1 != 0:
        raise AlkunetError(f"{source} is damaged: {found!r} is no format version. Restore it, or write it again.")
    if found > current:
        raise AlkunetError(
            f"{source} has format version '{int(found)}', of a later nnunetv2_alkunet; this one reads up to {current}. "
            "Upgrade the package."
        )
    return int(found)
