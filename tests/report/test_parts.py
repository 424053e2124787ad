import io

import numpy as np
import pandas as pd
import pytest
from lxml import html
from markdown_it import MarkdownIt
from PIL import Image, ImageColor

from nnunetv2_alkunet.datasets.training_log import read_training
from nnunetv2_alkunet.imaging import read_as_stored
from nnunetv2_alkunet.imaging.pictures import slice_picture, surface_picture
from nnunetv2_alkunet.report import gallery
from nnunetv2_alkunet.report.table import Table
from tests.evaluation.masks import ball, write_json, write_mask


def pixels(png):
    return np.array(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)


def extent(found):
    return [(indices.min(), indices.max() + 1) for indices in np.nonzero(found)]


@pytest.mark.parametrize("name", ["a|b", "<b>x</b>", "[a](b)", "*a* _b_ c_d", "`a`", "a\\", "&amp;", "~~a~~"])
def test_markdown_cells_stay_text(name):
    markdown = Table("t", "", ["Model", "DSC"], [[name, "1"]]).markdown()
    rendered = html.fromstring(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))
    assert [cell.text for cell in rendered.xpath("//td")] == [name, "1"]


def test_latex_cells_stay_text():
    latex = Table("t", "two\nlines", ["Model", "mm³"], [[r"[1]\input{a}_50%&$~", "1 ± 2"]]).latex().splitlines()
    assert latex[0] == "% two lines"
    assert latex[5] == r"{[}1{]}\textbackslash{}input\{a\}\_50\%\&\$\textasciitilde{} & 1 $\pm$ 2 \\"


def test_outlines_lie_on_the_masks_edge_in_millimetres():
    mask = np.zeros((8, 16), bool)
    mask[1:3, 8:12] = True
    picture = pixels(slice_picture(np.zeros((8, 16)), [(mask, "red"), (mask, "blue")], (2, 1), side_px=160))
    assert picture.shape == (160, 160, 3)
    assert extent((picture == ImageColor.getrgb("red")).all(-1)) == [(18, 62), (78, 122)]
    assert extent((picture == ImageColor.getrgb("blue")).all(-1)) == [(20, 60), (80, 120)]


def test_a_ball_of_thick_slices_looks_round_and_to_scale():
    picture = pixels(
        surface_picture(ball(10, (12, 12, 12), (25, 25, 25))[::2], (2, 1, 1), "red", field_mm=40, side_px=200)
    )
    assert np.array(extent(picture[..., 0] > 50)) == pytest.approx(np.array([(47.5, 152.5)] * 2), abs=6)


def test_a_single_voxel_shows_and_high_z_is_on_top():
    mask = np.zeros((9, 3, 3), bool)
    assert (pixels(surface_picture(mask, (1, 1, 1), "red"))[..., 0] < 50).all()
    mask[8, 1, 1] = True
    assert extent(pixels(surface_picture(mask, (1, 1, 1), "red"))[..., 0] > 50)[0][1] < 64


def test_pictures_are_the_same_way_up_however_a_scan_is_stored(tmp_path):
    voxels = ball(2, (4, 6, 9))
    flipped = read_as_stored(write_mask(tmp_path / "a.nii.gz", voxels[:, ::-1, ::-1].copy(), direction=(-1, -1, 1)))
    np.testing.assert_array_equal(gallery._upright(flipped, flipped.grid).voxels_zyx, voxels)


def test_a_scan_is_pictured_where_most_voxels_are_wrong():
    large, small, ignored = (
        ball(r, centre, (40, 60, 60)) for r, centre in [(8, (10, 10, 10)), (2, (30, 50, 40)), (5, (30, 10, 40))]
    )
    masks = [read_as_stored(voxels) for voxels in (large + small + 2 * ignored, large + ignored)]
    assert gallery._place(masks, 1, ignore=2) == (slice(28, 33), slice(48, 53), slice(38, 43))


def test_the_worst_cases_come_first_and_the_rest_of_the_range_follows():
    dice = pd.DataFrame({"a": np.linspace(0, 1, 101), "b": np.linspace(0, 1, 101)})
    dice.loc[60] = [0.5, 0.7]
    assert list(gallery.choose_cases(dice, 10)) == [0, 1, 2, 3, 4, 60, 25, 50, 75, 100]


def write_log(file, day, epochs, seconds):
    lines = []
    for epoch in epochs:
        dice = "Pseudo dice [np.float32(0.5), np.float32(nan), np.float32(0.7)]"
        lines += [f"Epoch {epoch}", f"train_loss -{epoch}e-01", "val_loss nan", dice, f"Epoch time: {seconds} s"]
    file.write_text("".join(f"{day} 10:00:00.5: {line} \n" for line in [*lines, f"Epoch {epoch + 1}"]))


def test_a_resumed_run_replaces_the_epochs_that_were_lost(tmp_path):
    write_log(tmp_path / "training_log_2030_9_1.txt", "2030-09-01", range(4), 10.0)
    write_log(tmp_path / "training_log_2030_10_1.txt", "2030-10-01", range(2, 5), 1.5)
    write_json(tmp_path / "debug.json", {"device": "cuda:0", "gpu_name": "Card"})
    training = read_training(tmp_path)
    assert (training.epoch_count, training.seconds, training.device) == (5, 24.5, "Card")
    assert [epoch.train_loss for epoch in training.epochs] == [0, -0.1, -0.2, -0.3, -0.4]
    assert training.epochs[0].pseudo_dice == pytest.approx(0.6)

    write_log(tmp_path / "training_log_2030_11_1.txt", "2030-11-01", range(2), 3.0)
    assert read_training(tmp_path).seconds == 6
