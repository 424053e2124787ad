"""Running jobs on a Slurm cluster, through submitit."""

import os
import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.experiment.jobs import Job
from nnunetv2_alkunet.experiment.process import Say, run_job

DEFAULTS = {"time": "1440", "cpus-per-task": "12", "mem": "32G"}
MOST_TIME_LIMITS = 10
_OTHER_WAYS = {
    "mem": ("mem-per-cpu", "mem-per-gpu"),
    "cpus-per-task": ("cpus-per-gpu",),
    "gres": ("gpus", "gpus-per-node", "gpus-per-task"),
}
"""A default is dropped when the same thing is asked for in another way, since Slurm refuses both at once."""


@dataclass(frozen=True)
class Slurm:
    """`options` are sbatch's long options without their dashes, with `time` in minutes. They replace the `DEFAULTS`.

    A job that reaches its time limit is queued again and resumes, up to `MOST_TIME_LIMITS` times.

    >>> benchmark(1, ["fast"], runner=Slurm({"partition": "gpu"}), dry_run=True, say=str).comparison
    """

    options: Mapping[str, str] = field(default_factory=dict)
    device: str = "cuda"
    poll_seconds: float = 10.0

    def __post_init__(self) -> None:
        for name, value in self.options.items():
            if not re.fullmatch(r"[a-z][a-z-]+", name) or not value or not value.isprintable():
                raise AlkunetError(f"'{name}={value}' is no sbatch option. Give long ones, as in partition=gpu.")
        if not self.options.get("time", "5").isdecimal() or int(self.options.get("time", "5")) < 5:
            raise AlkunetError(f"The time limit is '{self.options['time']}'. Give 5 or more minutes, as in time=1440.")

    def check(self) -> None:
        if not find_spec("submitit"):
            raise AlkunetError("Slurm is reached through submitit. Install it with: pip install submitit")
        if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
            raise AlkunetError(f"{missing[0]} was not found. Run this on the cluster's login node, or without --slurm.")

    def options_for(self, job: Job) -> dict[str, str]:
        defaults = DEFAULTS | ({"gres": "gpu:1"} if self.device == "cuda" else {})
        options = {
            name: value for name, value in defaults.items() if not self.options.keys() & _OTHER_WAYS.get(name, ())
        } | dict(self.options)
        # A site whose jobs must all ask for a GPU says so in the options, so only the default is withheld.
        return (
            options if job.needs_device or "gres" in self.options else {k: v for k, v in options.items() if k != "gres"}
        )

    def run(self, batch: Sequence[Job], logs: Path, say: Say) -> dict[Job, str]:
        from submitit.core.utils import FailedJobError

        causes: dict[Job, str] = {}
        waiting: dict[Job, _Submission] = {}

        def ended(job: Job, cause: str | None) -> None:
            say(f"failed    {job.title}: {cause}" if cause else f"finished  {job.title}")
            causes.update({job: cause} if cause else {})

        try:
            for job in batch:
                try:
                    waiting[job] = self._submit(job, logs)
                    say(f"submitted {job.title} as {waiting[job]}")
                except FailedJobError as error:
                    ended(job, f"sbatch refused it: {' '.join(str(error).split())} Change the request with --sbatch.")
            gone: set[Job] = set()
            while waiting:
                time.sleep(self.poll_seconds)
                # submitit asks sacct, which many clusters do not run. A result may show a poll after its job left.
                queues = {cluster: _queued_ids(cluster) for cluster in {each.cluster for each in waiting.values()}}
                for job, submitted in list(waiting.items()):
                    queued = queues[submitted.cluster]
                    if submitted.has_result or job in gone:
                        ended(job, waiting.pop(job).cause())
                    elif queued is not None and submitted.job.job_id not in queued:
                        gone.add(job)
        finally:
            for submitted in waiting.values():
                submitted.cancel()
        return causes

    def _submit(self, job: Job, logs: Path) -> "_Submission":
        import submitit

        class Executor(submitit.SlurmExecutor):
            """submitit keeps only the number of "Submitted batch job 7 on cluster X"."""

            cluster_named: str | None = None

            @staticmethod
            def _get_job_id_from_submission_command(string: bytes | str) -> str:
                named = re.search(r"job \d+ on cluster (\S+)", os.fsdecode(string))
                Executor.cluster_named = named[1] if named else None
                return submitit.SlurmExecutor._get_job_id_from_submission_command(string)

        options = {name.replace("-", "_"): value for name, value in self.options_for(job).items()}
        # submitit names its files by the job's number, which two clusters may both give out.
        executor = Executor(logs / "slurm" / uuid.uuid4().hex[:8], max_num_timeout=MOST_TIME_LIMITS)
        executor.update_parameters(
            job_name=job.key,
            time=int(options.pop("time")),
            stderr_to_stdout=True,
            additional_parameters=options,
            setup=["unset SLURM_CLUSTERS"],  # the job queues itself again on the cluster where it runs
            # From Slurm 22.05 to 23.11, srun does not take this over from sbatch.
            srun_args=[f"--cpus-per-task={options['cpus_per_task']}"] if "cpus_per_task" in options else [],
        )
        submitted = executor.submit(_Resumable(), job, logs)
        return _Submission(submitted, Executor.cluster_named)


class _Resumable:
    """submitit queues a call again at its time limit if the callable has `checkpoint`."""

    def __call__(self, job: Job, logs: Path) -> str | None:
        return run_job(job, logs)

    def checkpoint(self, *arguments: Any) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


@dataclass(frozen=True)
class _Submission:
    """submitit's job, and the cluster that took it if sbatch named one. A job's number holds only on its cluster."""

    job: Any
    cluster: str | None

    def __str__(self) -> str:
        return f"Slurm job {self.job.job_id}" + (f" on {self.cluster}" if self.cluster else "")

    @property
    def has_result(self) -> bool:
        return self.job.paths.result_pickle.exists()

    def cause(self) -> str | None:
        if not self.has_result or self.job.exception():
            return f"{self} was cancelled or ran out of time or memory (log: {self.job.paths.stdout})"
        return self.job.result()

    def cancel(self) -> None:
        subprocess.run(["scancel", *_on(self.cluster), self.job.job_id], check=False)


def _on(cluster: str | None) -> list[str]:
    return ["-M", cluster] if cluster else []


def _queued_ids(cluster: str | None) -> set[str] | None:
    """None if the controller does not answer just now."""
    command = ["squeue", *_on(cluster), "--me", "--all", "--noheader", "--format=%i"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else set(answer.stdout.split())
