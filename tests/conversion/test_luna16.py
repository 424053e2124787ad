import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from dataset_conversion import ConversionSettings
from dataset_conversion.lidc_xml import Read
from dataset_conversion.phantom_xml import write_lidc_xml
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import read_table, write_table
from nnunetv2_alkunet.datasets.patients import read_patients
from nnunetv2_alkunet.imaging import AIR_HU, Grid, Volume, read_volume, write_volume
from tests.conversion.helpers import FIRST, SECOND, contents, convert, image_of, label_of, rows_of, square


@pytest.fixture
def blocks(tmp_path):
    """One scan at 1 mm with square nodules on slices 9 to 11: two of 75 voxels with three readers, one with one."""
    folder, grid = tmp_path / "blocks", Grid((40, 40, 20), (1, 1, 1))
    corners = {(10, 10): 3, (18, 10): 3, (10, 18): 1}
    reads = [
        Read(reader, "", tuple(square(x, y, 5, z) for z in (9.0, 10.0, 11.0)))
        for (x, y), readers in corners.items()
        for reader in range(1, readers + 1)
    ]
    write_lidc_xml(FIRST, reads, folder / "xml/a.xml")
    write_volume(Volume(np.full(grid.shape_zyx, -800, np.int16), grid), folder / f"subset7/subset7/{FIRST}.mhd")
    annotate(folder, (12, 12, 10), (20, 12, 10))
    return folder


def annotate(folder, *points):
    rows = [{"seriesuid": FIRST, "coordX": x, "coordY": y, "coordZ": z} for x, y, z in points]
    write_table(rows, folder / "annotations.csv")


def test_phantoms_become_a_whole_dataset(phantoms, raw):
    conversion = convert(phantoms)
    assert (len(conversion.cases), conversion.patients, conversion.problems, conversion.notes) == (18, 6, (), ())
    assert [path.name for path in raw.iterdir()] == ["Dataset001_LUNA16"]
    for row in rows_of(conversion):
        image, label = image_of(conversion, row["case"]), label_of(conversion, row["case"])
        assert image.grid.contains([float(row[key]) for key in ("coordx", "coordy", "coordz")])
        assert label.sum() == pytest.approx(float(row["native_volume_mm3"]), rel=0.15)
        assert np.median(image.voxels_zyx[label == 1]) > -600  # ground glass is -480 and lung -850
        readers = list(conversion.folder.glob(f"readersTr/{row['case']}_reader?.nii.gz"))
        assert len(readers) == int(row["readers"]) == len(row["malignancy"].split("|"))
    folds = json.loads((conversion.folder / "splits_final.json").read_text())
    assert {case: str(k) for k, fold in enumerate(folds) for case in fold["val"]} == {
        row["case"]: row["fold"] for row in rows_of(conversion)
    }
    description = json.loads((conversion.folder / "dataset.json").read_text())
    assert (description["numTraining"], description["conversion"]["size"]) == (18, 24)
    sheet = np.array(Image.open(conversion.folder / "contact_sheets/sheet_01.png"))
    assert np.count_nonzero(sheet[..., 0] != sheet[..., 2]) > 18 * 100


def test_the_two_series_of_patient_0332_share_a_fold(phantoms, tmp_path):
    luna = shutil.copytree(phantoms, tmp_path / "luna")
    stem = "1.3.6.1.4.1.14519.5.2.1.6279.6001."
    for old, new in ((FIRST, "316900421002460665752357657094"), (SECOND, "159996104466052855396410079250")):
        for file in (luna / "annotations.csv", *luna.glob("xml/*")):
            file.write_text(file.read_text().replace(old, stem + new))
        (header,) = luna.glob(f"subset*/{old}.mhd")
        header.rename(header.with_name(f"{stem}{new}.mhd"))
    conversion = convert(luna)
    assert conversion.patients == 5
    folds = [row["fold"] for row in rows_of(conversion) if row["patient"] == "LIDC-IDRI-0332"]
    assert (len(folds), len(set(folds))) == (6, 1)


def test_some_subsets_with_few_patients_give_no_split(luna):
    conversion = convert(luna)
    assert set(read_patients(conversion.folder / "cases.csv").values()) == {FIRST, SECOND}
    assert not (conversion.folder / "splits_final.json").exists()
    assert "3d_fullres all" in conversion.summary()
    assert "12 annotations are of scans that are not in" in conversion.summary()


def test_annotations_saved_by_a_spreadsheet_give_the_same_dataset(luna):
    clean = contents(convert(luna).folder)
    text = (luna / "annotations.csv").read_text().replace(",", ";").replace(".", ",").replace("2,25,1", "2.25.1")
    (luna / "annotations.csv").write_text(f"\ufeffNodules\n\n{text.upper()};;;;\n", newline="\r\n", encoding="utf-8")
    assert contents(convert(luna, 2).folder) == clean


def test_a_crop_labels_its_own_nodule_unless_neighbours_are_kept(blocks):
    alone, together = convert(blocks), convert(blocks, 2, keep_neighbours=True)
    assert [label_of(alone, case).sum() for case in alone.cases] == [75, 75]
    assert [label_of(together, case).sum() for case in together.cases] == [150, 150]
    assert read_volume(together.folder / f"readersTr/{together.cases[0]}_reader2.nii.gz").voxels_zyx.sum() == 150
    assert np.unique(image_of(alone, alone.cases[0]).voxels_zyx).tolist() == [AIR_HU, -800]


def test_fewer_readers_add_nodules_and_rename_none(blocks):
    assert set(convert(blocks, min_readers=1).cases) - set(convert(blocks, 2).cases) == {"LUNA_10000_03"}


def test_a_whole_scan_ignores_nodules_with_too_few_readers(blocks):
    conversion = convert(blocks, whole_scans=True)
    expected = np.zeros((20, 40, 40), np.uint8)
    expected[9:12, 10:15, 10:15] = expected[9:12, 10:15, 18:23] = 1
    expected[9:12, 18:23, 10:15] = 2
    assert np.array_equal(label_of(conversion, "LUNA_10000"), expected)
    assert np.array_equal(
        read_volume(conversion.folder / "readersTr/LUNA_10000_reader0.nii.gz").voxels_zyx, expected > 0
    )
    assert json.loads((conversion.folder / "dataset.json").read_text())["labels"]["ignore"] == 2
    assert [row["native_volume_mm3"] for row in read_table(conversion.folder / "nodules.csv", ["case"])] == ["75.0"] * 2


@pytest.mark.parametrize("whole_scans", [False, True])
def test_lung_masking_blanks_the_image_and_counts_the_nodule_voxels_lost(blocks, whole_scans):
    lungs = np.full((20, 40, 40), 3, np.int16)
    lungs[..., :11], lungs[..., 11] = 0, 5
    write_volume(Volume(lungs, Grid((40, 40, 20), (1, 1, 1))), blocks / f"lungs/{FIRST}.mhd")
    conversion = convert(blocks, whole_scans=whole_scans, lung_masks=blocks / "lungs")
    assert "blanked 30 of 150 nodule voxels (20.0%)" in conversion.summary()
    case = conversion.cases[0]
    assert np.count_nonzero(image_of(conversion, case).voxels_zyx[label_of(conversion, case) == 1] == AIR_HU) == 30
    assert json.loads((conversion.folder / "dataset.json").read_text())["conversion"]["lung_masks"] is True


def test_each_annotation_that_gives_no_case_is_listed_with_its_reason(blocks):
    annotate(blocks, (12, 12, 10), (13, 12, 10), (12, 20, 10), (32, 32, 3), (-12, -12, 10))
    conversion = convert(blocks)
    assert conversion.cases == ("LUNA_10000_01",)
    listed = [(row["kind"], row["message"]) for row in read_table(conversion.folder / "findings.csv", ["kind"])]
    expected = [
        ("problem", "(32.0, 32.0, 3.0) lies on no outlined nodule"),
        ("problem", "(-12.0, -12.0, 10.0) lies off the scan"),
        ("note", "(13.0, 12.0, 10.0) shares its nodule"),
        ("note", "(12.0, 20.0, 10.0) is left out: 1 readers"),
        ("note", "(20.0, 12.0, 10.0) is left out: not in annotations.csv"),
    ]
    for (kind, message), (expected_kind, words) in zip(listed, expected, strict=True):
        assert kind == expected_kind
        assert words in message
    with pytest.raises(AlkunetError, match=r"No scan gave a case(?s:.*)on no outlined nodule"):
        convert(blocks, 2, whole_scans=True)


def test_nodules_too_large_or_too_small_for_the_crop_are_noted(blocks):
    assert "LUNA_10000_01 is larger than its crop" in convert(blocks, size=8, spacing_mm=0.5).summary()
    apart = [Read(k, "", (square(10 + 2 * k, 10, 2, 10.0),)) for k in range(3)]
    write_lidc_xml(FIRST, apart, blocks / "xml/a.xml")
    annotate(blocks, (12, 11, 10))
    with pytest.raises(AlkunetError, match=r"its mask of 0\.0 mm³ leaves no voxel"):
        convert(blocks, 2)
    assert np.unique(label_of(convert(blocks, 2, whole_scans=True), "LUNA_10000")).tolist() == [0, 2]


def normalise(file):
    scan = read_volume(file)
    write_volume(Volume(scan.voxels_zyx / 1000, scan.grid), file)


def keep_two_slices(file):
    scan = read_volume(file)
    write_volume(scan.read((slice(0, 2), *scan.grid.whole[1:])), file)


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        (f"subset0/{FIRST}.raw", lambda file: os.truncate(file, 9999), f"{FIRST}.raw is cut short"),
        (f"subset0/{FIRST}.mhd", lambda file: file.write_text("<html>"), f"{FIRST}.mhd cannot be read"),
        (f"subset0/{FIRST}.mhd", normalise, "not in Hounsfield units"),
        (f"subset0/{FIRST}.mhd", keep_two_slices, "lies off the scan"),
        (f"subset0/{FIRST}.mhd", lambda file: shutil.copy(file, file.parents[1] / "subset1"), "could both be"),
        (f"seg-lungs-LUNA16/{FIRST}.mhd", os.remove, f"has no mask named {FIRST}"),
        (f"seg-lungs-LUNA16/{FIRST}.mhd", lambda file: shutil.copy(file.with_stem(SECOND), file), "another grid"),
        ("xml/000.xml", os.remove, f"has no XML for series {FIRST}"),
        ("xml/000.xml", lambda file: os.truncate(file, 9999), "000.xml is broken XML"),
    ],
)
def test_one_bad_scan_is_named_and_does_not_stop_the_other(luna, file, damage, cause):
    damage(luna / file)
    conversion = convert(luna, lung_masks=luna / "seg-lungs-LUNA16")
    (problem,) = conversion.problems
    assert problem.scan == FIRST
    assert cause in problem.message
    assert [row["series_uid"] for row in rows_of(conversion)] == [SECOND] * 3
    assert len(list(conversion.folder.glob("imagesTr/*"))) == 3


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"size": 4096}, "--size is 4096"),
        ({"spacing_mm": float("nan")}, "--spacing is nan"),
        ({"min_readers": 5}, "--min-readers is 5"),
        ({"consensus": 50}, "--consensus is 50"),
        ({"whole_scans": True, "spacing_mm": 2}, "--spacing has no effect"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, cause):
    with pytest.raises(AlkunetError, match=cause):
        ConversionSettings(**settings)
