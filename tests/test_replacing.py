"""A command replaces only its own unchanged files, moves others aside on request, and never touches an input."""

import os
import shutil

import pytest

from dataset_conversion import ConversionSettings, convert_pairs
from nnunetv2_alkunet import AlkunetError, compare, evaluate, segment
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import Volume, write_volume
from tests.conversion.helpers import contents
from tests.evaluation.masks import ball, write_masks
from tests.segmenting.scenes import FIRST, GRID, SECOND, threshold_model, two_balls


def moved_aside(folder):
    return {file.name: file.read_bytes() for file in folder.glob("superseded_*/**/*") if file.is_file()}


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Converts three pairs into Dataset001_Nodules."""
    for variable in ("nnUNet_preprocessed", "nnUNet_results"):
        monkeypatch.delenv(variable, raising=False)
    for name in "abc":
        write_volume(two_balls(), tmp_path / f"scans/{name}.nii.gz")
        write_volume(Volume(two_balls().voxels_zyx > -400, GRID), tmp_path / f"masks/{name}.nii.gz")
    options = {"raw": tmp_path / "raw", "overwrite": True}
    return lambda: convert_pairs(tmp_path / "scans", tmp_path / "masks", 1, ConversionSettings(size=16), **options)


def test_convert_deletes_only_a_dataset_that_is_all_its_own(convert, tmp_path):
    convert()
    folder = convert().folder
    assert list(folder.parent.iterdir()) == [folder]
    (folder / "labelsTr/a_01.nii.gz").write_bytes(b"corrected")
    before = contents(folder)
    summary = convert().summary()
    (aside,) = folder.parent.glob("superseded_*")
    assert contents(aside) == before
    assert str(aside) in summary


def test_convert_keeps_a_hand_made_dataset(convert, tmp_path):
    before = contents(shutil.copytree(tmp_path / "masks", tmp_path / "raw/Dataset001_Nodules"))
    convert()
    assert contents(*tmp_path.glob("raw/superseded_*")) == before


def test_convert_keeps_its_own_dataset_if_the_new_one_lacks_scans(convert, tmp_path):
    before = contents(convert().folder)
    (tmp_path / "masks/b.nii.gz").unlink()
    assert convert().problems
    assert contents(*tmp_path.glob("raw/superseded_*")) == before


@pytest.mark.parametrize("link", ["file", "folder", "chain"])
def test_convert_never_takes_away_an_input(convert, tmp_path, link):
    dataset, scan = tmp_path / "raw/Dataset001_Nodules", tmp_path / "scans/a.nii.gz"
    dataset.mkdir(parents=True)
    if link == "chain":
        (dataset / scan.name).symlink_to(scan.rename(tmp_path / "original.nii.gz"))
    else:
        scan.rename(dataset / scan.name)
    if link == "folder":
        (tmp_path / "scans/more").symlink_to(dataset)
    else:
        scan.symlink_to("../raw/Dataset001_Nodules/a.nii.gz")
    before = contents(dataset)
    with pytest.raises(AlkunetError, match="leads to one"):
        convert()
    assert contents(dataset) == before


@pytest.fixture
def case(tmp_path):
    write_volume(two_balls(), tmp_path / "case/ct.nrrd")
    (tmp_path / "model.onnx").write_bytes(threshold_model())
    return tmp_path / "case"


def click(scan, output, point=FIRST, **options):
    return segment(scan, point, output, model=scan.parent.parent / "model.onnx", **options)


def test_segment_moves_aside_what_others_wrote(case, caplog):
    theirs = {"ct.seg.nrrd": b"drawn by hand", "ct.nii.gz": b"a CT", "report.html": b"a letter"}
    for name, content in theirs.items():
        (case / name).write_bytes(content)
    with pytest.raises(AlkunetError, match="--overwrite"):
        click(case / "ct.nrrd", case)
    for _ in range(2):
        click(case / "ct.nrrd", case, overwrite=True)
    assert moved_aside(case) == theirs
    assert str(*case.glob("superseded_*")) in caplog.text


def test_segment_moves_aside_its_own_mask_once_that_is_edited(case, tmp_path):
    click(case / "ct.nrrd", tmp_path / "first")
    out = shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    mask, status = out / "ct.seg.nrrd", (out / "ct.seg.nrrd").stat()
    edited = mask.read_bytes().replace(b"Nodule 1", b"Vessel 1")
    mask.write_bytes(edited)
    os.utime(mask, ns=(status.st_atime_ns, status.st_mtime_ns))
    click(case / "ct.nrrd", out, overwrite=True)
    assert moved_aside(out) == {"ct.seg.nrrd": edited}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_segment_never_takes_away_an_input(case, tmp_path, link):
    write_volume(two_balls(), tmp_path / "out/ct.nii.gz")
    link(tmp_path / "out/ct.nii.gz", case / "ct.nii.gz")
    before = contents(tmp_path / "out")
    with pytest.raises(AlkunetError, match="is an input"):
        click(case / "ct.nii.gz", tmp_path / "out", overwrite=True)
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_scan_joins_the_first_in_the_table_and_the_report(case, tmp_path, overwrite):
    out = tmp_path / "out"
    click(case / "ct.nrrd", out)
    first = read_table(out / "nodules.csv", ["scan"])
    write_volume(two_balls(), case / "later.nrrd")
    assert len(click(case / "later.nrrd", out, SECOND, overwrite=overwrite).rows) == 1
    click(case / "later.nrrd", out, [FIRST, SECOND], overwrite=True)
    rows = read_table(out / "nodules.csv", ["scan"])
    assert (rows[:1], [row["scan"] for row in rows]) == (first, ["ct", "later", "later"])
    assert (out / "report.html").read_text("utf-8").count("<figure><img") == 3 * 4
    assert not moved_aside(out)


@pytest.fixture
def masks(tmp_path):
    write_masks(tmp_path / "masks", {"a": ball(4), "b": ball(3)})
    return tmp_path / "masks"


def test_evaluate_keeps_another_programs_summary_and_table(masks, tmp_path):
    (tmp_path / "scores_cases.csv").write_bytes(b"my cases")
    with pytest.raises(AlkunetError, match=r"scores_cases\.csv"):
        evaluate(masks, masks, tmp_path / "scores.json")
    (tmp_path / "scores.json").write_bytes(b'{"foreground_mean": "of nnU-Net"}')
    for _ in range(2):
        evaluate(masks, masks, tmp_path / "scores.json")
    assert moved_aside(tmp_path) == {
        "scores_cases.csv": b"my cases",
        "scores.json": b'{"foreground_mean": "of nnU-Net"}',
    }


def test_compare_keeps_an_edited_table_and_never_takes_away_an_input(masks, tmp_path):
    out = tmp_path / "out"
    compare(masks, {"one": masks}, out)
    (out / "tables/overlap.tex").write_bytes(b"for the paper")
    compare(masks, {"one": masks}, out)
    assert moved_aside(out) == {"overlap.tex": b"for the paper"}
    with pytest.raises(AlkunetError, match="is an input"):
        compare(masks, {"one": masks}, out, cases_csv=out / "scores.csv")
