"""Time whole training steps on the CPU, in plain layers and in the tuned operations. It needs no dataset.

    python benchmarks/cpu_step.py

A step is augmentation, the network both ways, the loss, clipping and AdamW. Each side has a process of its own, and
they take turns. Batches are the trainers' own: the paper's at its width, and else the fast recipe's.
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import torch
from timing import GIB, HEADER, Timing, row
from training_step import CpuTraining

from _alkunet_hook import share_cores

PAPER_WIDTH, PAPER_BATCH, FAST_BATCH = 36, 4, 16


def cpu_step_row(width: int, size_zyx: list[int], options: argparse.Namespace) -> str:
    batch = options.batch or (PAPER_BATCH if width >= PAPER_WIDTH else FAST_BATCH)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nnunetv2_alkunet.training.step", "nnunetv2_alkunet.training.batches"])
    plain, tuned = (
        ProcessPoolExecutor(1, context, CpuTraining.start, (width, size_zyx, batch, options.threads, kernels))
        for kernels in ("0", "1")
    )
    with plain, tuned:
        rounds = [[side.submit(CpuTraining.step).result() for side in (plain, tuned)] for _ in range(1 + options.steps)]
    timings = [
        Timing(statistics.median(getattr(step, options.clock) for step in steps), f"{steps[-1].peak / GIB:.1f} GiB RAM")
        for steps in zip(*rounds[1:], strict=True)
    ]
    return row(f"Width {width}, batch {batch}, {'×'.join(map(str, size_zyx))}", "plain layers", *timings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--widths", nargs="+", type=int, default=[8, 16, PAPER_WIDTH])
    parser.add_argument("--sizes", nargs="+", default=["32x32x32", "48x48x48", "40x56x40"])
    parser.add_argument("--batch", type=int, help="for every width")
    parser.add_argument("--steps", type=int, default=4, help="timed on each side, after one that is not")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--clock", choices=["wall", "cpu"], default="wall", help="cpu suits one thread on a busy machine"
    )
    options = parser.parse_args()
    share_cores()  # as training on a CPU does; the workers inherit it
    vectors = torch.backends.cpu.get_cpu_capability()
    print(f"{vectors}, {options.threads} threads, {options.clock} time, torch {torch.__version__}\n\n{HEADER}")
    for width, size in product(options.widths, options.sizes):
        print(cpu_step_row(width, [int(side) for side in size.split("x")], options), flush=True)


if __name__ == "__main__":
    main()
