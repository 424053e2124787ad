"""The work on one scan: done in a worker."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from dataset_conversion.cases import CaseWriter, ScanRecord
from dataset_conversion.detector_cases import DetectorCaseWriter
from dataset_conversion.nodules import LabelledScan
from dataset_conversion.settings import ConversionSettings
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.resuming import Record, fingerprint
from nnunetv2_alkunet.imaging import Scan, Volume
from nnunetv2_alkunet.imaging.lungs import lungs_to_keep, read_lungs
from nnunetv2_alkunet.imaging.masks import images_by_name, the_only

FORMAT_VERSION = 1


class Source(Protocol):
    """One scan of LUNA-16, of LIDC-IDRI or of a user's, not yet opened."""

    @property
    def identifier(self) -> str:
        """Unique among the scans, and the name of its lung mask."""

    @property
    def title(self) -> str:
        """What its cases should be named after."""

    @property
    def files(self) -> Sequence[Path]: ...

    def load(self, settings: ConversionSettings) -> LabelledScan: ...


@dataclass(frozen=True)
class ScanConversion:
    source: Source
    name: str
    lung_masks: Sequence[Path]
    settings: ConversionSettings
    folder: Path
    keeps_lungs: bool = False  # whole, for a detector

    @property
    def files(self) -> list[Path]:
        return [*self.source.files, *self.lung_masks]

    def fingerprint(self) -> str:
        return fingerprint(self.files, FORMAT_VERSION, self.source, self.settings, self.keeps_lungs)

    def run(self) -> Record:
        """Convert the scan. The result is a `ScanRecord`'s fields. A fault is a result too, without a fingerprint."""
        inputs = self.fingerprint()
        try:
            done = self._convert()
        except OSError:
            raise  # a full disk would fail every scan: stop, and resume later
        except Exception as error:
            unexpected = f"{self.source.files[0]} failed unexpectedly with {error!r}."
            done, inputs = ScanRecord(problems=[str(error) if isinstance(error, AlkunetError) else unexpected]), ""
        return Record.of(self.folder, done.files, inputs, asdict(done))

    def _convert(self) -> ScanRecord:
        labelled = self.source.load(self.settings)
        if self.settings.detector is not None:
            return DetectorCaseWriter(labelled, self.name, self.folder, self.settings, self.keeps_lungs).write()
        needs_lungs = self.settings.lung_masks and (labelled.cropped or self.settings.whole_scans)
        lungs = self._lungs(labelled.scan) if needs_lungs else None
        return CaseWriter(labelled, self.name, self.folder, self.settings, lungs).write()

    def _lungs(self, scan: Scan) -> Scan:
        if not self.settings.lung_folder:
            return lungs_to_keep(scan) or Volume(np.broadcast_to(True, scan.grid.shape_zyx), scan.grid)
        if not self.lung_masks:
            raise AlkunetError(f"{self.settings.lung_folder} has no mask named {self.source.identifier}. Add one.")
        return read_lungs(the_only(self.lung_masks, "the lung mask"), scan.grid)


def plan_jobs(sources: Sequence[Source], settings: ConversionSettings, folder: Path) -> list[ScanConversion]:
    """Give each scan a name of ASCII letters, digits, `-` and `_` that no other has, even where case is ignored."""
    lung_masks = images_by_name(settings.lung_folder) if settings.lung_folder else {}
    names = [_plain(source.title) for source in sources]
    uses = Counter(name.lower() for name in names)
    # In the order of the digests, which has nothing to do with what a scan shows.
    whole = set(sorted(map(_digest, sources))[: settings.detector or 0])
    jobs = []
    for source, name in zip(sources, names, strict=True):
        if uses[name.lower()] > 1:
            name += "_" + _digest(source)[:6]
        masks = lung_masks.get(source.identifier, [])
        jobs.append(ScanConversion(source, name, masks, settings, folder, _digest(source) in whole))
    return jobs


def _digest(source: Source) -> str:
    return hashlib.sha256(ascii(source.identifier).encode()).hexdigest()


def _plain(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9-]+", "_", letters).strip("_-")[:100] or "scan"
