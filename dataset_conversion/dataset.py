"""From a list of scans to a finished nnU-Net raw dataset."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dataset_conversion.cases import FILE_ENDING, IGNORE_LABEL, TILES, ScanRecord
from dataset_conversion.contact_sheet import write_sheets
from dataset_conversion.destination import Destination
from dataset_conversion.jobs import FORMAT_VERSION, ScanConversion, Source, plan_jobs
from dataset_conversion.parallel import parallel_map
from dataset_conversion.settings import ConversionSettings
from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.files import write_json
from nnunetv2_alkunet.core.outputs import set_aside
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.datasets import roots
from nnunetv2_alkunet.datasets.folds import SPLITS_NAME, patient_grouped_folds
from nnunetv2_alkunet.datasets.patients import CASES_NAME

_CROPPED_SCANS_WORTH_A_WORKER = 12
_LISTED_AT_MOST = 20


class Remark(NamedTuple):
    """Something that went wrong with a scan, or that is good to know. `scan` is empty where none is to blame.

    >>> print(Remark("chest", "its mask is empty"))
    chest: its mask is empty
    """

    scan: str
    message: str

    def __str__(self) -> str:
        return self.message if self.scan in self.message else f"{self.scan}: {self.message}"


@dataclass(frozen=True)
class Origin:
    """What `dataset.json` says of the data. `has_readers` is whether nodules come from several readers' outlines."""

    kind: str
    has_readers: bool
    credit: str = ""
    patients_from_dicom: bool = False
    labels: tuple[int, ...] = ()


@dataclass(frozen=True)
class Conversion:
    """A finished dataset. What `problems` lists is missing from it; `notes` need no action.

    >>> conversion = convert_pairs("own/scans", "own/masks", 20)
    >>> conversion.folder.name, conversion.problems
    ('Dataset020_Nodules', ())
    """

    folder: Path
    cases: tuple[str, ...]
    patients: int
    has_folds: bool
    problems: tuple[Remark, ...]
    notes: tuple[Remark, ...]
    is_for_detector: bool = False

    def summary(self) -> str:
        raw, dataset_id = self.folder.parent, int(self.folder.name[len("Dataset") :][:3])
        fold, which = ("F", "for F from 0 to 4") if self.has_folds else ("all", "too few patients for five folds")
        planning, trainer = "-c 3d_fullres", "nnUNetTrainerALKUNet"
        if self.is_for_detector:
            planning, trainer = "-pl ALKUNetPlanner", "nnUNetTrainerALKUNetDetector -p ALKUNetPlans"
        return "\n".join(
            [
                *_listed("note", self.notes),
                *_listed("problem", self.problems),
                f"Wrote {self.folder}",
                f"Cases: {len(self.cases)}. Patients: {self.patients}. Problems: {len(self.problems)}.",
                "Look through its contact_sheets folder, then:",
                *[f"  export {roots.RAW}={shlex.quote(str(raw))}"] * (roots.root(roots.RAW) != raw),
                f"  nnUNetv2_plan_and_preprocess -d {dataset_id} {planning}",
                f"  nnUNetv2_train {dataset_id} 3d_fullres {fold} -tr {trainer}  # {which}",
            ]
        )


def build_dataset(
    sources: Sequence[Source],
    origin: Origin,
    settings: ConversionSettings,
    destination: Destination,
    workers: int | None,
    *,
    problems: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Conversion:
    """Convert the scans in parallel and publish the dataset in one step. Raises if no scan gives a case."""
    jobs = plan_jobs(sources, settings, destination.outputs().staged)
    outputs = destination.outputs(file for job in jobs for file in job.files)
    all_problems, all_notes = ([Remark("", message) for message in messages] for messages in (problems, notes))
    worth_a_worker = 1 if settings.labels_everything else _CROPPED_SCANS_WORTH_A_WORKER
    with outputs.writing(resumable=True):
        ledger, folder = outputs.finished, outputs.staged
        todo = [job for job in jobs if not ledger.recall(job.name, job.fingerprint())]
        done = parallel_map(
            ScanConversion.run, todo, title="Converting", workers=workers, worth_a_worker=worth_a_worker
        )
        for job, finished in zip(todo, done, strict=True):
            ledger.add(job.name, finished)
        records = [ScanRecord(**ledger.records[job.name].result) for job in jobs]
        for job, record in zip(jobs, records, strict=True):
            all_problems += [Remark(job.source.identifier, message) for message in record.problems]
            all_notes += [Remark(job.source.identifier, message) for message in record.notes]
        rows = sorted((row for record in records for row in record.cases), key=lambda row: row["case"])
        if not rows:
            reasons = _listed("problem", all_problems) + _listed("note", all_notes)
            raise AlkunetError("\n".join(["No scan gave a case, so no dataset was written.", *reasons]))
        if origin.labels and not any(row["native_volume_mm3"] for row in rows):
            raise AlkunetError(
                f"No mask has the value {name_some(origin.labels)}, so no dataset was written. Check --label."
            )
        all_notes += [Remark("", _blanking(rows))] if settings.lung_masks else []

        outputs.keep_only([job.name for job in jobs])
        has_folds = _write_folds(rows, folder)
        write_table(rows, folder / CASES_NAME)
        if nodules := [row for record in records for row in record.nodules]:
            write_table(nodules, folder / "nodules.csv")
        findings = {"problem": all_problems, "note": all_notes}
        if listing := [{"kind": kind, **each._asdict()} for kind, found in findings.items() for each in found]:
            write_table(listing, folder / "findings.csv")
        write_sheets(sorted((folder / TILES).glob("*.png")), folder / "contact_sheets")
        shutil.rmtree(folder / TILES, ignore_errors=True)
        write_json(_description(len(rows), origin, settings), folder / "dataset.json")

        moved = [set_aside(path) for path in destination.stale]
        # Where scans were left out, the earlier dataset may hold the last copy of their cases.
        moved += filter(None, [outputs.publish_as_folder(keep_earlier=bool(all_problems))])
        all_notes += [Remark("", f"What stood in this dataset's way is now in {place}.") for place in moved]
    patients = len({row["patient"].casefold() for row in rows})
    cases = tuple(row["case"] for row in rows)
    remarks = tuple(all_problems), tuple(all_notes)
    return Conversion(destination.folder, cases, patients, has_folds, *remarks, settings.detector is not None)


def _write_folds(rows: Sequence[dict[str, Any]], folder: Path) -> bool:
    """Also gives each row its `fold`. False where there are too few patients."""
    patient_of_case = {row["case"]: row["patient"] for row in rows}
    try:
        folds = patient_grouped_folds(patient_of_case, {row["case"]: row["native_volume_mm3"] for row in rows})
    except AlkunetError:
        return False
    fold_of_case = {case: number for number, fold in enumerate(folds) for case in fold["val"]}
    for row in rows:
        row["fold"] = fold_of_case[row["case"]]
    write_json(folds, folder / SPLITS_NAME)
    return True


def _blanking(rows: Sequence[dict[str, Any]]) -> str:
    blanked, total = (sum(row[column] for row in rows) for column in ("blanked_voxels", "nodule_voxels"))
    share, touched = blanked / max(total, 1), sum(row["blanked_voxels"] > 0 for row in rows)
    return (
        f"Lung masking blanked {blanked:,} of {total:,} nodule voxels ({share:.1%}), in {touched} of {len(rows)} cases."
    )


def _description(cases: int, origin: Origin, settings: ConversionSettings) -> dict[str, Any]:
    """nnU-Net copies this into every trained model, so it holds no paths."""
    labels = {"background": 0, "nodule": 1}
    if settings.labels_everything and origin.has_readers:
        labels["ignore"] = IGNORE_LABEL
    recorded = asdict(settings) | {"lung_masks": bool(settings.lung_masks)}
    if settings.whole_scans:
        recorded |= dict.fromkeys(("size", "spacing_mm", "keep_neighbours"))
    if settings.detector is None:
        del recorded["detector"]
    if not origin.has_readers:
        recorded |= dict.fromkeys(("min_readers", "consensus"))
    if origin.patients_from_dicom:
        recorded["patients_from_dicom"] = True
    return {
        "channel_names": {"0": "CT"},
        "labels": labels,
        "numTraining": cases,
        "file_ending": FILE_ENDING,
        **({"reference": origin.credit} if origin.credit else {}),
        "conversion": {"format_version": FORMAT_VERSION, "source": origin.kind, **recorded},
    }


def _listed(kind: str, findings: Sequence[Remark]) -> list[str]:
    """Every problem, but only the last notes, among which are those on the dataset as a whole."""
    shown = findings if kind == "problem" else findings[-_LISTED_AT_MOST:]
    lines = [f"{kind}: {finding}" for finding in shown]
    if hidden := len(findings) - len(shown):
        lines.insert(0, f"note: {hidden} more notes are in findings.csv.")
    return lines
