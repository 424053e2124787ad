"""`alkunet measure`: anyone's masks, written as `segment` writes its own."""

from collections.abc import Sequence
from pathlib import Path

from nnunetv2_alkunet import __version__
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.resuming import fingerprint
from nnunetv2_alkunet.formats.nodule_table import FAILED, NOT_FOUND, mask_rows, scan_row
from nnunetv2_alkunet.imaging import DicomSeries, image_name
from nnunetv2_alkunet.imaging.choosing import FoundScan, choose_scan, usable
from nnunetv2_alkunet.imaging.dicom_masks import is_dicom_mask, read_references
from nnunetv2_alkunet.imaging.masks import the_only
from nnunetv2_alkunet.imaging.pairing import pair
from nnunetv2_alkunet.imaging.scan_folders import find_scans
from nnunetv2_alkunet.imaging.structures import Names, as_names
from nnunetv2_alkunet.nodules.nodule import measure_numbered, open_ct
from nnunetv2_alkunet.workflows.segment_folder import SegmentFolder
from nnunetv2_alkunet.workflows.segment_inputs import Task, task_for
from nnunetv2_alkunet.workflows.segment_run import Segmentation, stage_all


def measure_files(
    scan: str | Path,
    mask: str | Path,
    output: str | Path,
    *,
    labels: Sequence[int] = (),
    structure: Names = None,
    series: str | None = None,
    overwrite: bool = False,
    identify: bool = False,
    with_ct: bool = False,
) -> Segmentation:
    """Measure the nodules of anyone's mask, and write what `segment` writes. For images in memory, use `measure`.

    Args:
        scan, mask: a CT and its mask's file, or two folders of them, which are paired as by `convert pairs`.
        labels, structure: as for `measure`.

    The other arguments and the result are as for `segment`.

    >>> [row["type"] for row in measure_files("ct.nii.gz", "mask.nii.gz", "measured").rows]
    ['solid', 'solid']
    """
    scan, mask, result = Path(scan), Path(mask), Segmentation(Path(output))
    if not mask.exists():
        raise AlkunetError(f"{mask} does not exist. Check the path.")
    masks_of = (
        _in_folders(scan, mask, series, result) if mask.is_dir() else {_scan_of(scan, mask, series, result): [mask]}
    )
    tasks = {task_for(found): masks for found, masks in masks_of.items()}
    result.scans.update({task.name: str(task.scan) for task in tasks if task.scan.source != scan})
    inputs = [file for masks in tasks.values() for file in masks]
    folder = SegmentFolder(result.folder, list(tasks), inputs, overwrite=overwrite, identify=identify, with_ct=with_ct)

    def stage(task: Task) -> str | None:
        settings = tuple(labels), as_names(structure), identify, with_ct, __version__
        if folder.has_staged(task, key := fingerprint([*task.scan.files, *tasks[task]], settings)):
            return None
        try:
            ct = open_ct(task.open())
            nodules = measure_numbered(ct, tasks[task], labels, structure)
        except AlkunetError as error:
            folder.stage(task, None, [scan_row(task.name, FAILED, "the scan or its mask cannot be used")])
            return str(error)
        rows = mask_rows(task.name, nodules) or [scan_row(task.name, NOT_FOUND, "the mask is empty")]
        folder.stage(task, None, rows, ct, nodules, key)
        return None

    stage_all(folder, list(tasks), stage, result)
    return result


def _scan_of(path: Path, mask: Path, series: str | None, result: Segmentation) -> FoundScan:
    """Of several, the one that the mask refers to or is named after."""
    scans, _ = find_scans(path, result.folder)
    if series is None and len(usable(scans)) > 1:
        names = {name} if (name := image_name(mask)) else read_references(mask).series if is_dicom_mask(mask) else ()
        scans = [each for each in scans if each.name in names] or scans
    return choose_scan(scans, series, path, "--series")


def _in_folders(images: Path, masks: Path, series: str | None, result: Segmentation) -> dict[FoundScan, list[Path]]:
    if not images.is_dir() or series is not None:
        raise AlkunetError(
            f"{masks} is a folder, so it is paired with a whole folder of scans. For one scan, name its mask's file."
        )
    scans, masks_of_scan, problems = pair(images, masks)
    if not masks_of_scan:
        raise AlkunetError(
            problems[0] if problems else f"{masks} holds no mask of a scan in {images}. Check the paths."
        )
    result.failed.update({problem: problem for problem in problems})
    result.notes.extend(
        f"passed over {name}, which has no mask" for name in sorted(scans.keys() - masks_of_scan.keys())
    )
    pairs = {}
    for name, files in sorted(masks_of_scan.items()):
        source = scans[name][0]
        try:
            the_only(
                [each.folder if isinstance(each, DicomSeries) else each for each in scans[name]], f"the scan {name}"
            )
            if isinstance(source, DicomSeries):
                pairs[FoundScan(source.name, source, images)] = files
            else:
                pairs[choose_scan(find_scans(source, result.folder)[0], None, source, "a folder of its own")] = files
        except AlkunetError as error:
            result.failed[name] = str(error)
    if not pairs:
        raise AlkunetError(next(iter(result.failed.values())))
    return pairs
