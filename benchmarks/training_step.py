"""One training step, with loss, clipping and AdamW, in the tuned path and in plain layers."""

import math
import os
import resource
import statistics
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from timing import GIB, Timing, row

from nnunetv2_alkunet.training.architecture import build_network, describe
from nnunetv2_alkunet.training.batches import ResidentBatches
from nnunetv2_alkunet.training.objective import Objective
from nnunetv2_alkunet.training.placement import AugmentedSampling
from nnunetv2_alkunet.training.recipe import Recipe
from nnunetv2_alkunet.training.resident import Case, ResidentCases
from nnunetv2_alkunet.training.step import LossScale, TrainingStep, make_optimizer

WARM_UP_STEPS, ROUNDS, STEPS_A_ROUND = 5, 3, 10


def step_time(size_zyx: Sequence[int], batch: int, *, tuned: bool) -> Timing:
    """On a GPU. The plain side is what a trainer gets from nnU-Net, except that it too has our fused optimiser."""
    device = torch.device("cuda")
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    network = build_network(describe(), 1, 2).to(device)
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


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak: int  # bytes of the process so far


class CpuTraining:
    """The one training run of a worker process, on augmented cases of a ball in noise."""

    @classmethod
    def start(cls, width: int, size_zyx: Sequence[int], batch: int, threads: int, kernels: str) -> None:
        os.environ["ALKUNET_KERNELS"] = kernels
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        device, images = torch.device("cpu"), np.random.default_rng(0).normal(size=(batch, 1, *size_zyx))
        ball = min(size_zyx) / 5 > np.linalg.norm(np.indices(size_zyx).T - np.divide(size_zyx, 2), axis=-1).T
        cases = ResidentCases([Case(image + ball, ball, [np.argwhere(ball)]) for image in images], device)
        sampling = AugmentedSampling(
            patch_zyx=size_zyx,
            foreground_share=0.33,
            rotation_radians=(-math.pi / 6, math.pi / 6),
            in_plane=False,
            mirror_axes=(0, 1, 2),
        )
        network = build_network(describe(width=width), 1, 2)
        loss = Objective(regions=None, ignore_label=None, batch_dice=False, distributed=False)
        batches = ResidentBatches(cases=cases, sampling=sampling, batch_size=batch, seed=[0], encode_labels=loss.encode)
        cls.batches = batches.series(0, size_zyx)
        optimizer = make_optimizer(network, Recipe(), device)
        cls.descend = TrainingStep(network, loss, optimizer, LossScale(device), capture=False)

    @classmethod
    def step(cls) -> Cost:
        wall, cpu = time.perf_counter(), time.process_time()
        cls.descend(**next(cls.batches), learning_rate=1e-4)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Cost(time.perf_counter() - wall, time.process_time() - cpu, peak)
