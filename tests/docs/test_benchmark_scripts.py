"""Each script of `benchmarks/` runs to its end at its smallest size. No time is judged here."""

import os
import re
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
from PIL import Image

from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet.core.tables import write_table
from tests.docs.scripts import ROOT, run_script
from tests.nnunet import Workspace


@pytest.fixture
def forked(tmp_path, monkeypatch):
    """The scripts' commands are the real ones, forked from a process that has imported nnU-Net already."""
    workspace, run = Workspace(tmp_path), subprocess.run
    for name, value in workspace.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    timing = import_module("timing")

    def timed(command, log, variables, limit=None):
        workspace.run(*command, **{key: value for key, value in os.environ.items() if "nnUNet_" in key} | variables)
        return timing.Timing(1.0)

    def run_command(command, **options):
        is_ours = Path(command[0]).name.startswith(("nnUNet", "alkunet"))
        return workspace.run(Path(command[0]).name, *command[1:]) if is_ours else run(command, **options)

    monkeypatch.setattr(timing, "timed", timed)
    monkeypatch.setattr(subprocess, "run", run_command)
    return workspace


def tables_in(text):
    return [line for line in text.splitlines() if line.startswith("|")]


@pytest.mark.parametrize(
    ("script", "page", "count"),
    [
        ("results", "results", 10),
        ("segmenting_cubes", "model-card", 10),
        ("segmenting_scans", "model-card", 9),
        ("lungs", "data", 10),
        ("detection", "model-card", 10),
        ("nodule_types", "measuring", 3),
        ("following", "measuring", 6),
    ],
)
def test_the_manuals_scores_are_those_that_the_kept_files_give(script, page, count, capsys):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    command = re.search(rf"python (benchmarks/{script}\.py[^`]*)`", text)[1]
    run_script(*command.replace("\\", "").split())
    rows = [row for row in tables_in(capsys.readouterr().out) if re.search(r"\d\.\d", row)]
    assert len(rows) >= count
    assert [row for row in rows if row.split("|", 2)[2].replace("|  |", "| |") not in text] == []


@pytest.mark.parametrize(("folder", "models"), [(".", "width8_unmasked width8_masked"), ("fine_tuning/cubes", "")])
def test_the_short_runs_scores_are_those_that_the_kept_files_give(folder, models, capsys):
    run_script("benchmarks/results.py", "--results", ROOT / "benchmarks/results" / folder, *models.split())
    dice = [row.split("|")[4] for row in tables_in(capsys.readouterr().out)[2:4]]
    assert [f"|{each}|" in (ROOT / "docs/results.md").read_text("utf-8") for each in dice] == [True, True]


def test_lungs_are_scored_against_a_phantoms_mask(tmp_path, capsys):
    write_phantom_luna16(luna := tmp_path / "luna", scans=1)
    sources = ["--luna16", luna / "subset0", "--xml", luna / "xml", "--luna16-masks", luna / "seg-lungs-LUNA16"]
    run_script("benchmarks/lungs.py", *sources, "--results", tmp_path)
    assert float(tables_in(capsys.readouterr().out)[2].split("|")[3]) > 90


def test_the_picture_is_drawn(tmp_path):
    run_script("benchmarks/segmenting_picture.py", tmp_path / "picture.png")
    assert Image.open(tmp_path / "picture.png").size == Image.open(ROOT / "docs/segment.png").size


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ("segmenting_scans.py --clicks 1 --scores scores.csv", "| LIDC-IDRI nodule | 3 | 0 |"),
        ("viewer.py --only small", "| LIDC-IDRI-0003, 140 slices |"),
        ("segmenting_speed.py --only command --repeats 1", "The command on the DICOM folder"),
        ("detection_speed.py --only command --repeats 1 --window 32", "times the command"),
        ("conversion.py --only speed --repeats 1", "DICOM"),
    ],
)
def test_a_script_on_the_real_scan(real_data, capsys, monkeypatch, tmp_path, words, printed):
    monkeypatch.chdir(tmp_path)
    script, *options = words.split()
    run_script(f"benchmarks/{script}", real_data, *options)
    assert printed in capsys.readouterr().out


def test_scoring_is_timed_beside_nnunets(forked, capsys):
    run_script("benchmarks/evaluation.py", "--crops", 3, "--scans", 1, "--repeats", 1)
    assert len(tables_in(capsys.readouterr().out)) == 2 + 5


def test_each_command_is_timed_at_scale(forked, capsys):
    run_script("benchmarks/scaling.py", "no data", "--model", "none", "--crops", 15, "--scans")
    assert len(tables_in(capsys.readouterr().out)) == 2 + 8


def test_prediction_is_timed_beside_nnunets(forked, capsys):
    forked.write_dataset(1, [(16, 16, 16)] * 5)
    forked.plan(1)
    forked.add_tiny(1)
    forked.train(1)
    run_script(
        "benchmarks/speed.py", "--dataset", 1, "--rows", "cpu-predict", "--cpu-model", forked.model(1), "--crops", 1
    )
    assert "`nnUNetv2_predict`" in tables_in(capsys.readouterr().out)[-1]


def test_a_cpu_step_is_timed_beside_plain_layers(capsys, monkeypatch):
    monkeypatch.setenv("GOMP_SPINCOUNT", "500")  # or the script sets it for later tests too
    run_script("benchmarks/cpu_step.py", "--widths", 2, "--sizes", "12x16x20", "--batch", 2, "--steps", 1)
    assert "| Width 2, batch 2, 12×16×20 | plain layers |" in tables_in(capsys.readouterr().out)[-1]


def test_a_command_is_timed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    assert not import_module("timing").timed(["alkunet", "--version"], tmp_path / "log", {}).lower_bound
    assert "nnunetv2_alkunet" in (tmp_path / "log").read_text()


def test_fine_tuning_is_set_beside_training_from_nothing(forked, capsys):
    raw = forked.write_dataset(1, [(16, 16, 16)] * 4)
    write_table([{"case": f"case{k}", "patient": f"P{k}", "fold": 0} for k in range(4)], raw / "cases.csv")
    run_script("benchmarks/fine_tuning.py", raw, "built-in", "--nodules", 2, "--steps", 1)
    assert "| fine_tuned | from_nothing | DSC |" in capsys.readouterr().out
