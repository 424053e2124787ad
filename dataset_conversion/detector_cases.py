"""Cases for a detector: all nodules are labelled, and what else a reader marked counts neither way."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dataset_conversion.cases import IGNORE_LABEL, CaseWriter
from dataset_conversion.nodules import LabelledScan, ReferenceNodule
from dataset_conversion.settings import ConversionSettings
from nnunetv2_alkunet.datasets.patients import WHOLE_COLUMN
from nnunetv2_alkunet.imaging import Grid, Volume, resample_mask
from nnunetv2_alkunet.imaging.lung_box import lung_box

MARK_RADIUS_MM = 5.0  # as in LUNA16's rule


class DetectorCaseWriter(CaseWriter):
    """One case of the box that `Segmenter.find` searches if the scan is kept whole, and else a crop of each nodule."""

    def __init__(
        self, source: LabelledScan, name: str, folder: Path, settings: ConversionSettings, keeps_lungs: bool
    ) -> None:
        super().__init__(source, name, folder, settings, lungs=None)
        self._keeps_lungs = keeps_lungs

    @property
    def _is_whole(self) -> bool:
        return self._keeps_lungs

    def _write_whole_scan(self) -> None:
        image, _ = lung_box(self._source.scan, self._name)
        self._write_case(self._name, image, self._labels(image.grid), self._scan_columns() | {WHOLE_COLUMN: "yes"})
        self._list_nodules(image)

    def _label_crop(self, case: str, image: Volume, nodule: ReferenceNodule, own: Volume) -> None:
        self._write_case(case, image, self._labels(image.grid), self._nodule_columns(nodule) | {WHOLE_COLUMN: "no"})
        self._save_tile(case, image, own)

    def _labels(self, grid: Grid) -> Volume:
        source = self._source
        labels = Volume(np.zeros(grid.shape_zyx, np.uint8), grid)
        ignore_balls(labels, source.marks_xyz_mm, [MARK_RADIUS_MM] * len(source.marks_xyz_mm))
        for nodule in source.nodules:
            if nodule not in source.labelled or (nodule.readers and not nodule.volume_mm3):
                labels.voxels_zyx[resample_mask(Volume(nodule.marked_zyx, nodule.mask.grid), grid).voxels_zyx] = (
                    IGNORE_LABEL
                )
        for nodule in source.labelled:
            labels.voxels_zyx[resample_mask(nodule.mask, grid).voxels_zyx] = 1
        return labels


def ignore_balls(labels: Volume, centres_xyz_mm: Sequence[np.ndarray], radii_mm: Sequence[float]) -> None:
    """In place: the background within each radius of its centre gets the ignore label."""
    for centre_xyz_mm, radius_mm in zip(centres_xyz_mm, radii_mm, strict=True):
        if box := labels.grid.box_around(Grid.around(centre_xyz_mm, radius_mm)):
            part = labels.read(box)
            offsets_mm = part.grid.to_point_mm(np.indices(part.grid.size_xyz).T) - centre_xyz_mm
            part.voxels_zyx[(np.linalg.norm(offsets_mm, axis=-1) <= radius_mm) & (part.voxels_zyx == 0)] = IGNORE_LABEL
