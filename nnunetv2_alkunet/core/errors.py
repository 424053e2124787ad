"""The one family of errors that a user's input can cause, and how they are shown."""

import re
from collections.abc import Iterable
from pathlib import Path

_NAMES_SHOWN = 10


class AlkunetError(Exception):
    """A problem that the user can mend. Its message names the file, the cause and the fix.

    >>> try:
    ...     Segmenter().at("absent.nii.gz", (0, 0, 0))
    ... except AlkunetError as error:
    ...     print(error)
    absent.nii.gz does not exist. Check the path.
    """


def name_some(names: Iterable[object]) -> str:
    """The first few names, and how many more there are."""
    names = sorted(map(str, names))
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def last_line(error: BaseException | str) -> str:
    """A library's cause, without the source location and the object's address that ITK puts before it."""
    line = (str(error).strip() or type(error).__name__).splitlines()[-1]
    return re.sub(r"^.*(ERROR|\(0x\w+\)): ", "", line).rstrip(".")


def unreadable(file: Path, cause: BaseException | str) -> AlkunetError:
    return AlkunetError(f"{file} cannot be read: {last_line(cause)}. Download or write it again.")


def error_line(error: BaseException) -> str | None:
    """What a command prints in place of a traceback. None for a fault that is not the user's to mend."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"error: {error.filename}: {error.strerror}"
    return f"error: {error}" if isinstance(error, AlkunetError | OSError) else None
