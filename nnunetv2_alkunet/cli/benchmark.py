"""`alkunet benchmark`."""

import signal
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from nnunetv2_alkunet.cli.compare import Against
from nnunetv2_alkunet.cli.evaluate import ByIndex, whole_numbers
from nnunetv2_alkunet.core.errors import AlkunetError

_MODELS_HELP = (
    "With commas between: stock, resenc_m, resenc_l, resenc_xl, alkunet, fast, width8, width16; "
    "baselines or one of them (unet3d, unetr, swinunetr, "
    "uxnet, stunet, nnformer); ablations or one of them. NAME:20 trains 20 epochs, A+B is an ensemble, and "
    "NAME=TRAINER__PLANS__CONFIGURATION is any other model."
)


class Device(str, Enum):
    cuda = "cuda"
    cpu = "cpu"
    mps = "mps"


def run(
    dataset: Annotated[str, typer.Argument(help="An nnU-Net dataset's name or number.")],
    models: Annotated[str | None, typer.Option(help=_MODELS_HELP, show_default="stock,alkunet")] = None,
    paper: Annotated[
        bool, typer.Option("--paper", help="Run the paper's models, and show its tables beside ours.")
    ] = False,
    minutes: Annotated[float | None, typer.Option(help="Stop within this time. The next call goes on.")] = None,
    folds: Annotated[str | None, typer.Option(help="As in 0,1. Default: all.")] = None,
    epochs: Annotated[int | None, typer.Option(help="For the models that give none of their own.")] = None,
    gpus: Annotated[str | None, typer.Option(help="Indices of local GPUs, as in 0,1. Default: all.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the jobs to Slurm, and wait for them.")] = False,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTION=VALUE", help="As in partition=gpu or time=600 (minutes). Repeatable."),
    ] = None,
    device: Device = Device.cuda,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Default: benchmark/ in the dataset's results folder.")
    ] = None,
    ensemble: Annotated[bool, typer.Option(help="Also form the ensemble of stock and ALKU-Net.")] = True,
    against: Against = None,
    by_index: ByIndex = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the jobs and stop.")] = False,
) -> None:
    """Plan, train every model on the same folds, form ensembles and compare. Run it again to go on."""
    from nnunetv2_alkunet import experiment
    from nnunetv2_alkunet.report.terminal import print_comparison

    if slurm and gpus:
        raise AlkunetError("--gpus names local GPUs, and Slurm picks its own. Drop one of the two options.")
    if sbatch and not slurm:
        raise AlkunetError("--sbatch needs --slurm. Pass both, or neither.")
    options = dict(option.lstrip("-").partition("=")[::2] for option in sbatch or ())
    local = experiment.Local(whole_numbers(gpus, "--gpus"), device.value)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs end too, as with Ctrl-C
    outcome = experiment.benchmark(
        dataset,
        None if models is None else [name for name in models.split(",") if name.strip()],
        paper=paper,
        minutes=minutes,
        folds=whole_numbers(folds, "--folds"),
        epochs=epochs,
        runner=experiment.Slurm(options, device.value) if slurm else local,
        output_dir=output,
        default_ensemble=ensemble,
        against=against,
        by_index=by_index,
        dry_run=dry_run,
        say=typer.echo,
    )
    if outcome.comparison:
        print_comparison(outcome.comparison)
        typer.echo(f"Wrote {outcome.output_dir / 'report.html'}")
    if outcome.results:
        typer.echo(f"Wrote {outcome.results}")
    if outcome.paused:
        typer.echo(f"The time is up, with {len(outcome.paused)} jobs paused. Run the same command to go on.")
    if outcome.failures:
        causes = "".join(f"\n  {title}: {cause}" for title, cause in outcome.failures.items())
        raise AlkunetError(f"these jobs failed. Mend the cause and run the same command to go on.{causes}")
