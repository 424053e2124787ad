"""Running models and folds through nnU-Net's commands, on local devices or on Slurm, and comparing them."""

from nnunetv2_alkunet.experiment.local import Local
from nnunetv2_alkunet.experiment.running import Outcome, benchmark
from nnunetv2_alkunet.experiment.slurm import Slurm

__all__ = ["Local", "Outcome", "Slurm", "benchmark"]
