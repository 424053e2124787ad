"""The built-in detector's card, and a real scan that it was not trained on."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from nnunetv2_alkunet import Segmenter, froc, segment
from nnunetv2_alkunet.formats.luna_tables import read_places
from nnunetv2_alkunet.imaging import crop, open_scan
from nnunetv2_alkunet.nodules.detector import BUILT_IN_DETECTOR, Detector

KEPT = Path(__file__).parents[2] / "benchmarks/results/detector"


def test_it_is_small_and_its_card_holds_the_kept_scores():
    card, nodules = Detector().card, pd.read_csv(KEPT / "nodules.csv")
    assert BUILT_IN_DETECTOR.stat().st_size <= 2e6
    assert np.isin(nodules.ours, card.held_out["nodules"]).mean() > 0.99  # the card's radii are of the masks
    assert sum(each >= card.least_confidence for each in card.held_out["false"]) == card.held_out["scans"] == 7
    assert [card.was_trained_on(f"LIDC-IDRI-{number:04}") for number in (2, 3, 12)] == [True, None, True]
    assert "QIN LUNG CT" in card.credit


@pytest.fixture(scope="module")
def real(real_data, tmp_path_factory):
    folder, out = tmp_path_factory.mktemp("lidc"), tmp_path_factory.mktemp("out")
    shutil.unpack_archive(real_data / "lidc/LIDC-IDRI-0003.tar.xz", folder)
    series, rows = open_scan(folder), segment(folder, output=out).rows
    points = read_places(real_data / "luna16/annotations.csv")[series.uid]
    return SimpleNamespace(series=series, out=out, rows=rows, points=points)


def test_its_three_nodules_come_before_any_false_finding(real, real_data):
    tables = {"excluded": real_data / "luna16/annotations_excluded.csv", "scans": real.out / "nodules.csv"}
    curve = froc(real.out / "candidates.csv", real_data / "luna16/annotations.csv", **tables)
    assert (curve.nodules, curve.cpm.value) == (3, 1)
    assert curve.false_a_scan[curve.thresholds >= Detector().card.least_confidence].max() <= 3
    assert {row["in_training"] for row in real.rows} == {None}  # not "no", as the QIN scans have no ID of LIDC-IDRI
    assert sorted(row["volume_mm3"] for row in real.rows[:3]) == pytest.approx([439, 1184, 5452], rel=0.3)


def test_a_cube_gives_its_nodule_at_the_scans_confidence(real):
    segmenter = Segmenter()
    for point in real.points:
        row = min(real.rows, key=lambda row: np.linalg.norm(np.subtract([row[f"click_{a}_mm"] for a in "xyz"], point)))
        first, *_ = segmenter.find(crop(real.series, point, size=48))
        assert first.confidence == pytest.approx(row["confidence"], abs=0.05)


def test_a_slab_gives_the_same_candidates_however_it_is_stored(real):
    slab, segmenter = real.series.read(np.s_[72:92, 0:512, 0:512]), Segmenter()
    usual, turned = (segmenter.search(each) for each in (slab, sitk.DICOMOrient(slab.to_image(), "AIR")))
    assert len(usual.found) >= 2
    np.testing.assert_allclose(turned.candidates[:10], usual.candidates[:10], atol=0.011)
