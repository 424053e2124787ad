"""No guess at patients decides a split or an interval."""

import json

import pytest
from nnunetv2.utilities.crossval_split import generate_crossval_split

from dataset_conversion import ConversionSettings, convert_pairs
from nnunetv2_alkunet import AlkunetError, compare
from nnunetv2_alkunet.imaging import Volume, write_volume
from tests.evaluation.masks import ball, write_masks
from tests.nnunet import Workspace
from tests.segmenting.scenes import GRID, two_balls

NAMES = [f"scan{scan}_patient{patient}" for patient in range(5) for scan in (1, 2)]
READING = r"\*_\{patient\} +5 patients: one has scan1_patient0, scan2_patient0"


def patients_in_folds(split_file):
    return sorted(sorted({case.split("_")[1] for case in fold["val"]}) for fold in json.loads(split_file.read_text()))


def test_convert_stops_and_then_takes_a_pattern(tmp_path):
    scan = two_balls()
    for name in NAMES:
        write_volume(scan, tmp_path / f"scans/{name}.nii")
        write_volume(Volume(scan.voxels_zyx > -400, GRID), tmp_path / f"masks/{name}.nii")
    arguments = (tmp_path / "scans", tmp_path / "masks", 1, ConversionSettings(size=16))
    with pytest.raises(AlkunetError, match=READING):
        convert_pairs(*arguments, raw=tmp_path / "raw")
    assert not (tmp_path / "raw").exists()
    folder = convert_pairs(*arguments, raw=tmp_path / "raw", patients="*_{patient}").folder
    assert patients_in_folds(folder / "splits_final.json") == [[f"patient{k}"] for k in range(5)]


def test_compare_stops_where_it_would_give_an_interval(tmp_path):
    write_masks(masks := tmp_path / "masks", dict.fromkeys(NAMES, ball(4)))
    with pytest.raises(AlkunetError, match=READING):
        compare(masks, {"a": masks, "b": masks}, tmp_path / "out")
    assert compare(masks, {"a": masks}, tmp_path / "out")["patients"] is None
    assert compare(masks, {"a": masks, "b": masks}, tmp_path / "out", patients="*_{patient}")["patients"] == 5


def test_the_trainer_stops_and_then_takes_the_datasets_pattern(tmp_path):
    workspace = Workspace(tmp_path)
    raw = workspace.write_dataset(1, [(16, 16, 16)] * len(NAMES))
    for file in list(raw.glob("*Tr/*")):
        file.rename(file.with_name(NAMES[int(file.name[4])] + file.name[5:]))
    workspace.plan(1)
    workspace.add_tiny(1)
    split_file = workspace.preprocessed / raw.name / "splits_final.json"
    assert "*_{patient}" in workspace.train(1, fails=True)
    assert not split_file.exists()
    stock = generate_crossval_split(sorted(NAMES))
    split_file.write_text(json.dumps([{side: list(map(str, names)) for side, names in fold.items()} for fold in stock]))
    assert "*_{patient}" in workspace.train(1, fails=True)
    split_file.unlink()
    description = json.loads((raw / "dataset.json").read_text())
    (raw / "dataset.json").write_text(json.dumps(description | {"patients": "*_{patient}"}))
    workspace.train(1)
    assert patients_in_folds(split_file) == [[f"patient{k}"] for k in range(5)]
