"""A nodule's size and density, and the files that carry them to other programs. Imports no torch."""

from nnunetv2_alkunet.measurement.intervals import VolumeIntervals
from nnunetv2_alkunet.measurement.nodule import Measurements, measure

__all__ = ["Measurements", "VolumeIntervals", "measure"]
