"""The classes that nnU-Net can ask for by name. Nothing heavy is imported until one is."""

import re
from dataclasses import replace
from functools import cache
from importlib import import_module

TRAINER_MODULES = {
    "nnUNetTrainerALKUNet": "trainer",
    "nnUNetTrainerALKUNetFast": "fast",
    "nnUNetTrainerALKUNetClick": "click",
}
TRAINER_NAME = re.compile(rf"(?P<base>{'|'.join(TRAINER_MODULES)})(?:_(?P<epochs>[1-9]\d*)epochs?)?")


@cache
def find_class(name: str) -> type | None:
    if name == "ALKUNetPlanner":
        return import_module(f"{__package__}.planner").ALKUNetPlanner
    match = TRAINER_NAME.fullmatch(name)
    if not match:
        return None
    base = getattr(import_module(f"{__package__}.{TRAINER_MODULES[match['base']]}"), match["base"])
    if not match["epochs"]:
        return base
    return type(name, (base,), {"default_recipe": replace(base.default_recipe, epochs=int(match["epochs"]))})
