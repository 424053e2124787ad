import json
import pickle
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from nnunetv2_alkunet import ALKUNet, AlkunetError, predict
from nnunetv2_alkunet.core.onnx_session import open_session
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.core.threads import forked
from nnunetv2_alkunet.imaging import Grid, Volume, find_lungs, read_volume, write_volume
from nnunetv2_alkunet.network.operations import PLAIN
from nnunetv2_alkunet.prediction import runner
from nnunetv2_alkunet.prediction.onnx_graph import to_onnx
from tests.conversion.helpers import contents
from tests.imaging.oddities import NOT_HU, WALL_FROM, assert_placed_alike, chest_wall, register
from tests.nnunet import STOCK_TRAINER, TRAINER

QUICK = {"folds": [0], "mirror": False, "device": "cpu"}
CASES = ["case0", "case1", "case2"]


def assert_same_outputs(ours, theirs):
    agreeing = marked = 0
    for case in CASES:
        first, second = (sitk.ReadImage(folder / f"{case}.nii.gz") for folder in (ours, theirs))
        assert first.IsSameImageGeometryAs(second)
        first, second = map(sitk.GetArrayFromImage, (first, second))
        agreeing += 2 * ((first == second) & (first > 0)).sum()
        marked += (first > 0).sum() + (second > 0).sum()
        first, second = (np.load(folder / f"{case}.npz")["probabilities"] for folder in (ours, theirs))
        assert first.dtype == second.dtype
        inner = np.s_[:, 2:-2, 3:-3, 4:-4]  # nnU-Net's float16 weights lose the logits of a patch's far corners
        np.testing.assert_allclose(first[inner], second[inner], atol=2e-3)
        first, second = (pickle.loads((folder / f"{case}.pkl").read_bytes()) for folder in (ours, theirs))
        assert str(first) == str(second)
    return agreeing / marked


def test_outputs_are_those_of_nnunetv2_predict(trained, images, tmp_path):
    shared = ("-i", images, "-f", 0, 1, "-device", "cpu", "--save_probabilities")
    names = ("-d", 1, "-c", "tiny", "-tr", TRAINER, "-npp", 1, "-nps", 1)
    trained.run("nnUNetv2_predict", "-o", tmp_path / "theirs", *names, *shared)
    trained.run("alkunet", "predict", "-o", tmp_path / "ours", "-m", trained.model(1), *shared)
    assert assert_same_outputs(tmp_path / "ours", tmp_path / "theirs") >= 0.999
    for name in ("plans.json", "dataset.json"):
        assert json.loads((tmp_path / "ours" / name).read_text()) == json.loads(
            (tmp_path / "theirs" / name).read_text()
        )


def test_ensemble_with_a_stock_2d_model_of_other_plans(trained, images, tmp_path):
    other = ("-overwrite_target_spacing", 0.9, 0.9, 0.9, "-overwrite_plans_name", "fine")
    trained.plan(1, *other, "-c", "2d")
    trained.configure(1, "2d", "fine", batch_size=2)
    trained.train(1, "2d", 0, "-p", "fine", trainer=STOCK_TRAINER)
    shared = ("-i", images, "-d", 1, "-f", 0, "-device", "cpu", "--save_probabilities", "-npp", 1, "-nps", 1)
    trained.run("nnUNetv2_predict", "-o", tmp_path / "a", "-c", "tiny", "-tr", TRAINER, *shared)
    trained.run("nnUNetv2_predict", "-o", tmp_path / "b", "-c", "2d", "-tr", STOCK_TRAINER, "-p", "fine", *shared)
    trained.run(
        "nnUNetv2_ensemble", "-i", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "theirs", "--save_npz", "-np", 1
    )
    models = ("-m", trained.model(1), "-m", trained.model(1, "2d", STOCK_TRAINER, "fine"))
    options = ("-f", 0, "--device", "cpu", "--save-probabilities")
    trained.run("alkunet", "predict", "-i", images, "-o", tmp_path / "ours", *models, *options)
    assert_same_outputs(tmp_path / "ours", tmp_path / "theirs")


def test_bad_cases_are_named_and_the_others_finish(trained, images, tmp_path):
    cut = images / "case0_0000.nii.gz"
    whole = cut.read_bytes()
    for name in ("cut", "empty", "grid"):
        for channel in (0, 1):
            shutil.copy(images / f"case0_000{channel}.nii.gz", images / f"{name}_000{channel}.nii.gz")
    (images / "cut_0000.nii.gz").write_bytes(whole[: len(whole) // 2])
    (images / "lonely_0000.nii.gz").write_bytes(whole)
    (images / "unnumbered.nii.gz").write_bytes(whole)
    (images / "._case0_0000.nii.gz").write_bytes(b"left by macOS")
    shutil.copy(images / "case1_0001.nii.gz", images / "grid_0001.nii.gz")
    for channel in (0, 1):
        (images / f"empty_000{channel}.nii.gz").write_bytes(b"")

    output = trained.run("alkunet", "predict", "-i", images, "-o", tmp_path / "out", "-m", trained.model(1), fails=True)
    assert sorted(file.name for file in (tmp_path / "out").glob("*.nii.gz")) == [f"{case}.nii.gz" for case in CASES]
    assert "5 cases have no mask" in output
    assert "the channels differ in size or spacing" in output
    assert "lonely: found lonely_0000.nii.gz, but the model needs lonely_0000.nii.gz, lonely_0001.nii.gz" in output
    assert all(f"  {name}: " in output for name in ("cut", "empty", "grid", "unnumbered"))


def test_images_that_nnunet_would_silently_misread_are_named_or_read_rightly(trained, images, tmp_path):
    ct = read_volume(images / "case0_0000.nii.gz")
    write_volume(Volume(np.where(ct.voxels_zyx > 0, np.nan, ct.voxels_zyx), ct.grid), images / "case0_0000.nii.gz")
    write_volume(ct, images / "case1_0000.nii")  # ITK would read this in place of the .nii.gz
    for channel in (0, 1):
        write_volume(
            Volume(ct.voxels_zyx, Grid(ct.grid.size_xyz, (1000,) * 3)), images / f"microns_000{channel}.nii.gz"
        )
    result = predict(images, tmp_path / "out", trained.model(1), **QUICK)
    assert result.written == ["case1", "case2"]
    assert read_volume(tmp_path / "out/case1.nii.gz").grid.shape_zyx == (20, 16, 33)
    assert "over the limit" in result.failed["microns"]
    assert "holds NaN" in result.failed["case0"]


def test_a_model_of_lung_refuses_an_image_that_is_not_in_hu(trained, images, tmp_path):
    model = shutil.copytree(trained.model(1), tmp_path / "model")
    plans = json.loads((model / "plans.json").read_text())
    plans["foreground_intensity_properties_per_channel"]["0"]["percentile_00_5"] = -824
    (model / "plans.json").write_text(json.dumps(plans))
    ct = read_volume(images / "case0_0000.nii.gz")
    write_volume(Volume((ct.voxels_zyx + 1000) / 1400, ct.grid), images / "case0_0000.nii.gz")
    result = predict(images, tmp_path / "out", model, **QUICK)
    assert result.written == ["case1", "case2"]
    assert "not in Hounsfield units" in result.failed["case0"]


def test_the_output_is_neither_a_model_nor_another_runs(trained, images, tmp_path):
    with pytest.raises(AlkunetError, match="holds a model"):
        predict(images, trained.model(1), trained.model(1), **QUICK)
    with Outputs(tmp_path / "out", "predict").writing(), pytest.raises(AlkunetError, match="Another run is writing"):
        predict(images, tmp_path / "out", trained.model(1), **QUICK)


def test_second_run_does_only_what_is_missing_or_outdated(trained, images, tmp_path):
    output = tmp_path / "out"
    assert predict(images, output, trained.model(1), **QUICK).written == CASES
    (output / "case0.nii.gz").unlink()
    shutil.copy2(trained.raw / "Dataset002_Balls/imagesTr/case2_0000.nii.gz", images)
    again = predict(images, output, trained.model(1), **QUICK)
    assert (again.written, again.kept) == (["case0", "case2"], ["case1"])
    assert predict(images, output, trained.model(1), **QUICK).kept == CASES
    assert predict(images, output, trained.model(1), save_probabilities=True, **QUICK).written == CASES


def test_masks_of_another_model_are_neither_kept_nor_replaced_unasked(trained, images, tmp_path):
    output, other = tmp_path / "out", {**QUICK, "folds": [1]}
    predict(images, output, trained.model(1), save_probabilities=True, **QUICK)
    with pytest.raises(AlkunetError, match="other images, weights or options"):
        predict(images, output, trained.model(1), **other)
    assert predict(images, output, trained.model(1), overwrite=True, **other).written == CASES
    assert not list(output.glob("*.npz"))


def test_non_finite_output_is_an_error(trained, images, tmp_path):
    model = shutil.copytree(trained.model(1), tmp_path / "model")
    checkpoint = torch.load(model / "fold_0/checkpoint_final.pth", weights_only=False)
    checkpoint["network_weights"]["decoder.seg_layers.0.bias"][0] = torch.nan
    torch.save(checkpoint, model / "fold_0/checkpoint_final.pth")
    result = predict(images, tmp_path / "out", model, **QUICK)
    assert list(result.failed) == CASES
    assert "not finite" in result.failed["case0"]
    assert not list((tmp_path / "out").glob("*.nii.gz"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": [3]}, "no checkpoint_final.pth in fold_3"),
        ({"step_size": 0}, "step size"),
        ({"device": "gpu"}, "'gpu' is no device"),
        ({"models": "."}, "is no model folder"),
        ({"images": "absent"}, "absent is not a folder"),
    ],
)
def test_bad_request_is_refused(trained, images, tmp_path, change, message):
    with pytest.raises(AlkunetError, match=message):
        predict(**{"images": images, "output": tmp_path / "out", "models": trained.model(1), **QUICK, **change})
    assert not (tmp_path / "out").exists()


class Doubling(torch.nn.Module):
    """Runs out of memory on more than `room` patches."""

    def __init__(self, room):
        super().__init__()
        self.room = room

    def forward(self, batch):
        if len(batch) > self.room:
            raise torch.OutOfMemoryError
        return 2 * batch


def test_batch_shrinks_when_memory_runs_out():
    patches = torch.randn(11, 1, 2, 2, 2)
    run = runner.BatchRunner([Doubling(3), Doubling(3)], patches.shape[1:], torch.device("cpu"))
    run.batch_size = 8
    assert torch.equal(run(patches), 2 * patches)
    assert run.batch_size == 2
    with pytest.raises(AlkunetError, match="one patch does not fit"):
        runner.BatchRunner([Doubling(0)], patches.shape[1:], torch.device("cpu"))(patches)


def test_the_cpu_takes_small_patches_in_batches_with_the_same_logits():
    networks, patches = [ALKUNet(2, 3, width=3) for _ in range(2)], torch.randn(3, 2, 18, 20, 33)
    run = runner.BatchRunner(networks, patches.shape[1:], torch.device("cpu"))
    assert run.batch_size > len(patches)
    with torch.no_grad():
        expected = torch.cat(
            [(networks[0](patch, PLAIN) + networks[1](patch, PLAIN)) / 2 for patch in patches.split(1)]
        )
    torch.testing.assert_close(run(patches), expected, atol=1e-3, rtol=0)


def test_a_blank_tile_gives_the_same_logits_in_onnx_runtime():
    torch.manual_seed(0)
    network, blank = ALKUNet(width=8).eval(), torch.full((1, 1, 48, 48, 48), -1.7034787)
    session = open_session(to_onnx(network, blank.shape[1:]), 1)
    logits = torch.from_numpy(session.run(None, {"image": blank.numpy()})[0])
    with torch.no_grad():
        torch.testing.assert_close(logits, network(blank), atol=1e-2, rtol=0)  # the plain graph is off by 6e-2


def test_forked_branches_each_see_everything():
    first, second = forked(iter(range(5)), 2)
    assert (next(first), list(second), list(first)) == (0, [0, 1, 2, 3, 4], [1, 2, 3, 4])


def lung_model(trained, tmp_path, **conversion):
    """The tiny model, as if the converter had made its data."""
    model = shutil.copytree(trained.model(1), tmp_path / "model")
    description = json.loads((model / "dataset.json").read_text())
    (model / "dataset.json").write_text(json.dumps(description | {"conversion": {"format_version": 1, **conversion}}))
    return model


def write_case(folder, case, hu_zyx, spacing_mm=1.0):
    for channel in (0, 1):
        write_volume(
            Volume(hu_zyx, Grid(hu_zyx.shape[::-1], (spacing_mm,) * 3)), folder / f"{case}_000{channel}.nii.gz"
        )


@pytest.mark.parametrize("change", NOT_HU.values(), ids=NOT_HU)
def test_it_refuses_what_segment_refuses_as_not_hu(trained, tmp_path, change):
    write_case(tmp_path / "in", "odd", change(chest_wall().voxels_zyx), 0.4)
    result = predict(tmp_path / "in", tmp_path / "out", lung_model(trained, tmp_path), **QUICK)
    assert "not in Hounsfield units" in result.failed["odd"]


@pytest.mark.parametrize("conversion", [None, {"size": 16}, {"whole_scans": True}])
def test_a_model_of_crops_is_not_slid_over_a_whole_scan(trained, tmp_path, conversion):
    model = lung_model(trained, tmp_path, **conversion) if conversion else trained.model(1)
    write_case(tmp_path / "in", "slab", np.full((3, 20, 20), -850, np.int16), 4.0)
    result = predict(tmp_path / "in", tmp_path / "out", model, **QUICK)
    if conversion != {"whole_scans": True}:
        assert "trained on crops of 24 × 16 × 16 mm" in result.failed["slab"]
        assert "alkunet segment --model" in result.failed["slab"]
        result = predict(tmp_path / "in", tmp_path / "out", model, any_image=True, **QUICK)
    assert result.written == ["slab"]


def test_a_lung_masked_model_sees_an_image_as_the_converter_would_mask_it(trained, tmp_path):
    plain = Volume(chest_wall().voxels_zyx, Grid((64, 64, 24), (0.4,) * 3))
    images = {
        "plain": plain.voxels_zyx,
        "masked": np.where(find_lungs(plain).voxels_zyx, plain.voxels_zyx, np.int16(-1024)),
        "no_lung": np.where(plain.voxels_zyx < -400, np.int16(-1000), np.int16(40)),
    }
    assert (images["masked"][..., WALL_FROM + 12 :] == -1024).all()
    for case, hu_zyx in images.items():
        write_case(tmp_path / "in", case, hu_zyx, 0.4)
        write_volume(plain, tmp_path / f"in/{case}_0001.nii.gz")
    model = lung_model(trained, tmp_path, lung_masks=True)
    result = predict(tmp_path / "in", tmp_path / "out", model, save_probabilities=True, **QUICK)
    assert list(result.failed) == ["no_lung"]
    predict(tmp_path / "in", tmp_path / "as_is", trained.model(1), save_probabilities=True, any_image=True, **QUICK)

    def probabilities(name):
        return np.load(tmp_path / f"{name}.npz")["probabilities"]

    for name in ("out/plain", "out/masked"):
        np.testing.assert_allclose(probabilities(name), probabilities("as_is/masked"), atol=1e-5)
    assert not np.allclose(probabilities("as_is/plain"), probabilities("as_is/masked"), atol=1e-5)
    assert predict(tmp_path / "in", tmp_path / "all", model, any_image=True, **QUICK).failed == {}


def test_an_older_folder_swapped_in_is_predicted_again(trained, images, tmp_path):
    older = shutil.copytree(images, tmp_path / "older")
    for channel in (0, 1):
        shutil.copy(older / f"case1_000{channel}.nii.gz", older / f"case0_000{channel}.nii.gz")
    predict(images, tmp_path / "out", trained.model(1), **QUICK)
    images.rename(tmp_path / "newer")
    older.rename(images)
    assert predict(images, tmp_path / "out", trained.model(1), **QUICK).kept == []
    assert read_volume(tmp_path / "out/case0.nii.gz").grid.shape_zyx == (20, 16, 33)


def test_references_are_never_replaced(trained, tmp_path):
    dataset = shutil.copytree(trained.raw / "Dataset001_Balls", tmp_path / "ds")
    before = contents(dataset)
    for overwrite in (False, True):
        with pytest.raises(AlkunetError, match="a dataset's own files") as caught:
            predict(dataset / "imagesTr", dataset / "labelsTr", trained.model(1), overwrite=overwrite, **QUICK)
        assert "--overwrite" not in str(caught.value)
    assert contents(dataset) == before


def test_masks_that_were_drawn_or_edited_are_moved_aside_and_only_on_request(trained, images, tmp_path, caplog):
    output = tmp_path / "out"
    predict(images, output, trained.model(1), **QUICK)
    (output / "case0.nii.gz").write_bytes(b"edited")
    (output / "case1.npz").write_bytes(b"mine")
    with pytest.raises(AlkunetError, match=r"case0\.nii\.gz, which this command did not write, or which changed"):
        predict(images, output, trained.model(1), **QUICK)
    predict(images, output, trained.model(1), overwrite=True, **QUICK)
    (aside,) = output.glob("superseded_*")
    assert contents(aside) == {"case0.nii.gz": b"edited", "case1.npz": b"mine"}
    assert str(aside) in caplog.text


def test_a_mask_keeps_both_placements_of_its_image(trained, images, tmp_path):
    for channel in (0, 1):
        register(images / f"case0_000{channel}.nii.gz")
    predict(images, tmp_path / "out", trained.model(1), **QUICK)
    assert_placed_alike(tmp_path / "out/case0.nii.gz", images / "case0_0000.nii.gz")
