"""A folder of images in nnU-Net's naming, `<case>_0000.nii.gz` and so on, prepared for models."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.imaging.reading import require_whole_nifti
from nnunetv2_alkunet.inference.models import Model
from nnunetv2_alkunet.inference.pipeline import Prepared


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


def prepare(case: str, files: Sequence[Path], models: Sequence[Model]) -> list[Prepared]:
    """Read a case and preprocess it as each model's plans say."""
    expected = [f"{case}_{channel:04d}{models[0].file_ending}" for channel in range(models[0].channels)]
    if [file.name for file in files] != expected:
        raise AlkunetError(f"found {', '.join(file.name for file in files)}, but the model needs {', '.join(expected)}")
    reader = models[0].plans.image_reader_writer_class()
    if isinstance(reader, SimpleITKIO):
        for file in files:
            require_whole_nifti(file)
    try:
        image, properties = reader.read_images([str(file) for file in files])
    except Exception as error:  # each of nnU-Net's readers has its own, and an empty one for unequal channels
        cause = str(error).strip().rpartition("\n")[2] or "the channels differ in size or spacing"
        raise AlkunetError(f"cannot read {', '.join(map(str, files))}: {cause}") from error
    if len(image) != models[0].channels:
        raise AlkunetError(f"{files[0]} holds {len(image)} channels, but the model needs {models[0].channels}")
    if not np.isfinite(image).all():
        raise AlkunetError(f"{files[0]} holds NaN or infinite values: replace them")
    prepared = []
    for model in models:
        preprocessor = model.configuration.preprocessor_class(verbose=False)
        data, _, record = preprocessor.run_case_npy(
            image, None, dict(properties), model.plans, model.configuration, model.dataset_json
        )
        prepared.append(Prepared(data, record))
    return prepared
