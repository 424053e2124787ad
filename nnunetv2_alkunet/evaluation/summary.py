"""Scoring a folder of predictions into nnU-Net's `summary.json`."""

from collections.abc import Iterable, Mapping, Sequence
from math import isnan, nan
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.errors import AlkunetError
from nnunetv2_alkunet.evaluation.batch import map_cases
from nnunetv2_alkunet.evaluation.case import Scores, Scoring, score_case
from nnunetv2_alkunet.evaluation.labels import Region
from nnunetv2_alkunet.evaluation.masks import read_mask
from nnunetv2_alkunet.evaluation.reference import Reference
from nnunetv2_alkunet.evaluation.score_table import score_rows, score_table_beside, write_scores
from nnunetv2_alkunet.files import write_json
from nnunetv2_alkunet.outputs import Outputs

FORMAT_VERSION = 1


def evaluate(
    reference_dir: str | Path,
    prediction_dir: str | Path,
    output_file: str | Path | None = None,
    *,
    dataset_json: Mapping[str, Any] | str | Path | None = None,
    cases: Sequence[str] | None = None,
    overlap_only: bool = False,
    tolerance_mm: float = 1.0,
    by_index: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score each prediction against the reference of its name, and return nnU-Net's summary with more in it.

    Args:
        reference_dir, prediction_dir: folders with one mask a case.
        output_file: a file `X.json` for the summary; `X_cases.csv` is written beside it. Without it, nothing is.
        dataset_json: gives the labels or regions and the ignore label. By default the one beside the references or
            the predictions; with none, each value in the references is a label.
        cases: the cases expected, such as a fold's. By default every reference.
        overlap_only: leave out surface distances, volumes and nodule counts.
        tolerance_mm: surface Dice's.
        by_index: compare voxel by voxel even where the headers disagree, as nnU-Net does. A prediction has its image's
            header, so a trainer needs this for datasets whose labels have another.
        overwrite: move aside other files that have the outputs' names.

    Returns:
        `metric_per_case`, `mean` and `foreground_mean` as `load_summary_json` gives them; `undefined`, the number of
        cases that each mean leaves out; and `label_names`.

    Raises:
        AlkunetError: naming the cases with no prediction, an unreadable file, another grid or an unknown label.
    """
    inputs = [Path(dataset_json)] if isinstance(dataset_json, str | Path) else []
    file = None if output_file is None else Path(output_file)
    outputs = file and _outputs_for(file, inputs, overwrite=overwrite)
    reference = Reference.open(reference_dir, dataset_json, Path(prediction_dir))
    predictions = reference.predictions_in(Path(prediction_dir), cases)
    scoring = Scoring(reference.labels, overlap_only, tolerance_mm, by_index)
    scores = map_cases(
        lambda case: score_case(read_mask(reference.files[case]), read_mask(predictions[case]), scoring),
        predictions,
    )
    summary = {
        "format_version": FORMAT_VERSION,
        **_averages(list(scores.values())),
        "label_names": dict(scoring.labels.names),
        **({} if overlap_only else {"surface_Dice_tolerance_mm": tolerance_mm}),
        "metric_per_case": [
            {
                "case": case,
                "reference_file": str(reference.files[case]),
                "prediction_file": str(predictions[case]),
                "metrics": metrics,
            }
            for case, metrics in scores.items()
        ],
    }
    if file and outputs:
        with outputs.writing():
            write_scores(score_rows(scores), score_table_beside(outputs.staged / file.name))
            write_json(_with_text_keys(summary), outputs.staged / file.name)
            outputs.publish_all(last=file.name)
    return summary


def _outputs_for(file: Path, inputs: Iterable[Path], *, overwrite: bool) -> Outputs:
    """Any program's summary may give way unasked, since nnU-Net leaves one under the default name."""
    if file.suffix != ".json":
        raise AlkunetError(f"{file} does not end in .json. Name a JSON file for the summary.")
    outputs = Outputs(file.parent, file.name, inputs)
    is_summary = file.is_file() and (not file.stat().st_size or b'"foreground_mean"' in file.read_bytes())
    outputs.check([file.name, score_table_beside(file).name], overwrite=overwrite or is_summary)
    return outputs


def _averages(cases: list[dict[Region, Scores]]) -> dict[str, Any]:
    means: dict[Region, Scores] = {}
    undefined: dict[Region, dict[str, int]] = {}
    for region, first in cases[0].items():
        columns = {name: [case[region][name] for case in cases] for name in first}
        undefined[region] = {name: sum(map(isnan, values)) for name, values in columns.items()}
        means[region] = {
            name: float(np.nanmean(values)) if undefined[region][name] < len(cases) else nan
            for name, values in columns.items()
        }
    foreground = {name: float(np.mean([mean[name] for mean in means.values()])) for name in first}
    return {"foreground_mean": foreground, "mean": means, "undefined": undefined}


def _with_text_keys(summary: dict[str, Any]) -> dict[str, Any]:
    """JSON has no tuples for keys; nnU-Net writes a region as Python prints it."""

    def by_text(by_region: Mapping[Region, Any]) -> dict[str, Any]:
        return {str(region): value for region, value in by_region.items()}

    return {
        **summary,
        **{key: by_text(summary[key]) for key in ("mean", "undefined", "label_names")},
        "metric_per_case": [{**case, "metrics": by_text(case["metrics"])} for case in summary["metric_per_case"]],
    }
