"""Metrics and statistics. Nothing here imports PyTorch or nnU-Net."""

from nnunetv2_alkunet.evaluation.summary import evaluate

__all__ = ["evaluate"]
