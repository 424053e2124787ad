"""A folder of images in nnU-Net's naming, `<case>_0000.nii.gz` and so on, prepared for models."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO

from nnunetv2_alkunet import nifti
from nnunetv2_alkunet.errors import AlkunetError, last_line
from nnunetv2_alkunet.inference.fit import require_fit, require_units
from nnunetv2_alkunet.inference.models import Model
from nnunetv2_alkunet.inference.pipeline import Prepared
from nnunetv2_alkunet.limits import MAX_VOXELS
from nnunetv2_alkunet.paths import is_nifti, require_utf8_name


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


def prepare(case: str, files: Sequence[Path], models: Sequence[Model], *, any_image: bool) -> list[Prepared]:
    """Read a case and preprocess it as each model's plans say."""
    expected = [f"{case}_{channel:04d}{models[0].file_ending}" for channel in range(models[0].channels)]
    if [file.name for file in files] != expected:
        raise AlkunetError(f"found {', '.join(file.name for file in files)}, but the model needs {', '.join(expected)}")
    reader = models[0].plans.image_reader_writer_class()
    if isinstance(reader, SimpleITKIO):
        for file in files:
            require_safe_for_itk(file)
    try:
        image, properties = reader.read_images([str(file) for file in files])
    except Exception as error:  # each of nnU-Net's readers has its own, and an empty one for unequal channels
        cause = last_line(str(error).strip() or "the channels differ in size or spacing")
        raise AlkunetError(f"cannot read {', '.join(map(str, files))}: {cause}") from error
    if len(image) != models[0].channels:
        raise AlkunetError(f"{files[0]} holds {len(image)} channels, but the model needs {models[0].channels}")
    _require_finite(image, files[0])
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


def require_safe_for_itk(file: Path) -> None:
    """nnU-Net's reader would give other voxels than the file's, without a word."""
    require_utf8_name(file)
    if is_nifti(file):
        if file.suffix.lower() == ".gz" and file.with_suffix("").exists():
            raise AlkunetError(f"{file.with_suffix('')} would be read in place of {file.name}: move one of them out")
        _require_finite(nifti.read_voxels(file, nifti.read_header(file)), file)


def _require_finite(voxels: np.ndarray, file: Path) -> None:
    if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
        raise AlkunetError(f"{file} holds NaN or infinite values: replace them")


def _require_resampled_size(image: np.ndarray, spacing_mm: Sequence[float], file: Path, model: Model) -> None:
    target_mm = model.configuration.spacing
    own_mm = [spacing_mm[axis] for axis in model.plans.transpose_forward][-len(target_mm) :]
    growth = math.prod(own / (target or own) for own, target in zip(own_mm, target_mm, strict=True))  # None keeps it
    if (voxels := image[0].size * growth) > MAX_VOXELS:
        raise AlkunetError(
            f"{file} would have {voxels:,.0f} voxels at the model's spacing, over the limit of {MAX_VOXELS:,}: "
            "check the spacing in its header, or crop it"
        )
