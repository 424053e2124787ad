"""LUNA16's rule, and the command that applies it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from nnunetv2_alkunet import AlkunetError, froc
from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.evaluation.froc import RATES, Froc, Matched, match


def test_a_hit_a_second_hit_an_excluded_finding_and_a_false_one():
    nodules, excluded = [(0, 0, 0, 10), (50, 0, 0, 4)], [(0, 40, 0, -1), (0, 80, 0, 2), (0, 0, 0, 10)]
    candidates = [(4.9, 0, 0, 0.5), (0, 1, 0, 0.9), (52, 0, 0, 0.8), (0, 44.9, 0, 0.7), (0, 81.5, 0, 0.6)]
    matched = match(candidates, nodules, excluded)
    assert (matched.nodules.tolist(), matched.false.tolist()) == ([0.9, -np.inf], [0.8, 0.6])


def test_only_the_best_hundred_count_whatever_their_order():
    false = [(100 + k, 0, 0, 0.9) for k in range(99)]
    assert match([*false, (0, 0, 0, 0.2), (9, 9, 9, 0.1)], [(0, 0, 0, 5)]).nodules[0] == 0.2
    for tied in ([(0, 0, 0, 0.2), (9, 9, 9, 0.2)], [(9, 9, 9, 0.2), (0, 0, 0, 0.2)]):
        assert match(false + tied, [(0, 0, 0, 5)]).nodules[0] == -np.inf


def test_the_curve_by_hand():
    scans = [Matched(np.array([0.9, 0.5]), np.array([0.7])), Matched(np.array([0.3, -np.inf]), np.array([0.4, 0.3]))]
    curve = Froc.of(scans)
    assert curve.false_a_scan.tolist() == [0, 0.5, 0.5, 1, 1.5]
    assert curve.sensitivity.tolist() == [0.25, 0.25, 0.5, 0.5, 0.75]
    assert [each.value for each in curve.sensitivities.values()] == [0.25, 0.25, 0.5, 0.5, 0.75, 0.75, 0.75]
    assert curve.cpm.value == pytest.approx(3.75 / 7)
    assert curve.sensitivity_at(1.25) == 0.625  # between two points, as LUNA16 interpolates


def test_crops_add_nodules_and_no_scans():
    curve = Froc.of([Matched(np.empty(0), np.array([0.5, 0.3])), *[Matched(np.array([0.4]), None)] * 9])
    assert (curve.scans, curve.nodules, curve.sensitivities[0.5].value, curve.sensitivities[1].value) == (1, 9, 0, 1)


@given(st.integers(0, 2**32 - 1))
def test_sensitivity_is_the_share_above_the_next_false_finding(seed):
    random = np.random.default_rng(seed)
    scans = [Matched(random.normal(1, 1, random.integers(1, 4)), random.normal(-1, 1, 9)) for _ in range(8)]
    nodules = np.concatenate([scan.nodules for scan in scans])
    false = np.sort(np.concatenate([scan.false for scan in scans]))[::-1]
    expected = [np.mean(nodules > false[round(8 * rate)]) for rate in RATES]
    assert [each.value for each in Froc.of(scans).sensitivities.values()] == pytest.approx(expected)


def test_the_interval_mostly_holds_the_true_sensitivity():
    random, held = np.random.default_rng(0), 0
    for _ in range(30):
        scans = [Matched(random.normal(0.5, 1, 2), random.normal(0, 1, 2)) for _ in range(40)]
        estimate = Froc.of(scans).sensitivities[1]
        held += estimate.low <= 0.6915 <= estimate.high  # half the false ones lie above 0
        assert estimate.high - estimate.low < 0.45
    assert held >= 25


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = "seriesuid,coordX,coordY,coordZ,"
    (tmp_path / "found.csv").write_text(f"{start}probability\na,1,0,0,0.9\na,30,0,0,0.8\nb,0,0,0,0.7\nb,9,9,9,0.95\n")
    (tmp_path / "true.csv").write_text(f"{start}diameter_mm\na,0,0,0,5\nb,0,0,0,5\nc,0,0,0,5\n")
    (tmp_path / "neither.csv").write_text(f"{start}diameter_mm\nb,9,9,9,-1\n")
    return tmp_path


@pytest.mark.parametrize("listing", ["a\nb\nd\ne\n", "seriesuid\na\nb\nd\ne\n", "scan,nodule\na,1\na,2\nb,1\nd,\ne,\n"])
def test_the_command_scores_the_listed_scans(tables, listing, caplog):
    (tables / "scans.csv").write_text(listing)
    words = "froc found.csv --annotations true.csv --excluded neither.csv --scans scans.csv -o out"
    printed = CliRunner().invoke(app, words.split(), catch_exceptions=False).output
    figures = read_json(tables / "out/froc.json")
    assert (figures["scans"], figures["nodules"]) == (4, 2)
    assert [each["value"] for each in figures["sensitivities"]] == [0.5, *[1] * 6]
    assert "92.9" in printed
    assert "lists d, e, which no table names" in caplog.text
    assert [row["threshold"] for row in read_table(tables / "out/froc.csv", ["threshold"])] == ["0.9", "0.8", "0.7"]
    assert "CPM 92.9" in (tables / "out/froc.svg").read_text()


def test_without_a_list_an_annotated_scan_with_no_candidate_is_missed(tables, caplog):
    curve = froc("found.csv", "true.csv")
    assert (curve.scans, curve.sensitivities[8].value) == (3, 2 / 3)
    assert "1 annotated scans have no candidate" in caplog.text


def test_no_candidates_score_nothing(tables):
    (tables / "found.csv").write_text("seriesuid,coordX,coordY,coordZ,probability\n")
    assert froc("found.csv", "true.csv", output="out").cpm.value == 0


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("found.csv", "seriesuid,coordX,coordY,coordZ,probability\nx,0,0,0,1\n", "no seriesuid of found.csv"),
        ("found.csv", "seriesuid,coordX,coordY,coordZ,probability\na,0,0,0,nan\n", "not a number"),
        ("found.csv", "seriesuid,coordX,coordY,coordZ\na,0,0,0\n", "probability"),
        ("true.csv", "seriesuid,coordX,coordY,coordZ,diameter_mm\nc,0,0,0,5\n", "has no nodule in the scans"),
        ("true.csv", "seriesuid,coordX,coordY,coordZ,diameter_mm\na,0,0,0,-1\n", "diameter"),
        ("scans.csv", "My scans\na\nb\n", "seriesuid"),
        ("found.csv", "seriesuid,coordX,coordY,coordZ,probability\na,0,0,0,1\nTotal,0,0,0,1\n", "row 'Total'"),
        ("scans.csv", "name,site\na,1\n", "seriesuid"),
    ],
)
def test_tables_that_cannot_be_scored(tables, name, text, message):
    (tables / "scans.csv").write_text("a\nb\n")
    (tables / name).write_text(text)
    with pytest.raises(AlkunetError, match=message):
        froc("found.csv", "true.csv", scans="scans.csv")


def test_an_input_is_not_written_over(tables):
    (tables / "found.csv").rename("froc.csv")
    with pytest.raises(AlkunetError, match="is an input"):
        froc("froc.csv", "true.csv", output=".", overwrite=True)
