"""Running jobs on this machine, one to a GPU."""

import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import TIMEOUT_MAX, Event, Timer

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.experiment.jobs import Job
from nnunetv2_alkunet.experiment.process import PAUSED, Say, run_job
from nnunetv2_alkunet.plugin.deadline import STOP_AT

_SECONDS_TO_SAVE = 15


@dataclass(frozen=True)
class Local:
    """`gpus` are indices among the visible GPUs, by default all. One that is named twice takes two jobs at a time.

    >>> benchmark(1, ["fast"], runner=Local(gpus=[0, 1]), dry_run=True, say=str).comparison
    """

    gpus: Sequence[int] | None = None
    device: str = "cuda"
    stop_at: float = math.inf  # in seconds since 1970; `benchmark` sets it from its `minutes`

    def check(self) -> None:
        self._slots()

    def run(self, batch: Sequence[Job], logs: Path, say: Say) -> dict[Job, str]:
        slots = self._slots()
        free: SimpleQueue[str | None] = SimpleQueue()
        for slot in slots:
            free.put(slot)
        stop, pause_at = Event(), self.stop_at - _SECONDS_TO_SAVE
        timer = Timer(min(self.stop_at - time.time(), TIMEOUT_MAX), stop.set)
        timer.start()

        def run_one(job: Job) -> str | None:
            gpu = free.get()
            try:
                if time.time() >= (pause_at if job.needs_device else self.stop_at):
                    return PAUSED
                on_gpu = {"CUDA_VISIBLE_DEVICES": gpu} if gpu is not None and job.needs_device else {}
                say(f"started   {job.title}" + (f" on GPU {gpu}" if on_gpu else ""))
                cause = run_job(job, logs, on_gpu | ({STOP_AT: str(pause_at)} if pause_at < math.inf else {}), stop)
                word = "paused" if cause == PAUSED else "failed" if cause else "finished"
                say(f"{word:<10}{job.title}" + f": {cause}" * bool(cause))
                return cause
            finally:
                free.put(gpu)

        pool = ThreadPoolExecutor(len(slots))
        try:
            return {job: cause for job, cause in zip(batch, pool.map(run_one, batch), strict=True) if cause}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop.set()
            timer.cancel()
            pool.shutdown()

    def _slots(self) -> list[str | None]:
        """For each job that may run at once, its `CUDA_VISIBLE_DEVICES`."""
        if self.device != "cuda":
            if self.gpus is not None:
                raise AlkunetError(f"--gpus has no meaning with --device {self.device}. Drop one of them.")
            return [None]
        import torch

        count = torch.cuda.device_count()
        if not count:
            raise AlkunetError("There is no GPU here. Pass --slurm, or --device cpu with narrow models and few epochs.")
        chosen = self.gpus or range(count)
        if beyond := [index for index in chosen if index not in range(count)]:
            raise AlkunetError(f"There is no GPU {beyond[0]}. --gpus takes indices from 0 to {count - 1}, not a count.")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return [visible.split(",")[index].strip() if visible else str(index) for index in chosen]
