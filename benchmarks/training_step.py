"""One training step on a GPU, with loss, clipping and AdamW: the tuned path against plain layers, compiled."""

import statistics
import time
from collections.abc import Sequence

import torch
from timing import GIB, Timing, row

from nnunetv2_alkunet.training.architecture import build_network, describe_alkunet
from nnunetv2_alkunet.training.objective import Objective
from nnunetv2_alkunet.training.recipe import Recipe
from nnunetv2_alkunet.training.step import LossScale, TrainingStep, make_optimizer

WARM_UP_STEPS, ROUNDS, STEPS_A_ROUND = 5, 3, 10


def step_time(size_zyx: Sequence[int], batch: int, *, tuned: bool) -> Timing:
    """The plain side is what a trainer gets from nnU-Net, except that it too has our fused optimiser."""
    device = torch.device("cuda")
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    network = build_network(describe_alkunet(), 1, 2).to(device)
    loss = Objective(regions=None, ignore_label=None, batch_dice=False, distributed=False)
    if not tuned:
        network = torch.compile(network.to(memory_format=torch.contiguous_format))
        loss.dice = torch.compile(loss.dice)
    step = TrainingStep(network, loss, make_optimizer(network, Recipe(), device), LossScale(device), capture=tuned)
    image = torch.randn(batch, 1, *size_zyx, device=device)
    labels = (image > 1).short()

    def seconds_each(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            step(image, labels, 1e-4)
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / steps

    seconds_each(1)
    torch.cuda.reset_peak_memory_stats()  # cuDNN's search borrows far more than a step needs
    seconds_each(WARM_UP_STEPS)
    seconds = statistics.median(seconds_each(STEPS_A_ROUND) for _ in range(ROUNDS))
    return Timing(seconds, f"{torch.cuda.max_memory_allocated() / GIB:.1f} GiB GPU")


def step_row(size_zyx: Sequence[int], batch: int) -> str:
    plain, tuned = (step_time(size_zyx, batch, tuned=tuned) for tuned in (False, True))
    what = f"Training step, batch {batch}, {'×'.join(map(str, size_zyx))}"
    return row(what, "plain layers under `torch.compile`", plain, tuned)
