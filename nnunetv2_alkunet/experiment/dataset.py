"""Where nnU-Net keeps one dataset, and how far it is prepared."""

import re
from dataclasses import dataclass
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.datasets import roots
from nnunetv2_alkunet.datasets.folds import SPLITS_NAME
from nnunetv2_alkunet.experiment.catalogue import Entry

_NAME = re.compile(r"Dataset(\d{3,})_.+")


@dataclass(frozen=True)
class Dataset:
    number: int
    raw: Path
    preprocessed: Path
    results: Path

    @classmethod
    def find(cls, name_or_id: str | int) -> "Dataset":
        if unset := [variable for variable in roots.VARIABLES if not roots.root(variable)]:
            raise AlkunetError(f"{unset[0]} is not set. Set {', '.join(roots.VARIABLES)} to nnU-Net's three folders.")
        folders = list(filter(None, map(roots.root, roots.VARIABLES)))
        wanted = Path(str(name_or_id)).name
        numbers = {
            folder.name: int(match[1])
            for root in folders[:2]
            for folder in root.glob("Dataset*")
            if (match := _NAME.fullmatch(folder.name)) and folder.is_dir()
        }
        number = int(wanted) if wanted.isdecimal() else numbers.get(wanted)
        names = sorted(name for name in numbers if numbers[name] == number)
        if not names:
            known = ", ".join(sorted(numbers)) or "none"
            raise AlkunetError(
                f"{folders[0]} has no dataset '{name_or_id}'. Give the name or number of one (found: {known})."
            )
        if len(names) > 1:
            raise AlkunetError(f"{' and '.join(names)} have one number. Renumber one of them.")
        return cls(numbers[names[0]], *(root / names[0] for root in folders))

    @property
    def name(self) -> str:
        return self.preprocessed.name

    @property
    def references(self) -> Path:
        return self.preprocessed / "gt_segmentations"

    @property
    def splits_file(self) -> Path:
        return self.preprocessed / SPLITS_NAME

    def plans_file(self, entry: Entry) -> Path:
        return self.preprocessed / f"{entry.plans}.json"

    def data_folder(self, entry: Entry) -> Path:
        """Where the entry's preprocessed cases belong. Configurations that inherit mostly share their parent's."""
        from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

        plans = PlansManager(read_json(self.plans_file(entry)))
        if entry.configuration not in plans.available_configurations:
            raise AlkunetError(
                f"{self.plans_file(entry)} has no configuration {entry.configuration}, which '{entry.name}' needs. "
                "Correct the name, or plan again."
            )
        return self.preprocessed / plans.get_configuration(entry.configuration).data_identifier

    def preprocessed_cases(self, entry: Entry) -> list[str]:
        """A case's `.pkl` is the last of its files to be written."""
        return sorted(file.stem for file in self.data_folder(entry).glob("*.pkl"))

    def is_preprocessed(self, entry: Entry) -> bool:
        if not self.plans_file(entry).exists():
            return False
        description = read_json(self.preprocessed / "dataset.json")
        references = self.references.glob(f"*{description['file_ending']}")
        return min(len(self.preprocessed_cases(entry)), len(list(references))) >= description["numTraining"]
