"""`alkunet evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.core.errors import AlkunetError

ReferenceDir = Annotated[Path, typer.Argument(help="Reference masks, such as a dataset's labelsTr.")]
DatasetJson = Annotated[
    Path | None, typer.Option(help="Gives labels, regions and the ignore label. Default: the one beside the masks.")
]
Folds = Annotated[str | None, typer.Option(help="Expect only the validation cases of these folds, as in 0,1.")]
Splits = Annotated[Path | None, typer.Option(help="The folds' file. Default: the dataset's splits_final.json.")]
Tolerance = Annotated[float, typer.Option("--tolerance", help="Surface Dice's tolerance in millimetres.")]
ByIndex = Annotated[bool, typer.Option("--by-index", help="Compare voxel by voxel even where the headers disagree.")]
Structure = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A nodule's name in a DICOM-SEG, RTSTRUCT or .seg.nrrd. Repeat it, or use *."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Move aside other files that have the outputs' names.")]


def listed_in(text: str) -> list[str]:
    return text.replace(",", " ").split()


def whole_numbers(text: str | None, option: str) -> list[int] | None:
    """The numbers of an option such as `--folds 0,1`."""
    if text is None:
        return None
    parts = listed_in(text)
    if not parts or not all(part.isdecimal() for part in parts):
        raise AlkunetError(f"{option} is '{text}'. Give whole numbers with commas between them, as in 0,1.")
    return list(map(int, parts))


def run(
    reference_dir: ReferenceDir,
    prediction_dir: Annotated[Path, typer.Argument(help="Predicted masks, named like their references.")],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="Default: PREDICTION_DIR/summary.json. X.json comes with X_cases.csv."),
    ] = None,
    dataset_json: DatasetJson = None,
    labels: Annotated[str | None, typer.Option(help="The labels, as in 1,2, in place of a dataset.json.")] = None,
    ignore_label: Annotated[int | None, typer.Option(help="The ignore label, with --labels.")] = None,
    folds: Folds = None,
    splits: Splits = None,
    overlap_only: Annotated[
        bool, typer.Option("--overlap-only", help="Leave out surfaces, volumes and nodule counts.")
    ] = False,
    tolerance_mm: Tolerance = 1.0,
    by_index: ByIndex = False,
    structure: Structure = None,
    overwrite: Overwrite = False,
) -> None:
    """Score predictions: nnU-Net's summary.json with PPV, SEN, surface distances, volumes and nodule counts."""
    from nnunetv2_alkunet import evaluation
    from nnunetv2_alkunet.evaluation.labels import describe_labels
    from nnunetv2_alkunet.evaluation.score_table import score_table_beside
    from nnunetv2_alkunet.report.terminal import print_summary

    values = whole_numbers(labels, "--labels")
    if values and dataset_json:
        raise AlkunetError("--labels and --dataset-json both give the labels. Pass one of them.")
    if ignore_label is not None and not values:
        raise AlkunetError("--ignore-label needs --labels. Pass both, or declare them in dataset.json.")
    output = output or (prediction_dir.parent if prediction_dir.is_file() else prediction_dir) / "summary.json"
    summary = evaluation.evaluate(
        reference_dir,
        prediction_dir,
        output,
        dataset_json=describe_labels(values, ignore_label) if values else dataset_json,
        folds=whole_numbers(folds, "--folds"),
        splits_file=splits,
        overlap_only=overlap_only,
        tolerance_mm=tolerance_mm,
        by_index=by_index,
        structure=structure,
        overwrite=overwrite,
    )
    print_summary(summary)
    typer.echo(f"Wrote {output} and {score_table_beside(output)}")
