import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from dataset_conversion import ConversionSettings, convert_pairs
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Grid, Volume, write_volume
from tests.conversion import helpers
from tests.conversion.helpers import image_of, label_of, rows_of
from tests.imaging.dicom_files import write_series
from tests.segmenting import scenes

GRID = Grid((40, 36, 30), (1, 1, 1), (-20.3, 7.7, 100.0))
MASK = np.zeros(GRID.shape_zyx, np.uint8)
MASK[5:8, 5:9, 5:10] = MASK[20:22, 20:22, 30:32] = 1
CT = Volume(np.where(MASK, 50, -800).astype(np.int16), GRID)
SMALL = ConversionSettings(size=16)


@pytest.fixture
def folder(tmp_path):
    add_pair(tmp_path, "a")
    return tmp_path


def add_pair(folder, name, mask=MASK, mask_grid=GRID, scan=CT):
    write_volume(scan, folder / f"images/{name}.nii.gz")
    write_volume(Volume(mask, mask_grid), folder / f"masks/{name}.nrrd")


def convert(folder, settings=SMALL, **options):
    return convert_pairs(folder / "images", folder / "masks", 1, settings, **options)


def sizes(conversion):
    """Each case's labelled voxels, all of which must lie on a nodule."""
    on_image = {
        case: image_of(conversion, case).voxels_zyx[label_of(conversion, case) == 1] for case in conversion.cases
    }
    assert all(np.all(values == 50) for values in on_image.values())
    return {case: len(values) for case, values in on_image.items()}


def test_each_piece_of_a_mask_gets_a_crop(folder):
    conversion = convert(folder)
    assert sizes(conversion) == {"a_01": 60, "a_02": 8}


def test_a_label_that_no_mask_has_gives_no_dataset_of_empty_scans(folder):
    with pytest.raises(AlkunetError, match="No mask has the value 9"):
        convert(folder, ConversionSettings(whole_scans=True), labels=[9])


def test_touching_nodules_with_their_own_values_stay_apart_and_labels_choose(folder):
    mask = MASK * 255
    mask[5, 5:9, 5:10] = 7
    add_pair(folder, "a", mask.astype(np.float32))
    assert list(sizes(convert(folder)).values()) == [20, 40, 8]
    assert list(sizes(convert(folder, labels=[7], overwrite=True)).values()) == [20]


def test_a_mask_stored_flipped_and_cropped_is_put_in_its_place(folder):
    part = Volume(MASK, GRID).read((slice(4, 23), slice(5, 30), slice(2, 33)))
    sitk.WriteImage(sitk.DICOMOrient(part.to_image(), "AIR"), folder / "masks/a.nrrd")
    assert sizes(convert(folder)) == {"a_01": 60, "a_02": 8}


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("images/a_0000.nii.gz", "labels/a.nii.gz"),
        ("images/a_0000.nii.gz", "labels/a_0000_seg.nii.gz"),
        ("all/a.mhd", "all/a_mask.mha"),
        ("all/a.nii", "all/masks/a.nii"),
        ("all/images/a.nrrd", "all/a.seg.nrrd"),
    ],
)
def test_the_usual_layouts_pair_up(tmp_path, scan, mask):
    write_volume(CT, tmp_path / scan)
    write_volume(Volume(MASK, GRID), tmp_path / mask)
    conversion = convert_pairs((tmp_path / scan).parent, (tmp_path / mask).parent, 1, SMALL)
    assert (sizes(conversion), conversion.problems) == ({"a_01": 60, "a_02": 8}, ())


def test_dicom_folders_bring_their_own_patients(tmp_path):
    for name in ("before", "after"):
        write_series(CT, tmp_path / "images" / name, patient="P7")
        write_volume(Volume(MASK, GRID), tmp_path / f"masks/{name}.nii.gz")
    conversion = convert(tmp_path)
    assert (list(sizes(conversion).values()), conversion.patients, conversion.notes) == ([60, 8, 60, 8], 1, ())


def test_a_table_of_patients_groups_the_folds_and_must_list_every_scan(folder):
    for name in "bcdef":
        add_pair(folder, name)
    table = folder / "patients.csv"
    table.write_text("Case;Patient\na.nii.gz;P1\nb;p1\nc;P2\nd;P3\ne;P4\n")
    with pytest.raises(AlkunetError, match="no patient for 1 of the scans, such as 'f'"):
        convert(folder, patients=table)
    table.write_text(table.read_text() + "f;P5\n")
    folds = [row["fold"] for row in rows_of(convert(folder, patients=table))]
    assert (len(set(folds[:4])), len(set(folds))) == (1, 5)


def test_a_converted_dataset_keeps_its_patients_when_it_is_cropped_again(folder):
    first = convert(folder).folder
    again = convert_pairs(first / "imagesTr", first / "labelsTr", 2, ConversionSettings(size=12))
    assert (sizes(again), again.patients) == ({"a_01_01": 60, "a_02_01": 8}, 1)


def test_a_datasets_ignore_label_is_not_taken_for_a_nodule(luna):
    whole = helpers.convert(luna, whole_scans=True).folder
    with pytest.raises(AlkunetError, match="declares an ignore label"):
        convert_pairs(whole / "imagesTr", whole / "labelsTr", 2)
    assert len(convert_pairs(whole / "imagesTr", whole / "labelsTr", 2, SMALL, labels=[1]).cases) == 6


def test_any_file_names_give_distinct_plain_cases_and_stay_text(folder):
    for name in ("A", "=1+1", "Zoë 3.2", "结节", "肺"):
        add_pair(folder, name)
    conversion = convert(folder)
    assert len({case.lower() for case in conversion.cases}) == 12
    assert {"1_1_01", "Zoe_3_2_01"} < set(conversion.cases)
    with (conversion.folder / "cases.csv").open(encoding="utf-8-sig") as table:
        assert "'=1+1" in {row["patient"] for row in csv.DictReader(table)}


def test_a_whole_scan_keeps_its_voxels_and_may_have_no_nodule(folder):
    add_pair(folder, "b", 0 * MASK)
    conversion = convert(folder, ConversionSettings(whole_scans=True))
    assert (sizes(conversion), conversion.problems) == ({"a": 68, "b": 0}, ())
    assert np.array_equal(image_of(conversion, "a").voxels_zyx, CT.voxels_zyx)
    assert "b.nrrd is an empty mask" in conversion.summary()


COARSE = replace(GRID, spacing_xyz_mm=(5, 5, 5))
SPECKS = (np.indices(GRID.shape_zyx) % 2).prod(axis=0).astype(np.uint8)


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ({"mask": 0 * MASK}, "b.nrrd is an empty mask"),
        ({"mask_grid": replace(GRID, origin_xyz_mm=(0, 0, 0))}, "b.nrrd is on another grid"),
        ({"mask": MASK * 0.7}, "b.nrrd is not a mask"),
        ({"mask": CT.voxels_zyx}, "b.nrrd is not a mask"),
        ({"mask": SPECKS}, "over 1000 separate pieces"),
        ({"mask": 1 - MASK, "mask_grid": COARSE, "scan": Volume(CT.voxels_zyx, COARSE)}, "an organ"),
        ({"scan": Volume(MASK * 200, GRID)}, "b.nii.gz is not in Hounsfield units"),
    ],
)
def test_one_bad_pair_is_named_and_does_not_stop_the_other(folder, pair, cause):
    add_pair(folder, "b", **pair)
    conversion = convert(folder)
    assert [(problem.scan, cause in problem.message) for problem in conversion.problems] == [("b", True)]
    assert conversion.cases == ("a_01", "a_02")


def test_files_without_a_partner_are_listed(folder):
    add_pair(folder, "b")
    (folder / "masks/b.nrrd").rename(folder / "masks/c.nrrd")
    no_scan, no_mask = convert(folder).problems
    assert "c.nrrd has no scan" in no_scan.message
    assert "b.nii.gz has no mask" in no_mask.message


def test_with_a_pattern_a_patients_two_visits_stay_in_one_fold(tmp_path):
    for patient in range(5):
        for visit in ("baseline", "followup"):
            add_pair(tmp_path, f"study3_{patient:02}_{visit}")
    conversion = convert(tmp_path, patients="study3_{patient}_*")
    assert conversion.patients == 5
    assert len({(row["case"].split("_")[1], row["fold"]) for row in rows_of(conversion)}) == 5


def test_a_zip_pairs_by_its_name_and_a_nodule_at_missing_slices_is_left_out(tmp_path):
    scan = scenes.two_balls()
    write_series(scan, tmp_path / "series")[13].unlink()
    shutil.make_archive(tmp_path / "images/a", "zip", tmp_path / "series")
    write_volume(Volume(scan.voxels_zyx > -400, scan.grid), tmp_path / "masks/a.nii.gz")
    conversion = convert(tmp_path)
    assert conversion.cases == ("a_02",)
    assert "missing slices" in conversion.problems[0].message
