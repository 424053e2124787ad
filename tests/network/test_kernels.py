"""Each kernel, and the network built on them, against plain PyTorch in float64.

With a GPU they run there. Without one they run in Triton's interpreter, which `conftest.py` switches on.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from nnunetv2_alkunet.network import ALKUNet
from nnunetv2_alkunet.network.attention import ALKABlock, Attention, InvertedBottleneck, Scaling
from nnunetv2_alkunet.network.clicks import ClickNet
from nnunetv2_alkunet.network.decoder import ResidualBlock, UpBlock
from nnunetv2_alkunet.network.encoder import Downsampling
from nnunetv2_alkunet.network.operations import PLAIN

pytest.importorskip("triton")
from nnunetv2_alkunet.network.kernels import TRITON

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="too slow for Triton's interpreter")


@pytest.fixture(autouse=True)
def _exact_and_seeded():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def error(actual, expected):
    return float((actual.detach().double() - expected.detach()).norm() / expected.detach().norm())


def check(call, module, *shapes, dtype=torch.float32, tolerance=2e-5, in_lanes=True):
    """`call(ops, module, *inputs)` gives the same output and gradients both ways, and leaves spare lanes at zero."""
    module = (module or nn.Identity()).to(DEVICE)
    exact = copy.deepcopy(module).double()
    inputs = [(torch.randn(shape, device=DEVICE) + 0.5).to(dtype).requires_grad_() for shape in shapes]
    exact_inputs = [x.detach().double().requires_grad_() for x in inputs]

    expected = call(PLAIN, exact, *exact_inputs)
    padded = [F.pad(x, (0, 0, 0, 0, 0, 0, 0, -x.shape[1] % 8 * in_lanes)) for x in inputs]
    actual, spare = call(TRITON, module, *padded).tensor_split([expected.shape[1]], dim=1)
    assert not spare.any()
    assert error(actual, expected) < tolerance

    direction = torch.randn_like(actual)
    gradients = torch.autograd.grad(actual, [*inputs, *module.parameters()], direction)
    exact_gradients = torch.autograd.grad(expected, [*exact_inputs, *exact.parameters()], direction.double())
    for gradient, exact_gradient in zip(gradients, exact_gradients, strict=True):
        assert error(gradient, exact_gradient) < tolerance


def forward(ops, module, *inputs):
    return module(*inputs, ops)


precisions = pytest.mark.parametrize(
    "precision", [{}, {"dtype": torch.float16, "tolerance": 2e-3}], ids=["float32", "float16"]
)


@pytest.mark.parametrize(("side", "dilation", "channels"), [(3, 1, 36), (5, 2, 5), (7, 3, 8), (9, 4, 3)])
def test_depthwise(side, dilation, channels):
    layer = nn.Conv3d(channels, channels, side, padding=side // 2 * dilation, dilation=dilation, groups=channels)
    shape = (2, channels, 3, 5, 5) if side < 7 else (1, channels, 2, 5, 5)
    check(lambda ops, layer, x: ops.depthwise(x, layer), layer, shape)


def test_depthwise_in_float16():
    layer = nn.Conv3d(8, 8, 3, padding=1, groups=8)
    check(lambda ops, layer, x: ops.depthwise(x, layer), layer, (2, 8, 3, 5, 4), dtype=torch.float16, tolerance=2e-3)


@pytest.mark.parametrize("width", [1, 3, 9])
def test_selection_conv(width):
    layer = nn.Conv3d(2, 2, 7, padding=3)
    check(lambda ops, layer, x: ops.selection_conv(x, layer), layer, (2, 2, 4, 5, width), in_lanes=False)


@precisions
@pytest.mark.parametrize("channels", [3, 36, 72])
def test_layer_norm(channels, precision):
    layer = nn.LayerNorm(channels)
    nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)
    check(lambda ops, layer, x: ops.layer_norm(x, layer), layer, (2, channels, 3, 4, 5), **precision)


@precisions
@pytest.mark.parametrize("channels", [3, 36, 72])
def test_instance_norms(channels, precision):
    shape = (2, channels, 3, 5, 5)
    check(lambda ops, _, x: ops.instance_norm(x, channels), None, shape, **precision)
    check(lambda ops, _, x: ops.norm_and_activate(x, channels), None, shape, **precision)
    check(lambda ops, _, x, shortcut: ops.norm_and_activate(x, channels, shortcut), None, shape, shape, **precision)


@precisions
@pytest.mark.parametrize(("channels", "dense"), [(3, False), (72, False), (5, True)])
def test_bottleneck(channels, dense, precision):
    check(forward, InvertedBottleneck(channels, dense=dense), (2, channels, 3, 4, 5), **precision)


@precisions
@pytest.mark.parametrize("channels", [3, 36])
def test_pooling_and_selection(channels, precision):
    def pool_and_select(ops, _, x1, x2):
        return ops.select(x1, x2, ops.max_and_mean(x1, x2, channels))

    check(pool_and_select, None, *[(2, channels, 3, 4, 5)] * 2, **precision)


@precisions
@pytest.mark.parametrize("channels", [5, 8, 72])
def test_channel_gate(channels, precision):
    layer = nn.Conv1d(1, 1, 3, padding=1, bias=False)
    check(lambda ops, layer, x: ops.gate_channels(x, layer, channels), layer, (2, channels, 3, 4, 5), **precision)


@pytest.mark.parametrize("attention", list(Attention))
def test_block(attention):
    block = ALKABlock(5, kernels=(1, 3), dilation=2, attention=attention, scaling=Scaling.INVERTED_BOTTLENECK)
    check(forward, block, (2, 5, 2, 3, 4), tolerance=1e-4)


@pytest.mark.parametrize(("channels", "width"), [(4, 4), (12, 3), (36, 1)])
def test_up_block(channels, width):
    check(forward, UpBlock(channels), (2, 2 * channels, 1, 2, width), (2, channels, 2, 4, 2 * width))


@pytest.mark.parametrize("image_channels", [2, 11])
def test_residual_block_on_the_image(image_channels):
    check(forward, ResidualBlock(image_channels, 6), (2, image_channels, 3, 4, 8), in_lanes=False)


@pytest.mark.parametrize("kernel", [2, 4, 7])
def test_downsampling(kernel):
    check(forward, Downsampling(5, 10, kernel), (2, 5, 4, 2, 6))


def test_network_output():
    network = ALKUNet(1, 3, width=3, kernels=(1, 3)).to(DEVICE)
    image = torch.randn(1, 1, 13, 16, 30, device=DEVICE)
    with torch.no_grad():
        assert error(network(image, TRITON), network.double()(image.double(), PLAIN)) < 1e-3


@needs_gpu
@pytest.mark.parametrize(("kind", "width"), [(ALKUNet, 16), (ALKUNet, 36), (ClickNet, 8)])
def test_network_in_mixed_precision_is_as_exact_as_plain_layers(kind, width):
    network = kind(width=width).to(DEVICE)
    exact = copy.deepcopy(network).double()
    image = torch.randn(2, 1, 48, 40, 48, device=DEVICE)
    labels = (image[:, 0] > 1).long()

    def results(network, image, ops):
        with torch.autocast("cuda"):
            logits = network(image, ops)
            gradients = torch.autograd.grad(F.cross_entropy(logits, labels) * 4096, list(network.parameters()))
        return logits, torch.cat([gradient.flatten() for gradient in gradients])

    expected = results(exact, image.double(), PLAIN)
    plain, tuned = (results(network, image, ops) for ops in (PLAIN, TRITON))
    for ours, theirs, truth in zip(tuned, plain, expected, strict=True):
        print(f"width {width}: error {error(ours, truth):.1e} with kernels, {error(theirs, truth):.1e} plain")
        assert error(ours, truth) < 1.5 * error(theirs, truth)
