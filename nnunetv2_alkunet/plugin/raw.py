"""Refusing raw NIfTI files that nnU-Net misreads: it takes NaN, and what a cut file lacks, for zeros."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json, write_json
from nnunetv2_alkunet.core.paths import is_nifti
from nnunetv2_alkunet.core.threads import mapped_ahead
from nnunetv2_alkunet.plugin.data import READERS
from nnunetv2_alkunet.prediction.inputs import require_safe_for_itk

FAULTS_SHOWN = 10
# In a folder of its own, since nnU-Net tells the format of the preprocessed cases by the files beside them.
_VERDICT = "alkunet/raw_faults.json"


def check_raw(raw: Path, dataset_json: Mapping[str, Any]) -> None:
    _refuse(_faults(raw, dataset_json))


def check_source_of(preprocessed: Path, raw: Path | None, dataset_json: Mapping[str, Any]) -> None:
    """The verdict lies among the preprocessed cases, which nnU-Net deletes to preprocess again.

    So the files are read once, and mending one is not enough while the cases that were made from it remain.
    """
    verdict = preprocessed / _VERDICT
    if verdict.exists():
        _refuse(read_json(verdict)["faults"])
    elif raw:
        faults = _faults(raw, dataset_json)
        with suppress(OSError):  # the folder may be read-only
            write_json({"faults": faults}, verdict)
        _refuse(faults)


def _faults(raw: Path, dataset_json: Mapping[str, Any]) -> list[str]:
    files = [file for file in _files(raw, dataset_json) if is_nifti(file) and file.is_file()]
    return list(filter(None, mapped_ahead(_fault, files, READERS)))


def _files(raw: Path, dataset_json: Mapping[str, Any]) -> list[Path]:
    if "dataset" not in dataset_json:  # nnU-Net's own listing of the folders takes time by the square of their size
        pattern = f"[!.]*{dataset_json['file_ending']}"
        return [file for folder in ("imagesTr", "labelsTr") for file in sorted((raw / folder).glob(pattern))]
    listed = {"dataset": {case: dict(files) for case, files in dataset_json["dataset"].items()}}  # it would change them
    cases = get_filenames_of_train_images_and_targets(str(raw), listed).values()
    return [Path(file) for case in cases for file in (*case["images"], case["label"])]


def _fault(file: Path) -> str | None:
    try:
        require_safe_for_itk(file)
    except AlkunetError as error:
        return str(error)
    return None


def _refuse(faults: list[str]) -> None:
    if faults:
        raise AlkunetError(
            f"nnU-Net misreads {len(faults)} of the raw files. Mend them, and then run nnUNetv2_plan_and_preprocess "
            "again with --clean:\n" + "\n".join(f"  {fault}" for fault in faults[:FAULTS_SHOWN])
        )
