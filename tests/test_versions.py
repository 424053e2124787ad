"""Each reader takes the format versions up to its own, and says what is wrong with any other."""

import json

import pytest
import torch

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.datasets import training_log as record
from nnunetv2_alkunet.evaluation import metrics, score_table
from nnunetv2_alkunet.training import checkpoints


def read_record(folder, version):
    entries = dict.fromkeys(["parameters", "training_seconds", "epochs", "steps_per_epoch", "batch_size"], 1)
    (folder / "training_record.json").write_text(json.dumps({"format_version": version, "device": "CPU", **entries}))
    return record.TrainingRecord.read(folder).epochs


def read_checkpoint(folder, version):
    torch.save({"alkunet": {"format_version": version, "seed": 1}, "trainer_name": "any"}, folder / "checkpoint.pth")
    return checkpoints.read_checkpoint(folder / "checkpoint.pth")["alkunet"]["seed"]


def read_scores(folder, version):
    scores = {metric.key: 1 for metric in (*metrics.OVERLAP, *metrics.TWO_CLASS)}
    write_table([{"case": "a", "label": 1, **scores, "format_version": version}], folder / "scores.csv")
    return score_table.read_scores(folder / "scores.csv")[0]["Dice"]


@pytest.fixture(params=[read_record, read_checkpoint, read_scores])
def read(request, monkeypatch):
    """As in a release whose formats have reached version 3."""
    for module in (record, checkpoints, score_table):
        monkeypatch.setattr(module, "FORMAT_VERSION", 3)
    return request.param


@pytest.mark.parametrize("version", [1, 2, 3])
def test_earlier_versions_open(read, tmp_path, version):
    assert read(tmp_path, version) == 1


def test_a_later_version_asks_for_an_upgrade(read, tmp_path):
    with pytest.raises(AlkunetError, match=rf"{tmp_path.name}.*version '4'.*Upgrade the package"):
        read(tmp_path, 4)


def test_a_later_score_table_asks_for_an_upgrade_whatever_its_columns(tmp_path):
    write_table([{"name": "a", "format_version": score_table.FORMAT_VERSION + 1}], tmp_path / "scores.csv")
    with pytest.raises(AlkunetError, match="Upgrade the package"):
        score_table.read_scores(tmp_path / "scores.csv")


@pytest.mark.parametrize("version", [0, -1, 1.5, "one", None, True, float("nan"), float("inf")])
def test_what_is_no_version_is_refused(read, tmp_path, version):
    with pytest.raises(AlkunetError, match=rf"{tmp_path.name}.*format.version"):
        read(tmp_path, version)
