"""Running a function as a CUDA graph, so that its thousand small kernels cost one launch."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

EAGER_CALLS = 2  # in which kernels compile, cuDNN chooses its algorithms and the optimiser makes its state


class Captured:
    """Calls `function` normally at first, then records it and replays the record. Every call does its work once.

    The inputs must keep their shapes, and the function must not wait for the device. Unless `enabled`, it is simply
    called.
    """

    def __init__(self, function: Callable[..., Tensor], *, enabled: bool) -> None:
        self._function, self._enabled = function, enabled
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not self._enabled:
            return self._function(*inputs)
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            return self._on_side_stream(inputs)
        if self._graph is None:
            self._inputs = [tensor.clone() for tensor in inputs]
            graph = torch.cuda.CUDAGraph()
            # Other threads may use the device meanwhile: they pin batches and write checkpoints.
            with torch.cuda.graph(graph, stream=_side_stream(), capture_error_mode="thread_local"):
                self._output = self._function(*self._inputs)
            self._graph = graph
        for recorded, given in zip(self._inputs, inputs, strict=True):
            recorded.copy_(given)
        self._graph.replay()
        return self._output.clone()

    def _on_side_stream(self, inputs: tuple[Tensor, ...]) -> Tensor:
        main, side = torch.cuda.current_stream(), _side_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            output = self._function(*inputs)
        main.wait_stream(side)
        return output


def _side_stream() -> torch.cuda.Stream:
    return _stream_of(torch.cuda.current_device())


@cache
def _stream_of(device_index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device_index, priority=-1)  # ahead of the work that the network sets aside
