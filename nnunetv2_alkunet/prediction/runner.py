"""Running a model's folds on patches, in batches that fit."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.network import ALKUNet
from nnunetv2_alkunet.training.captured import Captured
from nnunetv2_alkunet.training.devices import free_bytes, mixed_precision

GPU_BATCH_VOXELS = 2**23  # more is no faster
CPU_BATCH_VOXELS = 2**18  # for each thread
BYTES_PER_VOXEL = 2500  # the paper's network needs under half of this


class BatchRunner:
    """The mean logits of `networks` for any number of patches. The batch halves whenever memory runs out."""

    def __init__(self, networks: Sequence[nn.Module], image_shape: Sequence[int], device: torch.device) -> None:
        self.device = device
        voxels = math.prod(image_shape[1:])
        self._folds = [network.eval().to(device) for network in networks]
        ours = any(isinstance(network, ALKUNet) for network in networks)
        self._capture = device.type == "cuda" and ours
        self._by_batch: dict[int, Captured] = {}
        self.batch_size = 1
        if device.type == "cuda" or ours:
            wanted = GPU_BATCH_VOXELS if device.type == "cuda" else CPU_BATCH_VOXELS * torch.get_num_threads()
            fitting = min(wanted, free_bytes(device) // BYTES_PER_VOXEL) // voxels
            self.batch_size = 2 ** max(0, fitting.bit_length() - 1)

    def __call__(self, patches: Tensor) -> Tensor:
        while True:
            try:
                return torch.cat([self._run(batch) for batch in patches.split(self.batch_size)])
            except torch.OutOfMemoryError:
                self.batch_size = min(self.batch_size, len(patches)) // 2
            if not self.batch_size:
                raise AlkunetError(f"one patch does not fit in the free memory of {self.device}: use the CPU")
            self._by_batch.clear()
            torch.cuda.empty_cache()

    def _run(self, batch: Tensor) -> Tensor:
        if len(batch) not in self._by_batch:
            self._by_batch[len(batch)] = Captured(self._mean_logits, enabled=self._capture)
        return self._by_batch[len(batch)](batch)

    def _mean_logits(self, batch: Tensor) -> Tensor:
        with torch.no_grad(), mixed_precision(self.device):
            total = self._folds[0](batch).float()
            for fold in self._folds[1:]:
                total += fold(batch)
        return total / len(self._folds)
