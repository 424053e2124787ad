"""LUNA-16, LIDC-IDRI and your own masks as nnU-Net datasets."""

from dataset_conversion.dataset import Conversion, Remark
from dataset_conversion.lidc import convert_lidc
from dataset_conversion.luna16 import convert_luna16
from dataset_conversion.pairs import convert_pairs
from dataset_conversion.settings import ConversionSettings

__all__ = ["Conversion", "ConversionSettings", "Remark", "convert_lidc", "convert_luna16", "convert_pairs"]
