"""Phantoms under the names by which the manual knows a user's files."""

import shutil
from dataclasses import replace

import numpy as np

from dataset_conversion import ConversionSettings, convert_luna16
from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.imaging import Volume, write_volume
from tests.conversion.helpers import download
from tests.imaging.dicom_files import write_series
from tests.measuring.visits import A, visit
from tests.segmenting.scenes import FIRST, GRID, two_balls

CLICK_XYZ_MM = (72.3, 76.9, -190.5)


def lay_out(folder, scratch):
    luna = scratch / "luna"
    write_phantom_luna16(luna, scans=5, seed=0)
    for subset in luna.glob("subset*"):
        shutil.make_archive(folder / "luna16" / subset.name, "zip", luna, subset.name)
    shutil.copy(luna / "annotations.csv", folder / "luna16")
    shutil.make_archive(folder / "LIDC-XML-only", "zip", luna, "xml")
    download(luna, folder / "LIDC-IDRI", range(5))

    hu_zyx = two_balls().voxels_zyx
    grid = replace(GRID, origin_xyz_mm=tuple(np.add(GRID.origin_xyz_mm, CLICK_XYZ_MM) - FIRST))
    write_series(Volume(hu_zyx, grid), folder / "LIDC-IDRI-0003")
    write_volume(Volume(hu_zyx, grid), folder / "scans/chest.nii.gz")
    write_volume(Volume(hu_zyx > -400, grid), folder / "masks/chest.nii.gz")
    write_table([{"case": "chest", "patient": "P1"}], folder / "patients.csv")

    for year, radius_mm in ((2023, 4), (2024, 5)):
        write_volume(visit({A: radius_mm}), folder / f"{year}.nii.gz")

    other = convert_luna16(luna, luna / "xml", 99, ConversionSettings(size=16), raw=scratch).folder
    shutil.copytree(other / "imagesTr", folder / "crops")
    shutil.copytree(other / "labelsTr", folder / "references")
