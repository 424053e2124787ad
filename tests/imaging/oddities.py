"""Images as other programs leave them."""

import nibabel
import numpy as np
from scipy import ndimage

from nnunetv2_alkunet.imaging import Grid, Volume

WALL_FROM, NODULE_XYZ_MM = 44, (20.0, 32.0, 12.0)


def chest_wall():
    """Noisy lung with a nodule, beside fat, muscle and a rib."""
    z, y, x = np.indices((24, 64, 64))
    hu = np.select([x < WALL_FROM, x < WALL_FROM + 5, np.hypot(x - 55, z - 12) < 3], [-850, -100, 900], 40)
    hu[np.linalg.norm([x - 20, y - 32, z - 12], axis=0) < 5] = 30
    noisy = ndimage.gaussian_filter(hu.astype(float), 0.6) + np.random.default_rng(0).normal(0, 25, hu.shape)
    return Volume(noisy.round().astype(np.int16), Grid((64, 64, 24), (1.0, 1.0, 1.0)))


def _stored_and_padded(hu):
    _, y, x = np.indices(hu.shape)
    return np.where(np.hypot(y - 32, x - 32) < 40, hu + 1024, -1024).astype(np.int16)


NOT_HU = {
    "intercept twice": lambda hu: hu - 1024,
    "stored values": lambda hu: hu + 1024,
    "stored values, padded": _stored_and_padded,
    "stored values, resampled": lambda hu: ndimage.shift(_stored_and_padded(hu), (0, 0, -0.4), order=1, mode="nearest"),
    "soft-tissue window": lambda hu: hu.clip(-200, 300),
    "wide window": lambda hu: hu.clip(-500, 500),
    "halved": lambda hu: hu // 2,
    "0 to 255": lambda hu: (hu.clip(-1000, 400) + 1000) / 1400 * 255,
}


def register(file):
    """As a registration leaves a NIfTI file: its sform lies 20 mm from its qform."""
    image = nibabel.load(file)
    moved = nibabel.Nifti1Image(np.asarray(image.dataobj).copy(), None)
    moved.set_qform(image.affine, "scanner")
    moved.set_sform(nibabel.affines.from_matvec(np.eye(3), (20, 0, 0)) @ image.affine, "aligned")
    nibabel.save(moved, file)


def assert_placed_alike(file, source):
    ours, theirs = (nibabel.load(each).header for each in (file, source))
    for form in ("get_sform", "get_qform"):
        (affine, code), (expected, expected_code) = (getattr(each, form)(coded=True) for each in (ours, theirs))
        assert code == expected_code
        np.testing.assert_allclose(affine, expected, atol=1e-3)
