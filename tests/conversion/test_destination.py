import errno
import multiprocessing
import os
import subprocess
import sys

import psutil
import pytest

from dataset_conversion import cases, convert_luna16, convert_pairs
from dataset_conversion.destination import Destination
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Volume, read_volume, write_volume
from tests.conversion.helpers import FIRST, contents, convert


@pytest.fixture
def written(monkeypatch):
    """The names of the images that conversions write from here on."""
    names = []
    monkeypatch.setattr(
        cases, "write_volume", lambda volume, file, **_: (names.append(file.name), write_volume(volume, file))
    )
    return names


def interrupt_at_second_scan(luna, stop, **options):
    def write(volume, file, **_):
        if "10001" in file.name and file.parent.name == "labelsTr":
            stop()
        write_volume(volume, file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cases, "write_volume", write)
        convert(luna, **options)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_killed_conversion_leaves_no_dataset_and_resumes_where_it_was(luna, raw, written):
    process = multiprocessing.get_context("spawn").Process(target=interrupt_at_second_scan, args=(luna, die))
    process.start()
    process.join()
    assert process.exitcode == 9
    assert not [*raw.glob("Dataset*"), *raw.rglob("dataset.json")]
    resumed = convert(luna)
    assert {name[:10] for name in written} == {"LUNA_10001"}
    assert contents(resumed.folder) == contents(convert(luna, 2).folder)
    assert not list(raw.glob(".*"))


def die():
    os._exit(9)


def change_the_voxels(luna):
    scan = read_volume(luna / f"subset0/{FIRST}.mhd")
    (luna / f"subset0/{FIRST}.raw").write_bytes(Volume(scan.voxels_zyx + 5, scan.grid).voxels_zyx.tobytes())


def change_a_rating(luna):
    file = luna / "xml/000.xml"
    file.write_text(file.read_text().replace("<calcification>6", "<calcification>3"))


@pytest.mark.parametrize(
    ("change", "settings"), [(change_the_voxels, {}), (change_a_rating, {}), (lambda luna: None, {"min_readers": 4})]
)
def test_nothing_stale_survives_a_change_of_inputs_or_settings(luna, change, settings):
    with pytest.raises(OSError, match="No space"):
        interrupt_at_second_scan(luna, fill_the_disk)
    change(luna)
    assert contents(convert(luna, **settings).folder) == contents(convert(luna, 2, **settings).folder)


def test_a_dataset_is_replaced_only_when_asked_and_only_by_a_whole_one(luna, tmp_path):
    folder = convert(luna).folder
    before = contents(folder)
    with pytest.raises(AlkunetError, match="exists already"):
        convert(luna, size=16)
    with pytest.raises(OSError, match="No space"):
        interrupt_at_second_scan(luna, fill_the_disk, overwrite=True, size=16)
    assert contents(folder) == before
    for home in ("preprocessed", "results"):
        (tmp_path / home / folder.name / "mine").mkdir(parents=True)
    summary = convert(luna, overwrite=True, size=16).summary()
    for home in ("preprocessed", "results"):
        (kept,) = (tmp_path / home).iterdir()
        assert kept.name.startswith("superseded_")
        assert (kept / "mine").is_dir()
        assert str(kept) in summary
    assert read_volume(next(folder.glob("imagesTr/*"))).grid.size_xyz == (16, 16, 16)


@pytest.mark.parametrize("root", ["raw", "preprocessed", "results"])
def test_an_id_that_another_dataset_has_anywhere_is_refused(luna, tmp_path, root):
    (tmp_path / root / "Dataset001_Liver").mkdir(parents=True)
    with pytest.raises(AlkunetError, match=r"ID 1 is taken by .*Dataset001_Liver"):
        convert(luna, overwrite=True)


def test_a_dataset_is_not_replaced_by_one_made_from_it(luna):
    folder = convert(luna).folder
    with pytest.raises(AlkunetError, match="is an input, or leads to one"):
        convert_pairs(folder / "imagesTr", folder / "labelsTr", 1, name="LUNA16", overwrite=True)


def test_a_conversion_that_gives_no_case_leaves_nothing(luna, raw):
    with pytest.raises(AlkunetError, match="No scan gave a case"):
        convert_luna16(luna, luna / "subset0", 1)
    assert not raw.exists()


def test_two_conversions_cannot_write_one_dataset(luna):
    with (
        Destination.choose(1, "LUNA16", None, False, []).outputs().writing(),
        pytest.raises(AlkunetError, match="Another"),
    ):
        convert(luna)


@pytest.mark.parametrize(("dataset_id", "name", "cause"), [(1000, "A", "ID is 1000"), (1, "../A", "name is")])
def test_a_folder_name_that_nnunet_cannot_take_is_refused(luna, dataset_id, name, cause):
    with pytest.raises(AlkunetError, match=cause):
        convert_luna16(luna, luna / "xml", dataset_id, name=name)


def test_worker_processes_write_the_same_bytes(luna):
    assert contents(convert(luna, workers=2).folder) == contents(convert(luna, 2, workers=1).folder)


def test_workers_end_with_a_killed_command():
    script = """
import time
from dataset_conversion.parallel import parallel_map
for _ in parallel_map(time.sleep, [0, 600, 600], title="", workers=2, worth_a_worker=1):
    print(flush=True)
"""
    with psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        workers = command.children()
        command.kill()
    assert len(workers) >= 2
    for _ in range(60):
        workers = [each for each in psutil.wait_procs(workers, 0.5)[1] if each.status() != psutil.STATUS_ZOMBIE]
    assert not workers
