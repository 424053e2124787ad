"""Keeping the models in a results folder usable. Its folds share one plans.json, which each run writes anew."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.training.checkpoints import read_checkpoint, stored_checkpoints

_OF_THE_CONFIGURATION = ("architecture", "patch_size", "spacing", "normalization_schemes", "use_mask_for_norm")
_OF_THE_PLANS = ("transpose_forward", "foreground_intensity_properties_per_channel")


def what_weights_depend_on(init_args: Mapping[str, Any]) -> dict[str, Any]:
    """From a trainer's arguments, as a checkpoint holds them."""
    plans, configuration = init_args["plans"], _configuration_of(init_args)
    return {
        **{key: configuration[key] for key in _OF_THE_CONFIGURATION},
        **{key: plans[key] for key in _OF_THE_PLANS},
        "labels": init_args["dataset_json"]["labels"],
    }


def stored_architecture(model_folder: Path) -> dict[str, Any] | None:
    file = next(stored_checkpoints(model_folder), None)
    return what_weights_depend_on(read_checkpoint(file)["init_args"])["architecture"] if file else None


def stored_epochs(file: Path) -> int | None:
    """The length of the run that wrote this checkpoint, if its plans hold one."""
    return _configuration_of(read_checkpoint(file)["init_args"]).get("recipe", {}).get("epochs")


def check_same_model(file: Path, stored_args: Mapping[str, Any], init_args: Mapping[str, Any]) -> None:
    """Refuse plans under which the weights in `file` would mean something else."""
    stored, current = what_weights_depend_on(stored_args), what_weights_depend_on(init_args)
    if changed := [key for key in stored if stored[key] != current[key]]:
        raise AlkunetError(
            f"{file} was trained with other {' and '.join(changed)} than the plans and dataset now give: restore them, "
            f"give the new ones a configuration name of their own, or move {file.parent.parent} away"
        )


def _configuration_of(init_args: Mapping[str, Any]) -> dict[str, Any]:
    return PlansManager(init_args["plans"]).get_configuration(init_args["configuration"]).configuration
