"""A folder of images in nnU-Net's naming, `<case>_0000.nii.gz` and so on, prepared for models."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO

from nnunetv2_alkunet.core.errors import AlkunetError, last_line
from nnunetv2_alkunet.core.paths import is_nifti, require_utf8_name
from nnunetv2_alkunet.imaging.geometry import MAX_VOXELS
from nnunetv2_alkunet.imaging.image_files import require_finite
from nnunetv2_alkunet.imaging.reading import open_image
from nnunetv2_alkunet.prediction.fit import require_fit, require_units
from nnunetv2_alkunet.prediction.models import TrainedModel
from nnunetv2_alkunet.prediction.pipeline import Prepared


def find_cases(folder: Path, ending: str) -> dict[str, list[Path]]:
    """Each case's files. Hidden files, such as those that macOS leaves, are passed over."""
    if not folder.is_dir():
        raise AlkunetError(f"{folder} is not a folder: give the one that holds <case>_0000{ending}")
    cases = defaultdict(list)
    for file in sorted(folder.glob(f"[!.]*{ending}")):
        match = re.fullmatch(r"(.+)_\d{4}", file.name.removesuffix(ending))
        cases[match[1] if match else file.name.removesuffix(ending)].append(file)
    if not cases:
        raise AlkunetError(f"{folder} holds no {ending} files: the model reads images named <case>_0000{ending}")
    return dict(cases)


def prepare(case: str, files: Sequence[Path], models: Sequence[TrainedModel], *, any_image: bool) -> list[Prepared]:
    """Read a case and preprocess it as each model's plans say."""
    expected = [f"{case}_{channel:04d}{models[0].file_ending}" for channel in range(models[0].channels)]
    if [file.name for file in files] != expected:
        raise AlkunetError(f"found {', '.join(file.name for file in files)}, but the model needs {', '.join(expected)}")
    image, properties = _read(files, models[0].plans.image_reader_writer_class())
    if len(image) != models[0].channels:
        raise AlkunetError(f"{files[0]} holds {len(image)} channels, but the model needs {models[0].channels}")
    prepared = []
    for model in models:
        _require_resampled_size(image, properties["spacing"], files[0], model)
        if not any_image:
            require_units(image, files, model)
            require_fit(image, properties["spacing"], files[0], model)
        preprocessor = model.configuration.preprocessor_class(verbose=False)
        data, _, record = preprocessor.run_case_npy(
            image, None, dict(properties), model.plans, model.quick_configuration, model.dataset_json
        )
        prepared.append(Prepared(data, record))
    return prepared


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
        placement = {"spacing": grid.spacing_xyz_mm, "origin": grid.origin_xyz_mm, "direction": grid.direction}
        channels = np.array([image.read(grid.whole).voxels_zyx for image in images], np.float32)
        return channels, {"sitk_stuff": placement, "spacing": list(np.abs(grid.spacing_xyz_mm[::-1]))}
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
