"""The raw dataset that a model was trained on: its patients, its folds and its reference volumes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.tables import read_numbers, read_table
from nnunetv2_alkunet.datasets import roots
from nnunetv2_alkunet.datasets.description import NATIVE, read_description
from nnunetv2_alkunet.datasets.folds import SPLITS_NAME, leaked_cases, read_folds, validation_cases
from nnunetv2_alkunet.datasets.patients import CASES_NAME, OTHER_LIDC_SERIES, WHOLE_COLUMN, known_patients
from nnunetv2_alkunet.imaging import Volume
from nnunetv2_alkunet.nodules.card import DICOM_PATIENTS, PUBLIC_NAMES, digest, public_names
from nnunetv2_alkunet.training.checkpoints import fold_of, read_checkpoint


@dataclass(frozen=True)
class TrainingData:
    folder: Path
    split_file: Path

    @classmethod
    def find(cls, name: str, folder: str | Path | None, *, required: bool) -> "TrainingData | None":
        """In `folder`, or else in `nnUNet_raw`. The folds are those in `nnUNet_preprocessed`, which training read."""
        place = Path(folder) if folder else roots.find_in(roots.RAW, name)
        if not place or not (place / "dataset.json").is_file():
            if folder or required:
                where = f"{place} is no raw dataset" if place else f"nnUNet_raw is not set, or holds no {name}"
                raise AlkunetError(f"{where}. Give --dataset the folder of {name}.")
            return None
        return cls(place, roots.find_in(roots.PREPROCESSED, name, SPLITS_NAME) or place / SPLITS_NAME)

    @property
    def file_ending(self) -> str:
        return self._description["file_ending"]

    @property
    def is_lung_masked(self) -> bool:
        return bool(self._description.get("conversion", {}).get("lung_masks"))

    @property
    def has_ignore_label(self) -> bool:
        return "ignore" in self._description["labels"]

    def crops_among(self, cases: Sequence[str]) -> list[str]:
        """Those that are cut round one nodule, and say which that is."""
        if (self.folder / NATIVE).is_dir():
            return [case for case in cases if self.native_file(case).is_file()]
        conversion = self._description.get("conversion", {})
        if any(map(conversion.get, ("whole_scans", "keep_neighbours", "detector"))):
            raise AlkunetError(f"{self.folder} may hold several nodules a case. Leave out --cross-validate.")
        return list(cases)

    def native_file(self, case: str) -> Path:
        return self.folder / NATIVE / f"{case}{self.file_ending}"

    def trained_on(self, checkpoint_file: Path) -> list[str]:
        """Our checkpoints list their cases. For a stock one, the split has to be taken as it is now."""
        if listed := read_checkpoint(checkpoint_file).get("alkunet", {}).get("trained_on"):
            return listed
        if (fold := fold_of(checkpoint_file)) == "all":
            ending = self.file_ending
            return [file.name.removesuffix(ending) for file in (self.folder / "labelsTr").glob(f"*{ending}")]
        return read_folds(self.split_file, [int(fold)])[0]["train"]

    def held_out(self, checkpoint_file: Path) -> list[str]:
        """The fold's validation cases, none of whose patients the weights have seen."""
        cases = validation_cases(self.split_file, [int(fold_of(checkpoint_file))])
        trained_on = self.trained_on(checkpoint_file)
        patients = known_patients(self.folder, {*trained_on, *cases})
        if seen := leaked_cases([{"train": trained_on, "val": cases}], patients):
            raise AlkunetError(
                f"{checkpoint_file} was trained on the patients of {name_some(seen)}, on which {self.split_file} would "
                "have it scored. Restore the split that training used, or train again on one that keeps patients apart."
            )
        origin = origin_of(checkpoint_file)
        if origin and (seen := seen_before(origin, self.folder.name, self.folder, cases)):
            raise AlkunetError(
                f"{checkpoint_file} started from weights that were trained on the patients of {name_some(seen)}, so it "
                "cannot be scored on them. Leave out --cross-validate."
            )
        return cases

    def digests(self, checkpoint_files: Sequence[Path]) -> list[str]:
        """Of the cases, patients and series that these folds were trained on, and of those patients' other series."""
        trained = self._trained_rows(checkpoint_files)
        patients = {row["patient"] for row in trained}
        rows = [*trained, *(row for row in self._rows.values() if row["patient"] in patients)]
        rows += [{"series_uid": OTHER_LIDC_SERIES.get(row.get("series_uid", ""), "")} for row in rows]
        return sorted({digest(row[key]) for row in rows for key in ("case", "patient", "series_uid") if row.get(key)})

    def lists_all(self, checkpoint_files: Sequence[Path]) -> list[str]:
        """The kinds of name of which `digests` has every one that was trained on."""
        rows = self._trained_rows(checkpoint_files)
        kinds = [
            kind for kind, (key, form) in PUBLIC_NAMES.items() if all(form.fullmatch(row.get(key, "")) for row in rows)
        ]
        return kinds + [DICOM_PATIENTS] * bool(self._description.get("conversion", {}).get("patients_from_dicom"))

    def files_of(self, case: str) -> tuple[Path, Path]:
        """Its CT and its labels."""
        return (
            self.folder / f"imagesTr/{case}_0000{self.file_ending}",
            self.folder / f"labelsTr/{case}{self.file_ending}",
        )

    def patient(self, case: str) -> str:
        return self._rows.get(case, {}).get("patient", case)

    def is_whole(self, case: str) -> bool:
        """Whether it shows a scan's lungs, with all their nodules labelled."""
        cell = self._rows.get(case, {}).get(WHOLE_COLUMN)
        return cell.lower() == "yes" if cell else bool(self._description.get("conversion", {}).get("whole_scans"))

    def volume_mm3(self, case: str, reference: Volume) -> float:
        """The reference's volume on the scan that the crop was cut from, where the table gives it."""
        in_crop_mm3 = round(int(reference.voxels_zyx.sum()) * reference.grid.voxel_mm3, 1)
        return self._numbers["native_volume_mm3"].get(case) or in_crop_mm3

    def slice_mm(self, case: str, reference: Volume) -> float:
        """Of the scan that the crop was cut from, where the table gives it."""
        return self._numbers["slice_mm"].get(case) or max(reference.grid.spacing_xyz_mm)

    def _trained_rows(self, checkpoint_files: Sequence[Path]) -> list[dict[str, str]]:
        """Without a table, a case stands for its patient."""
        cases = {case for file in checkpoint_files for case in self.trained_on(file)}
        return [self._rows.get(case, {"case": case, "patient": case}) for case in cases]

    @property
    def table(self) -> Path:
        return self.folder / CASES_NAME

    @cached_property
    def _description(self) -> dict[str, Any]:
        return read_description(self.folder / "dataset.json")

    @cached_property
    def _rows(self) -> dict[str, dict[str, str]]:
        rows = read_table(self.table, ["case", "patient"]) if self.table.is_file() else []
        return {row["case"]: row for row in rows}

    @cached_property
    def _numbers(self) -> dict[str, dict[str, float]]:
        columns = {}
        for column in ("native_volume_mm3", "slice_mm"):
            rows = [row for row in self._rows.values() if row.get(column)]
            numbers = read_numbers(rows, [column], self.table)
            columns[column] = {row["case"]: number for row, (number,) in zip(rows, numbers, strict=True)}
        return columns


def origin_of(checkpoint_file: Path) -> dict[str, Any] | None:
    """For a run from pretrained weights: their `dataset`, `credit`, `trained_on` and `lists_all`, as in a card."""
    return read_checkpoint(checkpoint_file).get("alkunet", {}).get("started_from")


def seen_before(origin: Mapping[str, Any], dataset: str, raw: Path | None, cases: Sequence[str]) -> list[str]:
    """The cases whose patients the pretrained weights had seen. A bare case name tells only within its own dataset."""
    table, seen = raw and raw / CASES_NAME, set(origin["trained_on"])
    rows = {row["case"]: row for row in read_table(table, ["case", "patient"])} if table and table.is_file() else {}

    def names(case: str) -> list[str]:
        listed = [rows[case].get(key, "") for key in ("patient", "series_uid")] if case in rows else []
        return [*listed, *public_names(" ".join([case, *listed])), *[case] * (dataset == origin["dataset"])]

    return [case for case in cases if any(name and digest(name) in seen for name in names(case))]
