import json
from dataclasses import replace

import pytest

from dataset_conversion import ConversionSettings, convert_lidc
from nnunetv2_alkunet.core.errors import AlkunetError
from tests.conversion.helpers import FIRST, assert_same_crops, convert, download, rows_of

SMALL = ConversionSettings(size=24)


def test_dicom_gives_the_crops_of_luna16_and_keeps_a_patients_series_in_one_fold(phantoms, tmp_path):
    conversion = convert_lidc(download(phantoms, tmp_path / "lidc", [1, 2, 3, 4, 5, 5]), 1, SMALL)
    rows = sorted(rows_of(conversion), key=lambda row: row["series_uid"])
    in_series_order = replace(conversion, cases=[row["case"] for row in rows])
    assert_same_crops(in_series_order, convert(phantoms, 2))
    assert (conversion.patients, conversion.cases[0], len(set(conversion.cases))) == (5, "LIDC_0001_01", 18)
    folds = json.loads((conversion.folder / "splits_final.json").read_text())
    assert sorted(len(fold["val"]) for fold in folds) == [3, 3, 3, 3, 6]


@pytest.mark.parametrize(("pattern", "cause"), [(f"{FIRST}-5.dcm", "missing slices"), ("000.xml", "has no XML")])
def test_one_bad_series_is_named_and_does_not_stop_the_other(luna, tmp_path, pattern, cause):
    folder = download(luna, tmp_path / "lidc", [1, 2])
    (folder / pattern).unlink()
    conversion = convert_lidc(folder, 1, SMALL)
    assert [(problem.scan, cause in problem.message) for problem in conversion.problems] == [(FIRST, True)]
    assert [row["patient"] for row in rows_of(conversion)] == ["LIDC-IDRI-0002"] * 3


def test_a_folder_without_ct_is_refused(luna):
    with pytest.raises(AlkunetError, match="holds no CT slices"):
        convert_lidc(luna, 1)
