"""`alkunet compare`."""

from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.cli.evaluate import (
    ByIndex,
    DatasetJson,
    Folds,
    Overwrite,
    ReferenceDir,
    Splits,
    Structure,
    Tolerance,
    whole_numbers,
)
from nnunetv2_alkunet.core.errors import AlkunetError

Against = Annotated[
    str | None, typer.Option(help="Compare each model with this one. Default: all pairs, or the first of over five.")
]


def named_folders(arguments: list[str]) -> dict[str, Path]:
    folders: dict[str, Path] = {}
    for argument in arguments:
        name, _, folder = argument.partition("=")
        if not name or not folder:
            raise AlkunetError(f"'{argument}' is not NAME=DIR. Give each model as in stock=path/to/predictions.")
        if name in folders:
            raise AlkunetError(f"Two models are called '{name}'. Give each its own name.")
        folders[name] = Path(folder).expanduser()  # not every shell expands a ~ that follows =
    return folders


def run(
    reference_dir: ReferenceDir,
    models: Annotated[
        list[str],
        typer.Argument(metavar="NAME=DIR...", help="A folder of predictions, or an nnU-Net model folder."),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder for the report.")],
    against: Against = None,
    folds: Folds = None,
    dataset_json: DatasetJson = None,
    splits: Splits = None,
    cases: Annotated[
        Path | None, typer.Option(help="A table of case, patient and ratings. Default: the dataset's cases.csv.")
    ] = None,
    patients: Annotated[
        str | None,
        typer.Option(metavar="PATTERN", help="Where a name holds its patient, as in {patient}_*."),
    ] = None,
    tolerance_mm: Tolerance = 1.0,
    by_index: ByIndex = False,
    structure: Structure = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare models on the same cases: the paper's tables, paired differences and pictures, in one HTML file."""
    from nnunetv2_alkunet import compare
    from nnunetv2_alkunet.report.terminal import print_comparison

    findings = compare(
        reference_dir,
        named_folders(models),
        output,
        against=against,
        folds=whole_numbers(folds, "--folds"),
        dataset_json=dataset_json,
        splits_file=splits,
        cases_csv=cases,
        patients=patients,
        tolerance_mm=tolerance_mm,
        by_index=by_index,
        structure=structure,
        overwrite=overwrite,
    )
    print_comparison(findings)
    typer.echo(f"Wrote {output / 'report.html'}")
