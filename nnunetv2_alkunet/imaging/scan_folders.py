"""The scans under a path, of any format, without what earlier runs wrote there."""

import hashlib
from collections import Counter
from functools import cache
from pathlib import Path

from nnunetv2_alkunet.core.paths import visible_files
from nnunetv2_alkunet.core.resuming import Ledger
from nnunetv2_alkunet.imaging.choosing import FoundScan
from nnunetv2_alkunet.imaging.dicom import find_ct_series
from nnunetv2_alkunet.imaging.mask_files import is_written_ct
from nnunetv2_alkunet.imaging.reading import image_name, nothing_found, open_image


def find_scans(path: Path, output: Path) -> tuple[list[FoundScan], list[str]]:
    """At least one scan, and a message for each DICOM file or zip that had to be left out.

    Image files among DICOM series are masks or conversions, and so are those in an `output` folder within `path`.
    Files of one name in several folders are told apart by a digest of their paths, since a folder may name a patient.
    """
    if not path.exists() or (path.is_file() and image_name(path)):
        return [FoundScan(str(image_name(open_image(path).file)), path, path)], []
    series, unreadable = find_ct_series(path)
    scans = [FoundScan(each.name, each, path) for each in series]
    if path.is_dir() and all(each.fault for each in series):
        files = _image_files(path, output)
        uses = Counter(name.casefold() for name in files.values())
        for file, name in files.items():
            digest = hashlib.sha256(ascii(file.relative_to(path).as_posix()).encode()).hexdigest()[:6]
            scans.append(FoundScan(f"{name}_{digest}" if uses[name.casefold()] > 1 else name, file, path))
    if not scans:
        raise nothing_found(path, unreadable, "no CT in DICOM, NIfTI, MetaImage or NRRD")
    return scans, unreadable


def _image_files(folder: Path, output: Path) -> dict[Path, str]:
    inner, outputs_in = output.resolve() if folder.resolve() in output.resolve().parents else None, cache(_outputs_in)
    return {
        file: name
        for file in visible_files(folder)
        if (name := image_name(file))
        and not any(part.startswith("superseded_") for part in file.relative_to(folder).parent.parts)
        and inner not in file.parent.resolve().joinpath(file.name).parents
        and not file.name.lower().endswith(".seg.nrrd")
        and not (is_written_ct(file) and file.parent != folder)
        and file.name not in outputs_in(file.parent)
    }


def _outputs_in(folder: Path) -> set[str]:
    """The names of the masks that `segment` and `predict` wrote. The first release's folders have no ledger."""
    if names := {name for command in ("segment", "predict") for name in Ledger(folder, command).checksums}:
        return names
    if (folder / "alkunet_predict.json").exists():
        return {file.name for file in folder.iterdir()}
    if (folder / "nodules.csv").exists() and (folder / "report.html").exists():
        return {f"{image_name(file)}.nii.gz" for file in folder.glob("*.seg.nrrd")}
    return set()
