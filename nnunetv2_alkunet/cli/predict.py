"""`alkunet predict`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.core.errors import AlkunetError


def run(
    context: typer.Context,
    images: Annotated[
        Path, typer.Option("-i", "--images", help="Folder of <case>_0000.nii.gz and so on; for one channel, any scans.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the masks.")],
    models: Annotated[list[Path], typer.Option("-m", "--model", help="Model folder. Repeat it for an ensemble.")],
    folds: Annotated[
        list[str] | None, typer.Option("-f", "--folds", help="Such as 0 1 2, or all. Default: every finished fold.")
    ] = None,
    checkpoint: Annotated[str, typer.Option("--checkpoint", "-chk")] = "checkpoint_final.pth",
    save_probabilities: Annotated[
        bool, typer.Option("--save-probabilities", "--save_probabilities", help="Also write .npz and .pkl files.")
    ] = False,
    no_mirror: Annotated[bool, typer.Option("--no-mirror", "--disable_tta", help="Do not average mirrorings.")] = False,
    step_size: Annotated[float, typer.Option("--step-size", "-step_size", help="Between tiles, in patches.")] = 0.5,
    device: Annotated[
        str | None, typer.Option("--device", "-device", help="cuda or cpu. Default: a GPU if any.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier masks of these cases.")] = False,
    any_image: Annotated[
        bool, typer.Option("--any-image", help="Also take images unlike those that the model was trained on.")
    ] = False,
) -> None:
    """Segment a folder of images with one model or an ensemble. A second run goes on where the first stopped."""
    words = re.findall(r"[^,\s]+", " ".join([*(folds or []), *context.args]))  # "-f 0 1 2" leaves 1 and 2 over
    if strays := [word for word in words if not folds or not (word.isdecimal() or word == "all")]:
        raise AlkunetError(f"{strays[0]!r} is no fold after -f; each model needs its own -m")

    from nnunetv2_alkunet import predict

    result = predict(
        images,
        output,
        models,
        folds=words,
        checkpoint=checkpoint,
        save_probabilities=save_probabilities,
        mirror=not no_mirror,
        step_size=step_size,
        device=device,
        overwrite=overwrite,
        any_image=any_image,
    )
    for line in (*(f"scan {scan}" for scan in result.scans.values()), *(f"note: {note}" for note in result.notes)):
        typer.echo(line)
    typer.echo(f"{len(result.written)} cases predicted into {output}, {len(result.kept)} there already")
    if result.failed:
        causes = "".join(f"\n  {case}: {cause}" for case, cause in result.failed.items())
        raise AlkunetError(f"{len(result.failed)} cases have no mask:{causes}")
