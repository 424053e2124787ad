"""From a click to a mask, with a model whose answer is known."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

from nnunetv2_alkunet.export.validation import overlap_with
from nnunetv2_alkunet.imaging import Grid, Volume
from nnunetv2_alkunet.nodules.card import Card, Zoom
from nnunetv2_alkunet.nodules.model import Answer, ExportedModel, sigmoid
from nnunetv2_alkunet.nodules.outlining import Outline, merge, outline_at
from tests.segmenting.scenes import FIRST, GRID, NOWHERE, SECOND, ball, scene, threshold_model, two_balls

MODEL = ExportedModel(threshold_model())
SMOOTH = ExportedModel(threshold_model(takes_corrections=True))
FIRST_ZOOM = Zoom(first_steps=[0, 4, 7], wide_doubt=25)
FROM_AFAR = Zoom.suiting(32, from_afar=True)
WIDE = Grid((100, 100, 75), (1.5, 1.5, 2.0), (-75.0, -75.0, -75.0))


def dice(outline, distances_mm):
    return overlap_with(outline, distances_mm < 0)["Dice"]


@pytest.mark.parametrize("offset_mm", [(0, 0, 0), (7, 0, 0), (-4, 4, 5), (0, 10, 0)])
def test_a_click_in_or_just_beside_a_nodule_gives_all_of_it(offset_mm):
    assert dice(outline_at(MODEL, two_balls(), np.add(SECOND, offset_mm)), ball(GRID, SECOND, 8)) > 0.98


@pytest.mark.parametrize("click", [NOWHERE, np.add(FIRST, (11, 0, 0))])
def test_a_click_on_lung_gives_nothing_even_with_a_nodule_in_view(click):
    assert outline_at(MODEL, two_balls(), click) is None


def test_a_larger_neighbour_in_view_is_left_out():
    small = ball(GRID, FIRST, 3)
    assert dice(outline_at(MODEL, scene(small, ball(GRID, np.add(FIRST, (13, 0, 0)), 7)), FIRST), small) > 0.9


@pytest.mark.parametrize(("radius_mm", "click"), [(20, (0, 0, 0)), (35, (30, 0, 10))])
@pytest.mark.parametrize("model", [MODEL, SMOOTH])
def test_a_mass_larger_than_the_view_is_found_whole(model, radius_mm, click):
    mass = ball(WIDE, (0, 0, 0), radius_mm)
    outline = outline_at(model, scene(mass, grid=WIDE), click)
    assert dice(outline, mass) > 0.97
    assert not outline.is_cut_off


def test_a_mass_needs_more_confidence_only_if_the_card_says_so():
    mass = scene(ball(WIDE, (0, 0, 0), 35), grid=WIDE)
    fairly_sure, sure = (ExportedModel(threshold_model(np.log(odds), zoom=FIRST_ZOOM)) for odds in (9, 100))
    assert outline_at(fairly_sure, two_balls(), FIRST).confidence == pytest.approx(0.9)
    assert outline_at(fairly_sure, mass, (0, 0, 0)) is None
    assert outline_at(sure, mass, (0, 0, 0)).confidence == pytest.approx(0.8, abs=1e-4)
    undoubting = ExportedModel(threshold_model(np.log(9)))
    assert outline_at(undoubting, mass, (0, 0, 0)).confidence == pytest.approx(0.9)


def short_sighted(presence_afar=5.0, zoom=FROM_AFAR):
    """From close by, it outlines only what lies within 5 mm of the view's middle."""
    model = ExportedModel(threshold_model(5, takes_corrections=True, zoom=zoom))
    view, look, steps = model.view, model.look, []
    is_near = np.linalg.norm(np.indices((32,) * 3) - 16, axis=0) < 5

    def looked(*arguments, **keywords):
        answer = look(*arguments, **keywords)
        return Answer(answer.each_zyx, presence_afar) if steps[-1] else Answer(answer.each_zyx - 9 * ~is_near, 5)

    model.view, model.look = lambda *arguments: steps.append(arguments[2]) or view(*arguments), looked
    return model, steps


def test_a_click_on_the_edge_of_a_mass_gives_all_of_it_if_the_wider_look_is_sure():
    mass = ball(WIDE, (0, 0, 0), 20)

    def score(*arguments, **entries):
        return dice(outline_at(short_sighted(*arguments, **entries)[0], scene(mass, grid=WIDE), (16, 0, 0)), mass)

    assert score() > 0.97
    assert score(1.0) < 0.1
    assert score(zoom=Zoom(first_steps=[0, 4, 7])) < 0.1  # as an older card has it


def test_a_free_nodule_and_a_small_crop_get_no_wider_look():
    crop = Grid((48,) * 3, (1.0,) * 3, (-24.0,) * 3)
    for scan in (scene(ball(WIDE, (0, 0, 0), 4), grid=WIDE), scene(ball(crop, (0, 0, 0), 15), grid=crop)):
        model, steps = short_sighted()
        assert outline_at(model, scan, (0, 0, 0))
        assert max(steps) == 0


def test_a_card_of_version_3_outlines_as_it_did():
    entries = json.loads(MODEL.card.to_json()) | {"format_version": 3}
    del entries["temperature"], entries["zoom"]["dense_share"], entries["zoom"]["scanned_share"]
    card = Card.from_json(json.dumps(entries), "a card")
    assert (card.temperature, card.zoom.dense_share, card.zoom.scanned_share) == (1, 0.3, 0)


def test_a_card_of_version_1_zooms_and_doubts_as_the_first_release_did():
    entries = json.loads(MODEL.card.to_json()) | {"format_version": 1}
    del entries["zoom"], entries["lists_all"]
    assert Card.from_json(json.dumps(entries), "a card").zoom == FIRST_ZOOM


def test_what_outgrows_the_widest_view_is_marked():
    assert outline_at(MODEL, scene(ball(WIDE, (0, 0, 0), 72), grid=WIDE), (0, 0, 0)).is_cut_off


def test_a_click_in_a_cavity_gives_its_wall():
    wall = np.abs(ball(GRID, SECOND, 9)) - 2
    assert dice(outline_at(MODEL, scene(wall), SECOND), wall) > 0.95


def test_a_model_with_an_oblong_patch_of_unequal_spacing_serves_too():
    model = ExportedModel(threshold_model(size_xyz=[48, 40, 16], spacing_xyz_mm=[0.7, 0.7, 2.0]))
    shapes, logits = set(), model.logits
    model.logits = lambda images: shapes.add(images.shape) or logits(images)
    assert dice(outline_at(model, two_balls(), SECOND), ball(GRID, SECOND, 8)) > 0.96
    assert shapes == {(1, 1, 16, 40, 48)}


@pytest.mark.parametrize("orientation", ["RAS", "LAI", "SPL", "AIR"])
def test_the_order_of_storage_changes_no_voxel(orientation):
    image = sitk.DICOMOrient(two_balls().to_image(), orientation)
    turned = Volume(sitk.GetArrayFromImage(image), Grid.of(image))

    def voxels_mm(scan):
        mask = outline_at(MODEL, scan, FIRST).mask
        return sorted(mask.grid.to_point_mm(np.argwhere(mask.voxels_zyx)[:, ::-1]).round(3).tolist())

    assert voxels_mm(turned) == voxels_mm(two_balls())


def test_the_sum_of_the_logits_decides_presence_and_leaves_the_outline_alone():
    sure, doubtful = (ExportedModel(threshold_model(logit)) for logit in (3, -6))
    kept = outline_at(sure, two_balls(), FIRST)
    assert kept.confidence == pytest.approx(1 / (1 + np.exp(-3)), abs=1e-4)
    assert outline_at(doubtful, two_balls(), FIRST) is None
    forced = outline_at(doubtful, two_balls(), FIRST, least_confidence=0)
    assert np.array_equal(forced.mask.voxels_zyx, kept.mask.voxels_zyx)


@pytest.mark.parametrize(("has_regions", "probability"), [(False, 7 / 8), (True, 4 / 5)])
def test_with_several_labels_all_but_the_background_count(has_regions, probability):
    model = ExportedModel(threshold_model(has_regions=has_regions))
    model.logits = lambda images: np.log([1, 3, 4]).reshape(1, 3, 1, 1, 1) + 0 * images
    answer = model.look(np.zeros((4, 4, 4)), mirrored=True)
    assert np.allclose(sigmoid(answer.logits_zyx), probability)
    assert answer.presence is None


def test_a_level_moves_the_edge_and_its_part_for_thick_slices_acts_only_there():
    def volumes(**levels):
        model, thick = ExportedModel(threshold_model(**levels)), Grid((90, 80, 12), (0.8, 0.8, 5), GRID.origin_xyz_mm)
        scans = two_balls(), scene(ball(thick, SECOND, 8), grid=thick)
        return np.array([outline_at(model, scan, SECOND).mask.voxels_zyx.sum() for scan in scans])

    assert np.all(volumes(level=0.3) > volumes())
    assert np.sign(volumes(thick_level=-0.3) - volumes()).tolist() == [0, -1]


def test_a_temperature_keeps_the_place_of_a_steep_edge_between_the_views_voxels():
    fine = Grid((80,) * 3, (0.25,) * 3, (-10.0,) * 3)
    distances_mm = ball(fine, (0, 0, 0), 3.3)

    def error(temperature):
        model = ExportedModel(threshold_model(temperature=temperature))
        model.logits = lambda images, logits=model.logits: 20 * logits(images)
        return 1 - dice(outline_at(model, scene(distances_mm, grid=fine), (0, 0, 0)), distances_mm)

    assert error(4) < 0.75 * error(1)


@pytest.mark.parametrize(
    ("ball_hu", "logit", "is_kept"), [(50, 3, True), (50, -3, False), (-350, -3, True), (-350, -5, False)]
)
def test_the_detector_overrules_what_is_dense_sooner_than_what_is_faint(ball_hu, logit, is_kept):
    scan = Volume(two_balls().voxels_zyx.clip(max=ball_hu), GRID)
    detector = SimpleNamespace(logit_at=lambda *_: logit)
    assert bool(outline_at(ExportedModel(threshold_model(5)), scan, SECOND, detector=detector)) == is_kept


def bar(start, stop):
    box = np.s_[0:1, 0:1, start:stop]
    return Outline(box, Volume(np.ones((1, 1, stop - start), bool), GRID.part(box)), None, False)


def test_merging_keeps_the_larger_mask_and_gives_no_voxel_to_two_nodules():
    merged = merge([bar(2, 6), None, bar(18, 28), bar(0, 20), bar(40, 42)])
    assert [outline and outline.mask.voxels_zyx.sum() for outline in merged] == [20, None, 8, 20, 2]
    assert merged[0] is merged[3]
