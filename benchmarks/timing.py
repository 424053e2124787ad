"""Wall time and peak memory of a command, and a row of the speed table."""

import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from nnunetv2_alkunet.core.paths import program

GIB = 2**30
HEADER = """| What | Against | Theirs | Ours | Ratio | Peak memory, theirs | Peak memory, ours |
|---|---|---:|---:|---:|---|---|"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    memory: str = ""
    lower_bound: bool = False  # it was stopped, or did not reach its goal, in that time

    def __str__(self) -> str:
        length = f"{self.seconds * 1000:.1f} ms" if self.seconds < 1 else f"{self.seconds:.1f} s"
        return "over " * self.lower_bound + length


def row(what: str, against: str, theirs: Timing, ours: Timing) -> str:
    bound = "none: " if ours.lower_bound else "over " * theirs.lower_bound
    cells = (what, against, theirs, ours, f"{bound}{theirs.seconds / ours.seconds:.2f}×", theirs.memory, ours.memory)
    return "| " + " | ".join(map(str, cells)) + " |"


def timed(command: Sequence[object], log: Path, variables: Mapping[str, str], limit: float | None = None) -> Timing:
    """Run `command` to its end, or for `limit` seconds. Main memory is the sum over its processes."""
    name, *arguments = map(str, command)
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0", "-lms", "1000"]
    gpu = subprocess.Popen(query, stdout=subprocess.PIPE, text=True) if shutil.which(query[0]) else None
    with log.open("w") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [program(name), *arguments], stdout=output, stderr=output, env={**os.environ, **variables}
        )
        while process.poll() is None and not (limit and time.perf_counter() - started > limit):
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
                process.wait(0.25)
        seconds, stopped = time.perf_counter() - started, process.poll() is None
    if stopped:
        for each in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.Error):
                each.kill()
    memory = f"{peak / GIB:.1f} GiB RAM"
    if gpu:
        gpu.terminate()
        memory += f", {max(map(int, gpu.communicate()[0].split()), default=0) / 1024:.1f} GiB GPU"
    if not stopped and process.wait():
        raise SystemExit(f"{name} failed:\n{log.read_text()[-3000:]}")
    return Timing(seconds, memory, stopped)
