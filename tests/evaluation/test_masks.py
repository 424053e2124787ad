import gzip

import imageio.v3
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation import evaluate
from nnunetv2_alkunet.imaging import read_as_stored
from nnunetv2_alkunet.imaging.mask_files import find_masks
from nnunetv2_alkunet.imaging.masks import require_same_grid
from tests.evaluation.masks import ball, write_json, write_mask

VOXELS = ball(3, (4, 6, 9), (10, 12, 14))
GRID = {"spacing_xyz": (0.7, 0.8, 2.5), "origin_xyz": (-170.3, 33.1, -900.7), "direction": (-1, -1, 1)}


@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha", ".mhd"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_formats_agree_on_voxels_and_grid(tmp_path, ending, dtype):
    reference = read_as_stored(write_mask(tmp_path / "reference.nrrd", VOXELS, **GRID))
    volume = read_as_stored(write_mask(tmp_path / f"mask{ending}", VOXELS.astype(dtype), **GRID))
    np.testing.assert_array_equal(volume.voxels_zyx, VOXELS)
    assert volume.grid.spacing_xyz_mm[::-1] == pytest.approx((2.5, 0.8, 0.7))
    require_same_grid(reference, volume)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("byte_order", "<>")
def test_nifti_with_scaling_extension_metres_and_a_fourth_axis(tmp_path, kind, byte_order):
    header = kind.header_class(endianness=byte_order)
    image = kind(VOXELS.T[..., None].astype(np.int16) * 2, np.diag([0.001, 0.002, 0.003, 1]), header, dtype=np.int16)
    image.header.set_slope_inter(0.5, 0)
    image.header.set_xyzt_units("meter")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"drawn by hand"))
    nibabel.save(image, tmp_path / "mask.nii.gz")
    volume = read_as_stored(tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(volume.voxels_zyx, VOXELS)
    assert volume.grid.spacing_xyz_mm[::-1] == pytest.approx((3, 2, 1))


@pytest.mark.parametrize("ending", [b"", gzip.compress(b""), bytes(8)], ids=["none", "empty part", "zeros"])
@pytest.mark.parametrize("parts", [1, 2, 5])
def test_nifti_compressed_in_parts_or_padded(tmp_path, parts, ending):
    content = np.frombuffer(write_mask(tmp_path / "mask.nii", VOXELS).read_bytes(), np.uint8)
    (tmp_path / "mask.nii.gz").write_bytes(b"".join(map(gzip.compress, np.array_split(content, parts))) + ending)
    np.testing.assert_array_equal(read_as_stored(tmp_path / "mask.nii.gz").voxels_zyx, VOXELS)


def test_a_mask_saved_again_by_itk_is_on_the_same_grid_when_sform_and_qform_differ(tmp_path):
    image = nibabel.Nifti1Image(VOXELS.T, np.eye(4))
    image.set_sform(nibabel.affines.from_matvec(np.eye(3), [9, 9, 9]), "aligned")
    image.set_qform(np.eye(4), "scanner")
    nibabel.save(image, tmp_path / "a.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nii"), tmp_path / "b.nii")
    first, second = read_as_stored(tmp_path / "a.nii"), read_as_stored(tmp_path / "b.nii")
    assert not first.grid.matches(first.other_grid)
    require_same_grid(first, second)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"spacing_xyz": (0.7, 0.8, 2.0)}, "spacing"),
        ({"origin_xyz": (-170.0, 33.1, -900.7)}, "origin or direction"),
        ({"direction": (1, 1, 1)}, "origin or direction"),
    ],
)
def test_another_grid_is_refused_unless_compared_by_index(tmp_path, change, cause):
    write_mask(tmp_path / "r/case.nii.gz", VOXELS, **GRID)
    write_mask(tmp_path / "p/case.nii.gz", VOXELS, **GRID | change)
    with pytest.raises(AlkunetError, match=f"(?s)scored: case.*its {cause} differs"):
        evaluate(tmp_path / "r", tmp_path / "p")
    assert evaluate(tmp_path / "r", tmp_path / "p", by_index=True)["foreground_mean"]["Dice"] == 1


@pytest.mark.parametrize("ending", [".png", ".bmp", ".tif"])
def test_a_picture_is_one_slice(tmp_path, ending):
    imageio.v3.imwrite(tmp_path / f"case{ending}", VOXELS[4])
    np.testing.assert_array_equal(read_as_stored(find_masks(tmp_path)["case"]).voxels_zyx, VOXELS[4:5])


def test_a_tiff_stack_takes_its_spacing_from_the_json_beside_it(tmp_path):
    tifffile.imwrite(tmp_path / "case.tiff", VOXELS)
    write_json(tmp_path / "case.json", {"spacing": [3, 2, 1]})
    assert evaluate(tmp_path, tmp_path)["foreground_mean"]["volume_ref_mm3"] == 6 * VOXELS.sum()


def test_only_masks_are_listed(tmp_path):
    for name in ("a.1.nii.gz", "B.NII", "._a.1.nii.gz", "a.1.npz", "summary.json", "progress.png"):
        (tmp_path / name).touch()
    assert list(find_masks(tmp_path)) == ["B", "a.1"]
    (tmp_path / "B.nrrd").touch()
    with pytest.raises(AlkunetError, match=r"both B\.NII and B\.nrrd"):
        find_masks(tmp_path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nii", "a.nrrd", "a.png", "a.tif"])
@pytest.mark.parametrize("content", [b"", b"text" * 200])
def test_a_broken_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AlkunetError, match=f"{name} cannot be read"):
        read_as_stored(tmp_path / name)


def test_a_slicer_segmentation_pairs_with_a_mask_of_any_ending(tmp_path):
    write_mask(tmp_path / "slicer/a.seg.nrrd", VOXELS, **GRID)
    for ending in (".nii.gz", ".nrrd"):
        write_mask(tmp_path / f"other{ending}/a{ending}", VOXELS, **GRID)
        folders = tmp_path / "slicer", tmp_path / f"other{ending}"
        assert [evaluate(*pair)["foreground_mean"]["Dice"] for pair in (folders, folders[::-1])] == [1, 1]


def test_two_files_images_or_arrays_score_as_their_folders_do(tmp_path):
    masks = VOXELS, np.roll(VOXELS, 1, axis=2)
    files = [write_mask(tmp_path / f"{side}/a.nii.gz", mask, **GRID) for side, mask in zip("rp", masks, strict=True)]
    expected = evaluate(tmp_path / "r", tmp_path / "p")["foreground_mean"]
    assert 0.5 < expected["Dice"] < 1
    for pair in (files, map(sitk.ReadImage, files), (nibabel.load(files[0]), sitk.ReadImage(files[1]))):
        assert evaluate(*pair)["foreground_mean"] == pytest.approx(expected)
    of_arrays = evaluate(masks[0] > 0, masks[1].astype(float))["foreground_mean"]
    assert (of_arrays["Dice"], of_arrays["volume_ref_mm3"]) == (expected["Dice"], VOXELS.sum())
    assert evaluate(0 * VOXELS, VOXELS)["foreground_mean"]["Dice"] == 0
    with pytest.raises(AlkunetError, match="voxels where the reference has"):
        evaluate(VOXELS, VOXELS[1:])


def test_the_function_knows_a_folds_folder_as_the_command_does(tmp_path):
    for case in "ab":
        write_mask(tmp_path / f"labelsTr/{case}.nii.gz", VOXELS)
    write_mask(tmp_path / "fold_1/validation/b.nii.gz", VOXELS)
    write_json(tmp_path / "splits_final.json", [{"train": ["b"], "val": ["a"]}, {"train": ["a"], "val": ["b"]}])
    (scored,) = evaluate(tmp_path / "labelsTr", tmp_path / "fold_1/validation")["metric_per_case"]
    assert scored["case"] == "b"
