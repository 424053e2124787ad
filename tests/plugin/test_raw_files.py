"""Raw files that nnU-Net would read as zeros, without a word."""

import gzip
import json
import shutil

import nibabel
import numpy as np
import pytest

IMAGE, LABEL = "imagesTr/case3_0000.nii.gz", "labelsTr/case3.nii.gz"


def cut(file):
    file.write_bytes(gzip.compress(gzip.decompress(file.read_bytes())[:-2000]))


def put_nan(file):
    image = nibabel.load(file)
    voxels = np.asarray(image.dataobj).copy()
    voxels[8, 8, 8] = np.nan
    nibabel.save(nibabel.Nifti1Image(voxels, image.affine, image.header), file)


def plan(workspace, **options):
    return workspace.run("nnUNetv2_plan_experiment", "-d", 1, "-pl", "ALKUNetPlanner", **options)


@pytest.mark.parametrize(
    ("name", "damage", "cause"), [(IMAGE, cut, "cut short"), (LABEL, cut, "cut short"), (IMAGE, put_nan, "NaN")]
)
def test_the_planner_refuses_them(workspace, name, damage, cause):
    damage(workspace.raw / "Dataset001_Balls" / name)
    line = plan(workspace, fails=True).splitlines()[-1]
    assert name in line
    assert cause in line
    assert not list(workspace.preprocessed.rglob("ALKUNetPlans.json"))


def test_files_that_the_description_lists_are_checked_too(workspace):
    raw = workspace.raw / "Dataset001_Balls"
    cut((raw / IMAGE).rename(raw / "elsewhere.nii.gz"))
    cases = {"case3": {"images": ["elsewhere.nii.gz"], "label": LABEL}}
    description = json.loads((raw / "dataset.json").read_text())
    (raw / "dataset.json").write_text(json.dumps({**description, "dataset": cases}))
    assert "elsewhere.nii.gz cannot be read" in plan(workspace, fails=True)


def test_the_trainer_refuses_cases_made_from_them_until_they_are_made_again(workspace):
    file = workspace.raw / "Dataset001_Balls" / IMAGE
    whole = file.read_bytes()
    cut(file)
    preprocess = ("nnUNetv2_preprocess", "-d", 1, "-c", "3d_fullres", "-np", 1)
    workspace.run(*preprocess)
    assert f"{IMAGE} cannot be read: it is cut short" in workspace.train(1, fails=True)
    file.write_bytes(whole)
    assert "again with --clean" in workspace.train(1, fails=True)
    workspace.run(*preprocess)
    assert "Mean Validation Dice" in workspace.train(1)


def test_training_needs_no_raw_files(workspace):
    shutil.rmtree(workspace.raw / "Dataset001_Balls/imagesTr")
    assert "Mean Validation Dice" in workspace.train(1)
