"""Where a dataset goes, and what it may replace."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.core.paths import require_utf8_name, require_writable
from nnunetv2_alkunet.datasets import roots


@dataclass(frozen=True)
class Destination:
    """A dataset's folder.

    `stale` are nnU-Net's folders that came from the dataset being replaced. nnU-Net would go on using their
    fingerprint, split and references, and their models would pass for the new data's.
    """

    folder: Path
    stale: Sequence[Path]
    inputs: Sequence[Path]

    @classmethod
    def choose(
        cls, dataset_id: int, name: str, raw: str | Path | None, overwrite: bool, inputs: Sequence[str | Path | None]
    ) -> "Destination":
        """Check, before any work is done, that the ID is free or that replacing its dataset was asked for."""
        raw = raw or roots.root(roots.RAW)
        if not raw:
            raise AlkunetError("nnUNet_raw is not set. Set it to the folder for nnU-Net's datasets, or give --raw.")
        if not 0 <= dataset_id <= 999:
            raise AlkunetError(f"The dataset ID is {dataset_id}. Choose one from 0 to 999.")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
            raise AlkunetError(f"The dataset name is '{name}'. Use up to 100 letters, digits, hyphens and underscores.")
        folder = Path(raw).absolute() / f"Dataset{dataset_id:03}_{name}"

        folders = [folder.parent, *filter(None, map(roots.root, (roots.PREPROCESSED, roots.RESULTS)))]
        taken = [path for root in folders for path in sorted(root.glob(f"Dataset{dataset_id:03}*"))]
        taken = [path for path in taken if re.fullmatch(r"Dataset\d{3}(_.*)?", path.name) and path.is_dir()]
        if other := next((path for path in taken if path.name != folder.name), None):
            raise AlkunetError(f"ID {dataset_id} is taken by {other}. Choose another ID.")
        if taken and not overwrite:
            raise AlkunetError(f"{taken[0]} exists already. Choose another ID, or give --overwrite.")
        require_utf8_name(folder)
        stale = [path for path in dict.fromkeys(taken) if not (folder.exists() and path.samefile(folder))]
        for place in stale:
            require_writable(place.parent)
        destination = cls(folder, stale, [Path(path) for path in inputs if path])
        destination.outputs()
        return destination

    def outputs(self, files: Iterable[Path] = ()) -> Outputs:
        """Raises if a folder that is to be replaced holds any of the inputs, or of `files` within them."""
        outputs = Outputs(self.folder.parent, self.folder.name, chain(self.inputs, files))
        outputs.require_no_input(filter(Path.exists, (self.folder, *self.stale)))
        return outputs
