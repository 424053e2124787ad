"""`alkunet export`."""

from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.cli.evaluate import listed_in


def run(
    model_dir: Annotated[Path, typer.Argument(help="The folder that holds plans.json and the fold_* folders.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The .onnx file to write.")],
    folds: Annotated[
        list[str] | None, typer.Option("-f", "--folds", help="Such as 0,1,2 or all. Default: every finished fold.")
    ] = None,
    checkpoint: Annotated[str, typer.Option("--checkpoint", "-chk")] = "checkpoint_final.pth",
    dataset: Annotated[Path | None, typer.Option(help="The raw dataset. Default: the one in nnUNet_raw.")] = None,
    cross_validate: Annotated[
        bool, typer.Option("--cross-validate", help="Score it on the held-out cases, and calibrate it there.")
    ] = False,
    half: Annotated[bool, typer.Option("--half", help="Store the weights as float16.")] = False,
    credit: Annotated[str | None, typer.Option(help="For the training data. Default: that in dataset.json.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a trained model as one ONNX file, for `alkunet segment` and for other programs."""
    from nnunetv2_alkunet.nodules.detector_card import DetectorCard
    from nnunetv2_alkunet.workflows.export import export

    card = export(
        model_dir,
        output,
        folds=listed_in(" ".join(folds or [])),
        checkpoint=checkpoint,
        dataset=dataset,
        cross_validate=cross_validate,
        half=half,
        credit=credit,
        overwrite=overwrite,
    )
    typer.echo(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB) from fold {', '.join(card.folds)}.")
    if card.trained_on is None:
        typer.echo("It does not know its training patients: pass --dataset, or set nnUNet_raw.")
    if isinstance(card, DetectorCard):
        typer.echo(card.record_in_words(card.least_confidence))
        return
    if scores := card.scores:
        typer.echo(f"DSC {100 * scores['Dice']:.1f} on {scores['cases']} cases, by {scores['method']}.")
    if card.intervals is None:
        typer.echo("Its volumes will have no interval: that takes --cross-validate and 19 held-out nodules.")
