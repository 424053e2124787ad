"""Finding masks in a folder, also in one that `segment` wrote, where each scan has its mask in several formats."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.resuming import LEDGER_ENDING, Ledger
from nnunetv2_alkunet.imaging.dicom_masks import DICOM_ENDINGS, is_dicom_mask
from nnunetv2_alkunet.imaging.reading import IMAGE_ENDINGS, PICTURE_ENDINGS, image_name
from nnunetv2_alkunet.imaging.slicer_segments import SLICER_ENDING, SlicerFile

_SEGMENT, CT_FOLDER = "segment", "ct"


def find_masks(folder: Path, ending: str | None = None) -> dict[str, Path]:
    """The masks in `folder` by case name: those with `ending` if there are any, and else those of any volume format."""
    if not folder.is_dir():
        raise AlkunetError(f"{folder} is not a folder. Name a folder with one mask a case.")
    listed = sorted(folder.iterdir(), key=lambda file: file.name)
    kinds = [IMAGE_ENDINGS, PICTURE_ENDINGS, DICOM_ENDINGS]
    if ending and ending.lower() not in DICOM_ENDINGS:
        kinds = [(ending.lower(),), IMAGE_ENDINGS, DICOM_ENDINGS]
    for endings in kinds:
        files = defaultdict(list)
        for file in listed:
            case = file.name.lower().endswith(endings) and image_name(file, IMAGE_ENDINGS + endings)
            if case and (endings != DICOM_ENDINGS or is_dicom_mask(file)):
                files[case].append(file)
        masks = {}
        for case, (first, *others) in without_copies(files).items():
            if others:
                raise AlkunetError(f"{folder} holds both {first.name} and {others[0].name}. Keep one mask a case.")
            masks[case] = first
        if masks:
            return masks
    return {}


def without_copies(files_by_case: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """Of the files that `segment` wrote for a scan, only the first, or those that were edited since."""
    ledgers: dict[Path, Ledger] = {}

    def distinct(files: Sequence[Path]) -> list[Path]:
        files = [file for file in files if not is_written_ct(file)] or files
        folder = files[0].parent
        ledger = ledgers[folder] = ledgers.get(folder) or Ledger(folder, _SEGMENT)
        if not all(file.parent == folder and file.name in ledger.checksums for file in files):
            return list(files)
        return [file for file in files if not ledger.owns(file.name)] or [files[0]]

    return {case: distinct(files) if files[1:] else files for case, files in files_by_case.items()}


def is_written_ct(file: Path) -> bool:
    """Whether it is a CT that `--with-ct` put beside the masks."""
    return file.parent.name == CT_FOLDER and is_output_of_segment(file.parent.parent)


def is_output_of_segment(folder: Path) -> bool:
    return (folder / f".{_SEGMENT}{LEDGER_ENDING}").is_file()


def slicer_twin(file: Path) -> Path | None:
    """The `.seg.nrrd` of the same name, which may be the file itself."""
    twin = f"{str(file).removesuffix(file.name)}{image_name(file)}{SLICER_ENDING}"
    return Path(twin) if os.access(twin, os.R_OK) else None  # pathlib would add a tenth to the scoring of a crop


def highest_nodule(file: Path) -> int:
    """The highest value of a label image whose twin names each segment as a nodule. 0 for any other."""
    if not (twin := slicer_twin(file)):
        return 0
    segments = SlicerFile(twin).segments
    return max((each.value for each in segments), default=0) if all(each.is_named_nodule for each in segments) else 0
