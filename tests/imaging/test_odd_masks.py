"""Masks as other programs write them, on phantoms."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from dataset_conversion import ConversionSettings, convert_pairs
from nnunetv2_alkunet import AlkunetError, evaluate, measure
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.formats.slicer import write_seg_nrrd
from nnunetv2_alkunet.imaging import Grid, Volume, open_scan, read_volume, write_volume
from tests.imaging import mask_files
from tests.imaging.dicom_files import write_series
from tests.imaging.mask_files import dice, in_study, outline, write_layers, write_rtstruct, write_seg

GRID = Grid((23, 19, 12), (0.7, 0.9, 2.5), (-20.3, 7.7, 100.0))  # a frame's bits end within a byte
OBLIQUE = replace(GRID, direction=tuple(Rotation.from_euler("xyz", (20, 35, 10), degrees=True).as_matrix().ravel()))
RING, SPECK, CORE = np.zeros((3, *GRID.shape_zyx), bool)
RING[1:4, 0:11, 3:14] = SPECK[8:10, 14:17, 19:23] = CORE[2, 1:3, 4:9] = True
RING[1:3, 3:8, 5:12] = False
RING[1:3, 5, 7:9] = RING[2, 3:5, 7] = True  # an island in the hole, joined to the rim in one slice
BOTH = RING | SPECK
CT = Volume(np.where(BOTH, 50, -800).astype(np.int16), GRID)
KINDS = ["SEG", "RTSTRUCT", "layers"]
SMALL = ConversionSettings(size=16)


pytestmark = pytest.mark.usefixtures("raw")


def write(kind, folder, segments, grid=GRID):
    if kind == "SEG":
        return write_seg(folder / "a.dcm", Volume(np.zeros(grid.shape_zyx, np.int16), grid), segments)
    if kind == "RTSTRUCT":
        return write_rtstruct(folder / "a.dcm", {name: outline(voxels, grid) for name, voxels in segments.items()})
    return write_layers(folder / "a.seg.nrrd", grid, segments)


def numbered(mask, scan=CT, **choice):
    return mask_files.numbered(mask, scan, **choice)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("grid", [GRID, OBLIQUE], ids=["axial", "oblique"])
def test_holes_edges_and_empty_slices_read_back_exactly_and_overlaps_are_one_nodule(tmp_path, kind, grid):
    file = write(kind, tmp_path, {"Nodule 1": CORE, "Nodule 2": SPECK, "Nodule 3": RING}, grid)
    write_series(scan := Volume(CT.voxels_zyx, grid), tmp_path / "ct")
    for each in (scan, open_scan(tmp_path / "ct")):
        assert np.array_equal(numbered(file, each), RING + 2 * SPECK)
    assert dice(Volume(BOTH, grid), file) == dice(file, Volume(BOTH, grid)) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("orientation", ["RAS", "RPI", "PIR"])
def test_a_mask_drawn_on_flipped_or_sagittal_slices_lies_in_its_place(tmp_path, kind, orientation):
    turned = read_volume(sitk.DICOMOrient(Volume(BOTH, GRID).to_image(), orientation))
    file = write(kind, tmp_path, {"Nodule 1": turned.voxels_zyx > 0, "Nodule 2": turned.voxels_zyx > 1}, turned.grid)
    assert np.array_equal(numbered(file) > 0, BOTH)


@pytest.mark.parametrize("kind", KINDS)
def test_several_structures_are_listed_until_some_are_chosen(tmp_path, kind):
    file = write(kind, tmp_path, {"BODY": np.ones_like(RING), "GTV [1]": RING, "GTV 2": SPECK})
    with pytest.raises(AlkunetError, match=r"3 structures: 'BODY', 'GTV \[1\]', 'GTV 2'.*--structure"):
        measure(CT, file)
    with pytest.raises(AlkunetError, match="no structure named 'GTV', but 'BODY'"):
        measure(CT, file, structure="GTV")
    assert np.array_equal(numbered(file, structure="gtv [1]"), RING)
    assert np.array_equal(numbered(file, structure=["GTV*", "absent"]), RING + 2 * SPECK)
    (nodule,) = measure(CT, file, structure="GTV 2")
    assert nodule.measurements.volume_mm3 == pytest.approx(SPECK.sum() * GRID.voxel_mm3)
    assert dice(file, Volume(SPECK, GRID), structure="GTV 2") == 1


def test_a_value_that_two_layers_have_is_no_choice(tmp_path):
    with pytest.raises(AlkunetError, match="2 structures: 'Lobe', 'GTV'"):
        measure(CT, write("layers", tmp_path, {"Lobe": np.ones_like(RING), "GTV": RING}), labels=[1])


def test_a_label_image_has_no_structure_to_choose(tmp_path):
    write_volume(Volume(BOTH, GRID), file := tmp_path / "a.nii")
    with pytest.raises(AlkunetError, match="not named structures"):
        measure(CT, file, structure="GTV")
    with pytest.raises(AlkunetError, match="no named structures"):
        evaluate(file, file, structure="GTV")


def test_fractional_segments_and_label_maps(tmp_path):
    fractions = write_seg(tmp_path / "a.dcm", CT, {"GTV": 0.6 * RING + 0.4 * SPECK}, "FRACTIONAL")
    assert np.array_equal(numbered(fractions), RING)
    label_map = write_seg(tmp_path / "b.dcm", CT, {"Nodule 1": RING, "Nodule 2": SPECK}, "LABELMAP")
    assert np.array_equal(numbered(label_map), RING + 2 * SPECK)
    assert np.array_equal(numbered(label_map, labels=[2]), SPECK)


def test_a_circle_has_its_area_whatever_points_and_copies_the_file_also_holds(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.column_stack([-12.5 + 6 * np.cos(angles), 16 + 6 * np.sin(angles), np.full(4000, 105.0)])
    file = write_rtstruct(tmp_path / "RS", {"Isocentre": [[(0, 0, 0)]], "GTV": [circle, circle]})
    assert numbered(file).sum() * 0.7 * 0.9 == pytest.approx(np.pi * 36, rel=0.02)


def test_contours_through_voxel_centres_keep_their_area(tmp_path):
    square = GRID.to_point_mm([(3, 3, 2), (9, 3, 2), (9, 8, 2), (3, 8, 2)])
    assert numbered(write_rtstruct(tmp_path / "a.dcm", {"GTV": [square]})).sum() == 30


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
def test_a_mask_of_other_slices_or_another_patient_is_refused(tmp_path, kind):
    shifts = {"does not lie on the slices": (0, 0, 1.2), "reaches beyond": (0, -9, 0)}
    for cause, shift in shifts.items():
        moved = replace(GRID, origin_xyz_mm=tuple(np.add(GRID.origin_xyz_mm, shift)))
        with pytest.raises(AlkunetError, match=f"'GTV' {cause}"):
            numbered(write(kind, tmp_path, {"GTV": RING}, moved))
    striped = np.zeros_like(RING)
    striped[2:8:2, 4:8, 4:8] = True
    with pytest.raises(AlkunetError, match="only one in 2 slices"):
        numbered(write(kind, tmp_path, {"GTV": striped}))
    write_series(CT, tmp_path / "ct", "2.25.2", "P2")
    with pytest.raises(AlkunetError, match="another patient"):
        measure(tmp_path / "ct", write(kind, tmp_path, {"GTV": RING}))


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
def test_planes_between_a_series_slices_take_the_nearest(tmp_path, kind):
    """The series stands for one that has only every other slice from the fifth on."""
    column = np.zeros_like(RING)
    column[[3, 4, 6, 8], 4:8, 4:8] = True
    write_series(CT, tmp_path / "ct")
    series = open_scan(tmp_path / "ct")
    assert series.grid.matches(GRID)
    series.slices = [each for each in series.slices if each.position_xyz_mm[2] not in (112.5, 117.5, 122.5)]
    found = numbered(write(kind, tmp_path, {"GTV": column}), series)
    assert found.sum((1, 2)).tolist() == [0] * 3 + [16] * 7 + [0] * 2


def test_a_seg_that_is_cut_short_is_refused(tmp_path):
    file = write("SEG", tmp_path, {"GTV": BOTH})
    file.write_bytes(file.read_bytes()[:-60])
    with pytest.raises(AlkunetError, match=r"a\.dcm cannot be read"):
        numbered(file)


@pytest.mark.parametrize("says_layers", [True, False])
@pytest.mark.parametrize("segments", [{"Segment_1": RING}, {"Segment_1": RING, "Segment_2": CORE}], ids=["one", "two"])
def test_slicers_file_may_be_cropped_to_its_segments(tmp_path, segments, says_layers):
    file = write_layers(tmp_path / "a.seg.nrrd", GRID, segments, np.s_[1:4, 0:11, 3:14], says_layers)
    other = write_layers(tmp_path / "b.seg.nrrd", GRID, {"Segment_1": BOTH}, np.s_[1:10, 0:17, 3:23])
    assert np.array_equal(numbered(file), RING)
    expected = evaluate(Volume(RING, GRID), Volume(BOTH, GRID))["foreground_mean"]
    assert evaluate(file, Volume(BOTH, GRID))["foreground_mean"] == pytest.approx(expected, nan_ok=True)
    assert dice(file, other) == dice(other, file) == expected["Dice"]


def test_two_dicom_masks_are_scored_on_the_segs_voxels(tmp_path):
    seg, contours = write("SEG", tmp_path / "seg", {"GTV": RING}), write("RTSTRUCT", tmp_path / "rt", {"GTV": BOTH})
    expected = evaluate(Volume(RING, GRID), Volume(BOTH, GRID))["foreground_mean"]
    for other in (contours, write("SEG", tmp_path / "other", {"GTV": BOTH})):
        scores = evaluate(seg.parent, other.parent)["foreground_mean"]
        for key in ("Dice", "HD95_mm", "volume_pred_mm3"):
            assert scores[key] == pytest.approx(expected[key])
    with pytest.raises(AlkunetError, match="has voxels to count"):
        evaluate(contours, contours)
    with pytest.raises(AlkunetError, match="scored as one label"):
        evaluate(Volume(RING + np.uint8(2) * SPECK, GRID), seg)


@pytest.mark.parametrize("stored", [np.int16, np.uint8])
def test_labels_that_nibabel_scaled_are_whole_again_and_fractions_are_not(tmp_path, stored):
    def saved(values):
        nibabel.Nifti1Image(values.T, np.diag([-1, -1, 1, 1]) @ GRID.affine, dtype=stored).to_filename(file)
        return file

    file, labels = tmp_path / "a.nii", RING + 2.0 * SPECK
    assert not np.array_equal(read_volume(saved(labels)).voxels_zyx, labels)
    assert np.array_equal(numbered(file), labels)
    assert dice(file, Volume(labels, GRID)) == 1
    with pytest.raises(AlkunetError, match=r"holds 0\.9"):
        evaluate(Volume(BOTH, GRID), saved(0.9 * BOTH), dataset_json={"labels": {"a": 1}})


def test_pairs_finds_each_scan_by_the_masks_references_whatever_the_names(tmp_path):
    images, masks = tmp_path / "images", tmp_path / "images/drawn"
    for folder, uid in (("a", "2.25.1"), ("b", "2.25.2"), ("study/thin", "2.25.3"), ("study/thick", "2.25.4")):
        write_series(CT, images / folder, uid, change=in_study)
    write_volume(CT, images / "2.25.5.mha")
    write_seg(masks / "b.dcm", CT, {"Nodule 1": RING})
    write_seg(masks / "x/1-1", CT, {"Nodule 2": SPECK})
    write_rtstruct(masks / "a.dcm", {"GTV": outline(SPECK, GRID)}, frame_uid="2.25.2.0")
    for uid in ("2.25.3", "2.25.5", "2.25.6"):
        write_rtstruct(masks / f"RS{uid[-1]}.dcm", {"GTV": outline(RING, GRID)}, uid)
    conversion = convert_pairs(images, masks, 1, SMALL, patients="{patient}")
    rows = read_table(conversion.folder / "cases.csv", ["case"])
    voxels = [(row["series_uid"], round(float(row["native_volume_mm3"]) / GRID.voxel_mm3)) for row in rows]
    ring, speck = RING.sum(), SPECK.sum()
    assert voxels == [("2.25.3", ring), ("2.25.5", ring), ("2.25.1", ring), ("2.25.1", speck), ("2.25.2", speck)]
    assert ["RS6.dcm refers to no one scan" in problem.message for problem in conversion.problems] == [True]


def test_a_label_image_goes_before_structures_that_lie_among_the_slices(tmp_path):
    for name, uid in (("a", "2.25.1"), ("b", "2.25.2")):
        write_series(CT, tmp_path / "all" / name, uid)
        write_rtstruct(tmp_path / "all" / name / "RS.dcm", {"GTV": outline(BOTH, GRID)}, uid)
    write_volume(Volume(SPECK, GRID), tmp_path / "all/a_mask.nii")
    conversion = convert_pairs(tmp_path / "all", tmp_path / "all", 1, SMALL)
    assert (conversion.cases, conversion.problems) == (("a_01", "b_01", "b_02"), ())


def test_our_slicer_file_gives_the_scans_geometry_in_ras(tmp_path):
    write_seg_nrrd(Volume(BOTH, GRID), [1], tmp_path / "a.seg.nrrd")
    name, numbers, _ = (
        sitk.ReadImage(tmp_path / "a.seg.nrrd").GetMetaData("Segmentation_ConversionParameters").split("|")
    )
    matrix = [-0.7, 0, 0, 20.3, 0, -0.9, 0, -7.7, 0, 0, 2.5, 100, 0, 0, 0, 1]
    assert name == "Reference image geometry"
    assert list(map(float, numbers.split(";")[:-1])) == [*matrix, 0, 22, 0, 18, 0, 11]


def test_only_values_that_are_named_as_nodules_count_as_one_label(tmp_path):
    write_volume(Volume(BOTH, GRID), tmp_path / "r/a.nii.gz")
    labels, twin = Volume(RING + np.uint8(2) * SPECK, GRID), tmp_path / "p/a_0000.seg.nrrd"
    write_volume(labels, tmp_path / "p/a_0000.nii.gz")
    write_seg_nrrd(labels, [1, 2], twin)
    assert dice(tmp_path / "r", tmp_path / "p") == 1
    for spoil in (lambda: write_seg_nrrd(labels, [1], twin), lambda: write_layers(twin, GRID, {"a": RING, "b": SPECK})):
        spoil()
        with pytest.raises(AlkunetError, match="holds 2, and the labels are 0, 1"):
            evaluate(tmp_path / "r", tmp_path / "p")
