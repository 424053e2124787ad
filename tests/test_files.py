"""Files are whole or absent, also on a full disk."""

import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from nnunetv2_alkunet.core.errors import AlkunetError, error_line
from nnunetv2_alkunet.core.files import remove_leftovers, write_json, written_whole
from nnunetv2_alkunet.core.paths import require_writable
from nnunetv2_alkunet.imaging import written_image


@contextmanager
def room_for(size):
    """As on a full disk, writing past `size` bytes of a file fails."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("room", [0, 30, 2000])
def test_image_that_does_not_fit_is_an_error_and_leaves_nothing(tmp_path, ending, room):
    image = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 99, (40, 40, 40), np.uint8))
    with (
        pytest.raises(OSError, match=rf"a{ending}"),
        room_for(room),
        written_image(tmp_path / f"a{ending}") as file,
    ):
        sitk.WriteImage(image, file)
    assert not list(tmp_path.iterdir())


def test_failed_write_keeps_the_earlier_file(tmp_path):
    file = tmp_path / "a.json"
    write_json([1], file)
    with pytest.raises(OSError), room_for(100):
        write_json(list(range(1000)), file)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "[\n  1\n]")


def test_only_leftovers_are_removed(tmp_path):
    killed = written_whole(tmp_path / "a.txt")
    killed.__enter__().write_text("half")
    (tmp_path / ".Dataset001_Mine.partial").mkdir()
    remove_leftovers(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == [".Dataset001_Mine.partial"]


def test_a_full_disk_is_reported_with_the_files_own_name(tmp_path):
    with pytest.raises(OSError) as caught, room_for(100), written_whole(tmp_path / "report.html") as page:
        write_json(list(range(1000)), page.with_name("a.json"))
    assert error_line(caught.value) == f"error: {tmp_path / 'report.html'}: File too large"


def test_an_earlier_file_never_stands_beside_new_companions(tmp_path, monkeypatch):
    def write(text):
        with written_whole(tmp_path / "report.html") as page:
            for file in (page, page.with_name("scores.csv")):
                file.write_text(text)

    def replace_until_the_page(source, target, replace=Path.replace):
        if source.name == "report.html":
            raise KeyboardInterrupt
        replace(source, target)

    write("old")
    monkeypatch.setattr(Path, "replace", replace_until_the_page)
    with pytest.raises(KeyboardInterrupt):
        write("new")
    assert [file.name for file in tmp_path.iterdir()] == ["scores.csv"]


def test_a_place_that_cannot_be_written_is_refused_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    require_writable(tmp_path / "new/deeper")
    with pytest.raises(AlkunetError, match="file is a file"):
        require_writable(tmp_path / "file/deeper")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    with pytest.raises(AlkunetError, match="is read-only"):
        require_writable(tmp_path / "new/deeper")
    assert not (tmp_path / "new").exists()
