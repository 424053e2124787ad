"""What a trainer does, as numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError

CROP_MULTIPLE = 16  # the network would pad anything else up to this


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the paper's. Shares are of all the run's steps, so a recipe stretches to any length."""

    epochs: int = 100
    steps_per_epoch: int = 250
    validation_steps: int = 50
    batch_size: int = 4
    learning_rate: float = 3e-4
    weight_decay: float = 1e-5
    second_moment_decay: float = 0.999
    warmup_share: float = 0.1
    small_crop_share: float = 0.0  # the run starts on the middle two thirds of each patch

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int and not (isinstance(value, int) and value >= 1):
                raise AlkunetError(f"{field.name} must be a whole number of 1 or more, not {value!r}")
            if field.type is float and not (isinstance(value, int | float) and 0 <= value < 1):
                raise AlkunetError(f"{field.name} must be a number from 0 to below 1, not {value!r}")

    def changed(self, settings: Mapping[str, Any]) -> "Recipe":
        known = [field.name for field in fields(self)]
        if unknown := sorted(set(settings) - set(known)):
            raise AlkunetError(f"the plans' recipe has no setting {unknown[0]!r}: its settings are {', '.join(known)}")
        return replace(self, **settings)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def learning_rate_at(self, step: int) -> float:
        """Linear warm-up, then a cosine. It depends on the step alone, so a resumed run stays on its curve."""
        warmup = round(self.warmup_share * self.steps)
        if step < warmup:
            return self.learning_rate * (step + 1) / warmup
        return self.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2

    def crop_at(self, step: int, patch_size: Sequence[int]) -> tuple[int, ...]:
        if step >= round(self.small_crop_share * self.steps):
            return tuple(patch_size)
        return tuple(min(side, max(2, round(side * 2 / 3 / CROP_MULTIPLE)) * CROP_MULTIPLE) for side in patch_size)
