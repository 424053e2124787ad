"""What the names in `--models` stand for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnunetv2_alkunet import baselines
from nnunetv2_alkunet.core.errors import AlkunetError

_RESENC = {
    f"resenc_{size.lower()}": (f"nnUNetResEncUNet{size}Plans", f"nnUNetPlannerResEnc{size}")
    for size in ("M", "L", "XL")
}
PLANNERS = {"nnUNetPlans": "ExperimentPlanner", "ALKUNetPlans": "ALKUNetPlanner", **dict(_RESENC.values())}
FULL_RESOLUTION = "3d_fullres"
NARROW = ("width8", "width16")
ABLATIONS = ("down2", "down7", "kernels57", "kernels79", "mlp", "spatial", "channel", "channel_spatial")
GROUPS = {"baselines": baselines.NAMES, "ablations": ("alkunet", *ABLATIONS)}
STOCK_EPOCHS = (1, 5, 10, 20, 50, 100, 250, 500, 750, 1000, 2000, 4000, 8000)
_STOCK, _OURS = "nnUNetTrainer", "nnUNetTrainerALKUNet"
_PART = r"[A-Za-z0-9][\w.-]*?"
_CUSTOM = re.compile(rf"([^=]+)=({_PART})__({_PART})__({_PART})")


@dataclass(frozen=True)
class Entry:
    """One model to train."""

    name: str
    trainer: str
    plans: str
    configuration: str = FULL_RESOLUTION

    @property
    def folder_name(self) -> str:
        return f"{self.trainer}__{self.plans}__{self.configuration}"


@dataclass(frozen=True)
class Ensemble:
    members: tuple[Entry, ...]

    @property
    def name(self) -> str:
        return "+".join(member.name for member in self.members)


KNOWN = {
    entry.name: entry
    for entry in (
        Entry("stock", _STOCK, "nnUNetPlans"),
        *(Entry(name, _STOCK, plans) for name, (plans, _) in _RESENC.items()),
        Entry("alkunet", _OURS, "ALKUNetPlans"),
        Entry("fast", f"{_OURS}Fast", "nnUNetPlans"),
        *(
            Entry(name, _OURS, "ALKUNetPlans", f"{FULL_RESOLUTION}_{name}")
            for name in (*NARROW, *ABLATIONS, *baselines.NAMES)
        ),
    )
}


def default_models(*, paper: bool, epochs: int | None) -> list[str]:
    """For the paper, stock nnU-Net gets as many epochs as the others."""
    return ["stock" if epochs else "stock:100", "baselines", "ablations"] if paper else ["stock", "alkunet"]


def parse_models(
    items: Sequence[str], epochs: int | None = None, *, default_ensemble: bool = True
) -> tuple[list[Entry], list[Ensemble]]:
    """The models and ensembles that `items` name, each once.

    An item is a name of `KNOWN` or `GROUPS`, perhaps with `:<epochs>`; or `NAME=TRAINER__PLANS__CONFIGURATION`; or
    names joined by `+`. With `default_ensemble`, the first `stock` and the first `alkunet` or `fast` also form one.
    """
    entries: dict[str, Entry] = {}
    joined = [item.split("+") for item in items if "+" in item]
    for item in (*(item for item in items if "+" not in item), *(member for members in joined for member in members)):
        for entry in [] if item.strip() in entries else _entries(item.strip(), epochs):
            for other in entries.values():
                if other != entry and (other.name == entry.name or other.folder_name == entry.folder_name):
                    raise AlkunetError(f"'{other.name}' and '{entry.name}' are one name or one model twice. Drop one.")
            entries[entry.name] = entry
    if not entries:
        raise AlkunetError("No model was named. Pass some, as in --models stock,alkunet.")

    if default_ensemble:
        kinds = (("stock",), ("alkunet", "fast"))
        pair = [next((name for name in entries if name.partition(":")[0] in kind), "") for kind in kinds]
        joined += [pair] if all(pair) else []
    ensembles: dict[frozenset[str], Ensemble] = {}
    for members in joined:
        names = [member.strip() for member in members]
        if len(set(names)) < len(names) or not set(names) <= set(entries):
            raise AlkunetError(
                f"'{'+'.join(names)}' is no ensemble. Join different single models, as in stock+alkunet."
            )
        ensembles.setdefault(frozenset(names), Ensemble(tuple(entries[name] for name in names)))
    return list(entries.values()), list(ensembles.values())


def _entries(item: str, epochs: int | None) -> list[Entry]:
    if custom := _CUSTOM.fullmatch(item):
        return [Entry(*custom.groups())]
    kind, colon, count = item.partition(":")
    if kind not in KNOWN and kind not in GROUPS:
        raise AlkunetError(
            f"There is no model '{item}'. Choose from {', '.join([*KNOWN, *GROUPS])}, "
            "or give NAME=TRAINER__PLANS__CONFIGURATION."
        )
    if colon:
        epochs = int(count) if count.isdecimal() else 0
    if epochs is not None and epochs < 1:
        raise AlkunetError(f"The epochs of '{item}' must be a whole number of 1 or more, as in {kind}:20.")
    names = GROUPS.get(kind, [kind])
    if set(names) & set(baselines.NEED_MONAI):
        baselines.check_monai()
    return [replace(KNOWN[name], name=name + colon + count, trainer=_trainer(KNOWN[name], epochs)) for name in names]


def _trainer(entry: Entry, epochs: int | None) -> str:
    if epochs is None or (entry.trainer, epochs) == (_STOCK, 1000):
        return entry.trainer
    if entry.trainer == _STOCK and epochs not in STOCK_EPOCHS:
        raise AlkunetError(
            f"Stock nnU-Net has no trainer of {epochs} epochs. Give it one of {', '.join(map(str, STOCK_EPOCHS))}, "
            "as in stock:20."
        )
    return f"{entry.trainer}_{epochs}epoch{'s' if epochs > 1 else ''}"
