"""A network as an ONNX graph."""

import io
import warnings
from collections.abc import Sequence

import torch
from torch import nn

OPSET = 20  # the first with GELU


def to_onnx(network: nn.Module, image_shape: Sequence[int]) -> bytes:
    """The graph from "image", (batch, *image_shape), to "logits". The network must be on the CPU."""
    stream = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns that sizes become constants, as is intended, and that a newer exporter exists.
        # That one takes ten times as long.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(1, *image_shape),),
            stream,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        )
    return stream.getvalue()
