import json
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

from nnunetv2_alkunet.baselines import NAMES, architectures
from nnunetv2_alkunet.baselines.windows import WindowAttention
from nnunetv2_alkunet.core.errors import AlkunetError

NARROW = {name: {"width": 4} for name in NAMES} | {"swinunetr": {"width": 12, "window": 2}, "nnformer": {"width": 48}}


def build(name, patch_size=(32, 32, 32), channels=1, classes=2, deep_supervision=False, **options):
    """As nnU-Net does, from plans that have been through JSON."""
    entry = json.loads(json.dumps(architectures(patch_size)[name]))
    arguments = (entry["arch_kwargs"] | options, entry["_kw_requires_import"], channels, classes)
    return get_network_from_plans(entry["network_class_name"], *arguments, deep_supervision=deep_supervision)


@pytest.mark.parametrize(
    ("name", "millions", "digits"),
    [
        ("unet3d", 5.65, 2),
        ("unetr", 92.8, 1),
        ("swinunetr", 62.2, 1),
        ("uxnet", 53.0, 1),
        ("stunet", 14.5, 1),
        ("nnformer", 149.25, 2),
    ],
)
def test_parameter_counts_are_the_published_ones(name, millions, digits):
    with torch.device("cpu" if name == "swinunetr" else "meta"):  # MONAI's constructor reads a tensor's values
        network = build(name, (96, 96, 96))
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, digits) == millions


@pytest.mark.parametrize("name", NAMES)
def test_any_size_and_every_parameter_gets_a_gradient(name):
    network = build(name, (18, 40, 28), channels=2, classes=3, **NARROW[name])
    logits = network(torch.randn(1, 2, 18, 40, 28))
    assert logits.shape == (1, 3, 18, 40, 28)
    logits.square().mean().backward()
    assert [key for key, value in network.named_parameters() if value.grad is None or value.grad.isnan().any()] == []
    with torch.no_grad():
        assert network(torch.randn(2, 2, 9, 16, 7)).shape == (2, 3, 9, 16, 7)


@pytest.mark.parametrize("name", NAMES)
def test_only_the_head_depends_on_the_classes(name):
    two, five = (build(name, classes=classes, **NARROW[name]).state_dict() for classes in (2, 5))
    assert {key for key in two if two[key].shape != five[key].shape} == {key for key in two if ".seg_layers." in key}


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("size", [(4, 8, 4), (5, 3, 6)])
def test_window_attention_is_full_attention_masked_to_windows(size, shifted):
    torch.manual_seed(0)
    attention = WindowAttention(heads=2, window=4, shifted=shifted)
    torch.nn.init.normal_(attention.bias)
    query, key, value = torch.randn(3, 2, *size, 6)

    index = torch.cartesian_prod(*map(torch.arange, size))
    window = (index + 2 * shifted) // 4
    z, y, x = (index[:, None] - index + 3).clamp(0, 6).unbind(-1)
    bias = attention.bias.view(2, 7, 7, 7)[:, z, y, x].masked_fill((window[:, None] != window).any(-1), -torch.inf)
    q, k, v = (tokens.reshape(2, -1, 2, 3).transpose(1, 2) for tokens in (query, key, value))
    expected = F.softmax(q @ k.mT / 3**0.5 + bias, -1) @ v
    torch.testing.assert_close(attention(query, key, value), expected.transpose(1, 2).reshape(query.shape))


def test_unsupported_settings_name_their_fix(monkeypatch):
    with pytest.raises(AlkunetError, match="-tr nnUNetTrainerALKUNet"):
        build("stunet", deep_supervision=True)
    with pytest.raises(AlkunetError, match="multiple of 12"):
        build("swinunetr", width=16)
    monkeypatch.setattr("nnunetv2_alkunet.baselines.find_spec", lambda name: None)
    with pytest.raises(AlkunetError, match="pip install"):
        build("unetr")


def test_planning_imports_no_network():
    code = (
        "import sys, nnunetv2_alkunet.baselines as baselines; baselines.architectures([64] * 3);"
        "assert not {'torch', 'monai'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
