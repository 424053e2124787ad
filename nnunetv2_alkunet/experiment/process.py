"""Running one job's command, wherever the job has landed."""

import contextlib
import os
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Protocol

import psutil
from filelock import FileLock, Timeout

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json, write_json
from nnunetv2_alkunet.core.paths import program
from nnunetv2_alkunet.experiment.jobs import FINISHED, Job
from nnunetv2_alkunet.plugin.deadline import PAUSED_STATUS

Say = Callable[[str], None]
PAUSED = "it goes on at the next call"  # in place of a cause, when the time is up or after Ctrl-C
_POLL_SECONDS = 0.2


class Runner(Protocol):
    """Where jobs run. `device` is nnU-Net's `-device`."""

    @property
    def device(self) -> str: ...

    def check(self) -> None:
        """Raise now if no job could start."""

    def run(self, batch: Sequence[Job], logs: Path, say: Say) -> dict[Job, str]:
        """Run independent jobs to their end, and return why each one that failed did."""


def run_job(
    job: Job, logs: Path, environment: Mapping[str, str] | None = None, stop: Event | None = None
) -> str | None:
    """Run `job` unless it is finished, adding its output to its log. Returns the cause if it fails."""
    logs.mkdir(parents=True, exist_ok=True)
    log_file = logs / f"{job.key}.log"
    try:
        with FileLock(logs / f".{job.key}.lock", timeout=0):
            _require_ended(log_file)
            if job.is_done:
                return None
            with job.prepared() as (name, *arguments):
                _run([program(name), *arguments], log_file, {**os.environ, **(environment or {})}, stop or Event())
            if job.action() != FINISHED:
                raise AlkunetError(f"{name} ended without its results. See {log_file}")
    except Timeout:
        return "Another benchmark is running this job. Run again when it has ended."
    except (AlkunetError, OSError) as error:
        return str(error)
    return None


def _run(command: list[str], log_file: Path, environment: Mapping[str, str], stop: Event) -> None:
    with log_file.open("a", encoding="utf-8") as log:
        print(f"$ {shlex.join(command)}", file=log, flush=True)
        unbuffered = {**environment, "PYTHONUNBUFFERED": "1"}
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=unbuffered)
    try:
        with contextlib.suppress(psutil.NoSuchProcess):
            write_json(_identity(process.pid), _process_file(log_file))
        while process.returncode is None and not stop.is_set():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    finally:
        if process.poll() is None:
            _end_with_workers(process)
        _process_file(log_file).unlink(missing_ok=True)
    if process.returncode == PAUSED_STATUS or (process.returncode and stop.is_set()):
        raise AlkunetError(PAUSED)
    if process.returncode:
        last_line = log_file.read_text("utf-8", "replace").strip().splitlines()[-1][:300]
        code = process.returncode
        ending = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}: {last_line}"
        raise AlkunetError(f"{Path(command[0]).name} {ending} (log: {log_file})")


def _require_ended(log_file: Path) -> None:
    """A job outlives a benchmark that is killed outright, and two of them in one folder would mix their files."""
    if (file := _process_file(log_file)).exists():
        earlier = read_json(file)
        with contextlib.suppress(psutil.NoSuchProcess):
            if _identity(earlier["pid"]) == earlier and psutil.Process(earlier["pid"]).status() != psutil.STATUS_ZOMBIE:
                raise AlkunetError(f"A killed benchmark left it running as process {earlier['pid']}. Wait, or stop it.")


def _process_file(log_file: Path) -> Path:
    return log_file.with_name(f".{log_file.stem}.process")


def _identity(pid: int) -> dict[str, object]:
    return {"pid": pid, "started": psutil.Process(pid).create_time()}


def _end_with_workers(process: subprocess.Popen) -> None:
    """nnU-Net's data workers outlive a parent that is ended alone."""
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    process.wait()
