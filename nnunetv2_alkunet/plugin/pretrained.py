"""`-pretrained_weights` with an exported model, and what the weights that a run starts from have seen."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.run import run_training
from torch import nn

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.network.clicks import CLICK_CHANNELS
from nnunetv2_alkunet.nodules.card import digest
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.training.checkpoints import read_checkpoint

BUILT_IN_NAME = "built-in"
_HEAD, _STEM = ".seg_layers.", "encoder.stem.weight"
_OF_THE_IMAGE = (_STEM, "decoder.image_skip.first.weight", "decoder.image_skip.shortcut.weight")


@cache
def take_over_loading() -> None:
    """nnU-Net unpickles the file itself, and offers a trainer no method to override. Other trainers keep its way."""
    stock: Callable[..., None] = run_training.maybe_load_checkpoint

    def load(trainer: Any, continue_training: bool, validation_only: bool, pretrained_weights_file: Any = None) -> None:
        name = pretrained_weights_file
        is_ours = name and hasattr(trainer, "started_from") and not (continue_training or validation_only)
        if is_ours and (name == BUILT_IN_NAME or str(name).lower().endswith(".onnx")):
            return _start_from_exported(trainer, BUILT_IN if name == BUILT_IN_NAME else Path(name))
        if is_ours:
            trainer.started_from = _origin_of(checkpoint := read_checkpoint(Path(name)))
            if checkpoint.get("alkunet", {}).get("is_for_clicks") or trainer.is_for_clicks:
                trainer.initialize()
                arrays = {key: weights.numpy() for key, weights in checkpoint["network_weights"].items()}
                return _load(trainer.bare_network, arrays, Path(name), type(trainer).__name__)
        stock(trainer, continue_training, validation_only, name)

    run_training.maybe_load_checkpoint = load


def _origin_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    own = checkpoint.get("alkunet", {})
    earlier = own.get("started_from") or {}
    return {
        "dataset": checkpoint.get("init_args", {}).get("plans", {}).get("dataset_name"),
        "trained_on": sorted({*map(digest, own.get("trained_on", ())), *earlier.get("trained_on", ())}),
        "lists_all": [],
        "credit": earlier.get("credit", ""),
    }


def _start_from_exported(trainer: Any, file: Path) -> None:
    card = ExportedModel(file).card
    trainer.initialize()
    _load(trainer.bare_network, _weights_in(file), file, type(trainer).__name__)
    origin = {"dataset": card.name.split("/")[0], "trained_on": list(card.trained_on or ()), "credit": card.credit}
    trainer.started_from = origin | {"lists_all": list(card.lists_all)}
    trainer.print_to_log_file(f"Starting from fold {card.folds[0]} of {card.name}")


def _weights_in(file: Path) -> dict[str, np.ndarray]:
    """Of the first fold, under PyTorch's names. The exporter stores equal arrays once, and links the others to it."""
    import onnx

    graph = onnx.load(file).graph
    arrays = {each.name.removesuffix(".half"): onnx.numpy_helper.to_array(each) for each in graph.initializer}
    links = [node for node in graph.node if node.op_type == "Identity" and node.input[0] in arrays]
    arrays |= {node.output[0]: arrays[node.input[0]] for node in links}
    return {name.removeprefix("networks.0."): array for name, array in arrays.items()}


def _load(network: nn.Module, arrays: Mapping[str, np.ndarray], file: Path, trainer_name: str) -> None:
    """The head is kept too, unless the number of classes differs."""
    own, arrays = network.state_dict(), dict(arrays)
    if _STEM in own and _STEM in arrays and {own[_STEM].shape[1], arrays[_STEM].shape[1]} == {1, CLICK_CHANNELS}:
        # Between a network for clicks and another, the CT's weights carry over, and those of the maps start at 0.
        for name in (name for name in _OF_THE_IMAGE if name in arrays):
            of_ct = arrays[name][:, :1]
            arrays[name] = np.concatenate([of_ct, *[0 * of_ct] * (own[name].shape[1] - 1)], axis=1)
    fitting = {
        name: torch.tensor(arrays[name]) for name in own if name in arrays and arrays[name].shape == own[name].shape
    }
    if missing := [name for name in own if name not in fitting and _HEAD not in name]:
        if _STEM in own and _STEM in arrays and (width := len(arrays[_STEM])) != len(own[_STEM]):
            name = "_".join(part for part in trainer_name.split("_") if not part.startswith("width"))
            raise AlkunetError(
                f"{file} has width {width}, and this network {len(own[_STEM])}: use -tr {name}_width{width}"
            )
        raise AlkunetError(
            f"{file} has no {missing[0]} of shape {tuple(own[missing[0]].shape)}: it is of another network, or takes "
            "other channels. Train the configuration that it was exported from"
        )
    network.load_state_dict(own | fitting)
