"""What a conversion makes of the scans."""

from dataclasses import dataclass
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError

AUTO = "auto"
_LIMITS = {"size": (8, 256), "spacing_mm": (0.1, 10), "min_readers": (1, 4), "consensus": (0.01, 1)}


@dataclass(frozen=True)
class ConversionSettings:
    """The defaults give the paper's crops, without its lung masking.

    Attributes:
        whole_scans: one case a scan, on its own grid, instead of one crop a nodule.
        size: a crop's side in voxels.
        spacing_mm: a crop's voxel size.
        keep_neighbours: also label the other nodules that reach into a crop.
        lung_masks: all but the lungs becomes air. `"auto"` finds them; a folder has a mask for each scan, named as it.
        min_readers: how many readers must have outlined a nodule for it to be labelled.
        consensus: the share of a nodule's readers who must have marked a voxel.
        detector: for training a detector, with the lungs of so many scans kept whole, and crops of the others.

    >>> convert_pairs("own/scans", "own/masks", 19, ConversionSettings(whole_scans=True)).cases
    ('chest',)
    """

    whole_scans: bool = False
    size: int = 64
    spacing_mm: float = 1.0
    keep_neighbours: bool = False
    lung_masks: str | Path | None = None
    min_readers: int = 3
    consensus: float = 0.5
    detector: int | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if not low <= getattr(self, name) <= high:
                raise AlkunetError(f"{_option(name)} is {getattr(self, name)}. Choose a value from {low} to {high}.")
        if self.whole_scans:
            self.require_defaults("size", "spacing_mm", "keep_neighbours", because="whole scans keep their own grid")
        if self.detector is not None:
            if self.detector < 0:
                raise AlkunetError(f"--detector is {self.detector}. Say how many scans to keep whole, such as 30.")
            unused = ("whole_scans", "spacing_mm", "keep_neighbours", "lung_masks")
            self.require_defaults(*unused, because="a detector's cases have 1 mm voxels and show everything")

    @property
    def labels_everything(self) -> bool:
        """Whether what is not labelled is taken to be no nodule."""
        return self.whole_scans or self.detector is not None

    @property
    def lung_folder(self) -> Path | None:
        return Path(self.lung_masks) if self.lung_masks and self.lung_masks != AUTO else None

    def require_defaults(self, *names: str, because: str) -> None:
        """Refuse settings that would silently have no effect."""
        for name in names:
            if getattr(self, name) != getattr(ConversionSettings, name):
                raise AlkunetError(f"{_option(name)} has no effect here: {because}. Leave it out.")


DEFAULT_SETTINGS = ConversionSettings()


def _option(name: str) -> str:
    return "--" + name.removesuffix("_mm").replace("_", "-")
