"""The raw dataset that a model was trained on: its patients, its folds and its reference volumes."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.imaging import Volume
from nnunetv2_alkunet.inference.segmenting.model import digest
from nnunetv2_alkunet.tables import read_numbers, read_table

_NATIVE_VOLUME = "native_volume_mm3"
_SPLITS = "splits_final.json"


@dataclass(frozen=True)
class TrainingData:
    folder: Path
    split_file: Path

    @classmethod
    def find(cls, name: str, folder: str | Path | None, *, required: bool) -> "TrainingData | None":
        """In `folder`, or else in `nnUNet_raw`. The folds are those in `nnUNet_preprocessed`, which training read."""
        place = Path(folder) if folder else Path(os.environ.get("nnUNet_raw", ""), name)  # noqa: SIM112
        if not (place / "dataset.json").is_file():
            if folder or required:
                raise AlkunetError(f"{place} is no raw dataset. Give --dataset the folder of {name}.")
            return None
        used = Path(os.environ.get("nnUNet_preprocessed", ""), name, _SPLITS)  # noqa: SIM112
        return cls(place, used if used.is_file() else place / _SPLITS)

    @property
    def file_ending(self) -> str:
        return _read_json(self.folder / "dataset.json")["file_ending"]

    def require_crops(self) -> None:
        conversion = _read_json(self.folder / "dataset.json").get("conversion", {})
        if conversion.get("whole_scans") or conversion.get("keep_neighbours"):
            raise AlkunetError(f"{self.folder} may hold several nodules a case. Leave out --cross-validate.")

    def cases(self, fold: str, side: str) -> list[str]:
        """The "train" or "val" cases of a fold."""
        if fold == "all":
            ending = self.file_ending
            return sorted(file.name.removesuffix(ending) for file in (self.folder / "labelsTr").glob(f"*{ending}"))
        try:
            return list(_read_json(self.split_file)[int(fold)][side])
        except (LookupError, TypeError):
            raise AlkunetError(f"{self.split_file} has no fold {fold}. Restore the one that training used.") from None

    def digests(self, folds: Sequence[str]) -> list[str]:
        """Of the patients and series that these folds were trained on. Without a table, a case stands for itself."""
        rows = [self._rows.get(case, {"patient": case}) for fold in folds for case in self.cases(fold, "train")]
        return sorted({digest(row[key]) for row in rows for key in ("patient", "series_uid") if row.get(key)})

    def volume_mm3(self, case: str, reference: Volume) -> float:
        """The reference's volume on the scan that the crop was cut from, where the table gives it."""
        return self._native_mm3.get(case) or round(int(reference.voxels_zyx.sum()) * reference.grid.voxel_mm3, 1)

    @cached_property
    def _rows(self) -> dict[str, dict[str, str]]:
        table = self.folder / "cases.csv"
        return {row["case"]: row for row in read_table(table, ["case", "patient"])} if table.is_file() else {}

    @cached_property
    def _native_mm3(self) -> dict[str, float]:
        rows = [row for row in self._rows.values() if row.get(_NATIVE_VOLUME)]
        volumes = read_numbers(rows, [_NATIVE_VOLUME], self.folder / "cases.csv")
        return {row["case"]: volume for row, (volume,) in zip(rows, volumes, strict=True)}


def _read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise AlkunetError(f"{file} cannot be read ({error}). Restore the one that training used.") from None
