"""A folder of reference masks, and what the dataset around it adds: labels, folds, images, readers and `cases.csv`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.datasets import roots
from nnunetv2_alkunet.datasets.description import read_description
from nnunetv2_alkunet.datasets.folds import SPLITS_NAME, validation_cases
from nnunetv2_alkunet.evaluation.batch import map_cases
from nnunetv2_alkunet.evaluation.boxes import occupied_boxes
from nnunetv2_alkunet.evaluation.labels import Labels, describe_labels
from nnunetv2_alkunet.imaging import Volume, read_as_stored
from nnunetv2_alkunet.imaging.masks import find_masks

MAX_UNDECLARED_LABELS = 255


@dataclass(frozen=True)
class Reference:
    """`folder` is a raw dataset's `labelsTr`, a preprocessed one's `gt_segmentations`, or any folder of masks."""

    folder: Path
    dataset_json: Mapping[str, Any]

    @classmethod
    def open(
        cls, folder: str | Path, dataset_json: Mapping[str, Any] | str | Path | None = None, *also_in: Path
    ) -> "Reference":
        """Without `dataset_json`, the one above or in `folder` is used, or else the first in the folders `also_in`."""
        folder = Path(folder)
        if dataset_json is None:
            places = (place / "dataset.json" for place in (folder.absolute().parent, folder, *also_in))
            dataset_json = next((file for file in places if file.is_file()), {})
        if isinstance(dataset_json, str | Path):
            dataset_json = read_description(Path(dataset_json))
        return cls(folder, dataset_json)

    @cached_property
    def files(self) -> dict[str, Path]:
        files = find_masks(self.folder, self.dataset_json.get("file_ending"))
        if not files:
            raise AlkunetError(f"{self.folder} holds no masks. Name a folder such as a dataset's labelsTr.")
        return files

    @cached_property
    def labels(self) -> Labels:
        """The declared labels, or else the values that the references hold."""
        if "labels" in self.dataset_json:
            return Labels.from_dataset_json(self.dataset_json)
        values = map_cases(lambda case: values_in(read_as_stored(self.files[case])), self.files)
        return Labels.from_dataset_json(describe_labels(set().union(*values.values())))

    def masks_in(self, folder: Path) -> dict[str, Path]:
        """The files of another folder that have the references' ending, or else any volume format's."""
        case, file = next(iter(self.files.items()))
        return find_masks(folder, file.name[len(case) :])

    def predictions_in(self, folder: Path, cases: Iterable[str] | None = None) -> dict[str, Path]:
        """The prediction of each of `cases`. Without `cases`, references and predictions must match one to one."""
        found = self.masks_in(folder)
        expected = set(self.files if cases is None else cases)
        if unknown := (set(found) if cases is None else expected) - set(self.files):
            raise AlkunetError(
                f"{self.folder} has no reference for {name_some(unknown)}, which {folder} is to be scored on. "
                "A prediction must have the file name of its reference."
            )
        if missing := expected - set(found):
            raise AlkunetError(
                f"{folder} has no prediction for {len(missing)} of {len(expected)} cases: {name_some(missing)}. "
                "Predict them, or name the folds that were predicted with --folds."
            )
        if not expected:
            raise AlkunetError(f"No case of {folder} was named. Name at least one.")
        return {case: found[case] for case in self.files if case in expected}

    def beside(self, name: str) -> Path | None:
        """The dataset's file or folder `name`: next to the references, or else in the raw dataset of the same name."""
        place = self.folder.absolute().parent / name
        return place if place.exists() else self.in_twin(roots.RAW, name)

    def in_twin(self, variable: str, name: str) -> Path | None:
        """`name` in the dataset of the same name under one of nnU-Net's environment variables."""
        return roots.find_in(variable, self.folder.absolute().parent.name, name)


def values_in(mask: Volume) -> set[int]:
    voxels = mask.voxels_zyx
    values = {value for box in occupied_boxes(voxels) for value in np.unique(voxels[box]).tolist()}
    if len(values) > MAX_UNDECLARED_LABELS or not all(value >= 0 and value % 1 == 0 for value in values):
        raise AlkunetError(f"{mask.file or 'A mask'} looks like an image. A mask holds a few whole numbers from 0 up.")
    return set(map(int, values))


def find_splits(reference: Reference) -> Path | None:
    """The preprocessed dataset's file comes first, since that is the one that training reads."""
    return reference.in_twin(roots.PREPROCESSED, SPLITS_NAME) or reference.beside(SPLITS_NAME)


def fold_of_folder(folder: Path) -> int | None:
    """The k of `fold_<k>/validation`."""
    match = re.fullmatch(r"fold_(\d+)", folder.absolute().parent.name)
    return int(match[1]) if match and folder.absolute().name == "validation" else None


def expected_cases(
    reference: Reference, prediction_dir: Path, folds: Sequence[int] | None, splits_file: str | Path | None
) -> list[str] | None:
    """The cases of `folds`, or of the fold whose validation folder `prediction_dir` is. None stands for all."""
    splits_file = Path(splits_file) if splits_file else find_splits(reference)
    if folds is None and splits_file and (own := fold_of_folder(prediction_dir)) is not None:
        folds = [own]
    return None if folds is None else validation_cases(splits_file, folds)
