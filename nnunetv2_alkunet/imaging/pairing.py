"""Scans and their masks in two folders, paired by name or by the masks' references."""

import re
from collections import defaultdict
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.paths import visible_files
from nnunetv2_alkunet.imaging.dicom import DicomSeries, holds_dicom
from nnunetv2_alkunet.imaging.dicom_masks import DICOM_ENDINGS, is_dicom_mask
from nnunetv2_alkunet.imaging.mask_files import without_copies
from nnunetv2_alkunet.imaging.masks import images_by_name
from nnunetv2_alkunet.imaging.reading import image_name
from nnunetv2_alkunet.imaging.referenced_scans import SeriesIndex

Source = Path | DicomSeries

CHANNEL_SUFFIX = "_0000"
_MASK_SUFFIX = re.compile(r"[_.-](mask|seg|segmentation|label)$", re.IGNORECASE)


def pair(images: Path, masks: Path) -> tuple[dict[str, list[Source]], dict[str, list[Path]], list[str]]:
    """The scans by name, the masks by their scan's name, and a message for each mask that has no scan."""
    scans, masks_of_scan, unpaired = _pair_by_name(images, masks)
    problems = _pair_by_reference(images, masks, scans, masks_of_scan, unpaired)
    if not scans:
        raise AlkunetError(
            f"{images} holds no scans. It needs a NIfTI, MetaImage or NRRD file, or a DICOM folder, each."
        )
    return scans, masks_of_scan, problems


def _pair_by_name(images: Path, masks: Path) -> tuple[dict[str, list[Source]], dict[str, list[Path]], list[Path]]:
    """The scans by name, the masks by their scan's name, and the masks that have no namesake."""
    scan_files, mask_files = images_by_name(images), images_by_name(masks)
    if images.resolve() == masks.resolve():
        mask_files = {name: files for name, files in mask_files.items() if _MASK_SUFFIX.search(name)}
    else:  # one folder may lie inside the other
        inner, outer = (
            (mask_files, scan_files) if images.resolve() in masks.resolve().parents else (scan_files, mask_files)
        )
        _take_out(outer, inner)
    _take_out(scan_files, mask_files)

    scans: dict[str, list[Source]] = defaultdict(list)
    for name, files in scan_files.items():
        scans[name if name in mask_files else name.removesuffix(CHANNEL_SUFFIX)] += files
    masks_of_scan: dict[str, list[Path]] = defaultdict(list)
    unpaired = []
    for name, files in without_copies(mask_files).items():
        scan = next((each for each in _scan_names(name) if each in scans or _is_dicom_folder(images / each)), None)
        if scan is None:
            unpaired += files
        else:
            masks_of_scan[scan] += files
            scans.setdefault(scan, [images / scan])
    for folder in sorted(images.iterdir()):
        if folder.name not in scans and not folder.name.startswith(".") and _is_dicom_folder(folder):
            scans[folder.name] = [folder]
    return dict(scans), dict(masks_of_scan), unpaired


def _scan_names(mask_name: str) -> list[str]:
    bare = _MASK_SUFFIX.sub("", mask_name)
    return [mask_name, bare, bare.removesuffix(CHANNEL_SUFFIX)]


def _pair_by_reference(
    images: Path,
    masks: Path,
    scans: dict[str, list[Source]],
    masks_of_scan: dict[str, list[Path]],
    unpaired: list[Path],
) -> list[str]:
    """Add the `unpaired` label images that are named by a series' UID, as `segment` names them, and then the DICOM-SEG
    and RTSTRUCT files of the scans that still have no mask. Returns a message for each mask that has no scan.
    """
    is_done = scans and scans.keys() <= masks_of_scan.keys()
    files = [] if is_done else [file for file in visible_files(masks) if not image_name(file) and is_dicom_mask(file)]
    if not files and not unpaired:
        return []
    index, taken = SeriesIndex(images), set(masks_of_scan)
    for name in [name for name in scans.keys() - taken if scans[name] == [images / name]]:
        if len(own := index.in_folder.get(name, [])) == 1:
            scans[name] = [index.by_name[name]]
        elif not own and not any(str(images / name) in message for message in index.unreadable):
            del scans[name]  # a folder of masks, or of X-rays

    def add(file: Path, scan: str) -> None:
        if not any(scan == name or scan in index.in_folder.get(name, ()) for name in taken):
            masks_of_scan.setdefault(scan, []).append(file)
            if scan not in scans:
                scans[scan] = [index.by_name[scan]]

    problems = []
    for file in unpaired:
        names = _scan_names(str(image_name(file)))
        if (
            scan := next(filter(index.by_name.__contains__, names), None) or index.scan_with(names)
        ) and scan not in taken:
            add(file, scan)
        else:
            problems.append(f"{file} has no scan of the same name in {images}. Add the scan, or rename one.")
    taken |= masks_of_scan.keys()
    for file in files:
        names = [name for name in _scan_names(image_name(file, DICOM_ENDINGS) or file.name) if name in scans]
        try:
            if scan := index.scan_of(file, scans) or next(iter(names), None):
                add(file, scan)
            else:
                problems.append(f"{file} refers to no one scan in {images}, and has the name of none. Add its scan.")
        except AlkunetError as error:
            problems.append(str(error))
    for folder, own in index.in_folder.items():
        if folder not in masks_of_scan and masks_of_scan.keys() & own:
            scans.pop(folder, None)  # the study's other series were not drawn on
    return problems


def _take_out(files_by_name: dict[str, list[Path]], unwanted: dict[str, list[Path]]) -> None:
    for name in files_by_name.keys() & unwanted.keys():
        same = {file.parent.resolve() / file.name for file in unwanted[name]}
        files_by_name[name] = [file for file in files_by_name[name] if file.parent.resolve() / file.name not in same]
        if not files_by_name[name]:
            del files_by_name[name]


def _is_dicom_folder(path: Path) -> bool:
    return path.is_dir() and holds_dicom(path)
