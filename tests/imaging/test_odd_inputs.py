"""Small inputs with the oddities of real files: each gives the answer of the clean one, or its true cause."""

import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from dataset_conversion import ConversionSettings, convert_pairs
from nnunetv2_alkunet import AlkunetError, Segmenter, predict, segment
from nnunetv2_alkunet.imaging import Grid, Volume, read_volume
from nnunetv2_alkunet.nodules.outlining import outline_at
from tests.conversion.helpers import assert_same_crops
from tests.segmenting.checkers import assert_valid_dicom, seg_frames

SAME = [
    *("clean", "no_preamble", "secondary_capture_class", "anonymised_sop_class", "series_uid_per_slice"),
    *("zipped_series", "other_series_without_position", "screenshot_without_modality", "two_slice_thicknesses"),
    *("slice_missing_far_away", "enhanced_multi_frame", "no_frame_of_reference", "unknown_sex", "zeroed_birth_date"),
    *("date_with_dashes", "orientation_with_rounding_noise", "one_instance_uid_for_all_slices"),
]
SAME_IN_NIFTI = ["qform_and_sform_differ", "almost_orthonormal", "not_gzipped"]
NOT_HU = {
    "stored_values_padded": "lack their intercept",
    "stored_values_resampled": "lack their intercept",
    "intercept_applied_twice": "intercept is applied twice",
    "soft_tissue_window": "after windowing",
}
REFUSED = NOT_HU | {"maximum_intensity_projection": "is a projection", "two_acquisitions": "acquisition 2"}
RESAMPLED = ["gantry_tilt", "thick_slices"]
OF_OTHER_TESTS = ("mask_", "markups_")


def scan_of(folder, case):
    return folder / case / ("scan" if (folder / case / "scan").exists() else "scans")


@pytest.fixture(scope="module", params=[0, 1], ids=["small", "large"])
def odd(request, odd_inputs, tmp_path_factory):
    """The folder of cases, the point, and the clean case's row."""
    folder, point = odd_inputs[request.param]
    return folder, point, segment(folder / "clean/scan", point, tmp_path_factory.mktemp("clean")).rows[0]


def assert_same_answer(row, clean, rel=0.01, abs_mm=0.15):
    for column in ("volume_mm3", "long_axis_mm", "short_axis_mm"):
        assert row[column] == pytest.approx(clean[column], rel=rel)
    for column in ("centre_x_mm", "centre_y_mm", "centre_z_mm"):
        assert row[column] == pytest.approx(clean[column], abs=abs_mm)


def assert_seg_is_at(row, out):
    centre = np.vstack([points for *_, points in seg_frames(out)]).mean(0)
    assert centre == pytest.approx([row[f"centre_{axis}_mm"] for axis in "xyz"], abs=0.3)
    assert_valid_dicom(out)


def test_every_case_is_known(odd):
    cases = {case.name for case in odd[0].iterdir() if not case.name.startswith(OF_OTHER_TESTS)}
    assert cases == {*SAME, *SAME_IN_NIFTI, *REFUSED, *RESAMPLED}


@pytest.mark.parametrize("case", SAME + SAME_IN_NIFTI)
def test_segment_gives_the_clean_answer(odd, tmp_path, capfd, case):
    folder, point, clean = odd
    (row,) = segment(scan_of(folder, case), point, tmp_path).rows
    assert_same_answer(row, clean)
    assert not capfd.readouterr().err
    if case in SAME:
        assert_seg_is_at(row, tmp_path)


@pytest.mark.parametrize(("case", "cause"), REFUSED.items())
def test_segment_names_the_true_cause(odd, tmp_path, case, cause):
    with pytest.raises(AlkunetError, match=cause):
        segment(scan_of(odd[0], case), odd[1], tmp_path)


def test_either_of_two_acquisitions_can_be_chosen(odd, tmp_path):
    folder, point, clean = odd
    for choice in ("1_1", "1_2"):
        assert_same_answer(segment(folder / "two_acquisitions/scan", point, tmp_path, series=choice).rows[0], clean)
    assert len(list(tmp_path.glob("*.seg.dcm"))) == 2


def test_thick_slices_are_named_and_their_interval_holds_the_clean_volume(odd, tmp_path):
    folder, point, clean = odd
    (row,) = segment(folder / "thick_slices/scan", point, tmp_path).rows
    assert row["slice_mm"] == 2 * clean["slice_mm"]
    assert row["volume_low_mm3"] < clean["volume_mm3"] < row["volume_high_mm3"]
    assert_seg_is_at(row, tmp_path)


def test_a_tilted_series_gives_the_volume_of_its_pixels_at_their_exact_places(odd, tmp_path):
    """This case is interpolated from the clean one, and that alone moves the model's outline by up to 11%."""
    folder, point, clean = odd
    (row,) = segment(folder / "gantry_tilt/scan", point, tmp_path).rows
    assert_same_answer(row, clean, rel=0.12, abs_mm=1)
    assert_seg_is_at(row, tmp_path)
    files = sorted(folder.glob("gantry_tilt/scan/*"))
    first, second = map(sitk.ReadImage, files[:2])
    affine = Grid.of(first).affine
    affine[:3, 2] = np.subtract(second.GetOrigin(), first.GetOrigin())
    hu_zyx = sitk.GetArrayFromImage(sitk.ReadImage(files))
    sheared = Volume(hu_zyx, Grid.at(hu_zyx.shape[::-1], np.linalg.norm(affine[:3, :3], axis=0), affine))
    assert row["volume_mm3"] == pytest.approx(exact_mm3(sheared, point), rel=0.01)


def exact_mm3(sheared, point):
    outline = outline_at(Segmenter().model, sheared, point)
    return outline.mask.voxels_zyx.sum() * np.linalg.det(sheared.grid.affine)


def test_convert_pairs(odd, tmp_path):
    def convert(case):
        folders = (odd[0] / case / name for name in ("scans", "masks"))
        return convert_pairs(*folders, 1, ConversionSettings(size=24), raw=tmp_path / case, workers=1)

    clean = convert("clean")
    for case in ("qform_and_sform_differ", "not_gzipped"):
        assert_same_crops(convert(case), clean)
    ours, theirs = (
        read_volume(each.folder / "labelsTr/case_01.nii.gz") for each in (convert("almost_orthonormal"), clean)
    )
    assert ours.grid.matches(theirs.grid)
    assert np.mean(ours.voxels_zyx != theirs.voxels_zyx) < 0.003
    for case, cause in NOT_HU.items():
        with pytest.raises(AlkunetError, match=cause):
            convert(case)


def test_predict(odd, one_channel_model, tmp_path, capfd):
    folder = odd[0]
    (tmp_path / "files").mkdir()
    for case in ("clean", *SAME_IN_NIFTI, *NOT_HU):
        shutil.copy(folder / case / "scans/case.nii.gz", tmp_path / f"files/{case}_0000.nii.gz")
    kinds = ("no_preamble", "zipped_series", "enhanced_multi_frame", "series_uid_per_slice")
    options = {"models": one_channel_model, "mirror": False, "device": "cpu", "step_size": 1}
    result = predict(tmp_path / "files", tmp_path / "out", **options)
    assert result.failed.keys() == NOT_HU.keys()
    assert all(cause in result.failed[case] for case, cause in NOT_HU.items())
    masks = [tmp_path / f"out/{case}.nii.gz" for case in SAME_IN_NIFTI]
    for case, mask in zip(SAME_IN_NIFTI[:2], masks, strict=False):
        source = nibabel.load(tmp_path / f"files/{case}_0000.nii.gz")
        np.testing.assert_allclose(nibabel.load(mask).affine, source.affine, atol=1e-5)
    for case in kinds:
        (name,) = predict(folder / case / "scan", tmp_path / case, **options).written
        masks.append(tmp_path / case / f"{name}.nii.gz")
    clean = read_volume(tmp_path / "out/clean.nii.gz")
    assert 0 < clean.voxels_zyx.mean() < 1
    for mask in map(read_volume, masks):
        assert mask.grid.matches(clean.grid)
        assert np.mean(mask.voxels_zyx != clean.voxels_zyx) < 1e-3
    assert "WARNING" not in capfd.readouterr().err
