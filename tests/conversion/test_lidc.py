import json
from dataclasses import replace

import numpy as np
import pytest

from dataset_conversion import ConversionSettings, convert_lidc
from dataset_conversion.lidc_xml import Read
from dataset_conversion.phantom_xml import write_lidc_xml
from nnunetv2_alkunet.core.errors import AlkunetError
from tests.conversion.helpers import FIRST, assert_same_crops, convert, download, image_of, label_of, rows_of, square
from tests.imaging.dicom_files import write_sampled

SMALL = ConversionSettings(size=24)


def test_dicom_gives_the_crops_of_luna16_and_keeps_a_patients_series_in_one_fold(phantoms, tmp_path):
    conversion = convert_lidc(download(phantoms, tmp_path / "lidc", [1, 2, 3, 4, 5, 5]), 1, SMALL)
    rows = sorted(rows_of(conversion), key=lambda row: row["series_uid"])
    in_series_order = replace(conversion, cases=[row["case"] for row in rows])
    assert_same_crops(in_series_order, convert(phantoms, 2))
    assert (conversion.patients, conversion.cases[0], len(set(conversion.cases))) == (5, "LIDC_0001_01", 18)
    folds = json.loads((conversion.folder / "splits_final.json").read_text())
    assert sorted(len(fold["val"]) for fold in folds) == [3, 3, 3, 3, 6]


def test_one_bad_series_is_named_and_does_not_stop_the_other(luna, tmp_path):
    folder = download(luna, tmp_path / "lidc", [1, 2])
    (folder / "000.xml").unlink()
    conversion = convert_lidc(folder, 1, SMALL)
    assert [(problem.scan, "has no XML" in problem.message) for problem in conversion.problems] == [(FIRST, True)]
    assert [row["patient"] for row in rows_of(conversion)] == ["LIDC-IDRI-0002"] * 3


def heights(first_mm, *runs):
    return first_mm + np.cumsum([0, *(step_mm for step_mm, count in runs for _ in range(count))])


def outlined_block(folder, heights_mm, low_mm, high_mm, tilt_degrees=0):
    """A series with a block of 10 × 10 pixels on the slices between two heights, which three readers outlined."""
    marked = [index for index, z_mm in enumerate(heights_mm) if low_mm <= z_mm <= high_mm]

    def draw(index, tags):
        pixels = tags.pixel_array.copy()
        pixels[6:16, 8:18] += 900 * (index in marked)
        tags.PixelData, tags.SliceThickness = pixels.tobytes(), 1.25

    lung = {"size_xy": (24, 24), "patient": "LIDC-IDRI-0001", "change": draw}
    write_sampled(lambda points: np.full(points.shape[:-1], -850), folder, heights_mm, tilt_degrees, **lung)
    contours = tuple(square(8, 6, 10, heights_mm[index]) for index in marked)
    write_lidc_xml("2.25.1", [Read(reader, "a", contours, ("1",) * 9) for reader in range(3)], folder / "a.xml")


# The steps between the slices of four of LIDC-IDRI's series, with their long even stretches shortened.
@pytest.mark.parametrize(
    ("heights_mm", "low_mm", "high_mm", "tilt_degrees"),
    [
        (heights(-305.75, (1.25, 15), (0.5, 1), (0.75, 1), (0.5, 1), (1.25, 30)), -274, -264, 0),
        (heights(-389, (2.5, 4), (0.5, 1), (2.5, 11), (0.5, 1), (2.5, 20)), -318, -308, 0),
        (heights(-389, (2.5, 4), (0.5, 1), (2.5, 11), (0.5, 1), (2.5, 20)), -371, -361, 0),
        (heights(-286, (38, 1), (2, 25)), -226, -216, 0),
        (heights(-284.275, (0.625, 19), (1.25, 1), (0.625, 30)), -274, -264, 0),
        (heights(0, (1.25, 30)), 12, 23, 15),
    ],
    ids=["0123", "0267", "0267, between planes", "0514", "0672", "tilted"],
)
def test_outlines_lie_on_their_nodule_in_uneven_and_tilted_series(tmp_path, heights_mm, low_mm, high_mm, tilt_degrees):
    outlined_block(tmp_path / "lidc", heights_mm, low_mm, high_mm, tilt_degrees)
    conversion = convert_lidc(tmp_path / "lidc", 1, ConversionSettings(whole_scans=True))
    assert not conversion.problems
    dense_zyx, label_zyx = image_of(conversion, "LIDC_0001").voxels_zyx > -400, label_of(conversion, "LIDC_0001")
    assert dense_zyx.sum() >= 500
    assert np.array_equal(label_zyx, dense_zyx)


def test_a_nodule_beside_missing_slices_is_left_out(tmp_path):
    outlined_block(tmp_path / "lidc", heights(0, (2, 12), (6, 1), (2, 12)), 10, 20)
    with pytest.raises(AlkunetError, match="LIDC_0001_01 is left out: the scan has missing slices, 4 mm of them"):
        convert_lidc(tmp_path / "lidc", 1, SMALL)


def test_a_folder_without_ct_is_refused(luna):
    with pytest.raises(AlkunetError, match="holds no CT slices"):
        convert_lidc(luna, 1)
