"""Per-case scores of each finished fold, and the tables that follow from them alone.

They are small, so they can come back from a borrowed machine when the models cannot.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.core.resuming import fingerprint
from nnunetv2_alkunet.datasets.description import read_description
from nnunetv2_alkunet.datasets.patients import CASES_NAME, known_patients
from nnunetv2_alkunet.evaluation import evaluate
from nnunetv2_alkunet.evaluation.score_table import read_scores, score_rows, write_scores
from nnunetv2_alkunet.evaluation.subgroups import read_characteristics
from nnunetv2_alkunet.experiment.dataset import Dataset
from nnunetv2_alkunet.experiment.jobs import FINISHED, Ensembling, Training
from nnunetv2_alkunet.experiment.schedule import Schedule
from nnunetv2_alkunet.report.page import write_page
from nnunetv2_alkunet.report.paper import paper_tables
from nnunetv2_alkunet.report.score_tables import result_tables

PAGE, TEXT = "results.html", "results.md"
_PAPERS_CROPS = {"lung_masks": True, "size": 64, "spacing_mm": 1.0}


def results_outputs(folder: Path) -> Outputs:
    outputs = Outputs(folder, "results")
    outputs.check([PAGE, TEXT], overwrite=False)
    return outputs


def write_results(jobs: Schedule, folder: Path, *, paper: bool, against: str | None, by_index: bool) -> bool:
    """Keep the scores of the folds that are finished, and write the tables if any fold has scores."""
    outputs, dataset = results_outputs(folder), jobs.dataset
    folds: list[Training | Ensembling] = [*jobs.trainings, *jobs.ensemblings]
    with outputs.writing():
        for job in folds:
            if job.action() == FINISHED:
                _keep_scores(job, dataset, outputs, by_index=by_index)
        kept = [job for job in folds if job.is_done and job.scores_file.exists()]
        if not kept:
            return False
        scores = pd.DataFrame(
            {"model": job.name, "fold": job.fold, **row} for job in kept for row in read_scores(job.scores_file)
        )
        scores["patient"] = scores["case"].map(known_patients(dataset.raw, set(scores["case"])))
        tables, cautions = [], [f"{len(kept)} of the {len(folds)} folds are finished."] * (len(kept) < len(folds))
        for label, own in scores.groupby("label", sort=False):
            ours = result_tables(own, against if against in set(own["model"]) else None)
            if paper:
                table = dataset.raw / CASES_NAME
                characteristics = read_characteristics(table) if table.exists() else pd.DataFrame()
                ours = paper_tables(own, characteristics, _costs(jobs.trainings)) + ours
            tables += [
                replace(each, title=f"{each.title}, label {label}") if len(own) < len(scores) else each for each in ours
            ]
        cautions += _departures(dataset, jobs.trainings) if paper else []
        write_page("results.html", outputs.staged / PAGE, dataset=dataset.name, cautions=cautions, tables=tables)
        parts = [*(f"{caution}\n" for caution in cautions), *(table.section() for table in tables)]
        (outputs.staged / TEXT).write_text("\n".join(parts), encoding="utf-8")
        outputs.finish(PAGE, [TEXT, PAGE])
        outputs.publish([PAGE])
    return True


def _keep_scores(job: Training | Ensembling, dataset: Dataset, outputs: Outputs, *, by_index: bool) -> None:
    name, masks = job.scores_file.relative_to(outputs.folder).as_posix(), job.folder / "validation"
    inputs = fingerprint(sorted(file for file in masks.glob("[!.]*") if file.suffix != ".json"))
    if not outputs.published.recall(name, inputs):
        summary = evaluate(dataset.references, masks, splits_file=dataset.splits_file, by_index=by_index)
        scores = {case["case"]: case["metrics"] for case in summary["metric_per_case"]}
        write_scores(score_rows(scores), outputs.staged / name)
        outputs.finish(name, [name], inputs)
        outputs.publish([name])


def _costs(trainings: Sequence[Training]) -> dict[str, Any]:
    from nnunetv2_alkunet.prediction.costs import CANNOT_BUILD, count_cost  # it needs PyTorch

    costs = {}
    for job in {job.name: job for job in trainings if job.action() == FINISHED}.values():
        with suppress(*CANNOT_BUILD):  # the comparison's report names the cause
            costs[job.name] = count_cost(job.folder.parent, job.entry.trainer, job.entry.configuration)
    return costs


def _departures(dataset: Dataset, trainings: Sequence[Training]) -> list[str]:
    """From the paper's protocol."""
    file = next(filter(Path.exists, (folder / "dataset.json" for folder in (dataset.raw, dataset.preprocessed))))
    conversion, cautions = read_description(file).get("conversion", {}), []
    if any(conversion.get(key) != value for key, value in _PAPERS_CROPS.items()):
        cautions.append(
            "The paper's crops are 64³ voxels of 1 mm with all but the lungs blanked, and this dataset is not known to "
            "be so. alkunet convert makes them with --lung-masks auto."
        )
    if shorter := sorted({job.entry.trainer for job in trainings if "ALKUNet_" in job.entry.trainer}):
        cautions.append(f"The paper trains for 100 epochs. These models were trained by {', '.join(shorter)}.")
    return [*cautions, "The baselines share ALKU-Net's recipe, where the paper gave each that of its own publication."]
