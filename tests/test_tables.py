import csv
from datetime import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import read_numbers, read_table, write_table
from nnunetv2_alkunet.evaluation import evaluate
from nnunetv2_alkunet.evaluation.score_table import read_scores

COLUMNS = ["seriesuid", "coordX"]


def read(tmp_path, content):
    file = tmp_path / "points.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_table(file, COLUMNS)
    return [(row["seriesuid"], x) for row, (x,) in zip(rows, read_numbers(rows, ["coordX"], file), strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        "seriesuid,coordX\n007,-1.5\nb,1200.25\n",
        "\ufeffseriesuid,coordX\r\n007,-1.5\r\nb,1200.25",
        "seriesuid,coordX\r007,-1.5\rb,1200.25\r",
        "seriesuid;coordX\n007;-1,5\nb;1200,25\n",
        "sep=;\nseriesuid;coordX\n007;−1,5\nb;1.200,25\n",
        "seriesuid\tcoordX\n007\t-1.5\nb\t1,200.25\n",
        'seriesuid,coordX\n"007","-1,5"\n"b","1 200,25"\n',
        "seriesuid,coordX\n007,－１．５\nb,１２００．２５\n",
        "Series UID, COORD_X\n 007 , -1.5\nb, 1.20025E+03\n",
        'Nodules, "March\n\nseriesuid,coordX,,\n,,,\n007,-1.5,,\n\nb,1200.25,,\n,,,\n',
        ',note,coordX,seriesuid\n0,,-1.5,007\n,note,coordX,seriesuid\n1,"two\nlines",1200.25,b\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [("007", -1.5), ("b", 1200.25)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_names_survive_each_encoding(tmp_path, encoding):
    content = "seriesuid\tcoordX\tGröße\r\nMüßig–Œil\t1,5\t5 €\r\n"
    assert read(tmp_path, content.encode(encoding)) == [("Müßig–Œil", 1.5)]
    assert read_table(tmp_path / "points.csv", COLUMNS, keep_spelling=True)[0]["Größe"] == "5 €"


def test_stray_bytes_in_an_unused_column_spoil_no_name(tmp_path):
    assert read(tmp_path, "seriesuid,coordX,note\n结节,1,".encode() + b"\xf6\x81\xe0\xe1") == [("结节", 1)]


def workbook(file, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        sheet["A4"].number_format = "000"
    book.save(file)
    return file


def test_a_workbook_gives_what_its_cells_show(tmp_path):
    rows = [["Nodules"], [], ["Series UID", "coordX", "seen"], [7, 1.234, datetime(2020, 3, 1)], [], ["ö", "0,5"]]
    file = workbook(tmp_path / "a.xlsx", notes=[["by hand"]], points=rows)
    table = read_table(file, COLUMNS)
    assert [(row["seriesuid"], row["seen"]) for row in table] == [("007", "2020-03-01"), ("ö", "")]
    assert read_numbers(table, ["coordX"], file) == [[1.234], [0.5]]


def test_an_unclear_or_huge_workbook_is_refused(tmp_path, monkeypatch):
    with pytest.raises(AlkunetError, match="sheets 'old' and 'new' could both be"):
        read_table(workbook(tmp_path / "a.xlsx", old=[COLUMNS], new=[COLUMNS]), COLUMNS)
    monkeypatch.setattr("nnunetv2_alkunet.core.workbooks.MAX_UNPACKED_MB", 0.001)
    with pytest.raises(AlkunetError, match="unpacks to over"):
        read_table(tmp_path / "a.xlsx", COLUMNS)


def test_other_cells_decide_what_a_mark_before_three_digits_means(tmp_path):
    assert read(tmp_path, "seriesuid;coordX\na;1,234\nb;0,5\nc;1.234") == [("a", 1.234), ("b", 0.5), ("c", 1234)]
    assert read(tmp_path, "seriesuid;coordX\na;1,234\nb;0.5\nc;1.234") == [("a", 1234), ("b", 0.5), ("c", 1.234)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as CSV or .xlsx"),
        ("seriesuid,coordY\na,1\n", "no column named coordX"),
        ("seriesuid,coordX,COORDX\na,1,2\n", "two columns named 'coordx'"),
        ("seriesuid,coordX\na,1.5\nb,1,5\n", "line 3: 3 cells under 2"),
        ("seriesuid,coordX,\na,1,5,\n", "line 2"),
        ("seriesuid;coordX\na;1,234\n", "decimals or thousands"),
        ("seriesuid;coordX\na;1,5\nb;2,5\nc;3.5\n", "'3.5' in column 'coordX' of the row 'c'"),
        ("seriesuid,coordX\na\n", "'' in column 'coordX'"),
        ('seriesuid,coordX,note\na,1,"unclosed\nb,2,\n', "Check the quotes"),
        ("seriesuid,coordX\na,nan\n", "not a number"),
        ("seriesuid,coordX\na,1e999\n", "not a number"),
        ("seriesuid,coordX\na,1\n".encode("utf-16")[:-1], "cut short"),
        ("seriesuid,coordX\nИванов,1\n".encode("cp1251"), "line 2: the seriesuid is in neither UTF-8 nor"),
        ("seriesuid,coordX\nŁukasz,1\n".encode("cp1250"), "would be misread"),
        ("seriesuid,coordX\n张伟,1\n".encode("gbk"), "would be misread"),
    ],
)
def test_an_unclear_table_is_refused_with_file_and_cause(tmp_path, content, cause):
    with pytest.raises(AlkunetError, match=rf"points\.csv.*{cause}"):
        read(tmp_path, content)


def test_a_score_table_keeps_its_columns_under_headings_in_words(tmp_path):
    evaluate(np.eye(4), np.tri(4), tmp_path / "a.json")
    file = tmp_path / "a_cases.csv"
    scores, (header, row) = read_scores(file), file.read_text().splitlines()
    file.write_text(f"{header.replace('_', ' ').title()}\n{row}")
    assert "HD95_mm" in scores[0]
    assert read_scores(file) == scores


def test_formulas_are_written_as_text_and_numbers_as_numbers(tmp_path):
    write_table([{"a": "=1+1", "b": "@x", "c": -1.5}, {"a": "-2.5", "b": None, "d": "-x"}], tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as stream:
        assert list(csv.reader(stream)) == [["a", "b", "c", "d"], ["'=1+1", "'@x", "-1.5", ""], ["-2.5", "", "", "'-x"]]


@given(st.lists(st.text("'=+-@\",;\n 1aé", max_size=6).map(str.strip), max_size=8))
def test_text_survives_writing_and_reading(tmp_path_factory, texts):
    file = tmp_path_factory.mktemp("table") / "t.csv"
    rows = [{"case": "c", "text": text} for text in ["'=x", *texts]]
    write_table(rows, file)
    assert read_table(file, ["case"]) == rows
