"""nnU-Net's `dataset.json`, which users also write by hand."""

from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json

NATIVE = "nativeTr"  # the folder with each crop's own nodule, on the voxels of the scan that it was cut from
_KINDS = {
    "labels": (dict, '{"background": 0, "nodule": 1}'),
    "channel_names": (dict, '{"0": "CT"}'),
    "regions_class_order": (list, "[1, 2]"),
    "file_ending": (str, '".nii.gz"'),
    "patients": (str, '"{patient}_*"'),
}


def read_description(file: Path) -> dict[str, Any]:
    """It has `labels`, and the other entries that are read here are of the right kind where it has them."""
    description = read_json(file)
    if not isinstance(description, dict) or "labels" not in description:
        raise AlkunetError(f'{file} has no "labels". Name the dataset.json of an nnU-Net dataset.')
    description = {key: value for key, value in description.items() if value is not None or key == "labels"}
    for key, (kind, example) in _KINDS.items():
        if key in description and not isinstance(description[key], kind):
            raise AlkunetError(f'{file}: "{key}" must be like {example}. Mend it.')
    return description
