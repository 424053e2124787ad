"""What a release stored opens, goes on and gives the same figures. `make.py` made each archive with its release."""

import csv
import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from typer.testing import CliRunner

from nnunetv2_alkunet import predict
from nnunetv2_alkunet.cli.main import app
from tests.nnunet import Workspace

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
MADE_IN = "/tmp/stored"
TRAINER = "nnUNetTrainerALKUNet_3epochs"
DATASET, PREPROCESSED = Path("raw/Dataset001_Phantoms"), Path("preprocessed/Dataset001_Phantoms")
MODEL = Path(f"results/Dataset001_Phantoms/{TRAINER}__nnUNetPlans__tiny")


@pytest.fixture(params=ARCHIVES, ids=lambda file: file.name.removesuffix(".tar.xz"))
def archive(request):
    return request.param


@pytest.fixture
def work(archive, tmp_path, monkeypatch):
    """The stored folder as the working directory, with its paths and times as if it had been written here."""
    root = tmp_path.resolve() / "stored"
    with tarfile.open(archive) as opened:
        opened.extractall(root, filter="data")
    for file in root.rglob("*.json"):
        status = file.stat()
        file.write_text(file.read_text("utf-8").replace(MADE_IN, root.as_posix()), "utf-8")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    for mask in root.glob("predictions/*.nii.gz"):
        mask.touch()  # unpacking made the images newer than their masks
    work = Workspace(root)
    for name, value in work.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(root)
    return work


@pytest.fixture
def preprocessed(work):
    work.run("nnUNetv2_preprocess", "-d", 1, "-c", "3d_fullres", "-np", 1)
    return work


def alkunet(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def read_json(file):
    return json.loads(Path(file).read_text("utf-8"))


def read_rows(file):
    with Path(file).open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def read_masks(folder):
    return {file.name: sitk.GetArrayFromImage(sitk.ReadImage(file)) for file in sorted(Path(folder).glob("*.nii.gz"))}


def figures(content, place=()):
    """Each number in JSON or in a table's rows, by its place."""
    if isinstance(content, dict | list):
        parts = content.items() if isinstance(content, dict) else enumerate(content)
        found = [figures(part, (*place, key)) for key, part in parts if key != "format_version"]
        return {key: number for each in found for key, number in each.items()}
    try:
        return {place: float(content)}
    except (TypeError, ValueError):
        return {}


def assert_same_figures(now, stored, rel=1e-5, abs=1e-6):
    """A later release may add figures."""
    now, stored = figures(now), figures(stored)
    assert stored
    assert {place: now.get(place) for place in stored} == pytest.approx(stored, rel=rel, abs=abs, nan_ok=True)


def assert_same_masks(now, stored):
    """Another processor may round a voxel at the threshold the other way."""
    assert list(now) == list(stored)
    now, stored = np.stack(list(now.values())), np.stack(list(stored.values()))
    assert 0 < stored.mean() < 0.5
    assert np.count_nonzero(now != stored) <= 0.002 * np.count_nonzero(stored)


def test_the_dataset_plans_as_it_did_and_trains_on_its_own_folds(work):
    stored = read_json(PREPROCESSED / "nnUNetPlans.json")
    shutil.rmtree(PREPROCESSED)
    work.plan(1)
    planned = read_json(PREPROCESSED / "nnUNetPlans.json")
    assert_same_figures(planned["configurations"]["3d_fullres"], stored["configurations"]["3d_fullres"])
    work.add_tiny(1)
    work.train(1)
    held_out = read_json(DATASET / "splits_final.json")[0]["val"]
    assert list(read_masks(work.model(1) / "fold_0/validation")) == [f"{case}.nii.gz" for case in sorted(held_out)]


def test_an_interrupted_fold_goes_on_from_its_very_step(preprocessed):
    stored = torch.load(MODEL / "fold_1/checkpoint_latest.pth", weights_only=False)
    output = preprocessed.train(1, "tiny", 1, "--c", trainer=TRAINER)
    assert "seed 7, starting at step 117" in output

    final = torch.load(MODEL / "fold_1/checkpoint_final.pth", weights_only=False)
    assert {int(state["step"]) for state in final["optimizer_state"]["state"].values()} == {120}
    assert final["logging"]["train_losses"][:2] == stored["logging"]["train_losses"]
    # The last three steps are at under a hundredth of the learning rate.
    torch.testing.assert_close(final["network_weights"], stored["network_weights"], rtol=0, atol=1e-3)


def test_a_finished_fold_validates_to_the_same_masks(preprocessed):
    folder = MODEL / "fold_0/validation"
    masks, summary = read_masks(folder), read_json(folder / "summary.json")
    shutil.rmtree(folder)
    preprocessed.train(1, "tiny", 0, "--val", trainer=TRAINER)
    assert_same_masks(read_masks(folder), masks)
    dice = read_json(folder / "summary.json")["foreground_mean"]["Dice"]
    assert dice == pytest.approx(summary["foreground_mean"]["Dice"], abs=0.005)


def test_the_model_predicts_the_same_masks(work):
    alkunet("predict", "-i", DATASET / "imagesTr", "-o", "again", "-m", MODEL, "--no-mirror", "--device", "cpu")
    assert_same_masks(read_masks("again"), read_masks("unmirrored"))


def test_a_prediction_goes_on_and_keeps_its_finished_cases(work):
    stored = read_masks("predictions")
    cut, *finished = (name.removesuffix(".nii.gz") for name in stored)
    Path(f"predictions/{cut}.nii.gz").unlink()
    result = predict(DATASET / "imagesTr", "predictions", MODEL, device="cpu")
    assert (result.written, result.kept, result.failed) == ([cut], finished, {})
    assert_same_masks(read_masks("predictions"), stored)


def test_evaluating_again_gives_the_same_scores_in_the_same_place(work):
    summary, rows = read_json("scores/summary.json"), read_rows("scores/summary_cases.csv")
    alkunet("evaluate", DATASET / "labelsTr", "predictions", "-o", "scores/summary.json")
    assert_same_figures(read_json("scores/summary.json"), summary)
    assert_same_figures(read_rows("scores/summary_cases.csv"), rows)


def test_the_score_table_opens(work):
    from nnunetv2_alkunet.evaluation.score_table import read_scores

    dice = [row["Dice"] for row in read_scores(Path("scores/summary_cases.csv"))]
    assert np.mean(dice) == pytest.approx(read_json("scores/summary.json")["foreground_mean"]["Dice"], abs=1e-6)


def test_comparing_again_gives_the_same_figures_in_the_same_place(work):
    findings, rows = read_json("comparison/comparison.json"), read_rows("comparison/scores.csv")
    alkunet("compare", DATASET / "labelsTr", "a=predictions", "b=unmirrored", "-o", "comparison")
    assert_same_figures(read_json("comparison/comparison.json"), findings)
    assert_same_figures(read_rows("comparison/scores.csv"), rows)


def test_a_finished_benchmark_runs_no_job_and_reports_its_training_records(preprocessed):
    findings = read_json("benchmark/comparison.json")
    models = f"a={TRAINER}__nnUNetPlans__tiny,b={TRAINER}__nnUNetPlans__twin,a+b"
    output = alkunet("benchmark", 1, "--models", models, "--folds", 0, "--device", "cpu", "-o", "benchmark")
    assert "started" not in output
    now = read_json("benchmark/comparison.json")
    assert_same_figures(now, findings)
    assert now["models"][0]["training_seconds"] == read_json(MODEL / "fold_0/training_record.json")["training_seconds"]


def measure(model, output):
    options = ["--point", 16, 16, 16, "--coordinates", "voxel", "--least-confidence", 0]
    alkunet("segment", "scan.nii.gz", *options, "--model", model, "-o", output)
    return read_rows(f"{output}/nodules.csv")


@pytest.mark.parametrize(("model", "has_interval"), [("ordinary", False), ("click", True)])
def test_an_exported_model_measures_the_same(work, model, has_interval):
    (stored,) = read_rows(f"measured_{model}/nodules.csv")
    assert (stored["status"], bool(stored["volume_low_mm3"])) == ("nodule", has_interval)
    assert_same_figures(measure(f"{model}.onnx", "again"), [stored], rel=0.01, abs=0.01)


def test_the_model_exports_to_one_that_measures_the_same(work):
    alkunet("export", MODEL, "-o", "again.onnx")
    assert_same_figures(measure("again.onnx", "again"), read_rows("measured_ordinary/nodules.csv"), rel=0.01, abs=0.01)


def test_an_archive_is_small_and_names_no_folder_but_its_own(archive):
    assert archive.stat().st_size < 2_000_000
    with tarfile.open(archive) as opened:
        content = b"\n".join(opened.extractfile(member).read() for member in opened if member.isfile())
    assert set(re.findall(rb"(?<![\w/+])/(?:home|root|work|tmp|opt|usr)/\w+", content)) == {MADE_IN.encode()}
