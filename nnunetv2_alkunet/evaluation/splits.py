"""Which cases each fold validates on."""

import re
from collections.abc import Sequence
from pathlib import Path

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.evaluation.reference import Reference
from nnunetv2_alkunet.files import read_json

SPLITS_NAME = "splits_final.json"


def read_splits(file: Path) -> list[dict[str, list[str]]]:
    splits = read_json(file)
    if not isinstance(splits, list) or not all(
        isinstance(split, dict) and all(isinstance(split.get(side), list) for side in ("train", "val"))
        for split in splits
    ):
        raise AlkunetError(f'{file} is not a list of folds with "train" and "val". Name a {SPLITS_NAME} of nnU-Net.')
    return splits


def find_splits(reference: Reference) -> Path | None:
    """The preprocessed dataset's file comes first, since that is the one that training reads."""
    return reference.in_twin("nnUNet_preprocessed", SPLITS_NAME) or reference.beside(SPLITS_NAME)


def validation_cases(file: Path | None, folds: Sequence[int]) -> list[str]:
    if file is None:
        raise AlkunetError(f"There is no {SPLITS_NAME} beside the references to tell the folds. Name it with --splits.")
    splits = read_splits(file)
    if beyond := [fold for fold in folds if fold not in range(len(splits))]:
        raise AlkunetError(f"{file} has no fold {beyond[0]}. Its folds are 0 to {len(splits) - 1}.")
    return [case for fold in folds for case in splits[fold]["val"]]


def fold_of_folder(folder: Path) -> int | None:
    """The k of `fold_<k>/validation`."""
    match = re.fullmatch(r"fold_(\d+)", folder.absolute().parent.name)
    return int(match[1]) if match and folder.absolute().name == "validation" else None


def expected_cases(
    reference: Reference, prediction_dir: Path, folds: Sequence[int] | None, splits_file: Path | None
) -> list[str] | None:
    """The cases of `folds`, or of the fold whose validation folder `prediction_dir` is. None stands for all."""
    splits_file = splits_file or find_splits(reference)
    if folds is None and splits_file and (own := fold_of_folder(prediction_dir)) is not None:
        folds = [own]
    return None if folds is None else validation_cases(splits_file, folds)
