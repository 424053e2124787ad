import doctest
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dataset_conversion import phantoms
from nnunetv2_alkunet import AlkunetError, demo
from nnunetv2_alkunet.cli.main import app


def test_demo_learns_the_phantoms_and_says_that_they_are_synthetic(tmp_path, monkeypatch):
    monkeypatch.setenv("ALKUNET_SEED", "0")
    (tmp_path / "my démos").mkdir()
    monkeypatch.chdir(tmp_path / "my démos")
    example = doctest.DocTestParser().get_doctest(demo.__doc__, {"demo": demo}, "demo", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 1)
    folder = Path("demo")
    report = (folder / "report/report.html").read_text()
    assert "The data are synthetic" in report
    assert "data:image/png" in report


def test_demo_leaves_other_files_alone(tmp_path):
    (tmp_path / "report").mkdir()
    with pytest.raises(AlkunetError, match="not the demo's"):
        CliRunner().invoke(app, ["demo", str(tmp_path)], catch_exceptions=False)
    assert (tmp_path / "report").is_dir()


def test_a_second_demo_keeps_what_was_added_to_the_first(tmp_path, monkeypatch):
    def stop(folder, **_):
        (folder / "xml").mkdir(parents=True)
        (folder / "xml/000.xml").write_text("the demo's")
        raise KeyboardInterrupt

    monkeypatch.setattr(phantoms, "write_phantom_luna16", stop)
    for add in (False, True, False):
        with pytest.raises(KeyboardInterrupt):
            demo(tmp_path)
        if add:
            (tmp_path / "phantoms901/notes.txt").write_text("mine")
    (aside,) = tmp_path.glob("superseded_*")
    assert (aside / "notes.txt").read_text() == "mine"
