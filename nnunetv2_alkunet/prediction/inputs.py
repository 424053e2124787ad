"""Images in nnU-Net's naming, `<case>_0000.nii.gz` and so on, or scans of any name, prepared for models."""

import logging
import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO

from nnunetv2_alkunet.core.errors import AlkunetError, last_line
from nnunetv2_alkunet.core.paths import is_nifti, require_utf8_name
from nnunetv2_alkunet.imaging import Volume, image_name, read_volume, write_volume
from nnunetv2_alkunet.imaging.choosing import FoundScan, passed_over
from nnunetv2_alkunet.imaging.geometry import MAX_VOXELS
from nnunetv2_alkunet.imaging.image_files import require_finite
from nnunetv2_alkunet.imaging.reading import IMAGE_ENDINGS, open_image
from nnunetv2_alkunet.imaging.scan_folders import find_scans
from nnunetv2_alkunet.prediction.fit import masked_as_trained, require_fit, require_units
from nnunetv2_alkunet.prediction.models import TrainedModel
from nnunetv2_alkunet.prediction.pipeline import Prepared

log = logging.getLogger(__package__)


@dataclass(frozen=True)
class Case:
    """Its files, one a channel if they are in nnU-Net's naming. Otherwise they are those of `scan`."""

    files: Sequence[Path]
    scan: FoundScan | None = None

    @property
    def is_dicom(self) -> bool:
        return bool(self.scan and self.scan.series)


def find_cases(path: Path, model: TrainedModel, output: Path) -> tuple[dict[str, Case], list[str]]:
    """The cases by name, and notes on what was passed over. Hidden files, such as those that macOS leaves, are none.

    A model of one channel takes any scan. Beside files in nnU-Net's naming, those are the folder's own image files.
    """
    ending, takes_scans = model.file_ending, model.channels == 1 and model.file_ending in IMAGE_ENDINGS
    if not path.is_dir() and not (takes_scans and path.is_file()):
        raise AlkunetError(f"{path} is not a folder: give the one that holds <case>_0000{ending}")
    numbered = defaultdict(list)
    for file in sorted(path.glob(f"[!.]*{ending}")):
        numbered[re.sub(r"(?<=.)_\d{4}$", "", file.name.removesuffix(ending))].append(file)
    cases = {
        name: Case(files)
        for name, files in numbered.items()
        if not takes_scans or any(file.name == f"{name}_0000{ending}" for file in files)
    }
    if not takes_scans:
        if not cases:
            raise AlkunetError(f"{path} holds no {ending} files: the model reads images named <case>_0000{ending}")
        return cases, []
    scans, notes = [], []
    if cases:
        taken = {image_name(file) for case in cases.values() for file in case.files}
        names = {file: image_name(file) for file in sorted(path.iterdir()) if file.name.endswith(ending)}
        scans = [FoundScan(name, file, path) for file, name in names.items() if name and name not in taken]
    else:
        scans, unreadable = find_scans(path, output)
        usable = [scan for scan in scans if not scan.fault]
        scans, notes = usable or scans, passed_over(scans if usable else [], unreadable)
    for scan in scans:
        name = scan.stem.removesuffix("_0000")
        if cases.setdefault(name, Case(scan.files, scan)).scan is not scan:
            raise AlkunetError(f"{cases[name].files[0]} and {scan.place} would both be the case {name}: rename one")
    return cases, notes


def prepare(name: str, case: Case, models: Sequence[TrainedModel], *, any_image: bool) -> list[Prepared]:
    """Read a case and preprocess it as each model's plans say."""
    files, ending = case.files, models[0].file_ending
    reader = models[0].plans.image_reader_writer_class()
    expected = [f"{name}_{channel:04d}{ending}" for channel in range(models[0].channels)]
    if case.scan:
        files, (image, properties) = [case.scan.place], _read_scan(case.scan, reader, ending)
    elif [file.name for file in files] != expected:
        raise AlkunetError(f"found {', '.join(file.name for file in files)}, but the model needs {', '.join(expected)}")
    else:
        image, properties = _read(files, reader)
    if len(image) != models[0].channels:
        raise AlkunetError(f"{files[0]} holds {len(image)} channels, but the model needs {models[0].channels}")
    prepared = []
    for model in models:
        _require_resampled_size(image, properties["spacing"], files[0], model)
        if not any_image:
            require_units(image, files, model)
            require_fit(image, properties["spacing"], files[0], model)
        shown = masked_as_trained(image, properties, files[0], model, any_image=any_image)
        preprocessor = model.configuration.preprocessor_class(verbose=False)
        data, _, record = preprocessor.run_case_npy(
            shown, None, dict(properties), model.plans, model.quick_configuration, model.dataset_json
        )
        prepared.append(Prepared(data, record))
    return prepared


def _read_scan(scan: FoundScan, reader: Any, ending: str) -> tuple[np.ndarray, dict[str, Any]]:
    """nnU-Net's other readers take only files of their own format."""
    if not scan.series and scan.place.name.endswith(ending):
        return _read([scan.place], reader)
    volume = read_volume(replace(scan.series) if scan.series else scan.place)
    if volume.gaps:
        missing_mm = sum(gap.high_mm - gap.low_mm for gap in volume.gaps)
        log.warning("%s has %.3g mm of missing slices. Its mask there is a guess.", scan.place, missing_mm)
    if type(reader) is SimpleITKIO:
        return _as_itk_gives([volume])
    with tempfile.TemporaryDirectory() as folder:
        write_volume(volume, file := Path(folder, f"scan{ending}"))
        return _read([file], reader)


def _as_itk_gives(channels: Sequence[Volume]) -> tuple[np.ndarray, dict[str, Any]]:
    grid = channels[0].grid.squared
    placement = {"spacing": grid.spacing_xyz_mm, "origin": grid.origin_xyz_mm, "direction": grid.direction}
    image = np.array([channel.voxels_zyx for channel in channels], np.float32)
    return image, {"sitk_stuff": placement, "spacing": list(np.abs(grid.spacing_xyz_mm[::-1]))}


def _read(files: Sequence[Path], reader: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """Channels and properties, as nnU-Net's `reader` gives them. Volumes for its default one go through ours."""
    for file in files:
        require_utf8_name(file)
    images = [open_image(file) for file in files] if type(reader) is SimpleITKIO else []
    if images and all(image.is_3d for image in images):
        grid = images[0].grid
        if any(
            image.grid.size_xyz != grid.size_xyz or not np.allclose(image.grid.spacing_xyz_mm, grid.spacing_xyz_mm)
            for image in images
        ):
            raise AlkunetError(f"cannot read {', '.join(map(str, files))}: the channels differ in size or spacing")
        return _as_itk_gives([image.read(grid.whole) for image in images])
    for file in files if isinstance(reader, SimpleITKIO) else ():
        require_safe_for_itk(file)
    try:
        channels, properties = reader.read_images([str(file) for file in files])
    except Exception as error:  # each of nnU-Net's readers has its own, and an empty one for unequal channels
        cause = last_line(str(error).strip() or "the channels differ in size or spacing")
        raise AlkunetError(f"cannot read {', '.join(map(str, files))}: {cause}") from error
    return require_finite(channels, files[0]), properties


def require_safe_for_itk(file: Path) -> None:
    """nnU-Net's reader would give other voxels than the file's, without a word."""
    if is_nifti(file):
        if file.suffix.lower() == ".gz" and file.with_suffix("").exists():
            raise AlkunetError(f"{file.with_suffix('')} would be read in place of {file.name}: move one of them out")
        require_finite(open_image(file).read_as_stored().voxels_zyx, file)


def _require_resampled_size(image: np.ndarray, spacing_mm: Sequence[float], file: Path, model: TrainedModel) -> None:
    target_mm = model.configuration.spacing
    own_mm = [spacing_mm[axis] for axis in model.plans.transpose_forward][-len(target_mm) :]
    growth = math.prod(own / (target or own) for own, target in zip(own_mm, target_mm, strict=True))  # None keeps it
    if (voxels := image[0].size * growth) > MAX_VOXELS:
        raise AlkunetError(
            f"{file} would have {voxels:,.0f} voxels at the model's spacing, over the limit of {MAX_VOXELS:,}: "
            "check the spacing in its header, or crop it"
        )
