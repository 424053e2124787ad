"""Telling scans apart: the names that each answers to, and how it is shown to a person."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging.dicom import DicomSeries

_LISTED_AT_MOST, _NOTED_AT_MOST = 30, 5


@dataclass(frozen=True, eq=False)
class FoundScan:
    """A scan under the path `root`. `name` is for outputs, so it holds no folder's name and no patient ID."""

    name: str
    source: Path | DicomSeries
    root: Path

    @property
    def series(self) -> DicomSeries | None:
        return self.source if isinstance(self.source, DicomSeries) else None

    @property
    def stem(self) -> str:
        """Of its outputs' names. A UID is text from a file's header, and must not lead out of the folder."""
        return re.sub(r"^\.|[^\w.]", "_", self.name)[:128] if self.series else self.name

    @property
    def place(self) -> Path:
        return self.source.folder if isinstance(self.source, DicomSeries) else self.source

    @property
    def files(self) -> list[Path]:
        return self.source.files if isinstance(self.source, DicomSeries) else [self.source]

    @property
    def fault(self) -> str | None:
        return self.series.fault if self.series else None

    @property
    def aliases(self) -> set[str]:
        if not self.series:
            return self._places
        return {self.series.uid, self.series.patient, *(name for name in self._places if not name.isdecimal())}

    @property
    def numbers(self) -> set[str]:
        """A series' number, and those that its folders have for names."""
        if not self.series:
            return set()
        number, acquisition = self.series.details.number, self.series.acquisition
        return {number, number and acquisition and f"{number}_{acquisition}", *filter(str.isdecimal, self._places)}

    @property
    def _places(self) -> set[str]:
        """Its path below the root and each step of that, with and without the ending."""
        place = Path(str(self.series.slices[0].file)).parent if self.series else self.place
        paths = [each.relative_to(self.root) for each in (place, self.place) if self.root in each.parents]
        names = {self.root.absolute().name, *(part for path in paths for part in path.parts)}
        names |= {each.as_posix() for path in paths for each in (path, *path.parents[:-1])}
        return names | {re.sub(r"(\.nii)?\.[a-z]+$", "", name, flags=re.IGNORECASE) for name in names}

    def __str__(self) -> str:
        """For the terminal only, as it says whose scan this is."""
        if not (series := self.series):
            return _printable(f"{self.name}: {self.place}")
        details, thickness_mm = series.details, sorted({header.thickness_mm for header in series.slices} - {0})
        parts = [
            series.patient and f"patient {series.patient}",
            details.date,
            details.number and f"series {details.number}",
            series.acquisition and f"acquisition {series.acquisition}",
            details.description and f'"{details.description}"',
            " and ".join(f"{mm:g}" for mm in thickness_mm) + " mm thick" * bool(thickness_mm),
            details.kernel and f"kernel {details.kernel}",
            f"in {self.place}",
            self.fault and f"unusable: it {self.fault.partition('. ')[0]}",
        ]
        return _printable(f"{self.name} ({len(series.slices)} slices): {', '.join(filter(None, parts))}")


def choose_scan(scans: Sequence[FoundScan], name: str | None, root: Path, option: str) -> FoundScan:
    """The one of that name; with no name, the only usable one. `option` is how the user gives a name."""
    if name is None:
        if len(sound := usable(scans)) > 1:
            raise AlkunetError(f"{root} holds {len(sound)} scans. Choose one with {option}:{listed(scans)}")
        return sound[0]
    if not (chosen := match_scans(scans, [name])):
        raise AlkunetError(f"{root} holds no scan {name}. Choose one with {option}:{listed(scans)}")
    return chosen[name]


def match_scans(scans: Sequence[FoundScan], names: Collection[str]) -> dict[str, FoundScan]:
    """The scan that each name means, for those that mean any. One that fits several usable scans is refused.

    Series numbers count only if every name then has a scan. Otherwise an absent patient 2 would get any series 2.
    """
    matches: dict[str, list[FoundScan]] = {}

    def further(names_of: Callable[[FoundScan], Iterable[str]], spelling: Callable[[str], str]) -> dict:
        left, index = [name for name in names if name not in matches], defaultdict(list)
        for scan in scans if left else ():
            for spelt in {spelling(name) for name in names_of(scan) if name}:
                index[spelt].append(scan)
        return {name: usable(index[spelling(name)]) for name in left if spelling(name) in index}

    matches |= further(lambda scan: [scan.name], str)
    matches |= further(lambda scan: [scan.name], _spelling)
    matches |= further(lambda scan: scan.aliases, _spelling)
    if len(by_number := further(lambda scan: scan.numbers, _spelling)) + len(matches) == len(names):
        matches |= by_number
    for name, fitting in matches.items():
        if len(fitting) > 1:
            raise AlkunetError(f"{len(fitting)} scans go by {name}. Name one of them:{listed(fitting)}")
    return {name: fitting[0] for name, fitting in matches.items()}


def listed(scans: Iterable[FoundScan]) -> str:
    """A line for each, to follow a colon."""
    scans = list(scans)
    more = [f"and {len(scans) - _LISTED_AT_MOST} more"] * (len(scans) > _LISTED_AT_MOST)
    return "".join(f"\n  {each}" for each in (*scans[:_LISTED_AT_MOST], *more))


def passed_over(scans: Sequence[FoundScan], unreadable: Sequence[str]) -> list[str]:
    """Notes for the terminal on the first few unusable series and files."""
    causes = [*(f"{scan.place}: series {scan.name} {scan.fault}." for scan in scans if scan.fault), *unreadable]
    more = [f"{len(causes) - _NOTED_AT_MOST} more"] * (len(causes) > _NOTED_AT_MOST)
    return [_printable(f"passed over {cause}") for cause in (*causes[:_NOTED_AT_MOST], *more)]


def usable(scans: Sequence[FoundScan]) -> list[FoundScan]:
    """If none is, the longest, which then says why when it is read."""
    sound = [scan for scan in scans if not scan.fault]
    return sound or [max(scans, key=lambda scan: len(scan.series.slices) if scan.series else 0)]


def _spelling(name: str) -> str:
    """File systems and spreadsheets change a name's letter case, its slashes and the encoding of its accents."""
    return unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").rstrip("/")


def _printable(text: str) -> str:
    return "".join(sign if sign.isprintable() else "?" for sign in text)
