"""An exported detector: from a CT to its candidates."""

from itertools import islice
from pathlib import Path

import numpy as np

from nnunetv2_alkunet.core.cells import CELL_SIDE, VIEW_SIDE, fitting_mm
from nnunetv2_alkunet.core.threads import cores
from nnunetv2_alkunet.imaging import Grid, Scan, Volume, crop
from nnunetv2_alkunet.nodules.candidates import ALL_FLIPS, Candidates, first_look, second_look
from nnunetv2_alkunet.nodules.detector_card import DetectorCard
from nnunetv2_alkunet.nodules.model import OnnxFile

BUILT_IN_DETECTOR = Path(__file__).with_name("built_in_detector.onnx")
INPUTS = {"volume": CELL_SIDE, "views": VIEW_SIDE}  # of the first and the second look, with the least side of each
BEYOND_LUNG_MM = 6.0  # the lungs' mask may leave out a nodule on the pleura or in the hilum
LUNG_MM3_A_LOOK, FEWEST_SEEN_AGAIN, MOST_SEEN_AGAIN = 15_000, 16, 5000
PROMISING_LOGIT, OPEN_LOGIT = -1.5, 2.0


class Detector(OnnxFile):
    """Runs a detector that `alkunet export` wrote, or its bytes, on the CPU. By default, the built-in one."""

    def __init__(self, file: str | Path | bytes = BUILT_IN_DETECTOR) -> None:
        super().__init__(file, cores(), keeps_memory=False)
        self.card = DetectorCard.from_metadata(self.metadata, self.source)

    def candidates(self, ct: Volume, lungs: Volume) -> Candidates:
        """In what `lung_box` gives, the likeliest first.

        The first look's best get a second look, and then ever more for as long as nodules turn up among the last of
        them. Those that are still promising are centred anew, and averaged over eight mirrorings.
        """
        found = first_look(self.first_look, ct).best(2 * MOST_SEEN_AGAIN)
        count = max(round(lungs.voxels_zyx.sum() * lungs.grid.voxel_mm3 / LUNG_MM3_A_LOOK), FEWEST_SEEN_AGAIN)
        in_lungs = (index for index in range(len(found)) if _is_in(lungs, found[index]))
        rounds = [second_look(self.second_look, ct, found[list(islice(in_lungs, count))])]
        while np.count_nonzero(rounds[-1].logits[count // 2 :] > 0) >= 2 and len(rounds) * count < MOST_SEEN_AGAIN:
            rounds.append(second_look(self.second_look, ct, found[list(islice(in_lungs, count))]))
        seen = Candidates.joined(rounds).distinct()
        is_promising = seen.logits > PROMISING_LOGIT
        averaged = second_look(self.second_look, ct, seen[is_promising], ALL_FLIPS)
        return Candidates.joined([averaged, seen[~is_promising]]).distinct()

    def logit_at(self, scan: Scan, centre_xyz_mm: np.ndarray, diameter_mm: float) -> float:
        """Of a nodule of that size there. It is averaged over the mirrorings only where one look leaves it open."""
        place = Candidates(centre_xyz_mm[None], np.array([diameter_mm]), np.zeros(1))
        ct = crop(scan, centre_xyz_mm, size=int(VIEW_SIDE * fitting_mm(place.diameters_mm)[0]) + 4)
        (logit,) = second_look(self.second_look, ct, place).logits
        return float(
            second_look(self.second_look, ct, place, ALL_FLIPS).logits[0] if abs(logit) < OPEN_LOGIT else logit
        )

    def first_look(self, hu: np.ndarray) -> np.ndarray:
        return self._run(0, hu)

    def second_look(self, hu: np.ndarray) -> np.ndarray:
        return self._run(1, hu)

    def _run(self, look: int, hu: np.ndarray) -> np.ndarray:
        """The file holds both networks, so the other gets an empty batch."""
        inputs = {name: np.empty((0, 1, side, side, side), np.float32) for name, side in INPUTS.items()}
        inputs[list(INPUTS)[look]] = np.ascontiguousarray(hu, np.float32)
        answers = self.session.run(None, inputs)[look]
        self.require_finite(answers)
        return answers


def _is_in(lungs: Volume, place: Candidates) -> bool:
    box = lungs.grid.box_around(Grid.around(place.centres_xyz_mm, float(place.diameters_mm) / 2 + BEYOND_LUNG_MM))
    return bool(box and lungs.voxels_zyx[box].any())
