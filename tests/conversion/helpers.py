import shutil
from array import array

import numpy as np

from dataset_conversion import ConversionSettings, convert_luna16
from dataset_conversion.lidc_xml import Contour
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import read_volume
from tests.imaging.dicom_files import write_series

FIRST, SECOND = "2.25.10000", "2.25.10001"


def convert(luna, dataset_id=1, *, overwrite=False, workers=None, **settings):
    chosen = ConversionSettings(**(settings if settings.get("whole_scans") else {"size": 24, **settings}))
    return convert_luna16(luna, luna / "xml", dataset_id, chosen, overwrite=overwrite, workers=workers)


def download(luna, folder, patients):
    """The phantoms as DICOM, all in one folder with their XML."""
    for file, patient in zip(sorted(luna.glob("subset*/*.mhd")), patients, strict=True):
        write_series(read_volume(file), folder, file.stem, f"LIDC-IDRI-{patient:04}")
    return shutil.copytree(luna / "xml", folder, dirs_exist_ok=True)


def rows_of(conversion):
    return read_table(conversion.folder / "cases.csv", ["case"])


def image_of(conversion, case):
    return read_volume(conversion.folder / f"imagesTr/{case}_0000.nii.gz")


def label_of(conversion, case):
    return read_volume(conversion.folder / f"labelsTr/{case}.nii.gz").voxels_zyx


def contents(folder):
    return {str(path.relative_to(folder)): path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


def assert_same_crops(first, second):
    assert len(first.cases) == len(second.cases) > 0
    for a, b in zip(first.cases, second.cases, strict=True):
        assert image_of(first, a).grid.matches(image_of(second, b).grid)
        assert np.abs(image_of(first, a).voxels_zyx - image_of(second, b).voxels_zyx).max() <= 1
        assert np.array_equal(label_of(first, a), label_of(second, b))


def square(x, y, side, z_mm=0.0, *, uid="", is_exclusion=False):
    """The chain of pixels round the `side` × `side` pixels that start at (x, y)."""
    steps = [(1, 0)] * (side + 1) + [(0, 1)] * (side + 1) + [(-1, 0)] * (side + 1) + [(0, -1)] * (side + 1)
    pixels = np.cumsum([(x - 1, y - 1), *steps], axis=0)
    return Contour(z_mm, uid, is_exclusion, array("i", pixels.ravel().tolist()))
