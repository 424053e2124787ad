import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import psutil
import pytest

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.experiment import Slurm
from nnunetv2_alkunet.experiment.process import PAUSED, run_job
from tests.experiment.shell_job import ShellJob
from tests.nnunet import in_new_process

# Clusters in four scripts, each cluster's queue being a folder. They run a job as it is submitted, lose the one called
# "lost", refuse "refused" and leave "pending" in the queue. Of several clusters, the last takes the job.
CHOOSE_QUEUE = 'queue="$(dirname "$0")/local"; [ "$1" = -M ] && { queue="$(dirname "$0")/$2"; shift 2; }'
CLUSTER = {
    "sbatch": r"""
        grep -q job-name=refused "$1" && { echo "sbatch: error: invalid partition" >&2; exit 1; }
        cp "$1" "$(dirname "$0")/submitted"
        cluster=${SLURM_CLUSTERS:-$(sed -n 's/^#SBATCH --clusters*=//p' "$1")}
        cluster=${cluster##*,}
        queue="$(dirname "$0")/${cluster:-local}"
        mkdir -p "$queue"
        cp "$1" "$queue/$$"
        (
            grep -q job-name=pending "$queue/$$" && exit
            grep -q job-name=lost "$queue/$$" || SLURM_JOB_ID=$$ bash "$queue/$$"
            rm "$queue/$$"
        ) >/dev/null 2>&1 &
        echo "Submitted batch job $$${cluster:+ on cluster $cluster}"
    """,
    "srun": """
        shift 3
        export CPUS=1
        case "$1" in --cpus-per-task=*) CPUS=${1#*=}; shift;; esac
        exec "$@"
    """,
    "squeue": f'{CHOOSE_QUEUE}; mkdir -p "$queue"; ls "$queue"',
    "scancel": f'{CHOOSE_QUEUE}; rm -f "$queue/$1"',
}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name, script in CLUSTER.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("SLURM_CLUSTERS", raising=False)
    monkeypatch.chdir(Path(__file__).parents[2])  # where the jobs find `tests`


def test_a_command_that_leaves_no_result_has_failed(tmp_path):
    assert "ended without its results" in run_job(ShellJob(tmp_path / "a", "true"), tmp_path)
    assert "killed by signal 9" in run_job(ShellJob(tmp_path / "a", "kill -9 $$"), tmp_path)


def test_a_running_job_is_not_started_twice_and_stops_with_its_workers(tmp_path):
    job, stop = ShellJob(tmp_path / "a", 'sleep 600 & echo $! > "$1.new"; mv "$1.new" "$1.pid"; wait'), Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_job, job, tmp_path, stop=stop)
        while not (tmp_path / "a.pid").exists() and not running.done():
            time.sleep(0.01)
        worker = psutil.Process(int((tmp_path / "a.pid").read_text()))
        second = run_job(job, tmp_path)
        stop.set()
    assert "Another benchmark" in second
    assert running.result() == PAUSED
    _, alive = psutil.wait_procs([worker], timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_job_that_outlived_its_benchmark_is_not_started_again_until_it_ends(tmp_path):
    job = ShellJob(tmp_path / "a", "exec sleep 600")
    benchmark = in_new_process(run_job, job, tmp_path)
    while not (tmp_path / ".a.process").exists() and benchmark.is_alive():
        time.sleep(0.01)
    (orphan,) = psutil.Process(benchmark.pid).children()
    benchmark.kill()
    benchmark.join()
    try:
        assert f"running as process {orphan.pid}" in run_job(ShellJob(tmp_path / "a"), tmp_path)
    finally:
        orphan.kill()
    psutil.wait_procs([orphan], timeout=2)
    assert run_job(ShellJob(tmp_path / "a"), tmp_path) is None


def test_slurm_reports_each_way_a_job_can_end(tmp_path, cluster):
    refused, good, lost = (ShellJob(tmp_path / name) for name in ("refused", "good", "lost"))
    bad = ShellJob(tmp_path / "bad", "echo no memory; exit 3")
    slurm = Slurm({"partition": "short; reboot", "mem-per-cpu": "2G", "time": "30"}, poll_seconds=0.2)
    slurm.check()
    causes = slurm.run([refused, good, lost, bad], tmp_path / "logs", print)

    assert good.result.exists()
    assert set(causes) == {refused, lost, bad}
    assert "invalid partition" in causes[refused]
    assert "was cancelled or ran out of" in causes[lost]
    assert "status 3: no memory" in causes[bad]
    requested = (tmp_path / "submitted").read_text().splitlines()
    assert {"#SBATCH --partition='short; reboot'", "#SBATCH --mem-per-cpu=2G", "#SBATCH --time=30"} <= set(requested)
    assert "#SBATCH --mem=32G" not in requested


@pytest.mark.parametrize("options", [{"clusters": "far"}, {"cluster": "far"}, {"clusters": "near,far"}])
def test_a_job_is_followed_on_the_cluster_that_took_it(tmp_path, cluster, options):
    slow, lost, said = ShellJob(tmp_path / "slow", 'sleep 0.5; touch "$1"'), ShellJob(tmp_path / "lost"), []
    causes = Slurm(options, poll_seconds=0.05).run([slow, lost], tmp_path / "logs", said.append)
    assert list(causes) == [lost]
    assert slow.result.exists()
    assert said[0].endswith(" on far")


def test_an_interruption_cancels_a_job_on_its_own_cluster(tmp_path, cluster):
    def interrupt(_):
        assert len(list((tmp_path / "far").iterdir())) == 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Slurm({"clusters": "near,far"}).run([ShellJob(tmp_path / "pending")], tmp_path / "logs", interrupt)
    assert not list((tmp_path / "far").iterdir())


def test_a_job_would_queue_itself_again_on_its_own_cluster(tmp_path, cluster, monkeypatch):
    """`scontrol requeue` goes to the clusters in this variable, and else to its own."""
    monkeypatch.setenv("SLURM_CLUSTERS", "near,far")
    job = ShellJob(tmp_path / "a", 'echo "${SLURM_CLUSTERS:-own}" > "$1"')
    assert Slurm(poll_seconds=0.05).run([job], tmp_path / "logs", print) == {}
    assert job.result.read_text() == "own\n"


@pytest.mark.parametrize(("options", "cpus"), [({}, 12), ({"cpus-per-task": "3"}, 3), ({"cpus-per-gpu": "3"}, 1)])
def test_srun_is_told_the_cpus_per_task_if_sbatch_was(tmp_path, cluster, options, cpus):
    job = ShellJob(tmp_path / "a", 'echo "$CPUS" > "$1"')
    assert Slurm(options, poll_seconds=0.05).run([job], tmp_path / "logs", print) == {}
    assert int(job.result.read_text()) == cpus


def test_only_training_asks_for_a_gpu_unless_told_otherwise():
    training, ensembling = SimpleNamespace(needs_device=True), SimpleNamespace(needs_device=False)
    assert Slurm().options_for(training)["gres"] == "gpu:1"
    assert "gres" not in Slurm().options_for(ensembling)
    assert "gres" not in Slurm(device="cpu").options_for(training)
    assert "gres" not in Slurm({"gpus": "a100:1"}).options_for(training)


@pytest.mark.parametrize("options", [{"time": "24:00:00"}, {"p": "gpu"}, {"partition": ""}, {"comment": "a\nb"}])
def test_a_wrong_sbatch_option_is_refused(options):
    with pytest.raises(AlkunetError, match="as in"):
        Slurm(options)
