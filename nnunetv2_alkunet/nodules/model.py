"""An exported model: an ONNX graph from HU to logits, with its card."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.onnx_session import open_session
from nnunetv2_alkunet.imaging import Grid, Scan, Volume
from nnunetv2_alkunet.imaging.cropping import crop_grid, ct_on, middle_of
from nnunetv2_alkunet.imaging.lungs import blank, lungs_to_keep
from nnunetv2_alkunet.nodules.card import CT_SCHEME, DETECTOR_KEY, METADATA_KEY, Card

BUILT_IN = Path(__file__).with_name("built_in.onnx")


@dataclass(frozen=True, eq=False)
class Answer:
    """For each mirroring of a view, each voxel's logit of not being background. `presence` is that of a nodule."""

    each_zyx: np.ndarray
    presence: float | None

    @property
    def logits_zyx(self) -> np.ndarray:
        return self.each_zyx.mean(0)


class OnnxFile:
    """A file that `alkunet export` wrote, or its bytes, ready to run on the CPU."""

    def __init__(self, file: str | Path | bytes, threads: int, *, keeps_memory: bool = True) -> None:
        self.source = "the model" if isinstance(file, bytes) else Path(file)
        if isinstance(self.source, Path) and not self.source.is_file():
            raise AlkunetError(f"{self.source} is no file. Name an .onnx file from alkunet export.")
        graph = file if isinstance(file, bytes) else Path(file).read_bytes()
        self.checksum = hashlib.sha256(graph).hexdigest()
        try:
            self.session = open_session(graph, threads, keeps_memory=keeps_memory)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise AlkunetError(f"{self.source} is no ONNX model, or is cut short ({error}). Export it again.") from None
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map

    def require_finite(self, outputs: np.ndarray) -> None:
        if not np.isfinite(outputs).all():
            raise AlkunetError(f"{self.source} gives values that are not finite. Train and export it again.")


class ExportedModel(OnnxFile):
    """A model that outlines. By default, the built-in one."""

    def __init__(self, file: str | Path | bytes = BUILT_IN) -> None:
        # One thread, as the network's steps are too small to share. Mirrored views run side by side.
        super().__init__(file, 1)
        if DETECTOR_KEY in self.metadata:
            raise AlkunetError(f"{self.source} is a detector, and draws no outlines. Give it to segment's --detector.")
        self.card = Card.from_json(self.metadata.get(METADATA_KEY, ""), self.source)
        self._lungs: WeakKeyDictionary[Scan, Scan | None] = WeakKeyDictionary()
        self._lock = Lock()

    def view(self, scan: Scan, centre_xyz_mm: np.ndarray, zoom_steps: float = 0) -> Volume:
        """A crop as the converter would make it for this model. A scan's lungs are found once, while it is open."""
        view = ct_on(self.view_grid(scan, centre_xyz_mm, zoom_steps), scan)
        if self.card.lung_masked:
            with self._lock:
                if scan not in self._lungs:
                    self._lungs[scan] = lungs_to_keep(scan)
            if lungs := self._lungs[scan]:
                blank(view, lungs)
        return view

    def view_grid(self, scan: Scan, centre_xyz_mm: np.ndarray, zoom_steps: float) -> Grid:
        spacing_xyz_mm = np.multiply(self.card.spacing_xyz_mm, self.card.zoom.widening(zoom_steps))
        return crop_grid(scan.grid, centre_xyz_mm, size=self.card.size_xyz, spacing_mm=spacing_xyz_mm)

    def require_plain_ct(self) -> None:
        """Refuse a model that would misread a CT as it comes from the scanner."""
        if list(self.card.normalization) != [CT_SCHEME]:
            raise AlkunetError(
                f"{self.source} takes channels normalised by {', '.join(self.card.normalization)}, not one CT in HU. "
                'Use a model of a dataset whose only channel is named "CT".'
            )

    def logits(self, images: np.ndarray) -> np.ndarray:
        """(batch, channels, z, y, x) to (batch, heads, z, y, x): the mean of the folds."""
        return self.session.run(None, {"image": np.ascontiguousarray(images, np.float32)})[0]

    def look(self, hu_zyx: np.ndarray, click_maps: np.ndarray | None = None, *, mirrored: bool) -> Answer:
        """A model that takes no corrections is not shown their maps."""
        channels = np.stack([hu_zyx, *(click_maps if self.card.takes_corrections and click_maps is not None else ())])
        axes = [axis - 3 for axis in self.card.mirror_axes_zyx] if mirrored else []
        # Of three axes' eight mirrorings, the four of an even number still show each axis both ways equally often.
        counts = range(0, len(axes) + 1, 2 if len(axes) == 3 else 1)
        flips = [flip for count in counts for flip in combinations(axes, count)]

        def flipped_logits(flip: tuple[int, ...]) -> np.ndarray:
            return np.flip(self.logits(np.flip(channels, flip)[None])[0], flip)

        with ThreadPoolExecutor(len(flips)) as pool:
            logits = np.stack(list(pool.map(flipped_logits, flips)), axis=1)
        self.require_finite(logits)
        odds = logits.max(0) if self.card.has_regions else np.logaddexp.reduce(logits[1:]) - logits[0]
        presence = float(logits.sum(0).mean(0)[middle_of(hu_zyx.shape)].mean()) if self.card.has_presence else None
        return Answer(odds, presence)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
