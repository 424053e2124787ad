"""A model that was trained on lung-masked crops, on scans as they come."""

import numpy as np
import pytest

from dataset_conversion import ConversionSettings, convert_pairs
from nnunetv2_alkunet import AlkunetError, Segmenter, measure
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import AIR_HU, Volume, lungs, read_volume, write_volume
from nnunetv2_alkunet.nodules.model import ExportedModel
from tests.imaging.chest import GRID, NODULE_XYZ_MM, chest
from tests.segmenting.scenes import threshold_model

MODEL = threshold_model(lung_masked=True)


def test_the_wall_is_hidden_from_the_model_but_not_from_the_measurements(monkeypatch):
    searches, search = [], lungs.FoundLungs
    monkeypatch.setattr(lungs, "FoundLungs", lambda scan: searches.append(scan) or search(scan))
    segmenter, scan = Segmenter(MODEL), chest().scan
    nodule = segmenter.at(scan, NODULE_XYZ_MM)
    assert segmenter.at(scan, (0, -60, 0)) is None
    assert searches == [scan]
    assert nodule.mask.voxels_zyx[chest().nodule[nodule.box]].sum() > 0.9 * chest().nodule.sum()
    assert nodule.scan is scan
    assert nodule.measurements == measure(scan, nodule.mask)[0].measurements
    assert Segmenter(threshold_model()).at(scan, NODULE_XYZ_MM).mask.voxels_zyx.sum() > 5 * nodule.mask.voxels_zyx.sum()


@pytest.mark.parametrize("is_masked", [False, True])
def test_the_model_sees_the_crop_that_the_converter_makes(tmp_path, is_masked):
    scan = Volume(np.where(chest().lungs | (not is_masked), chest().scan.voxels_zyx, np.int16(AIR_HU)), GRID)
    write_volume(scan, tmp_path / "scans/a.mha")
    write_volume(Volume(chest().nodule, GRID), tmp_path / "masks/a.mha")
    settings = ConversionSettings(size=32, lung_masks="auto")
    conversion = convert_pairs(tmp_path / "scans", tmp_path / "masks", 1, settings, raw=tmp_path / "raw", workers=1)
    assert "blanked 0 of" in conversion.summary()
    cube = read_volume(conversion.folder / "imagesTr/a_01_0000.nii.gz")
    assert (cube.voxels_zyx[..., 0] == AIR_HU).all()
    centre_xyz_mm = cube.grid.to_point_mm([16] * 3)
    assert np.array_equal(ExportedModel(MODEL).view(scan, centre_xyz_mm).voxels_zyx, cube.voxels_zyx)
    plain = ExportedModel(threshold_model()).view(scan, centre_xyz_mm)
    assert np.array_equal(plain.voxels_zyx, cube.voxels_zyx) == is_masked


def test_the_command_serves_it(run, model_file, tmp_path, out):
    model_file.write_bytes(MODEL)
    write_volume(chest().scan, tmp_path / "scans/chest.mha")
    run(tmp_path / "scans/chest.mha", NODULE_XYZ_MM)
    (row,) = read_table(out / "nodules.csv", ["volume_mm3"])
    expected = Segmenter(MODEL).at(chest().scan, NODULE_XYZ_MM).measurements
    assert float(row["volume_mm3"]) == pytest.approx(expected.volume_mm3, rel=0.01)


def test_a_scan_without_lung_is_refused():
    abdomen = chest().scan.read((slice(0, 17), *GRID.whole[1:]))
    with pytest.raises(AlkunetError, match="shows no lung"):
        Segmenter(MODEL).at(abdomen, (0, 0, -130))
