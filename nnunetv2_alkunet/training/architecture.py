"""A network as the plans describe it, and building it from that description."""

import inspect
import json
import pydoc
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.network import ALKUNet

ALKUNET = "nnunetv2_alkunet.ALKUNet"
CLICK_NET = "nnunetv2_alkunet.network.clicks.ClickNet"
DETECTOR = "nnunetv2_alkunet.network.detector.Detector"
_FROM_THE_DATASET = ("input_channels", "num_classes", "deep_supervision")


def describe(network: str = ALKUNET, **keywords: Any) -> dict[str, Any]:
    """The plans' "architecture" entry for that class with these keywords."""
    return {"network_class_name": network, "arch_kwargs": keywords, "_kw_requires_import": []}


def is_ours(architecture: Mapping[str, Any]) -> bool:
    return architecture["network_class_name"].startswith("nnunetv2_alkunet.")


def is_alkunet(architecture: Mapping[str, Any]) -> bool:
    return is_ours(architecture) and issubclass(_class_of(architecture), ALKUNet)


def completed(planned: Mapping[str, Any], preferred: Mapping[str, Any], network: str = "") -> dict[str, Any]:
    """What a trainer builds for `planned`, with no keyword left to a default that might change.

    Keywords come from the plans, else from the trainer's `preferred` ones, else from the paper. `network` is the
    class to build in place of ALKU-Net.
    """
    if is_ours(planned) and not is_alkunet(planned):
        return dict(planned)
    parameters = inspect.signature(ALKUNet).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.name not in _FROM_THE_DATASET}
    given = {**preferred, **(planned["arch_kwargs"] if is_ours(planned) else {})}
    if unknown := sorted(given.keys() - defaults.keys()):
        raise AlkunetError(f"the plans give ALKU-Net the keyword {unknown[0]!r}; it takes {', '.join(defaults)}")
    network = network or (CLICK_NET if planned["network_class_name"] == CLICK_NET else ALKUNET)
    return describe(network, **json.loads(json.dumps({**defaults, **given})))


def build_network(architecture: Mapping[str, Any], input_channels: int, num_classes: int) -> nn.Module:
    if is_alkunet(architecture):
        network: Any = _class_of(architecture)(input_channels, num_classes, **architecture["arch_kwargs"])
        return network.to(memory_format=torch.channels_last_3d)
    # Imported here, as it takes seconds that ALKU-Net has no need to spend.
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

    description = [architecture[key] for key in ("network_class_name", "arch_kwargs", "_kw_requires_import")]
    return get_network_from_plans(*description, input_channels, num_classes, deep_supervision=False)


def _class_of(architecture: Mapping[str, Any]) -> Any:
    found = pydoc.locate(architecture["network_class_name"])
    if found is None:
        raise AlkunetError(f"the plans name the network {architecture['network_class_name']}, which does not exist")
    return found
