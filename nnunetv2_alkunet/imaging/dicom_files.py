"""Files that may be DICOM, on disk or within a zip. A zip is read in place, and never unpacked."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any, BinaryIO, NamedTuple, cast
from zipfile import BadZipFile, ZipFile

from nnunetv2_alkunet.core.errors import AlkunetError, unreadable

MAX_ZIP_BYTES, MAX_MEMBER_BYTES = 16 * 10**9, 2 * 10**9
_ONE_AT_A_TIME = RLock()


class DicomFile(NamedTuple):
    """With a `member`, `path` is the zip that holds it. A member's name is never used as a path."""

    path: str
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    @property
    def name(self) -> str:
        return Path(str(self)).name

    @property
    def size(self) -> int:
        return _archive(self.path).getinfo(self.member).file_size if self.member else Path(self.path).stat().st_size

    def open(self) -> BinaryIO:
        return cast(BinaryIO, _archive(self.path).open(self.member)) if self.member else Path(self.path).open("rb")

    def read(self, **options: Any) -> Any:
        """As pydicom's dataset, with or without a preamble. `options` are those of `dcmread`."""
        import pydicom  # a fifth of a second to import, which other formats need not pay

        with self.open() as stream:
            return pydicom.dcmread(stream, force=True, **options)


@contextmanager
def quiet_dicom() -> Iterator[None]:
    """Silences pydicom's warnings about the form of values. Neither that nor GDCM is safe in several threads."""
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def files_in(file: Path) -> list[DicomFile]:
    """A zip's members that are not hidden, or else the file itself."""
    if file.suffix.lower() != ".zip":
        return [DicomFile(str(file))]
    try:
        members = [each for each in _archive(str(file)).infolist() if not each.is_dir()]
    except (BadZipFile, NotImplementedError, OSError, ValueError) as error:
        raise unreadable(file, error) from None
    sizes = [member.file_size for member in members]
    if sum(sizes) > MAX_ZIP_BYTES or max(sizes, default=0) > MAX_MEMBER_BYTES:
        raise AlkunetError(
            f"{file} unpacks to {sum(sizes):,} bytes, over the limit of {MAX_ZIP_BYTES:,} for a zip or "
            f"{MAX_MEMBER_BYTES:,} for a file in it. Unpack the series that you need."
        )
    if any(member.flag_bits & 1 for member in members):
        raise AlkunetError(f"{file} needs a password. Unpack it.")
    names = sorted(member.filename for member in members)
    return [DicomFile(str(file), name) for name in names if not Path(name).name.startswith(".")]


def _archive(path: str) -> ZipFile:
    status = Path(path).stat()
    return _opened(path, status.st_ino, status.st_size, status.st_mtime_ns, os.getpid())


@lru_cache(maxsize=4)
def _opened(path: str, *_version: int) -> ZipFile:
    """Kept open, since reading a zip's list takes longer than reading a slice."""
    return ZipFile(path)
