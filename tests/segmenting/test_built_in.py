"""The built-in model, on a real scan that it was not trained on."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from dataset_conversion.luna16 import nodule_at
from dataset_conversion.outlines import outlined_nodules
from dataset_conversion.readings import load_readings
from nnunetv2_alkunet import Segmenter
from nnunetv2_alkunet.datasets.patients import OTHER_LIDC_SERIES
from nnunetv2_alkunet.export import calibration
from nnunetv2_alkunet.formats.luna_tables import read_places
from nnunetv2_alkunet.imaging import Grid, Volume, open_scan, read_volume, write_volume
from nnunetv2_alkunet.nodules.detector import BUILT_IN_DETECTOR
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.workflows.segment import segment
from tests.segmenting.scenes import NOWHERE, two_balls


def test_it_is_small_and_its_card_follows_from_the_recorded_scores():
    card = ExportedModel().card
    table = pd.read_csv(Path(__file__).parents[2] / "benchmarks/results/built_in/calibration.csv")
    rows = table.replace(np.nan, None).to_dict("records")
    assert BUILT_IN.stat().st_size + BUILT_IN_DETECTOR.stat().st_size <= 6e6
    assert card.scores == calibration.summarise(rows)
    assert card.quality == pytest.approx(calibration.quality_from(rows), abs=2e-4)
    assert card.intervals.around(300, 1, 0.8) == pytest.approx(calibration.intervals_from(rows).around(300, 1, 0.8))
    assert "LIDC-IDRI" in card.credit


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("LIDC-IDRI-0012", "yes"),
        ("LIDC-IDRI-0012_0000", "yes"),
        ("LIDC_0012_01_0000", "yes"),
        ("ct of lidc-idri-0012", "yes"),
        ("1.3.6.1.4.1.14519.5.2.1.6279.6001.328789598898469177563438457842_0000", "yes"),
        ("LIDC-IDRI-0003_0000", "no"),
        ("LUNA_3438457842_01", None),
        ("chest", None),
    ],
)
def test_a_scan_is_said_to_be_new_only_if_that_is_known(tmp_path, name, answer):
    write_volume(two_balls(), tmp_path / f"{name}.nii")
    assert segment(tmp_path / f"{name}.nii", NOWHERE, tmp_path / "out").rows[0]["in_training"] == answer


def test_both_series_of_a_patient_count_as_trained_on_if_one_was(real_data):
    scans, card = pd.read_csv(real_data / "lidc/scans.csv"), ExportedModel().card
    assert set(OTHER_LIDC_SERIES) == set(scans[scans.patient.duplicated(keep=False)].series_uid)
    assert scans.series_uid.map(card.was_trained_on).equals(scans.patient.map(card.was_trained_on))
    assert card.was_trained_on("LIDC-IDRI-0332")


@pytest.fixture(scope="module")
def real(real_data, tmp_path_factory):
    folder, out = tmp_path_factory.mktemp("lidc"), tmp_path_factory.mktemp("out")
    shutil.unpack_archive(real_data / "lidc/LIDC-IDRI-0003.tar.xz", folder)
    table, series = real_data / "luna16/annotations.csv", open_scan(folder)
    rows, points = segment(folder, table, out).rows, read_places(table)[series.uid]
    return SimpleNamespace(folder=folder, series=series, out=out, rows=rows, points=points)


def test_the_three_nodules_match_the_radiologists_consensus(real):
    labels_zyx = read_volume(real.out / f"{real.series.uid}.nii.gz").voxels_zyx
    nodules, scores = outlined_nodules(load_readings(real.folder).get(real.series.uid), real.series.grid), []
    for number, point in enumerate(real.points, start=1):
        nodule, ours_zyx = nodule_at(point, nodules), labels_zyx == number
        theirs_zyx = nodule.mask.voxels_zyx
        scores.append(2 * ours_zyx[nodule.box][theirs_zyx].sum() / (ours_zyx.sum() + theirs_zyx.sum()))
    assert np.mean(scores) >= 0.8
    assert [row["in_training"] for row in real.rows] == ["no"] * 3


def test_a_reoriented_copy_gives_the_same_volumes(real, tmp_path):
    slab = real.series.read(np.s_[55:100, 0:512, 0:512])
    sitk.WriteImage(sitk.DICOMOrient(slab.to_image(), "AIR"), tmp_path / "turned.nrrd")
    rows = segment(tmp_path / "turned.nrrd", real.points, tmp_path / "out").rows
    assert [row["volume_mm3"] for row in rows] == pytest.approx([row["volume_mm3"] for row in real.rows], rel=0.02)


def test_two_clicks_in_one_nodule_agree_and_its_neighbour_stays_apart(real):
    segmenter, points = Segmenter(), [(72.3, 76.9, -190.5), (70.6, 78.0, -192.9), (74, 74.5, -213)]
    first, second = (segmenter.at(real.series, point).measurements.volume_mm3 for point in points[:2])
    assert second == pytest.approx(first, rel=0.05)
    one, again, neighbour = segmenter.at_each(real.series, points)
    assert one is again is not neighbour
    assert one.measurements.volume_mm3 == pytest.approx(first, rel=0.05)


def test_the_great_vessels_are_no_nodules(real):
    assert Segmenter().at_each(real.series, [(-68, 41, -203), (38, 38, -203), (10, 62, -203)]) == [None] * 3


def test_a_correction_moves_more_than_its_own_voxel(real):
    segmenter, point = Segmenter(), real.points[2]
    plain = segmenter.at(real.series, point)
    edge_xyz_mm = plain.mask.grid.to_point_mm(np.argwhere(plain.mask.voxels_zyx)[-1, ::-1])
    smaller = segmenter.at(real.series, point, exclude=[(3 * edge_xyz_mm + point) / 4])
    assert smaller.mask.voxels_zyx.sum() < plain.mask.voxels_zyx.sum() - 10


def test_lung_beside_the_nodules_gives_no_mask(real, tmp_path):
    rows = segment(real.folder, [(-80, 40, -170), (90, 20, -200), (-60, 70, -120)], tmp_path).rows
    assert [row["status"] for row in rows] == ["no nodule"] * 3


@pytest.mark.parametrize("first", [55, 56])
def test_in_slices_of_5_mm_each_interval_holds_the_consensus(real, tmp_path, first):
    slab = real.series.read(np.s_[first : first + 44, 0:512, 0:512])
    grid = Grid((512, 512, 22), (*slab.grid.spacing_xyz_mm[:2], 5.0), tuple(slab.grid.to_point_mm([0, 0, 0.5])))
    write_volume(Volume(slab.voxels_zyx.reshape(22, 2, 512, 512).mean(1), grid), tmp_path / "thick.nii")
    rows = segment(tmp_path / "thick.nii", real.points, tmp_path / "out").rows
    for row, thin, consensus_mm3 in zip(rows, real.rows, (5452, 439, 1184), strict=True):
        assert row["slice_mm"] == 5
        assert row["volume_low_mm3"] < consensus_mm3 < row["volume_high_mm3"]
        assert row["volume_high_mm3"] / row["volume_low_mm3"] > thin["volume_high_mm3"] / thin["volume_low_mm3"]
