"""What a run asks for, checked before any work is done."""

import math
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnunetv2.paths import nnUNet_preprocessed, nnUNet_results
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.training.recipe import Recipe

LENGTHS = ("steps_per_epoch", "validation_steps")  # a configuration may give these outside its recipe
STEPS_A_VALIDATION_STEP = 5


def supported_configuration(plans: dict[str, Any], name: str) -> dict[str, Any]:
    """The configuration with what it inherits, if ALKU-Net can be trained on it."""
    if not nnUNet_results.is_set():
        raise AlkunetError("nnUNet_results is not set: set it to the folder that is to hold trained models")
    if name not in plans["configurations"]:
        raise AlkunetError(
            f"{plans['plans_name']} has no configuration {name}, only {', '.join(plans['configurations'])}. "
            "Ablations, narrow widths and baselines need planning with -pl ALKUNetPlanner, then -p ALKUNetPlans"
        )
    configuration = PlansManager(plans).get_configuration(name).configuration
    if len(configuration["patch_size"]) != 3:
        raise AlkunetError(f"ALKU-Net is a 3-D network and {name} is a 2-D configuration: train 3d_fullres")
    if configuration.get("previous_stage"):
        raise AlkunetError(f"{name} is the second stage of a cascade, which is not supported: train 3d_fullres")
    if not (Path(nnUNet_preprocessed) / plans["dataset_name"] / configuration["data_identifier"]).is_dir():
        command = (
            f"nnUNetv2_preprocess -d {int(plans['dataset_name'][7:10])} -plans_name {plans['plans_name']} -c {name}"
        )
        raise AlkunetError(f"the data of {name} are not preprocessed: run {command}")
    return configuration


def recipe_for(configuration: Mapping[str, Any], default: Recipe, batch_size: int, named: Mapping[str, int]) -> Recipe:
    """The trainer's recipe, with what the configuration sets. What the trainer's name sets beats both."""
    lengths = {key: configuration[key] for key in LENGTHS if key in configuration}
    recipe = default.changed({"batch_size": batch_size, **lengths, **configuration.get("recipe", {})})
    settings = {key: number for key, number in named.items() if hasattr(recipe, key)}
    if steps := named.get("steps_per_epoch"):
        settings["validation_steps"] = min(recipe.validation_steps, math.ceil(steps / STEPS_A_VALIDATION_STEP))
    return recipe.changed(settings)


def chosen_seed() -> int:
    text = os.environ.get("ALKUNET_SEED", str(secrets.randbelow(2**31)))
    if not text.isdecimal() or int(text) >= 2**31:
        raise AlkunetError(f"ALKUNET_SEED must be a whole number from 0 to {2**31 - 1}, not {text!r}")
    return int(text)
