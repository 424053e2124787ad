import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from dataset_conversion import readings
from dataset_conversion.lidc_xml import Read
from dataset_conversion.phantom_xml import write_lidc_xml
from dataset_conversion.readings import load_readings
from nnunetv2_alkunet.core.errors import AlkunetError
from tests.conversion.helpers import square

UID = "2.25.1"
READ = Read(2, "Nodule 1", (square(5, 6, 3, -7.5, uid="2.25.1.4"),), tuple("416543215"))
OTHER_READ = Read(0, "b", (square(9, 9, 4),))


@pytest.fixture
def xml(tmp_path):
    write_lidc_xml(UID, [READ], tmp_path / "xml/sub/a.xml")
    return tmp_path / "xml"


def edit(xml, old, new):
    file = xml / "sub/a.xml"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_reads_like_its_folder(xml, tmp_path, kind):
    (xml / "._a.xml").write_bytes(b"\0\5\26\7")
    (xml / "x-ray.xml").write_text("<IdriReadMessage/>")
    for source in (xml, shutil.make_archive(tmp_path / "packed", kind, xml)):
        found = load_readings(source)
        assert (list(found.of_series), found.get(UID).reads, found.unreadable) == ([UID], (READ,), [])


@pytest.mark.parametrize("kind", ["zip", "gztar", "xztar"])
def test_a_cut_archive_is_refused(xml, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "packed", kind, xml)
    os.truncate(archive, Path(archive).stat().st_size // 2)
    with pytest.raises(AlkunetError, match=r"packed.* is not a whole zip or tar archive"):
        load_readings(archive)


def test_reading_an_archive_writes_nothing(xml, tmp_path, monkeypatch):
    monkeypatch.chdir(xml / "sub")
    with tarfile.open(tmp_path / "a.tar", "w") as tar, zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        tar.add("a.xml", "../outside.xml")
        archive.writestr("../outside.xml", (xml / "sub/a.xml").read_bytes())
    before = set(tmp_path.rglob("*"))
    assert [load_readings(tmp_path / name).get(UID).reads for name in ("a.tar", "a.zip")] == [(READ,)] * 2
    assert set(tmp_path.rglob("*")) == before


def test_an_entity_brings_in_no_other_file(xml, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    edit(xml, "<LidcReadMessage", f'<!DOCTYPE a [<!ENTITY e SYSTEM "{tmp_path}/private.txt">]><LidcReadMessage')
    edit(xml, "Nodule 1", "&e;")
    assert load_readings(xml).get(UID).reads[0].name == ""


def test_equal_files_count_once_different_ones_are_refused_and_a_correction_wins(xml):
    write_lidc_xml(UID, [READ], xml / "b.xml")
    assert load_readings(xml).get(UID).reads == (READ,)
    write_lidc_xml(UID, [OTHER_READ], xml / "b.xml")
    assert "a.xml hold different outlines" in load_readings(xml).get(UID)
    write_lidc_xml(UID, [OTHER_READ], xml / "1-resubmitted-correction.xml")
    assert load_readings(xml).get(UID).reads == (OTHER_READ,)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("</LidcReadMessage>", ""),
        ("<xCoord>4<", "<xCoord>four<"),
        ("<xCoord>4<", "<xCoord>99999999999999999999<"),
        ("<yCoord>5</yCoord>", ""),
        (">-7.5<", ">nan<"),
        (">TRUE<", ">maybe<"),
        ("readingSession", "session"),
    ],
)
def test_broken_xml_is_charged_to_its_series(xml, old, new):
    edit(xml, old, new)
    assert "a.xml is broken XML" in load_readings(xml).get(UID)
    assert load_readings(xml, wanted={"2.25.2"}).unreadable == []


def test_files_that_name_no_series_are_listed(xml, monkeypatch):
    (xml / "empty.xml").touch()
    monkeypatch.setattr(readings, "MAX_XML_BYTES", 100)
    empty, large = load_readings(xml).unreadable
    assert "empty.xml is broken XML" in empty
    assert "a.xml is over the limit" in large
