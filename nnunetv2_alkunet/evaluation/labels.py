"""What is scored: the labels or regions of a dataset, read as nnU-Net reads them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError

Region = int | tuple[int, ...]
"""One label, or several that are scored as one."""


@dataclass(frozen=True)
class Labels:
    """The foreground regions with their names, every value that a mask may hold, and the ignore label."""

    names: Mapping[Region, str]
    values: tuple[int, ...]
    ignore: int | None = None

    @classmethod
    def from_dataset_json(cls, dataset_json: Mapping[str, Any]) -> "Labels":
        try:
            declared = dict(dataset_json["labels"])
            ignore = _whole(declared.pop("ignore")) if "ignore" in declared else None
            members = {
                name: tuple(map(_whole, entry if isinstance(entry, list | tuple) else [entry]))
                for name, entry in declared.items()
            }
            order = list(map(_whole, dataset_json.get("regions_class_order") or ()))
        except (KeyError, TypeError, ValueError):
            raise AlkunetError(
                'dataset.json: "labels" must map names to whole numbers, as in {"background": 0, "nodule": 1}.'
            ) from None
        foreground = {name: values for name, values in members.items() if any(values)}
        if not foreground:
            raise AlkunetError("There is no foreground label to score. Name one in dataset.json, or with --labels.")
        names: dict[Region, str]
        if any(len(values) > 1 for values in members.values()):
            names = {values if np.ndim(declared[name]) else values[0]: name for name, values in foreground.items()}
        else:
            names = dict(sorted((values[0], name) for name, values in foreground.items()))
        values = {0, *order}.union(*members.values())
        if ignore in values:
            raise AlkunetError(f"{ignore} is both a label and the ignore label. Give the ignore label its own value.")
        return cls(names, tuple(sorted(values)), ignore)


def _whole(value: Any) -> int:
    """A label's value, which nnU-Net also takes in quotes."""
    if not re.fullmatch(r"\d{1,9}(\.0)?", str(value).strip(), re.ASCII):
        raise ValueError(value)
    return int(float(value))


def describe_labels(values: Iterable[int], ignore: int | None = None) -> dict[str, Any]:
    """The least `dataset.json` that declares these labels."""
    labels = {str(value): value for value in values}
    return {"labels": labels if ignore is None else {**labels, "ignore": ignore}}


def select(voxels: np.ndarray, region: Region) -> np.ndarray:
    """Where `voxels` belong to `region`."""
    return voxels == region if isinstance(region, int) else np.isin(voxels, region)
