"""nnU-Net's sliding window, with batches that run across cases, tiles and mirrors."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, islice, product

import numpy as np
import torch
from acvl_utils.cropping_and_padding.padding import pad_nd_image
from nnunetv2.inference.sliding_window_prediction import compute_gaussian, compute_steps_for_sliding_window
from torch import Tensor

from nnunetv2_alkunet.prediction.models import TrainedModel
from nnunetv2_alkunet.prediction.runner import BatchRunner
from nnunetv2_alkunet.training.devices import free_bytes, to_device

Window = tuple[slice, ...]
SMALL_CANVAS_BYTES = 2**26
CANVAS_SHARE = 0.2  # of the device's free memory; a larger case is put together in main memory


class _Canvas:
    """One case: its tiles, and the weighted sum of their logits so far."""

    def __init__(self, image: np.ndarray, patch: Sequence[int], step: float, heads: int, device: torch.device) -> None:
        padded, inside = pad_nd_image(image, patch, "constant", {"constant_values": 0}, return_slicer=True)
        self.inside = (slice(None), *inside[1:])
        size = padded.shape[1:]
        starts = [
            range(length) if side == 1 else compute_steps_for_sliding_window((length,), (side,), step)[0]
            for length, side in zip(size, patch, strict=True)
        ]
        spans = [[slice(start, start + side) for start in axis] for axis, side in zip(starts, patch, strict=True)]
        self.windows: list[Window] = [(slice(None), *span) for span in product(*spans)]
        self.tiles_left = len(self.windows)
        needed = 4 * (len(image) + heads + 1) * math.prod(size)
        if needed > SMALL_CANVAS_BYTES and needed > CANVAS_SHARE * free_bytes(device):
            device = torch.device("cpu")
        self.image = to_device(np.ascontiguousarray(padded, np.float32), device)
        self.sums = torch.zeros(heads + 1, *size, device=device)  # the last holds the weights

    def add(self, window: Window, weighted: Tensor) -> None:
        self.sums[window].add_(weighted.to(self.sums.device))
        self.tiles_left -= 1

    def logits(self) -> Tensor:
        return self.sums[:-1].div_(self.sums[-1:])[self.inside].cpu()


class SlidingWindow:
    """Logits on the preprocessed grid, as `nnUNetPredictor` gives them but summed in float32."""

    def __init__(self, model: TrainedModel, device: torch.device, *, step: float, mirror: bool) -> None:
        self._model, self._device, self._step = model, device, step
        planned = tuple(model.configuration.patch_size)
        self._patch = (1,) * (3 - len(planned)) + planned  # a 2-D model takes each slice as a tile
        axes = [axis + 2 for axis in model.mirror_axes] if mirror else []
        self._flips = [flip for count in range(len(axes) + 1) for flip in combinations(axes, count)]
        self._weight = compute_gaussian(planned, value_scaling_factor=10, device=device).float()

    def logits_of(self, images: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """One result on the CPU for each image (channels, z, y, x), in order. It reads a batch ahead."""
        model, unfinished = self._model, deque[_Canvas]()

        def all_tiles() -> Iterator[tuple[_Canvas, Window]]:
            for image in images:
                canvas = _Canvas(image, self._patch, self._step, model.labels.num_segmentation_heads, self._device)
                unfinished.append(canvas)
                yield from ((canvas, window) for window in canvas.windows)

        tiles = all_tiles()
        if not (first := list(islice(tiles, 1))):
            return
        shape = (model.channels, *model.configuration.patch_size)
        runner = BatchRunner(model.networks, shape, self._device)
        queue = chain(first, tiles)
        while batch := list(islice(queue, max(1, runner.batch_size // len(self._flips)))):
            patches = torch.stack([canvas.image[window] for canvas, window in batch]).to(self._device)
            weighted = self._weighted_logits(runner, patches.view(-1, *shape)).view(len(batch), -1, *self._patch)
            for (canvas, window), values in zip(batch, weighted, strict=True):
                canvas.add(window, values)
            while unfinished and not unfinished[0].tiles_left:
                yield unfinished.popleft().logits()

    def _weighted_logits(self, runner: BatchRunner, patches: Tensor) -> Tensor:
        """The mean over the mirrorings times the tile's weights, and then those weights as one more channel."""
        mirrored = runner(torch.cat([patches.flip(flip) for flip in self._flips])).split(len(patches))
        mean = torch.stack([each.flip(flip) for each, flip in zip(mirrored, self._flips, strict=True)]).mean(0)
        return (torch.cat([mean, torch.ones_like(mean[:, :1])], dim=1) * self._weight).contiguous()
