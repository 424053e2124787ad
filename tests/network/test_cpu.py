"""Each of the CPU's operations, and the network built on them, against plain PyTorch in float64."""

import copy

import pytest
import torch
from torch import nn

from nnunetv2_alkunet.network import ALKUNet
from nnunetv2_alkunet.network.attention import InvertedBottleneck
from nnunetv2_alkunet.network.choice import operations_for
from nnunetv2_alkunet.network.cpu import CPU, dense, pairs, rows, winograd
from nnunetv2_alkunet.network.decoder import ResidualBlock, UpBlock
from nnunetv2_alkunet.network.operations import PLAIN


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.delenv("ALKUNET_KERNELS", raising=False)


@pytest.fixture(params=[8, 16], ids=["AVX2", "AVX-512"])
def _either_vector(request, monkeypatch):
    for module in (dense, pairs):
        monkeypatch.setattr(module, "LANES", request.param)


def error(actual, expected):
    return float((actual.detach().double() - expected.detach()).norm() / expected.detach().norm())


def check(call, module, *shapes, dtype=torch.float32, tolerance=1e-5):
    """`call(ops, module, *inputs)` gives the same output and gradients both ways."""
    module = (module or nn.Identity()).to(dtype)
    exact = copy.deepcopy(module).double()
    inputs = [(torch.randn(shape, dtype=dtype) + 0.5).requires_grad_() for shape in shapes]
    exact_inputs = [x.detach().double().requires_grad_() for x in inputs]
    actual, expected = call(CPU, module, *inputs), call(PLAIN, exact, *exact_inputs)
    assert actual.shape == expected.shape
    assert error(actual, expected) < tolerance

    direction = torch.randn_like(actual)
    gradients = torch.autograd.grad(actual, [*inputs, *module.parameters()], direction)
    exact_gradients = torch.autograd.grad(expected, [*exact_inputs, *exact.parameters()], direction.double())
    for gradient, exact_gradient in zip(gradients, exact_gradients, strict=True):
        # The bias before an instance norm has no gradient but rounding.
        assert (gradient - exact_gradient).norm() < tolerance * exact_gradient.norm().clamp(min=1)


def forward(ops, module, *inputs):
    return module(*inputs, ops)


@pytest.mark.parametrize("size", [(1, 1, 2), (2, 5, 3), (9, 10, 12), (1, 2, rows.LONGEST_ROW + 1)])
@pytest.mark.parametrize(("side", "dilation", "channels"), [(1, 1, 1), (3, 1, 36), (5, 2, 8), (7, 3, 5), (9, 4, 3)])
def test_depthwise(side, dilation, channels, size):
    layer = nn.Conv3d(channels, channels, side, padding=side // 2 * dilation, dilation=dilation, groups=channels)
    check(lambda ops, layer, x: ops.depthwise(x, layer), layer, (2, channels, *size))


@pytest.mark.parametrize("size", [(1, 1, 2), (4, 5, 3), (8, 7, 9)])
def test_selection_conv(size):
    check(lambda ops, layer, x: ops.selection_conv(x, layer), nn.Conv3d(2, 2, 7, padding=3), (2, 2, *size))


@pytest.mark.usefixtures("_either_vector")
@pytest.mark.parametrize("size", [(1, 1, 2), (3, 4, 5), (8, 5, 6), (15, 13, 11), (16, 13, 10)])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 8), (8, 8), (16, 8), (8, 2), (3, 4), (16, 16), (72, 36)])
@pytest.mark.parametrize("side", [1, 3])
def test_dense_conv(side, inputs, outputs, size):
    layer = nn.Conv3d(inputs, outputs, side, padding=side // 2, bias=side == 1)
    check(lambda ops, layer, x: ops.conv(x, layer), layer, (2, inputs, *size))


@pytest.mark.parametrize(("batch", "depth", "tiles_a_part"), [(1, 4, 2), (2, 20, 2), (2, 28, 3), (5, 8, 4)])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 4), (4, 36), (32, 32)])
def test_winograd_in_any_parts(monkeypatch, inputs, outputs, batch, depth, tiles_a_part):
    floats_a_tile = 4 * 3 * 6 * max(inputs, outputs)
    monkeypatch.setattr(winograd, "PART", -(-tiles_a_part * floats_a_tile // torch.get_num_threads()))

    def convolve(ops, layer, x):
        if ops is PLAIN:
            return layer(x)
        return winograd.Winograd.apply(x.movedim(1, -1).contiguous(), layer.weight).movedim(-1, 1)

    check(convolve, nn.Conv3d(inputs, outputs, 3, padding=1, bias=False), (batch, inputs, depth, 3, 6))


@pytest.mark.parametrize("size", [(2, 3, 3), (7, 7, 7), (4, 8, 12)])
@pytest.mark.parametrize("channels", [1, 8, 36, 144])
def test_instance_norms(channels, size):
    shape = (2, channels, *size)
    check(lambda ops, _, x: ops.instance_norm(x, channels), None, shape)
    check(lambda ops, _, x: ops.norm_and_activate(x, channels), None, shape)
    check(lambda ops, _, x, shortcut: ops.norm_and_activate(x, channels, shortcut), None, shape, shape)


@pytest.mark.parametrize(("channels", "is_dense"), [(1, False), (8, False), (72, False), (5, True)])
def test_bottleneck(channels, is_dense):
    check(forward, InvertedBottleneck(channels, dense=is_dense), (2, channels, 3, 4, 6))


@pytest.mark.usefixtures("_either_vector")
@pytest.mark.parametrize(("channels", "width"), [(4, 4), (8, 3), (36, 1)])
def test_up_block(channels, width):
    check(forward, UpBlock(channels), (2, 2 * channels, 1, 2, width), (2, channels, 2, 4, 2 * width))


@pytest.mark.parametrize(
    "keywords",
    [
        {"width": 8},
        {"width": 1},
        {"down_kernel": 2, "attention": "spatial"},
        {"down_kernel": 7, "attention": "channel"},
        {"kernels": (5, 7), "dilation": 3, "attention": "channel_spatial"},
        {"kernels": (7, 9), "dilation": 4, "scaling": "mlp"},
    ],
    ids=str,
)
@pytest.mark.parametrize("batch", [1, 2])
def test_each_ablation_is_the_same_function(keywords, batch):
    """In float64 on both sides, since rounding moves a few voxels across LeakyReLU's kink."""
    network = ALKUNet(2, 3, **{"width": 3, **keywords})
    check(forward, network, (batch, 2, 13, 16, 21), dtype=torch.float64, tolerance=1e-7)


@pytest.mark.parametrize("batch", [1, 2])
def test_network_in_float32(batch):
    network = ALKUNet(width=8).to(memory_format=torch.channels_last_3d)
    image = torch.randn(batch, 1, 14, 32, 19)

    def results(network, image, ops):
        logits = network(image, ops)
        loss = nn.functional.cross_entropy(logits, (image[:, 0] > 1).long())
        return logits, torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(network.parameters()))])

    logits, gradients = map(error, results(network, image, CPU), results(network.double(), image.double(), PLAIN))
    assert logits < 1e-5
    assert gradients < 1e-3


@pytest.mark.parametrize("batch", [1, 2])
def test_a_blank_image_is_not_magnified(batch):
    block, image = ResidualBlock(1, 8), torch.full((batch, 1, 32, 32, 32), -2.7)
    assert (block(image, CPU) - block.double()(image.double(), PLAIN)).abs().max() < 1e-3


def test_a_nan_reaches_every_logit_of_its_sample_and_no_other():
    image = torch.randn(2, 1, 16, 16, 32)
    image[0, 0, 3, 4, 5] = torch.nan
    spoilt, other = ALKUNet(width=2)(image)
    assert spoilt.isnan().all()
    assert other.isfinite().all()


def test_only_float32_on_the_cpu_gets_them(monkeypatch):
    image = torch.zeros(1)
    assert operations_for(image) is CPU
    assert [operations_for(image.to(other)) for other in ("meta", torch.float64, torch.bfloat16)] == [PLAIN] * 3
    with torch.autocast("cpu"):
        assert operations_for(image) is PLAIN
    assert torch.compile(lambda x: x + (operations_for(x) is PLAIN), backend="eager", fullgraph=True)(image) == 1
    monkeypatch.setenv("ALKUNET_KERNELS", "0")
    assert operations_for(image) is PLAIN


def test_second_derivatives_are_refused_rather_than_wrong():
    image = torch.randn(2, 1, 16, 16, 32, requires_grad=True)
    (gradient,) = torch.autograd.grad(ALKUNet(width=2)(image).square().sum(), image, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.square().sum().backward()
