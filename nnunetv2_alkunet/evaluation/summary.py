"""Scoring a folder of predictions into nnU-Net's `summary.json`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from math import isnan, nan
from pathlib import Path
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.datasets.description import read_description
from nnunetv2_alkunet.evaluation.batch import map_cases
from nnunetv2_alkunet.evaluation.case import Scores, Scoring, score_case
from nnunetv2_alkunet.evaluation.labels import Labels, Region, describe_labels
from nnunetv2_alkunet.evaluation.masks import read_case, read_once, values_in
from nnunetv2_alkunet.evaluation.reference import Reference, expected_cases
from nnunetv2_alkunet.evaluation.score_table import score_rows, score_table_beside, write_scores
from nnunetv2_alkunet.imaging.mask_files import highest_nodule
from nnunetv2_alkunet.imaging.reading import Image
from nnunetv2_alkunet.imaging.structures import Names

FORMAT_VERSION = 1


def evaluate(
    reference: Image,
    prediction: Image,
    output_file: str | Path | None = None,
    *,
    dataset_json: Mapping[str, Any] | str | Path | None = None,
    cases: Sequence[str] | None = None,
    folds: Sequence[int] | None = None,
    splits_file: str | Path | None = None,
    overlap_only: bool = False,
    tolerance_mm: float = 1.0,
    by_index: bool = False,
    structure: Names = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score each prediction against the reference of its name, and return nnU-Net's summary with more in it.

    Args:
        reference, prediction: folders with one mask a case. Or one mask each: files, SimpleITK or nibabel images,
            `Volume`s, or arrays in (z, y, x) order, whose voxels count as 1 mm.
        output_file: a file `X.json` for the summary; `X_cases.csv` is written beside it. Without it, nothing is.
        dataset_json: gives the labels or regions and the ignore label. By default the one beside the references or
            the predictions; with none, each value in the references is a label.
        cases: the cases expected. By default those of `folds`, or of the fold that a `fold_<k>/validation` folder
            belongs to, or else every reference.
        splits_file: gives the folds; by default the dataset's `splits_final.json`.
        overlap_only: leave out surface distances, volumes and nodule counts.
        tolerance_mm: surface Dice's.
        by_index: compare voxel by voxel even where the headers disagree, as nnU-Net does. A prediction has its image's
            header, so a trainer needs this for datasets whose labels have another.
        structure: the name, or names, of what to score in a DICOM-SEG, an RTSTRUCT or 3D Slicer's file.
        overwrite: move aside other files that have the outputs' names.

    Returns:
        `metric_per_case`, `mean` and `foreground_mean` as `load_summary_json` gives them; `undefined`, the number of
        cases that each mean leaves out; and `label_names`.

    Raises:
        AlkunetError: naming the cases with no prediction, an unreadable file, another grid or an unknown label.

    >>> evaluate(np.array([[1, 1, 0, 0]]), np.array([[0, 1, 1, 0]]))["foreground_mean"]["Dice"]
    0.5
    """
    inputs = [Path(each) for each in (dataset_json, splits_file) if isinstance(each, str | Path)]
    file = None if output_file is None else Path(output_file)
    outputs = file and _outputs_for(file, inputs, overwrite=overwrite)
    pairs: Mapping[str, tuple[Image, Image]]
    if isinstance(reference, str | Path) and not Path(reference).is_file():
        found = Reference.open(reference, dataset_json, Path(prediction))
        cases = expected_cases(found, Path(prediction), folds, splits_file) if cases is None else cases
        pairs = {case: (found.files[case], own) for case, own in found.predictions_in(Path(prediction), cases).items()}
        labels = found.labels(structure)
    else:
        reference, prediction = read_once(reference, structure), read_once(prediction, structure)
        described = read_description(inputs[0]) if isinstance(dataset_json, str | Path) else dataset_json
        labels = Labels.from_dataset_json(described or describe_labels(_values_of(reference, prediction, structure)))
        pairs = {"case": (reference, prediction)}
    scoring = Scoring(labels, overlap_only, tolerance_mm, by_index, structure)

    def score(case: str) -> dict[Region, Scores]:
        truth, predicted = read_case(pairs[case][0], pairs[case][1:], scoring)
        return score_case(truth, predicted, scoring)

    scores = map_cases(score, pairs)
    summary = {
        "format_version": FORMAT_VERSION,
        **_averages(list(scores.values())),
        "label_names": dict(scoring.labels.names),
        **({} if overlap_only else {"surface_Dice_tolerance_mm": tolerance_mm}),
        "metric_per_case": [
            {
                "case": case,
                "reference_file": _file_of(pairs[case][0]),
                "prediction_file": _file_of(pairs[case][1]),
                "metrics": metrics,
            }
            for case, metrics in scores.items()
        ],
    }
    if file and outputs:
        with outputs.writing():
            write_scores(score_rows(scores), score_table_beside(outputs.staged / file.name))
            (outputs.staged / file.name).write_text(_as_json(summary), encoding="utf-8")
            outputs.publish_all(last=file.name)
    return summary


def _values_of(reference: Image, prediction: Image, structure: Names) -> set[int]:
    """Of two masks alone. A prediction's numbered nodules are no labels of their own, unless the reference has such."""
    true, predicted = (values_in(mask, structure) - {0} for mask in (reference, prediction))
    is_numbered = (file := getattr(prediction, "file", None)) and highest_nodule(file)
    return (true if is_numbered and len(true) < 2 else true | predicted) or {1}


def _file_of(mask: Image) -> str:
    return str(Path(mask) if isinstance(mask, str | Path) else getattr(mask, "file", None))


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


def _as_json(summary: dict[str, Any]) -> str:
    """A line for each case, which is far quicker than indenting. A region's key is as Python prints it."""

    def by_text(by_region: Mapping[Region, Any]) -> dict[str, Any]:
        return {str(region): value for region, value in by_region.items()}

    head: dict[str, Any] = summary | {key: by_text(summary[key]) for key in ("mean", "undefined", "label_names")}
    cases = [json.dumps(case | {"metrics": by_text(case["metrics"])}) for case in head.pop("metric_per_case")]
    return json.dumps(head, indent=2)[:-2] + ',\n  "metric_per_case": [\n    ' + ",\n    ".join(cases) + "\n  ]\n}"
