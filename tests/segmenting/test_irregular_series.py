"""A ball of known size in tilted and uneven series, and beside gaps."""

import numpy as np
import pydicom
import pytest

from nnunetv2_alkunet import AlkunetError, Segmenter, measure
from nnunetv2_alkunet.imaging import Volume, dicom_pixels, open_scan, read_volume
from tests.imaging.dicom_files import join_as_frames, write_sampled
from tests.segmenting.checkers import assert_valid_dicom, seg_frames
from tests.segmenting.scenes import BALL_HU, LUNG_HU, ball_at, ball_mm3

CENTRE, RADIUS_MM = np.array([41.3, 52.1, -70.4]), 9
BALL, EVEN = ball_at(CENTRE, RADIUS_MM), np.arange(-110, -30, 1.25)
SERIES = {
    "tilted": (EVEN, 12),
    "tilted back by 28°": (EVEN + 15, -28),
    "thick below the middle": (np.r_[np.arange(-110, -70, 2.5), np.arange(-70, -40, 1.25)], 0),
    "all in the thick part": (np.r_[np.arange(-110, -50, 3.0), np.arange(-50, -40, 1.25)], 0),
    "a short step": (np.r_[np.arange(-110, -70, 2.0), np.arange(-71.3, -40, 2.0)], 0),
    "tilted and uneven": (np.r_[np.arange(-110, -78, 2.0), np.arange(-78, -40, 1.25)], 15),
    "a gap far away": (np.delete(EVEN, [3, 4, 5]), 0),
}


@pytest.mark.parametrize(("heights_mm", "tilt_degrees"), SERIES.values(), ids=SERIES)
def test_a_ball_has_its_size_and_its_place_in_every_output(run, tmp_path, out, heights_mm, tilt_degrees):
    files = write_sampled(BALL, tmp_path / "dicom", heights_mm, tilt_degrees)
    (row,) = run(tmp_path / "dicom", CENTRE).rows
    assert row["volume_mm3"] == pytest.approx(ball_mm3(RADIUS_MM), rel=0.05)
    for column in ("long_axis_mm", "short_axis_mm", "longest_3d_mm"):
        assert row[column] == pytest.approx(2 * RADIUS_MM, rel=0.05)
    for name in ("2.25.1.nii.gz", "2.25.1.seg.nrrd"):
        labels = read_volume(out / name)
        points = labels.grid.to_point_mm(np.argwhere(labels.voxels_zyx)[:, ::-1])
        assert points.mean(0) == pytest.approx(CENTRE, abs=0.25)

    sources = {tags.SOPInstanceUID: tags for tags in map(pydicom.dcmread, files)}
    dense = {uid: tags.pixel_array + tags.RescaleIntercept > (BALL_HU + LUNG_HU) / 2 for uid, tags in sources.items()}
    marked = agreeing = 0
    for reference, position, pixels, _ in seg_frames(out):
        assert position == pytest.approx(sources[reference.ReferencedSOPInstanceUID].ImagePositionPatient)
        marked, agreeing = marked + pixels.sum(), agreeing + pixels[dense[reference.ReferencedSOPInstanceUID]].sum()
    assert 2 * agreeing / (marked + sum(map(np.sum, dense.values()))) > 0.96
    assert_valid_dicom(out)


def test_a_row_has_the_number_and_the_thickness_of_its_own_slices(run, tmp_path):
    write_sampled(BALL, tmp_path / "dicom", SERIES["all in the thick part"][0])
    rows = run(tmp_path / "dicom", [CENTRE, (20, 30, -45)]).rows
    assert [(row["slice"], row["slice_mm"]) for row in rows] == [(14, 3), (25, 1.25)]


def test_the_seg_of_a_multi_frame_file_names_its_frames(run, tmp_path, out):
    heights_mm = EVEN[20:44][::-1]
    run(join_as_frames(write_sampled(BALL, tmp_path, heights_mm), tmp_path / "ct"), CENTRE)
    frames = list(seg_frames(out))
    assert len(frames) == 14
    for reference, position, _, _ in frames:
        assert reference.ReferencedSOPClassUID == pydicom.uid.EnhancedCTImageStorage
        assert (reference.ReferencedSOPInstanceUID, heights_mm[reference.ReferencedFrameNumber - 1]) == (
            "2.25.1.1",
            position[2],
        )
    assert_valid_dicom(out)


@pytest.mark.parametrize("missing", [[32], [41], range(22, 42)], ids=["within", "beside", "all of it"])
def test_a_gap_in_view_makes_that_nodule_unmeasurable_and_no_other(run, tmp_path, out, model_file, missing):
    far = (41.3, 52.1, -37)
    heights_mm = np.delete(np.arange(-110, -20, 1.25), missing)
    write_sampled(lambda points: np.maximum(BALL(points), ball_at(far, 5)(points)), tmp_path / "dicom", heights_mm)
    result = run(tmp_path / "dicom", [CENTRE, far])
    lost, kept = result.rows
    assert (lost["status"], lost["volume_mm3"], kept["nodule"]) == ("unmeasurable", None, 1)
    assert f"missing slices, {1.25 * len(missing):.3g} mm of them" in result.summary()
    assert "missing slices" in (out / "report.html").read_text("utf-8")
    assert read_volume(out / "2.25.1.nii.gz").voxels_zyx.max() == 1
    with pytest.raises(AlkunetError, match="missing slices"):
        Segmenter(model_file).at(read_volume(tmp_path / "dicom"), CENTRE)


def test_a_mask_across_a_gap_is_not_measured(tmp_path):
    write_sampled(BALL, tmp_path, np.delete(EVEN, 32))
    scan = read_volume(tmp_path)
    with pytest.raises(AlkunetError, match="missing slices"):
        measure(scan, Volume(scan.voxels_zyx > -400, scan.grid))


def test_only_the_slices_that_a_block_needs_are_decoded(tmp_path, monkeypatch):
    write_sampled(BALL, tmp_path, SERIES["thick below the middle"][0], 10)
    decoded, stored = [], dicom_pixels._stored
    monkeypatch.setattr(dicom_pixels, "_stored", lambda one, read: decoded.append(one.number) or stored(one, read))
    open_scan(tmp_path).read(np.s_[3:6, 0:5, 0:5])
    assert decoded == [2, 3, 4]
