"""A trained network's parameters and multiply-accumulates, counted without running it."""

import contextlib
import io
from dataclasses import dataclass
from math import prod
from pathlib import Path

import torch
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name
from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch.utils.flop_counter import FlopCounterMode

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.evaluation.comparison import PAPER_SIDE

CANNOT_BUILD = (AlkunetError, OSError, ImportError, KeyError, RuntimeError, TypeError)  # as when a trainer is absent


@dataclass(frozen=True)
class Cost:
    """`macs_at_paper_size` is None for a network that cannot take a cube of `PAPER_SIDE`."""

    network: str
    parameters: int
    patch_size: tuple[int, ...]
    macs_a_patch: int
    macs_at_paper_size: int | None


def count_cost(model_folder: Path, trainer_name: str, configuration_name: str) -> Cost:
    """Build the network as prediction does, by its trainer, which need not follow the plans' architecture.

    Convolutions, matrix products and attention are counted; norms and activations are not.
    """
    plans, dataset_json = PlansManager(read_json(model_folder / "plans.json")), read_json(model_folder / "dataset.json")
    configuration = plans.get_configuration(configuration_name)
    channels = determine_num_input_channels(plans, configuration, dataset_json)
    classes = plans.get_label_manager(dataset_json).num_segmentation_heads
    with contextlib.redirect_stdout(io.StringIO()), torch.random.fork_rng([]):
        trainer = recursive_find_trainer_class_by_name(trainer_name)
        network = trainer.build_network_architecture(plans, configuration, channels, classes, False)
    network = network.to("meta").eval().requires_grad_(False)

    def macs(size: tuple[int, ...]) -> int:
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, channels, *size, device="meta"))
        return counter.get_total_flops() // 2

    patch_size = tuple(configuration.patch_size)
    strides = zip(*configuration.network_arch_init_kwargs.get("strides", ()), strict=True)
    takes_cube = len(patch_size) == 3 and all(PAPER_SIDE % prod(axis) == 0 for axis in strides)
    return Cost(
        f"{type(network).__module__}.{type(network).__name__}",
        sum(parameter.numel() for parameter in network.parameters()),
        patch_size,
        macs(patch_size),
        macs((PAPER_SIDE,) * 3) if takes_cube else None,
    )
