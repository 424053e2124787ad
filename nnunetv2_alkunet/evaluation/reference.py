"""A folder of reference masks, and what the dataset around it adds: labels, folds, images, readers and `cases.csv`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.datasets import roots
from nnunetv2_alkunet.datasets.description import read_description
from nnunetv2_alkunet.datasets.folds import SPLITS_NAME, validation_cases
from nnunetv2_alkunet.datasets.patients import CASES_NAME
from nnunetv2_alkunet.evaluation.batch import map_cases
from nnunetv2_alkunet.evaluation.labels import Labels, describe_labels
from nnunetv2_alkunet.evaluation.masks import values_in
from nnunetv2_alkunet.imaging.dicom_masks import DICOM_ENDINGS, read_references
from nnunetv2_alkunet.imaging.mask_files import find_masks, is_output_of_segment, slicer_twin
from nnunetv2_alkunet.imaging.structures import Names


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

    def labels(self, structure: Names = None) -> Labels:
        """The declared labels, or else the values that the references hold."""
        if "labels" in self.dataset_json:
            return Labels.from_dataset_json(self.dataset_json)
        if is_output_of_segment(self.folder):
            return Labels.from_dataset_json(describe_labels([1]))
        values = map_cases(lambda case: values_in(self.files[case], structure), self.files)
        return Labels.from_dataset_json(describe_labels(set().union(*values.values())))

    def masks_in(self, folder: Path) -> dict[str, Path]:
        """The files of another folder that have the references' ending, or else any volume format's."""
        case, file = next(iter(self.files.items()))
        found = find_masks(folder, file.name[len(case) :])
        for name in [name for name in found.keys() - self.files.keys() if slicer_twin(found[name])]:
            if (own := self._case_of_scan.get(name)) and own not in found:
                found[own] = found.pop(name)
        return found

    @cached_property
    def _case_of_scan(self) -> dict[str, str]:
        """`segment` names a mask as its scan: by the file in `imagesTr`, or by the series' UID."""
        pairs = {(f"{case}_0000", case) for case in self.files}
        if table := self.beside(CASES_NAME):
            pairs |= {(row.get("series_uid", ""), row["case"]) for row in read_table(table, ["case"])}
        for case, file in self.files.items():
            if file.name.lower().endswith(DICOM_ENDINGS):
                pairs |= {(uid, case) for uid in read_references(file).series}
        uses = Counter(scan for scan, _ in pairs)
        return {scan: case for scan, case in pairs if uses[scan] == 1 and case in self.files}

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
