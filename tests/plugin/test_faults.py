"""Killed, diverged and misdirected runs."""

import json
import os
import shutil
import subprocess

import blosc2
import pytest
import torch
from filelock import FileLock
from nnunetv2.utilities.crossval_split import generate_crossval_split

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.core.paths import program
from nnunetv2_alkunet.plugin.splits import ensure_split
from tests.nnunet import TINY_NETWORK, TRAINER, Workspace

FAULTY = "TrainerWithFaults"


def checkpoint(workspace, name="final", trainer=FAULTY):
    return torch.load(workspace.model(1, trainer=trainer) / f"fold_0/checkpoint_{name}.pth", weights_only=False)


def same_weights(first, second):
    return all(torch.equal(value, second["network_weights"][key]) for key, value in first["network_weights"].items())


@pytest.fixture(scope="module")
def undisturbed(planned, tmp_path_factory):
    workspace = Workspace(shutil.copytree(planned.root, tmp_path_factory.mktemp("undisturbed") / "work"))
    workspace.train(1, trainer=FAULTY)
    return workspace


@pytest.mark.parametrize(("fault", "step"), [("kill", 3), ("kill while saving", 2)])
def test_killed_run_goes_on_to_the_very_same_weights(workspace, undisturbed, fault, step):
    workspace.train(1, trainer=FAULTY, FAULT=f"{fault}@{step}", fails=True)
    output = workspace.train(1, "tiny", 0, "--c", trainer=FAULTY, ALKUNET_SEED="99")
    assert f"seed 1, starting at step {step}" in output
    resumed, whole = checkpoint(workspace), checkpoint(undisturbed)
    assert same_weights(resumed, whole)
    assert resumed["logging"]["lrs"] == whole["logging"]["lrs"]
    assert not list(workspace.results.rglob("*.partial"))


def test_stale_final_checkpoint_never_passes_for_the_new_run(undisturbed, tmp_path):
    workspace = Workspace(shutil.copytree(undisturbed.root, tmp_path / "work"))
    workspace.train(1, trainer=FAULTY, FAULT="kill@1", ALKUNET_SEED="2", fails=True)
    model = workspace.model(1, trainer=FAULTY)
    assert not (model / "fold_0/validation").exists()
    assert "starting at step 1" in workspace.train(1, "tiny", 0, "--c", trainer=FAULTY)
    assert not same_weights(checkpoint(workspace), checkpoint(undisturbed))
    (kept,) = model.glob("superseded_fold_0_*/checkpoint_final.pth")
    assert same_weights(torch.load(kept, weights_only=False), checkpoint(undisturbed))


def test_loss_that_stays_non_finite_stops_the_run_and_keeps_the_good_checkpoint(workspace):
    workspace.add_tiny(1, steps_per_epoch=20)
    output = workspace.train(1, trainer=FAULTY, FAULT="nan@2", fails=True)
    assert "have not been finite for 25 steps" in output
    assert not (workspace.model(1, trainer=FAULTY) / "fold_0/checkpoint_final.pth").exists()
    latest = checkpoint(workspace, "latest")
    assert (latest["current_epoch"], latest["alkunet"]["steps_into_epoch"]) == (0, 2)
    assert all(value.isfinite().all() for value in latest["network_weights"].values())


def test_changed_plans_cannot_break_stored_folds(undisturbed, tmp_path):
    workspace = Workspace(shutil.copytree(undisturbed.root, tmp_path / "work"))
    plans = workspace.model(1, trainer=FAULTY) / "plans.json"
    before = plans.read_text()
    workspace.add_tiny(1, architecture={**TINY_NETWORK, "arch_kwargs": {"width": 3}})
    for arguments in ((1,), (0, "--c")):
        assert "trained with other architecture" in workspace.train(1, "tiny", *arguments, trainer=FAULTY, fails=True)
    assert plans.read_text() == before


def test_a_fold_that_starts_on_a_full_disk_leaves_the_finished_folds_their_plans(undisturbed, tmp_path):
    workspace = Workspace(shutil.copytree(undisturbed.root, tmp_path / "work"))
    model = workspace.model(1, trainer=FAULTY)
    before = (model / "plans.json").read_text()
    assert "No space left" in workspace.train(1, "tiny", 1, trainer=FAULTY, FAULT="full disk", fails=True)
    assert (model / "plans.json").read_text() == before
    assert json.loads((model / "fold_0/debug.json").read_text())["output_folder_base"].endswith(model.name)


def test_a_cut_validation_leaves_no_folder_for_nnunet_to_score(workspace):
    workspace.train(1, trainer=FAULTY, FAULT="kill while validating", fails=True)
    fold = workspace.model(1, trainer=FAULTY) / "fold_0"
    assert not (fold / "validation").exists()
    workspace.train(1, "tiny", 0, "--val", trainer=FAULTY)
    assert len(list(fold.glob("validation/*.nii.gz"))) == 2
    assert not list(fold.glob(".*"))


def test_weights_are_never_scored_on_cases_that_they_were_trained_on(undisturbed, tmp_path):
    workspace = Workspace(shutil.copytree(undisturbed.root, tmp_path / "work"))
    file = workspace.preprocessed / "Dataset001_Balls/splits_final.json"
    file.write_text(json.dumps(json.loads(file.read_text())[::-1]))
    for option in ("--c", "--val"):
        assert "the split has changed" in workspace.train(1, "tiny", 0, option, trainer=FAULTY, fails=True)
    assert (workspace.model(1, trainer=FAULTY) / "fold_0/validation/summary.json").exists()


def test_case_with_nan_is_named(workspace):
    stored = blosc2.open(str(workspace.preprocessed / "Dataset001_Balls/nnUNetPlans_3d_fullres/case3.b2nd"), mode="a")
    stored[0, 1, 2, 3] = float("nan")
    assert "the case case3 holds NaN" in workspace.train(1, fails=True)


def test_second_run_of_one_fold_is_refused(workspace):
    workspace.model(1).mkdir(parents=True)
    with FileLock(workspace.model(1) / ".fold_0.lock"):
        assert "another run is training" in workspace.train(1, fails=True)


@pytest.mark.parametrize(
    ("name", "entries", "message"),
    [
        ("2d", {}, "is a 2-D configuration: train 3d_fullres"),
        ("cascade", {"previous_stage": "3d_fullres"}, "cascade, which is not supported"),
        ("absent", {"data_identifier": "nothing"}, "run nnUNetv2_preprocess -d 1 -plans_name nnUNetPlans -c absent"),
        ("tiny", {"steps_per_epoch": 0}, "steps_per_epoch must be a whole number of 1 or more"),
        ("tiny", {"recipe": {"lr": 0.1}}, "no setting 'lr'"),
        ("tiny", {"architecture": {**TINY_NETWORK, "arch_kwargs": {"widht": 8}}}, "the keyword 'widht'"),
    ],
)
def test_unsupported_configuration_is_refused_with_the_fix(workspace, name, entries, message):
    workspace.configure(1, name, **entries)
    assert message in workspace.train(1, name, fails=True)


def test_missing_gpu_is_named(workspace):
    output = workspace.run("nnUNetv2_train", 1, "tiny", 0, "-tr", TRAINER, CUDA_VISIBLE_DEVICES="", fails=True)
    assert "use -device cpu" in output


def test_a_users_mistake_is_one_line_under_nnunets_command(workspace):
    command = [program("nnUNetv2_train"), "1", "absent", "0", "-tr", TRAINER, "-device", "cpu"]
    result = subprocess.run(command, env={**os.environ, **workspace.variables}, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: nnUNetPlans has no configuration absent")
    assert "Traceback" not in result.stderr


def test_without_a_table_the_names_keep_a_patients_nodules_together(tmp_path):
    cases = [f"LIDC_{patient:04}_{nodule:02}" for patient in range(7) for nodule in range(3)]
    ensure_split(tmp_path / "a.json", None, cases, 0)
    for fold in json.loads((tmp_path / "a.json").read_text()):
        assert not {case[:9] for case in fold["train"]} & {case[:9] for case in fold["val"]}
    with pytest.raises(AlkunetError, match="at least 5 patients, and there are 4"):
        ensure_split(tmp_path / "b.json", None, cases[:12], 0)
    unrelated = [f"lung_{number:03}" for number in range(12)]
    ensure_split(tmp_path / "c.json", None, unrelated, 0)
    assert json.loads((tmp_path / "c.json").read_text()) == generate_crossval_split(unrelated)


def test_a_patient_in_another_letter_case_is_still_a_leak(tmp_path):
    (tmp_path / "cases.csv").write_text("case,patient\na,P1\nb,p1\n")
    (tmp_path / "split.json").write_text('[{"train": ["a"], "val": ["b"]}]')
    with pytest.raises(AlkunetError, match="patients in both training and validation"):
        ensure_split(tmp_path / "split.json", tmp_path, ["a", "b"], 0)


def test_trainer_writes_a_split_by_patient(undisturbed):
    folds = json.loads((undisturbed.preprocessed / "Dataset001_Balls/splits_final.json").read_text())
    assert sorted(sorted(fold["val"]) for fold in folds) == [[f"case{k}", f"case{k + 1}"] for k in range(0, 10, 2)]


@pytest.mark.parametrize(
    ("content", "fold", "message"),
    [
        ('[{"train": ["case0", "case2"], "val": ["case1"]}]', 0, "patients in both training and validation (patient0)"),
        ('[{"train": ["case0"], "val": ["case2"]}]', 1, "has no fold 1"),
        ('[{"train": ["case0"], "val": ["case77"]}]', 0, "not preprocessed (case77)"),
        ('[{"train": ["case0"], "va', 0, "is not valid JSON"),
    ],
)
def test_bad_split_is_refused_and_left_alone(workspace, content, fold, message):
    file = workspace.preprocessed / "Dataset001_Balls/splits_final.json"
    file.write_text(content)
    assert message in workspace.train(1, "tiny", fold, fails=True)
    assert file.read_text() == content
