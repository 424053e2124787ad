"""The folder that `segment` writes, as masks for the other commands."""

import shutil

import numpy as np
import pytest

from dataset_conversion import ConversionSettings, convert_pairs
from nnunetv2_alkunet import AlkunetError, compare, evaluate
from nnunetv2_alkunet.formats.slicer import write_seg_nrrd
from nnunetv2_alkunet.imaging import Volume, open_scan, read_volume, write_volume
from nnunetv2_alkunet.workflows.segment import segment
from tests.imaging.dicom_files import write_series
from tests.imaging.mask_files import dice, in_study, numbered, outline, write_rtstruct
from tests.segmenting.scenes import FIRST, SECOND, threshold_model, two_balls

SMALL = ConversionSettings(size=16)


pytestmark = pytest.mark.usefixtures("raw")


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    """A DICOM series, `segment`'s folder for it with two nodules, and their numbers."""
    folder = tmp_path_factory.mktemp("segmented")
    write_series(two_balls(), folder / "scans/chest", change=in_study)
    (folder / "model.onnx").write_bytes(threshold_model())
    segment(folder / "scans", [SECOND, FIRST], folder / "out", model=folder / "model.onnx")
    return folder, read_volume(folder / "out/2.25.1.nii.gz")


def test_each_file_that_segment_writes_reads_back_voxel_for_voxel(segmented):
    folder, labels = segmented
    assert labels.voxels_zyx.max() == 2
    for ending in (".seg.dcm", ".seg.nrrd", ".nii.gz"):
        file = folder / f"out/2.25.1{ending}"
        assert np.array_equal(numbered(file, open_scan(folder / "scans")), labels.voxels_zyx)
        assert dice(Volume(labels.voxels_zyx > 0, labels.grid), file) == 1


@pytest.mark.parametrize("ending", [".nii.gz", ".mha", ".seg.nrrd", ".dcm"])
def test_evaluate_and_compare_score_the_folder_of_segment(segmented, tmp_path, ending):
    folder, labels = segmented
    first, file = labels.voxels_zyx == 1, tmp_path / f"labelsTr/chest{ending}"
    if ending == ".dcm":
        write_rtstruct(file, {"GTV": outline(first, labels.grid), "Skin": []}, "2.25.1")
    else:
        write_volume(Volume(first, labels.grid), file)
        (tmp_path / "cases.csv").write_text("case,patient,series_uid\nchest,P1,2.25.1\n")
    options = {"structure": "GTV"} if ending == ".dcm" else {}
    scores = evaluate(file.parent, folder / "out", **options)["foreground_mean"]
    assert (scores["SEN"], scores["n_pred"], scores["nodules_false"]) == (1, np.count_nonzero(labels.voxels_zyx), 1)
    if options:
        means = compare(file.parent, {"ours": folder / "out"}, tmp_path / "report", **options)["means"]
        assert means[0]["mean"] == pytest.approx(scores["Dice"])


def test_the_folder_of_segment_serves_as_references_and_masks_and_an_edited_file_counts(segmented, tmp_path):
    folder, labels = segmented
    out = shutil.copytree(folder / "out", tmp_path / "out")
    assert list(evaluate(out, folder / "out")["mean"]) == [1]
    write_seg_nrrd(Volume(labels.voxels_zyx * (labels.voxels_zyx == 2), labels.grid), [1, 2], out / "2.25.1.seg.nrrd")
    scores = evaluate(out, folder / "out")["foreground_mean"]
    assert (scores["SEN"], scores["nodules_false"]) == (1, 1)
    for number, (masks, count) in enumerate([(folder / "out", 2), (out, 1)]):
        conversion = convert_pairs(folder / "scans", masks, number, SMALL)
        assert (len(conversion.cases), conversion.problems) == (count, ())
    write_volume(labels, out / "2.25.1.nii.gz")
    (out / ".segment.alkunet.jsonl").unlink()
    with pytest.raises(AlkunetError, match="holds both"):
        evaluate(out, folder / "out")
