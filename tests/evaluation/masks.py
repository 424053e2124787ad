"""Small masks and datasets for the tests of scoring and reports."""

import json

import numpy as np
import SimpleITK as sitk


def ball(radius, centre=(12, 12, 12), shape=(24, 24, 24)):
    offsets = np.indices(shape) - np.reshape(centre, (3, 1, 1, 1))
    return ((offsets**2).sum(0) <= radius**2).astype(np.uint8)


def write_mask(file, voxels, spacing_xyz=(1, 1, 1), origin_xyz=(0, 0, 0), direction=(1, 1, 1)):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing([float(value) for value in spacing_xyz])
    image.SetOrigin([float(value) for value in origin_xyz])
    image.SetDirection(np.diag(direction).astype(float).ravel())
    file.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, str(file))
    return file


def write_masks(folder, masks, ending=".nii.gz", **grid):
    for case, voxels in masks.items():
        write_mask(folder / f"{case}{ending}", voxels, **grid)
    return folder


def write_json(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
    return file
