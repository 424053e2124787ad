"""The network against the paper: its sizes, and each equation against a computation in NumPy and SciPy."""

import numpy as np
import pytest
import torch
from scipy.ndimage import correlate
from scipy.special import erf, expit
from torch.utils.flop_counter import FlopCounterMode

from nnunetv2_alkunet import ALKUNet, AlkunetError
from nnunetv2_alkunet.network.attention import ALKA, ALKABlock, Attention, InvertedBottleneck, Scaling
from nnunetv2_alkunet.network.decoder import ResidualBlock
from nnunetv2_alkunet.network.operations import PLAIN

CHANNELS = 4
X = np.random.default_rng(0).normal(size=(CHANNELS, 6, 7, 9))
OTHER = np.random.default_rng(1).normal(size=X.shape)


@pytest.mark.parametrize(
    ("keywords", "millions", "gmac"),
    [
        ({}, 33.13, 266.1),
        ({"down_kernel": 2}, 30.09, 262.6),
        ({"down_kernel": 7}, 48.32, 283.6),
        ({"kernels": (5, 7), "dilation": 3}, 33.47, 269.5),
        ({"kernels": (7, 9), "dilation": 4}, 34.13, 275.8),
        ({"scaling": "mlp"}, 34.89, 270.3),
    ],
)
def test_sizes_are_those_of_table_3(keywords, millions, gmac):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = ALKUNet(**keywords)
        network(torch.zeros(1, 1, 96, 96, 96))
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 2) == millions
    assert round(counter.get_total_flops() / 2e9, 1) == gmac


@pytest.mark.parametrize("size", [(1, 1, 1), (16, 16, 16), (18, 40, 40), (40, 56, 33)])
def test_any_size_channels_and_classes(size):
    logits = ALKUNet(3, 5, width=2)(torch.randn(1, 3, *size))
    assert logits.shape == (1, 5, *size)
    assert logits.isfinite().all()


def test_padding_leaves_the_output_in_place():
    network, image = ALKUNet(width=2), torch.randn(1, 1, 13, 16, 30)
    padded = torch.zeros(1, 1, 16, 16, 32)
    padded[:, :, 1:14, :, 1:31] = image
    torch.testing.assert_close(network(image), network(padded)[:, :, 1:14, :, 1:31])


@pytest.mark.parametrize("attention", [each.value for each in Attention])
def test_every_parameter_is_used(attention):
    network = ALKUNet(width=2, attention=attention)
    network(torch.randn(1, 1, 16, 16, 32)).square().sum().backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize(
    "keywords",
    [{"kernels": (3, 4)}, {"width": 0}, {"attention": "both"}, {"scaling": "ib"}, {"deep_supervision": True}],
)
def test_bad_keyword_is_named(keywords):
    with pytest.raises(AlkunetError, match=next(iter(keywords)).replace("_", " ")):
        ALKUNet(**keywords)


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.double().requires_grad_(False).parameters():
        parameter.normal_(std=0.3)
    return module


def run(function, *arrays):
    return function(*(torch.from_numpy(array)[None] for array in arrays))[0].numpy()


def depthwise(x, layer, dilation):
    side = (layer.weight.shape[-1] - 1) * dilation + 1
    kernels = np.zeros((len(x), side, side, side))
    kernels[:, ::dilation, ::dilation, ::dilation] = layer.weight[:, 0]
    return np.stack([correlate(x[c], kernels[c], mode="constant") + float(layer.bias[c]) for c in range(len(x))])


def dense(x, layer):
    outputs = [sum(correlate(x[c], row[c], mode="constant") for c in range(len(x))) for row in layer.weight.numpy()]
    return np.stack(outputs) + (0 if layer.bias is None else layer.bias.numpy()[:, None, None, None])


def pooled(x1, x2):
    return np.stack([np.maximum(x1, x2).max(0), (x1 + x2).mean(0) / 2])


def selected(x1, x2, alka):
    w1, w2 = expit(dense(pooled(x1, x2), alka.selection))
    return w1 * x1 + w2 * x2


def gated(x, alka):
    gate = expit(np.correlate(x.mean((1, 2, 3)), alka.gate.weight.numpy().ravel(), "same"))
    return gate[:, None, None, None] * x


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def layer_norm(x, layer):
    return (standardised(x, 0).T * layer.weight.numpy() + layer.bias.numpy()).T


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


def make_alka(attention="spatial_channel"):
    return randomised(ALKA(CHANNELS, kernels=(3, 5), dilation=2, attention=Attention(attention)))


def test_equations_1_and_2_are_depthwise_and_only_the_second_is_dilated():
    alka = make_alka()
    np.testing.assert_allclose(run(alka.near, X), depthwise(X, alka.near, 1))
    np.testing.assert_allclose(run(alka.far, X), depthwise(X, alka.far, 2))


def test_equations_3_to_5_pool_over_the_channels_of_both_maps():
    np.testing.assert_allclose(run(lambda a, b: PLAIN.max_and_mean(a, b, CHANNELS), X, OTHER), pooled(X, OTHER))


def test_equations_6_to_8_weight_each_map_by_its_own_sigmoid():
    alka = make_alka()
    actual = run(lambda a, b, both: PLAIN.select(a, b, alka.selection(both)), X, OTHER, pooled(X, OTHER))
    assert alka.selection.kernel_size == (7, 7, 7)
    np.testing.assert_allclose(actual, selected(X, OTHER, alka))


def test_equation_9_convolves_along_the_channels():
    alka = make_alka()
    np.testing.assert_allclose(run(lambda x: PLAIN.gate_channels(x, alka.gate, CHANNELS), X), gated(X, alka))


@pytest.mark.parametrize(
    ("attention", "mix"),
    [
        ("spatial_channel", lambda x1, x2, alka: gated(selected(x1, x2, alka), alka)),
        ("channel_spatial", lambda x1, x2, alka: selected(gated(x1, alka), gated(x2, alka), alka)),
        ("spatial", selected),
        ("channel", lambda x1, x2, alka: gated(x1 + x2, alka)),
    ],
)
def test_equation_10_adds_the_input_to_the_stacked_and_attended_maps(attention, mix):
    alka = make_alka(attention)
    x1 = depthwise(X, alka.near, 1)
    np.testing.assert_allclose(run(alka, X), mix(x1, depthwise(x1, alka.far, 2), alka) + X)


def test_inverted_bottleneck_gives_each_channel_its_own_four_units():
    block = randomised(InvertedBottleneck(CHANNELS))
    gain, offset, mixing = (
        parameter.numpy().reshape(CHANNELS, 4, 1, 1, 1)
        for parameter in (block.expand.weight, block.expand.bias, block.project.weight)
    )
    expected = (mixing * gelu(gain * X[:, None] + offset)).sum(1) + block.project.bias.numpy()[:, None, None, None]
    np.testing.assert_allclose(run(block, X), expected)


def test_equations_11_to_14_make_the_block():
    settings = {"kernels": (3, 5), "dilation": 2, "attention": Attention.SPATIAL_CHANNEL, "scaling": Scaling.MLP}
    block = randomised(ALKABlock(CHANNELS, **settings))
    attended = run(block.alka, gelu(dense(layer_norm(X, block.attention_norm), block.before)))
    z = X + dense(attended, block.after)
    hidden = gelu(dense(layer_norm(z, block.bottleneck_norm), block.bottleneck.expand))
    np.testing.assert_allclose(run(block, X), z + dense(hidden, block.bottleneck.project))


def test_residual_block_normalises_both_branches():
    block, space = randomised(ResidualBlock(CHANNELS, 3)), (1, 2, 3)
    hidden = standardised(dense(X, block.first), space)
    total = standardised(dense(np.maximum(hidden, hidden / 100), block.second), space)
    total += standardised(dense(X, block.shortcut), space)
    np.testing.assert_allclose(run(block, X), np.maximum(total, total / 100))
