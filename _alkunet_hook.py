"""Makes nnU-Net find the plugin's trainers and planner.

nnU-Net looks for a class by asking its own modules with `hasattr`. This gives two of them a `__getattr__` as they
load. `nnunetv2_alkunet.pth` imports it whenever Python starts, so it imports nothing that is not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

NAMES_BY_MODULE = {
    "nnunetv2.training.nnUNetTrainer.nnUNetTrainer": "nnUNetTrainerALKUNet",
    "nnunetv2.experiment_planning.experiment_planners.default_experiment_planner": "ALKUNetPlanner",
}


def answer_for_plugin(module: "ModuleType", prefix: str) -> None:
    """Let `module` resolve the plugin's classes whose names start with `prefix`."""

    def resolve(name: str) -> type:
        if name.startswith(prefix):
            try:
                from nnunetv2_alkunet.plugin.names import find_class

                if found := find_class(name):
                    return found
            except AttributeError as error:  # `hasattr` would report it as a class that does not exist
                raise ImportError(f"nnunetv2_alkunet failed to load: {error}") from error
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = resolve


def share_cores() -> None:
    """Let PyTorch's idle threads give way soon. It reads this as it loads, which is before nnU-Net asks for a trainer.

    By default they spin for so long that several runs on the same cores each take ten times their share of the time.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "500")


class _Finder:
    """Leaves finding to the other finders, and adds one step to the loading."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in NAMES_BY_MODULE:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_answer(module: "ModuleType") -> None:
                execute(module)
                answer_for_plugin(module, NAMES_BY_MODULE[name])
                if "ALKUNET_STOP_AT" in os.environ and name.endswith("Trainer"):
                    from nnunetv2_alkunet.plugin.deadline import pause_between_epochs

                    pause_between_epochs(module.nnUNetTrainer)

            vars(spec.loader)["exec_module"] = execute_and_answer
        return spec


if "cpu" in sys.orig_argv and any(word.startswith("nnUNetTrainerALKUNet") for word in sys.orig_argv):
    share_cores()
sys.meta_path.insert(0, _Finder())
for _name in NAMES_BY_MODULE.keys() & sys.modules.keys():
    answer_for_plugin(sys.modules[_name], NAMES_BY_MODULE[_name])
