"""Running a model's folds on patches, in batches that fit."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.onnx_session import open_session
from nnunetv2_alkunet.core.threads import mapped_ahead
from nnunetv2_alkunet.network import ALKUNet
from nnunetv2_alkunet.prediction.onnx_graph import to_onnx
from nnunetv2_alkunet.training.captured import Captured
from nnunetv2_alkunet.training.devices import free_bytes, mixed_precision

GPU_BATCH_VOXELS = 2**23  # more is no faster
BYTES_PER_VOXEL = 2500  # the paper's network needs under half of this
# On a processor, ONNX Runtime beats PyTorch for narrow networks, once there is enough work to pay for the conversion.
WIDEST_FOR_ONNX, FEWEST_VOXELS_FOR_ONNX = 16, 2**21
PATCHES_A_WORKER = 4


class BatchRunner:
    """The mean logits of `networks` for any number of patches. The batch halves whenever memory runs out."""

    def __init__(
        self, networks: Sequence[nn.Module], image_shape: Sequence[int], device: torch.device, *, expected_patches: int
    ) -> None:
        self.device = device
        voxels = math.prod(image_shape[1:])
        self._folds: list[Callable[[Tensor], Tensor]] = [network.eval().to(device) for network in networks]
        ours = [network for network in networks if isinstance(network, ALKUNet)]
        self._capture = device.type == "cuda" and bool(ours)
        self._by_batch: dict[int, Captured] = {}
        self.batch_size = 1
        if device.type == "cuda":
            fitting = min(GPU_BATCH_VOXELS, free_bytes(device) // BYTES_PER_VOXEL) // voxels
            self.batch_size = 2 ** max(0, fitting.bit_length() - 1)
        elif ours and ours[0].width <= WIDEST_FOR_ONNX and expected_patches * voxels >= FEWEST_VOXELS_FOR_ONNX:
            # The layers are too small to share well, so patches run side by side, as many as the memory takes.
            workers = max(
                1, min(torch.get_num_threads(), free_bytes(device) // (2 * BYTES_PER_VOXEL * voxels * len(ours)))
            )
            self.batch_size = PATCHES_A_WORKER * workers
            self._folds = [_in_onnx_runtime(network, image_shape, workers) for network in ours]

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


def _in_onnx_runtime(network: nn.Module, image_shape: Sequence[int], workers: int) -> Callable[[Tensor], Tensor]:
    session = open_session(to_onnx(network, image_shape), torch.get_num_threads() // workers)

    def logits(patch: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"image": patch.contiguous().numpy()})[0])

    return lambda batch: torch.cat(list(mapped_ahead(logits, batch.split(1), workers, len(batch) + 1)))
