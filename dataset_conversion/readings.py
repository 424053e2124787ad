"""Finding each series' outlines among the XML files of a folder or an archive."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from dataset_conversion.lidc_xml import Reading, parse_reading, series_uid_in
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.paths import visible_files

MAX_XML_BYTES = 32 << 20  # LIDC's largest has 2.2 MB


@dataclass(frozen=True)
class Readings:
    """Per series its reading, or why it has none; `unreadable` tells of files too broken to name their series."""

    source: Path
    of_series: dict[str, Reading | str]
    unreadable: list[str]

    def get(self, series_uid: str) -> Reading | str:
        return self.of_series.get(
            series_uid, f"{self.source} has no XML for series {series_uid}. Give LIDC-IDRI's whole set with --xml."
        )


def load_readings(source: str | Path, wanted: Container[str] | None = None) -> Readings:
    """Parse the XML of the `wanted` series (all by default) in a folder, a zip or tar archive, or a single file.

    Where a series has several files, one with "correction" in its name replaces the rest. Otherwise they must hold the
    same outlines and ratings, and count once; if they differ, the series gets no reading.
    """
    source = Path(source)
    chosen: dict[bool, dict[str, Reading | str]] = {False: {}, True: {}}
    unreadable = []
    for file, xml in _xml_files(source):
        series_uid = None
        reading: Reading | str
        try:
            if len(xml) > MAX_XML_BYTES:
                raise AlkunetError(f"{file} is over the limit of {MAX_XML_BYTES >> 20} MB for XML. Move it out.")
            series_uid = series_uid_in(xml, file)
            if series_uid is None or (wanted is not None and series_uid not in wanted):
                continue
            reading = parse_reading(xml, file)
        except AlkunetError as error:
            reading = str(error)
        if series_uid is None:
            unreadable.append(str(reading))
        else:
            peers = chosen["correction" in PurePath(file).name.lower()]
            peers[series_uid] = _reconcile(peers.get(series_uid, reading), reading)
    return Readings(source, chosen[False] | chosen[True], unreadable)


def _reconcile(earlier: Reading | str, later: Reading | str) -> Reading | str:
    if isinstance(earlier, str) or earlier == later:
        return earlier
    if isinstance(later, str):
        return later
    return (
        f"{earlier.file} and {later.file} hold different outlines of the same series. "
        "Remove the wrong one, or put 'correction' in the right one's name."
    )


def _xml_files(source: Path) -> Iterator[tuple[str, bytes]]:
    """Each XML file's name and bytes. Archives are read in memory, so no member's name can lead to a write."""
    if source.is_dir() or _is_xml(source.name):
        for file in visible_files(source) if source.is_dir() else [source]:
            if _is_xml(file.name):
                with file.open("rb") as stream:
                    yield str(file), _head(stream)
        return
    if not source.exists():
        raise AlkunetError(f"{source} does not exist. Name the folder or archive with LIDC-IDRI's XML.")
    try:
        if tarfile.is_tarfile(source):
            with tarfile.open(source) as tar:
                for member in tar:
                    if member.isfile() and _is_xml(member.name) and (content := tar.extractfile(member)):
                        yield f"{source}/{member.name}", _head(content)
        else:
            with zipfile.ZipFile(source) as archive:
                for name in filter(_is_xml, archive.namelist()):
                    with archive.open(name) as content:
                        yield f"{source}/{name}", _head(content)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, lzma.LZMAError, zlib.error, RuntimeError, OSError) as error:
        raise AlkunetError(
            f"{source} is not a whole zip or tar archive ({error}). Download it again, or name an unpacked folder."
        ) from None


def _is_xml(name: str) -> bool:
    return name.lower().endswith(".xml") and not PurePath(name).name.startswith(".")


def _head(stream: IO[bytes]) -> bytes:
    return stream.read(MAX_XML_BYTES + 1)
