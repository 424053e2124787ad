"""A run over several scans that is cut short."""

import pytest

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.imaging import Volume, write_volume
from nnunetv2_alkunet.workflows import segment_folder
from nnunetv2_alkunet.workflows import segment_run as command
from tests.conversion.helpers import contents
from tests.segmenting.scenes import FIRST, GRID, two_balls


@pytest.fixture
def three(run, tmp_path, monkeypatch):
    """Segments the scans a, b and c in turn, and returns those that it wrote. The disk is full from `full_at` on."""
    monkeypatch.setattr(command, "cores", lambda: 1)
    for name in "abc":
        write_volume(two_balls(), tmp_path / f"scans/{name}.nii.gz")
    write_scan = segment_folder.write_scan

    def segment(names="abc", full_at="z", point=FIRST, **keywords):
        written = []

        def write(task, *arguments):
            if task.name >= full_at:
                raise OSError("No space")
            written.append(task.name)
            return write_scan(task, *arguments)

        monkeypatch.setattr(segment_folder, "write_scan", write)
        rows = "".join("{},{},{},{}\n".format(name, *point) for name in names)
        (tmp_path / "points.csv").write_text(f"seriesuid,coordX,coordY,coordZ\n{rows}")
        run(tmp_path / "scans", tmp_path / "points.csv", **keywords)
        return "".join(written)

    return segment


def cut_short(three, **keywords):
    with pytest.raises(OSError, match="No space"):
        three(full_at="c", **keywords)


def test_it_shows_nothing_and_goes_on_to_the_same_files(three, out, tmp_path):
    cut_short(three)
    assert not list(out.glob("[!.]*"))
    assert three() == "c"
    three(output=tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")


def test_changed_scans_and_points_are_done_again_and_dropped_ones_stay_out(three, out, tmp_path):
    cut_short(three)
    write_volume(Volume(two_balls().voxels_zyx + 1, GRID), tmp_path / "scans/b.nii.gz")
    assert three("bc") == "bc"
    assert not list(out.glob("a.*"))
    cut_short(three, overwrite=True)
    assert three(point=(31, 40, -80), overwrite=True) == "abc"


def test_earlier_outputs_stay_until_the_new_ones_are_whole(three, out):
    three()
    before = contents(out)
    cut_short(three, point=(62, 62, -60), overwrite=True)
    assert {
        name: content for name, content in contents(out).items() if not name.startswith(".segment.partial")
    } == before


def test_a_scan_that_now_fails_loses_its_earlier_mask(three, out, tmp_path):
    three()
    write_volume(Volume(two_balls().voxels_zyx + 1024, GRID), tmp_path / "scans/b.nii.gz")
    three(overwrite=True)
    assert sorted(file.name for file in out.glob("*.nii.gz")) == ["a.nii.gz", "c.nii.gz"]


def test_two_runs_cannot_share_a_folder(three, out):
    with Outputs(out, "segment").writing(), pytest.raises(AlkunetError, match="Another run is writing"):
        three()
