"""From phantoms to a detector of one's own: the converter, the batches, nnU-Net's commands and the export."""

from array import array
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from dataset_conversion import ConversionSettings, convert_luna16
from dataset_conversion.lidc_xml import Contour, Read, parse_reading
from dataset_conversion.phantom_xml import write_lidc_xml
from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet import AlkunetError, Segmenter, predict, segment
from nnunetv2_alkunet.core.cells import CELL_SIDE, LOG_DIAMETER, LOGIT, OFFSET_ZYX, VIEW_SIDE, cell_centres_zyx
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.evaluation.froc import Matched
from nnunetv2_alkunet.export.detector import calibrated
from nnunetv2_alkunet.formats.luna_tables import read_places
from nnunetv2_alkunet.imaging import Grid, read_volume
from nnunetv2_alkunet.imaging.lung_box import lung_box
from nnunetv2_alkunet.nodules.detector import Detector
from nnunetv2_alkunet.nodules.detector_card import DetectorCard
from nnunetv2_alkunet.training.checkpoints import read_checkpoint
from nnunetv2_alkunet.training.detection import DetectionBatches
from nnunetv2_alkunet.training.detection_loss import NEITHER, DetectionObjective
from nnunetv2_alkunet.training.placement import AugmentedSampling, Sampling
from nnunetv2_alkunet.training.resident import Case, ResidentCases
from nnunetv2_alkunet.training.spots import Spot
from tests.nnunet import Workspace
from tests.segmenting.scenes import ball, scene

TRAINER = "nnUNetTrainerALKUNetDetector_2epochs_100steps_batch12_width8"


@pytest.fixture(scope="module")
def luna(tmp_path_factory):
    """Six phantoms. The first has a nodule under 3 mm and a non-nodule marked, on its axis."""
    write_phantom_luna16(folder := tmp_path_factory.mktemp("luna"), scans=6)
    file, grid = folder / "xml/000.xml", read_volume(folder / "subset0/2.25.10000.mhd").grid
    reading, middle = parse_reading(file.read_bytes(), ""), grid.size_xyz[0] // 2
    low_mm, high_mm = (grid.to_point_mm([0, 0, grid.size_xyz[2] * k // 3])[2] for k in (1, 2))
    point = Read(0, "small", (Contour(low_mm, "", False, array("i", [middle, middle])),))
    write_lidc_xml(reading.series_uid, [*reading.reads, point], file)
    locus = f"<locus><xCoord>{middle}</xCoord><yCoord>{middle}</yCoord></locus>"
    other = f"<nonNodule><imageZposition>{high_mm}</imageZposition>{locus}</nonNodule></readingSession>"
    file.write_text(file.read_text().replace("</readingSession>", other, 1))
    return folder


@pytest.fixture(scope="module")
def trained(luna, tmp_path_factory):
    """The workspace, and the fold that it trained, which holds out a whole scan."""
    workspace = Workspace(tmp_path_factory.mktemp("detector"))
    words = "convert", "luna16", luna, "--xml", luna / "xml", "-d", 1, "--detector", 4, "--size", 48, "--workers", 1
    assert "-tr nnUNetTrainerALKUNetDetector -p ALKUNetPlans" in workspace.run("alkunet", *words)
    workspace.plan(1, "-pl", "ALKUNetPlanner")
    rows = read_table(workspace.raw / "Dataset001_LUNA16/cases.csv", ["case"])
    fold = next(row["fold"] for row in rows if row["whole"] == "yes")
    workspace.train(1, "3d_fullres", fold, "-p", "ALKUNetPlans", trainer=TRAINER)
    return workspace, workspace.model(1, "3d_fullres", TRAINER, "ALKUNetPlans"), fold


def test_a_whole_case_is_what_a_search_sees_with_each_mark_ignored(luna, tmp_path):
    folder = convert_luna16(luna, luna / "xml", 1, ConversionSettings(detector=6), raw=tmp_path, workers=1).folder
    scan, labels = read_volume(luna / "subset0/2.25.10000.mhd"), read_volume(folder / "labelsTr/LUNA_10000.nii.gz")
    assert np.array_equal(
        read_volume(folder / "imagesTr/LUNA_10000_0000.nii.gz").voxels_zyx, lung_box(scan)[0].voxels_zyx
    )
    assert read_json(folder / "dataset.json")["labels"]["ignore"] == 2

    def label_at(point_xyz_mm):
        return labels.voxels_zyx[tuple(np.rint(labels.grid.to_index_xyz(point_xyz_mm)).astype(int)[::-1])]

    middle, depth = scan.grid.size_xyz[0] // 2, scan.grid.size_xyz[2]
    for mark in scan.grid.to_point_mm([[middle, middle, depth * k // 3] for k in (1, 2)]):
        assert [label_at(np.add(mark, (x, 0, 0))) for x in (-4, 0, 4, 6.5)] == [2, 2, 2, 0]
    assert [label_at(point) for point in read_places(luna / "annotations.csv")["2.25.10000"]].count(1) >= 2  # or hollow


def test_the_other_scans_give_crops_with_their_neighbours(trained):
    folder = trained[0].raw / "Dataset001_LUNA16"
    rows = read_table(folder / "cases.csv", ["case"])
    assert sorted(row["whole"] for row in rows) == ["no"] * 6 + ["yes"] * 4
    crops = [read_volume(folder / f"labelsTr/{row['case']}.nii.gz") for row in rows if row["whole"] == "no"]
    assert any(ndimage.label(crop.voxels_zyx == 1)[1] > 1 for crop in crops)


@pytest.mark.parametrize("setting", [{"whole_scans": True}, {"spacing_mm": 2}, {"lung_masks": "auto"}])
def test_settings_that_do_not_suit_a_detector(setting):
    with pytest.raises(AlkunetError, match="has no effect"):
        ConversionSettings(detector=3, **setting)


def batches_of(radius_mm, sampling):
    grid = Grid((48, 48, 48), (1.0, 1.0, 1.0))
    nodule, other = ball(grid, (24.3, 23.6, 24), radius_mm), ball(grid, (8, 8, 8), 3)
    case = Case(scene(nodule, other, grid=grid).voxels_zyx[None], ((nodule < 0) + 2 * (other < 0)).astype(np.int16))
    cases = ResidentCases([case], torch.device("cpu"))
    options = {"seed": [0], "encode_labels": None, "mean_hu": 0, "deviation_hu": 1, "batch_size": 32}
    return DetectionBatches(cases=cases, sampling=sampling, **options)


@pytest.mark.parametrize("radius_mm", [3, 11])
def test_targets_give_the_place_and_size_of_what_a_view_shows(radius_mm):
    where = {"patch_zyx": [VIEW_SIDE] * 3, "foreground_share": 0}
    batches = batches_of(radius_mm, AugmentedSampling(**where, rotation_radians=(0, 0), in_plane=False, mirror_axes=()))
    hu, target = batches.make(0, 1, where["patch_zyx"])
    assert torch.equal(hu, batches.make(0, 1, where["patch_zyx"])[0])

    cells_zyx, ratios = cell_centres_zyx(np.indices((8, 8, 8)).reshape(3, -1).T), []
    for view, answers in zip(hu[:11, 0].numpy(), target.numpy(), strict=False):
        pieces, _ = ndimage.label(ndimage.binary_fill_holes(view > -400))
        voxels_zyx = np.argwhere(
            pieces == pieces[tuple(np.rint(15.5 + CELL_SIDE * answers[OFFSET_ZYX, -1]).astype(int))]
        )
        places_zyx = np.vstack([cells_zyx, [15.5] * 3]) + CELL_SIDE * answers[OFFSET_ZYX].T
        assert answers[LOGIT, -1] == answers[LOGIT, :-1].max() == 1
        assert np.abs(places_zyx - voxels_zyx.mean(0)).max() < 1.3
        ratios.append(CELL_SIDE * np.exp(answers[LOG_DIAMETER, -1]) / np.cbrt(6 / np.pi * len(voxels_zyx)))
    assert np.median(ratios) == pytest.approx(1, abs=0.08)  # a thick slice makes a small ball look larger


def test_an_ignored_finding_counts_neither_way():
    batches = batches_of(3, Sampling(patch_zyx=[VIEW_SIDE] * 3, foreground_share=0))
    batches.mistakes.append(Spot(0, np.full(3, 8.0), 6))
    target = batches.make(0, 1, [VIEW_SIDE] * 3)[1][-1:]
    assert target[0, LOGIT, -1] == NEITHER
    answers = torch.zeros_like(target, requires_grad=True)
    DetectionObjective(regions=None, ignore_label=None, batch_dice=False, distributed=False)(answers, target).backward()
    assert torch.equal(answers.grad[0, LOGIT] != 0, target[0, LOGIT] == 0)


def test_it_learns_phantoms_and_is_calibrated_on_those_held_out(trained, luna, tmp_path):
    workspace, model, fold = trained
    printed = workspace.run("alkunet", "export", model, "-o", tmp_path / "own.onnx", "--half", "--cross-validate")
    card = Detector(tmp_path / "own.onnx").card
    assert f"of {len(card.held_out['nodules'])} nodules" in printed
    rows = read_table(workspace.raw / "Dataset001_LUNA16/cases.csv", ["case"])
    assert set(read_places(tmp_path / "own_cases.csv")) == {row["case"] for row in rows if row["fold"] == fold}
    assert all(card.was_trained_on(row["series_uid"]) is (True if row["fold"] != fold else None) for row in rows)

    uid = next(row["series_uid"] for row in rows if row["fold"] == fold and row["whole"] == "yes")
    (scan,) = luna.glob(f"subset*/{uid}.mhd")
    found = Segmenter(detector=tmp_path / "own.onnx").search(scan).points_xyz_mm[:6]
    near = [np.linalg.norm(found - point, axis=1).min() < 4 for point in read_places(luna / "annotations.csv")[uid]]
    assert sum(near) >= 2


def test_a_models_folder_searches_and_does_not_predict(trained, luna, tmp_path):
    _, model, _ = trained
    (row, *_) = segment(luna / "subset0", output=tmp_path / "out", detector=model).rows
    assert TRAINER in row["detector"]
    assert "not known how many nodules it misses" in (tmp_path / "out/report.html").read_text("utf-8")
    with pytest.raises(AlkunetError, match="is a detector"):
        predict(luna / "subset0", tmp_path / "masks", [model], device="cpu")


def test_a_paused_run_ends_with_the_weights_of_one_that_was_not(trained):
    workspace, _, fold = trained
    weights = []
    for name in ("1epochs_8steps_batch4_width4", "8steps_1epochs_batch4_width4"):
        trainer = f"nnUNetTrainerALKUNetDetector_{name}"
        arguments = 1, "3d_fullres", fold, "-p", "ALKUNetPlans"
        if weights:
            workspace.train(*arguments, trainer=trainer, fails=True, ALKUNET_STOP_AT="0")
        workspace.train(*arguments, *["--c"] * len(weights), trainer=trainer)
        folder = workspace.model(1, "3d_fullres", trainer, "ALKUNetPlans")
        weights.append(read_checkpoint(folder / f"fold_{fold}/checkpoint_final.pth")["network_weights"])
    assert all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])


def test_ordinary_crops_and_plans_are_refused(luna, tmp_path):
    workspace = Workspace(tmp_path)
    for number, settings, message in ((1, {}, "convert again with --detector"), (2, {"detector": 0}, "ALKUNetPlanner")):
        convert_luna16(
            luna, luna / "xml", number, ConversionSettings(size=16, **settings), raw=workspace.raw, workers=1
        )
        workspace.plan(number)
        assert message in workspace.train(number, "3d_fullres", trainer=TRAINER, fails=True)


def test_confidence_is_the_share_of_such_findings_that_are_nodules():
    random = np.random.default_rng(0)
    matched = {f"scan{k}": Matched(random.normal(2, 1, 2), random.normal(-2, 1, 20)) for k in range(100)}
    crops = {f"crop{k}": Matched(random.normal(2, 1, 2), None) for k in range(900)}
    card = calibrated(DetectorCard(name="", folds=[]), matched | crops, {name: name for name in matched | crops})
    assert (card.slope, card.intercept) == pytest.approx((4, -np.log(10)), rel=0.25)
    assert "It made 100 false findings in 100 such scans" in card.record_in_words(card.least_confidence)
    assert "missed 2000 of 2000" in replace(card, slope=0).record_in_words(1.01)
