"""A network as an ONNX graph."""

import io
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import nn

OPSET = 20  # the first with GELU


def to_onnx(network: nn.Module, image_shape: Sequence[int], *, any_channels: bool = False) -> bytes:
    """The graph from "image", (batch, *image_shape), to "logits". The network must be on the CPU."""
    return traced(network, {"image": (1, *image_shape)}, {"image": [0, 1] if any_channels else [0], "logits": [0]})


def traced(network: nn.Module, inputs: Mapping[str, Sequence[int]], free_axes: Mapping[str, Sequence[int]]) -> bytes:
    """`inputs` are names and shapes. `free_axes` names the inputs and then the outputs, with the axes of any size."""
    stream = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns that sizes become constants, as is intended, and that a newer exporter exists.
        # That one takes ten times as long.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tuple(torch.zeros(*shape) for shape in inputs.values()),
            stream,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=list(free_axes)[len(inputs) :],
            dynamic_axes={
                name: {axis: f"{name}_{axis}" if axis or len(inputs) > 1 else "batch" for axis in axes}
                for name, axes in free_axes.items()
            },
        )
    return stream.getvalue()
