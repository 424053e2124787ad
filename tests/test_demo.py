import subprocess

import pytest

from dataset_conversion import phantoms
from nnunetv2_alkunet import AlkunetError, demo
from nnunetv2_alkunet.experiment.jobs import program


def test_demo_learns_the_phantoms_and_says_that_they_are_synthetic(tmp_path, monkeypatch):
    monkeypatch.setenv("ALKUNET_SEED", "0")
    folder = tmp_path / "my démo"
    result = subprocess.run([program("alkunet"), "demo", folder], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split("DSC ")[1].split(",")[0]) > 0.7
    assert "The data are synthetic" in result.stdout
    report = (folder / "report/report.html").read_text()
    assert "The data are synthetic" in report
    assert "data:image/png" in report


def test_demo_leaves_other_files_alone(tmp_path):
    (tmp_path / "report").mkdir()
    with pytest.raises(AlkunetError, match="not the demo's"):
        demo(tmp_path)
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
