"""A folder of predictions: which of its cases are finished, and what must give way to the others."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json, require_readable, write_json
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.core.resuming import fingerprint
from nnunetv2_alkunet.prediction.models import TrainedModel

RECORD, RECORD_VERSION = "alkunet_predict.json", 2  # from 2 on, a ledger beside it lists the finished cases
_OF_A_DATASET = ("labelsTr", "labelsTs", "imagesTr", "imagesTs", "readersTr", "gt_segmentations")


class OutputFolder:
    """`run` is what the record holds: the images' folder, the weights and the options."""

    def __init__(
        self, folder: Path, cases: Mapping[str, Sequence[Path]], models: Sequence[TrainedModel], run: Mapping[str, Any]
    ) -> None:
        self.outputs = Outputs(folder, "predict", (file for files in cases.values() for file in files))
        self._folder, self._cases, self._model, self._run = folder, cases, models[0], run
        settings = fingerprint([], run, [(model.plans.plans, model.dataset_json) for model in models])
        self._fingerprints = {case: fingerprint(files, settings) for case, files in cases.items()}

    def claim(self, *, save_probabilities: bool, overwrite: bool) -> list[str]:
        """Leave in the folder only masks that this run would write too, and return the cases that are finished."""
        ledger, record_file = self.outputs.published, self._folder / RECORD
        stored = read_json(record_file) if record_file.is_file() else {}
        version = stored and require_readable(stored.pop("format_version", None), RECORD_VERSION, record_file)
        is_same_run = stored == self._run
        if not is_same_run:
            self._require_no_other_work(has_record=bool(stored), overwrite=overwrite)

        def is_finished(case: str) -> bool:
            if not all((self._folder / name).is_file() for name in self._names(case)[: 3 if save_probabilities else 1]):
                return False
            if version == 1 and case not in ledger.records:
                return self._is_newer_than_its_images(case)
            return ledger.recall(case, self._fingerprints[case]) is not None

        finished = set(filter(is_finished, self._cases)) if is_same_run and not overwrite else set()
        names = [name for case in self._cases if case not in finished for name in self._names(case)]
        contents = {"dataset.json": self._model.dataset_json, "plans.json": self._model.plans.plans}
        contents |= {} if is_same_run else {RECORD: {"format_version": RECORD_VERSION, **self._run}}
        contents = {name: content for name, content in contents.items() if not self._holds(name, content)}
        self.outputs.check(contents, overwrite=overwrite or version == 1)
        self.outputs.check(names, overwrite=overwrite or (version == 1 and is_same_run))
        self.outputs.clear([*names, *contents])
        for name, content in contents.items():
            write_json(content, self.outputs.staged / name)
            self.outputs.finish(name, [name])
        self.outputs.publish(list(contents))
        return sorted(finished)

    def publish(self, case: str) -> None:
        """The mask goes last, so a case that has one is complete."""
        names = [name for name in reversed(self._names(case)) if (self.outputs.staged / name).exists()]
        self.outputs.finish(case, names, self._fingerprints[case])
        self.outputs.publish([case])

    def _names(self, case: str) -> list[str]:
        return [f"{case}{ending}" for ending in (self._model.file_ending, ".npz", ".pkl")]

    def _holds(self, name: str, content: Any) -> bool:
        try:
            return read_json(self._folder / name) == content
        except AlkunetError:
            return False

    def _is_newer_than_its_images(self, case: str) -> bool:
        """All that version 1 leaves to go by. A status time moves when a file or folder is swapped, too."""
        written = (self._folder / self._names(case)[0]).stat().st_mtime_ns
        return all(path.stat().st_ctime_ns <= written for file in self._cases[case] for path in (file, file.parent))

    def _require_no_other_work(self, *, has_record: bool, overwrite: bool) -> None:
        folder, ending = self._folder, self._model.file_ending
        masks, place = sorted(folder.glob(f"[!.]*{ending}")), folder.resolve()
        if masks and not has_record and place.name in _OF_A_DATASET:
            raise AlkunetError(f"{folder} holds a dataset's own files, such as its references: choose another folder")
        if foreign := [mask.name for mask in masks if mask.name.removesuffix(ending) not in self._cases]:
            raise AlkunetError(f"{folder} holds other files, such as {foreign[0]}: choose another folder")
        if (folder / "dataset.json").exists() and not (folder / "plans.json").exists() and not has_record:
            raise AlkunetError(f"{folder} holds a dataset, whose dataset.json would be lost: choose another folder")
        if masks and has_record and not overwrite:
            raise AlkunetError(
                f"{folder} holds masks from other images, weights or options: choose another folder, or use --overwrite"
            )
