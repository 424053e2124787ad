"""What a benchmark runs, skips and resumes, with a stand-in for nnU-Net's commands."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.experiment import Local, Slurm, benchmark, process, running
from tests.evaluation.masks import ball, write_json, write_masks

NAME = "Dataset007_Balls"
CASES = [f"case{number}" for number in range(10)]
STOCK, OURS = "nnUNetTrainer__nnUNetPlans__3d_fullres", "nnUNetTrainerALKUNet__ALKUNetPlans__3d_fullres"


class Bench:
    def __init__(self, root):
        self.raw, self.preprocessed, self.results = (root / part / NAME for part in ("raw", "preprocessed", "results"))
        self.calls_file = root / "results/calls.jsonl"
        self.said = []

    def run(self, models=("stock", "alkunet"), **options):
        """Returns the outcome, and each command that ran as its trainer or name, its fold and its flags."""
        self.calls_file.write_text("")
        options = {"folds": [0, 1], "runner": Local(device="cpu"), "say": self.said.append} | options
        outcome = benchmark(7, models, **options)
        self.calls = [json.loads(line) for line in self.calls_file.read_text().splitlines()]
        commands = [call["command"] for call in self.calls]
        return outcome, [(c[5], int(c[3]), *c[10:]) if c[0] == "nnUNetv2_train" else c[0] for c in commands]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    for part in ("raw", "preprocessed", "results"):
        (tmp_path / part).mkdir()
        monkeypatch.setenv(f"nnUNet_{part}", str(tmp_path / part))
    write_table(
        [{"case": case, "patient": f"p{index // 2}"} for index, case in enumerate(CASES)], bench.raw / "cases.csv"
    )
    write_masks(bench.preprocessed / "gt_segmentations", dict.fromkeys(CASES, ball(4)))
    description = {"labels": {"background": 0, "nodule": 1}, "numTraining": len(CASES), "file_ending": ".nii.gz"}
    write_json(bench.preprocessed / "dataset.json", description)
    for plans in ("nnUNetPlans", "ALKUNetPlans"):
        configurations = {"3d_fullres": {"data_identifier": "data", "architecture": {}}}
        write_json(bench.preprocessed / f"{plans}.json", {"configurations": configurations})
    for case in CASES:
        write_json(bench.preprocessed / f"data/{case}.pkl", None)

    run, stand_in = process._run, [sys.executable, "-S", str(Path(__file__).with_name("stand_in.py"))]
    monkeypatch.setattr(process, "_run", lambda c, *rest: run([*stand_in, Path(c[0]).name, *c[1:]], *rest))
    monkeypatch.setattr(
        running, "compare", lambda _, models, __, cautions, **___: {"of": [*models], "cautions": cautions}
    )
    return bench


def test_jobs_are_shown_first_and_finished_ones_are_skipped(bench):
    outcome, calls = bench.run(dry_run=True)
    assert (outcome.comparison, calls) == (None, [])
    assert not bench.results.exists()
    shown = list(bench.said)
    assert shown[:2] == ["finished   nnUNetPlans", "train      stock, fold 0"]
    assert shown[2].strip() == f"nnUNetv2_train {NAME} 3d_fullres 0 -tr nnUNetTrainer -p nnUNetPlans -device cpu --npz"

    bench.said.clear()
    outcome, calls = bench.run()
    assert bench.said[: len(shown)] == shown
    trainings = [(trainer, fold, "--npz") for fold in (0, 1) for trainer in ("nnUNetTrainer", "nnUNetTrainerALKUNet")]
    assert calls == [*trainings, "nnUNetv2_ensemble", "nnUNetv2_ensemble"]
    assert (outcome.comparison["of"], outcome.failures) == (["stock", "alkunet", "stock+alkunet"], {})
    assert bench.run() == (outcome, [])


def test_a_failed_job_loses_no_other_and_is_resumed(bench, monkeypatch):
    monkeypatch.setenv("FAIL", f"{OURS}/fold_0")
    outcome, calls = bench.run()
    assert (len(calls), calls[-1]) == (5, "nnUNetv2_ensemble")
    assert list(outcome.failures) == ["alkunet, fold 0"]
    assert "status 1: RuntimeError: out of memory (log: " in outcome.failures["alkunet, fold 0"]
    assert outcome.comparison["of"] == ["stock"]
    assert outcome.comparison["cautions"][0].startswith("alkunet is left out")

    monkeypatch.delenv("FAIL")
    outcome, calls = bench.run()
    assert calls == [("nnUNetTrainerALKUNet", 0, "--npz", "--c"), "nnUNetv2_ensemble"]
    assert len(outcome.comparison["of"]) == 3


def test_a_checkpoint_cut_short_is_set_aside(bench):
    bench.run(["stock"], folds=[0])
    fold = bench.results / STOCK / "fold_0"
    (fold / "checkpoint_final.pth").rename(fold / "checkpoint_best.pth")
    (fold / "checkpoint_latest.pth").write_bytes(b"PK\x03\x04 and no more")
    assert bench.run(["stock"], folds=[0])[1] == [("nnUNetTrainer", 0, "--c")]
    assert [file.read_bytes()[-7:] for file in fold.glob("superseded_checkpoint_latest*")] == [b"no more"]


def test_missing_probabilities_and_other_weights_are_validated_and_ensembled_again(bench):
    assert bench.run(["stock"], folds=[0])[1] == [("nnUNetTrainer", 0)]
    assert bench.run(folds=[0])[1][0] == ("nnUNetTrainer", 0, "--npz", "--val")
    final = bench.results / STOCK / "fold_0/checkpoint_final.pth"
    final.touch()  # as by a copy to another machine
    assert bench.run(folds=[0])[1] == []
    with zipfile.ZipFile(final, "w") as checkpoint:
        checkpoint.writestr("weights", "of an older run")
    os.utime(final, (0, 0))
    assert bench.run(folds=[0])[1] == [("nnUNetTrainer", 0, "--npz", "--val"), "nnUNetv2_ensemble"]
    assert not list(bench.results.rglob("superseded_*"))


def test_files_of_others_in_a_validation_or_an_ensemble_are_moved_aside(bench):
    bench.run(folds=[0])
    for folder in (bench.results / STOCK / "fold_0/validation", *bench.results.glob("benchmark/ensembles/*/fold_0")):
        (folder / "notes.txt").write_text("mine")
    (bench.results / STOCK / "fold_0/checkpoint_final.pth").unlink()
    shutil.rmtree(bench.results / "benchmark/scores")
    bench.run(folds=[0])
    assert [file.parent.name[:10] for file in bench.results.rglob("notes.txt")] == ["superseded"] * 2


def test_an_ensemble_needs_no_symlinks(bench, monkeypatch):
    def denied(*_, **__):
        raise OSError(1314, "A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", denied)
    outcome, calls = bench.run(folds=[0])
    assert (outcome.failures, calls[-1]) == ({}, "nnUNetv2_ensemble")


def test_names_that_can_be_read_in_two_ways_stop_it_before_any_training(bench):
    (bench.raw / "cases.csv").unlink()
    for number, case in enumerate(CASES):
        (bench.preprocessed / f"data/{case}.pkl").rename(
            bench.preprocessed / f"data/scan{number % 2}_p{number // 2}.pkl"
        )
    with pytest.raises(AlkunetError, match=r"\*_\{patient\} +5 patients"):
        bench.run(folds=[0])
    assert (bench.calls_file.read_text(), list(bench.preprocessed.glob("splits*.json"))) == ("", [])


def test_the_split_is_by_patient_even_for_stock_alone(bench):
    bench.run(["stock"], folds=[0])
    splits = json.loads((bench.preprocessed / "splits_final.json").read_text())
    assert sorted(split["val"] for split in splits) == [CASES[index : index + 2] for index in range(0, 10, 2)]

    write_json(bench.preprocessed / "splits_final.json", splits[::-1])
    with pytest.raises(AlkunetError, match="fold_0 was trained on another split"):
        bench.run(["stock"], folds=[0])
    write_json(bench.preprocessed / "splits_final.json", [{"train": CASES[1:], "val": CASES[:1]}])
    with pytest.raises(AlkunetError, match="patients in both training and validation"):
        bench.run(["stock:5"], folds=[0])
    assert bench.calls_file.read_text() == ""


def test_jobs_spread_over_the_chosen_visible_gpus(bench, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    bench.run(["stock"], folds=None, runner=Local([0, 2]))
    assert len(bench.calls) == 5
    assert {call["gpu"] for call in bench.calls} == {"4", "7"}
    with pytest.raises(AlkunetError, match="no GPU 3"):
        bench.run(["alkunet"], runner=Local([3]))


def test_cut_preprocessing_is_repeated_but_plans_are_kept(bench):
    (bench.preprocessed / "data/case3.pkl").unlink()
    (bench.preprocessed / "ALKUNetPlans.json").unlink()
    bench.run(["stock", "mlp", "unet3d"], dry_run=True)
    assert [line.split()[0] for line in bench.said[:5]] == [
        *("preprocess", "nnUNetv2_preprocess", "plan", "nnUNetv2_plan_and_preprocess", "train")
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": [5]}, "has the folds 0 to 4"),
        ({"against": "fast"}, "no model 'fast' to compare against"),
        ({"models": ["own=T__Other__2d"]}, "Other.json does not exist"),
        ({"models": ["mlp"]}, "no configuration 3d_fullres_mlp"),
        ({"runner": Local([0], "cpu")}, "--gpus has no meaning"),
    ],
)
def test_mistakes_are_refused_before_any_job(bench, options, message):
    with pytest.raises(AlkunetError, match=message):
        bench.run(**options)
    assert bench.calls_file.read_text() == ""


def test_an_unknown_dataset_or_unset_folder_is_named(bench, monkeypatch):
    with pytest.raises(AlkunetError, match=f"no dataset '8'.*found: {NAME}"):
        benchmark(8)
    monkeypatch.delenv("nnUNet_results")
    with pytest.raises(AlkunetError, match="nnUNet_results is not set"):
        benchmark(NAME)


def test_kept_scores_count_as_done_when_the_models_are_gone(bench, tmp_path):
    output = tmp_path / "kept"
    bench.run(folds=[0], output_dir=output)
    shutil.rmtree(bench.results)
    shutil.rmtree(output / "ensembles")
    outcome, calls = bench.run(folds=[0, 1], output_dir=output)
    assert calls == [("nnUNetTrainer", 1, "--npz"), ("nnUNetTrainerALKUNet", 1, "--npz"), "nnUNetv2_ensemble"]
    assert "| stock+alkunet | 0, 1 | 4 | 100.00 ± 0.00 |" in outcome.results.with_suffix(".md").read_text()
    assert bench.run(["alkunet:5"], folds=[0], output_dir=output)[1] == [("nnUNetTrainerALKUNet_5epochs", 0)]

    split_file = bench.preprocessed / "splits_final.json"
    write_json(split_file, json.loads(split_file.read_text())[::-1])
    with pytest.raises(AlkunetError, match=r"fold_0\.csv was trained on another split"):
        bench.run(folds=[0], output_dir=output)


def test_the_papers_tables_stand_beside_ours(bench):
    rows = [{"case": case, "patient": case, "texture": "5|4"} for case in CASES]
    write_table(rows, bench.raw / "cases.csv")
    outcome, _ = bench.run(["stock", "alkunet:2"], paper=True)
    text = outcome.results.with_suffix(".md").read_text()
    assert "| ALKU-Net, epochs: 2 | 0, 1 | – | 33.1 | – | 266.9 | 100.00 ± 0.00 | 91.57 ± 0.89 |" in text
    assert "| UNETR | – | – | 92.8 | – | 82.6 | – | 89.62 ± 0.77 |" in text
    assert "| stock+alkunet:2 | 0, 1 |" in text
    assert "| Texture | Ours | – | – | – | – | 100.00 (4) | – |" in text
    assert "| Channel attention only | – | – | 33.1 | – | 266.9 | – | 91.49 |" in text
    assert all(words in outcome.results.read_text() for words in ("--lung-masks auto", "ALKUNet_2epochs", "Table 3"))


def test_the_paper_runs_its_fifteen_networks_with_stock_and_the_ensemble(bench):
    (bench.preprocessed / "ALKUNetPlans.json").unlink()
    bench.run(None, paper=True, folds=[0], dry_run=True)
    assert sum(line.startswith("train") for line in bench.said) == 7 + 8 + 1
    assert "ensemble   stock:100+alkunet, fold 0" in bench.said


def test_resenc_presets_are_planned_by_their_own_planners(bench):
    bench.run(["resenc_m:5"], folds=[0], dry_run=True)
    assert bench.said[1].endswith("-pl nnUNetPlannerResEncM")
    assert "-tr nnUNetTrainer_5epochs -p nnUNetResEncUNetMPlans" in bench.said[3]


def test_with_no_time_left_nothing_fails_and_the_next_call_goes_on(bench):
    outcome, calls = bench.run(minutes=0.01)
    assert (calls, outcome.failures, len(outcome.paused)) == ([], {}, 4)
    outcome, calls = bench.run(minutes=10)
    assert (len(calls), outcome.paused) == (6, [])
    with pytest.raises(AlkunetError, match="--sbatch time="):
        bench.run(minutes=10, runner=Slurm())
