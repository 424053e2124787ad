"""The versions of the stored formats. What one release stored opens in every later one."""

from pathlib import Path

from nnunetv2_alkunet.errors import AlkunetError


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
