"""nnU-Net's own commands on each kind of output."""

import json

import pytest

from dataset_conversion import ConversionSettings, convert_lidc, convert_pairs
from tests.conversion.helpers import convert, download
from tests.nnunet import STOCK_TRAINER, TRAINER, Workspace


def assert_verified(output):
    assert "verify_dataset_integrity Done" in output
    assert "mismatch" not in output


def validated_cases(workspace, fold):
    """Train stock nnU-Net and ALKU-Net, and return the cases that each then predicted."""
    plans = json.loads((workspace.preprocessed / workspace.dataset_name(1) / "nnUNetPlans.json").read_text())
    narrow = plans["configurations"]["3d_fullres"]["architecture"]
    narrow["arch_kwargs"]["features_per_stage"] = [2] * narrow["arch_kwargs"]["n_stages"]
    workspace.configure(1, "3d_fullres", architecture=narrow)
    workspace.add_tiny(1)
    cases = []
    for trainer, configuration in ((STOCK_TRAINER, "3d_fullres"), (TRAINER, "tiny")):
        workspace.train(1, configuration, fold, trainer=trainer)
        validation = workspace.model(1, configuration, trainer) / f"fold_{fold}/validation"
        assert (validation / "summary.json").is_file()
        cases.append(sorted(file.name.removesuffix(".nii.gz") for file in validation.glob("*.nii.gz")))
    return cases


def test_both_networks_train_on_crops_with_the_converters_folds(phantoms, tmp_path):
    conversion, workspace = convert(phantoms, size=16), Workspace(tmp_path)
    assert_verified(workspace.plan(1))
    folds = json.loads((conversion.folder / "splits_final.json").read_text())
    assert validated_cases(workspace, 4) == [folds[4]["val"]] * 2


def test_both_networks_train_on_whole_scans_with_the_ignore_label(luna, tmp_path):
    conversion, workspace = convert(luna, whole_scans=True), Workspace(tmp_path)
    assert_verified(workspace.plan(1))
    assert validated_cases(workspace, "all") == [list(conversion.cases)] * 2


@pytest.mark.parametrize("settings", [ConversionSettings(size=16), ConversionSettings(whole_scans=True)])
@pytest.mark.parametrize("source", ["lidc", "pairs"])
def test_the_other_sources_pass_the_integrity_check(luna, tmp_path, source, settings):
    if source == "lidc":
        convert_lidc(download(luna, tmp_path / "lidc", [1, 2]), 1, settings)
    else:
        own = convert(luna, 2, whole_scans=True, lung_masks=luna / "seg-lungs-LUNA16").folder
        convert_pairs(own / "imagesTr", own / "labelsTr", 1, settings, labels=[1])
    options = ["-d", 1, "-np", 1, "--verify_dataset_integrity"]
    assert_verified(Workspace(tmp_path).run("nnUNetv2_extract_fingerprint", *options))
