"""The whole scans that the benchmarks share: seven of LIDC-IDRI with their outlines, and five of QIN LUNG CT."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dataset_conversion.nodules import ReferenceNodule
from dataset_conversion.outlines import outlined_nodules
from dataset_conversion.readings import load_readings
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import Volume, open_scan, read_volume

HELP = """DATA holds `lidc/` and `luna16/`. SCANS holds `luna16/` in LUNA-16's layout, and `qin/scans` and `qin/masks`.
Without SCANS, only LIDC-IDRI-0003 is used."""


@dataclass(frozen=True)
class OutlinedScan:
    patient: str
    uid: str
    ct: Volume
    nodules: list[ReferenceNodule]


def lidc_scans(data: Path, scans: Path | None) -> Iterator[OutlinedScan]:
    patients = {row["series_uid"]: row["patient"] for row in read_table(data / "lidc/scans.csv", ["patient"])}
    files = {file.stem: file for file in sorted(scans.glob("luna16/subset*/*.mhd"))} if scans else {}
    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(data / "lidc/LIDC-IDRI-0003.tar.xz", folder)
        files = {open_scan(folder).uid: Path(folder), **files}
        readings = load_readings(data / "lidc/all-xml.tar.xz" if scans else folder, files)
        for uid, file in files.items():
            ct = read_volume(file)
            yield OutlinedScan(patients[uid], uid, ct, outlined_nodules(readings.get(uid), ct.grid))


def qin_tumours(scans: Path | None) -> dict[str, tuple[Volume, np.ndarray]]:
    """Each patient's CT, and the tumour's mask, which is model-labelled."""
    return {
        file.name.removesuffix(".nii.gz"): (
            read_volume(file),
            read_volume(scans / "qin/masks" / file.name).voxels_zyx > 0,
        )
        for file in (sorted(scans.glob("qin/scans/*.nii.gz")) if scans else ())
    }
