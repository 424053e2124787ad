import pytest

from benchmarks.results import read_results, result_tables
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.evaluation.overlap import overlap_scores
from nnunetv2_alkunet.evaluation.score_table import score_rows, write_scores


@pytest.fixture
def results(tmp_path):
    for model, fold, tp in [("stock", 0, 60), ("stock", 1, 80), ("ours", 0, 90)]:
        scores = {f"c{fold}{case}": {1: overlap_scores(tp, 100 - tp, 100 - tp, 10**7)} for case in range(10)}
        write_scores(score_rows(scores), tmp_path / model / f"fold_{fold}.csv")
    write_table([{"case": f"c{case:02}", "patient": f"p{case}"} for case in range(20)], tmp_path / "cases.csv")
    return tmp_path


def test_tables_from_kept_scores(results):
    overlap, folds, differences = result_tables(read_results(results, results / "cases.csv", ["stock", "ours"]))
    assert "| stock | 0, 1 | 20 | 70.00 ± 14.14 | 70.00 ± 14.14 | 70.00 ± 14.14 | 85.00 ± 7.07 |" in overlap.markdown()
    assert "| ours | 90.00 | – |" in folds.markdown()
    assert "| ours | stock | DSC | +30.00 | +30.00 to +30.00 | 0 | 10 | 10 | ours is better |" in differences.markdown()


def test_a_fold_kept_twice_is_refused(results):
    (results / "ours/fold_1.csv").write_bytes((results / "ours/fold_0.csv").read_bytes())
    with pytest.raises(AlkunetError, match=r"ours/c00.* twice"):
        read_results(results, results / "cases.csv")


def test_scores_saved_again_by_a_spreadsheet_give_the_same_tables(results):
    before = result_tables(read_results(results, results / "cases.csv"))
    file = results / "ours/fold_0.csv"
    file.write_text(file.read_text().replace(",1,", ",1.0,").replace(",", ";").replace("_two_class", " two class"))
    assert [table.rows for table in result_tables(read_results(results, results / "cases.csv"))] == [
        table.rows for table in before
    ]


def test_a_later_format_is_refused(results):
    file = results / "ours/fold_0.csv"
    file.write_text(file.read_text().replace(",1\n", ",2\n"))
    with pytest.raises(AlkunetError, match="format version '2'"):
        read_results(results, results / "cases.csv")
