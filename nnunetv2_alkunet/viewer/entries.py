"""What the page is told of each finding: its figures, picture, mask and growth."""

from typing import Any
from weakref import WeakKeyDictionary

from nnunetv2_alkunet.nodules.intervals import VolumeIntervals
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.nodules.outlining import Outline
from nnunetv2_alkunet.nodules.views import draw_axial, field_for
from nnunetv2_alkunet.report.page import data_uri
from nnunetv2_alkunet.viewer.finding import Finding
from nnunetv2_alkunet.viewer.planes import Planes


class Entries:
    """Each outline is measured and drawn once. `growth` is filled by whoever follows them."""

    def __init__(self, planes: Planes, intervals: VolumeIntervals | None) -> None:
        self._planes, self._intervals = planes, intervals
        self._measured: WeakKeyDictionary[Outline, tuple[Nodule, dict[str, Any]]] = WeakKeyDictionary()
        self.growth: WeakKeyDictionary[Outline, dict[str, Any]] = WeakKeyDictionary()

    def nodule(self, finding: Finding) -> Nodule:
        if finding.outline not in self._measured:
            nodule = Nodule.of(self._planes.scan, finding.outline, self._intervals if finding.is_the_models else None)
            self._measured[finding.outline] = nodule, self._figures(nodule)
        return self._measured[finding.outline][0]

    def entry(self, finding: Finding) -> dict[str, Any]:
        self.nodule(finding)
        clicks = {
            side: self._planes.grid.to_index_xyz(getattr(finding.clicks, side)).tolist()
            for side in ("include", "exclude")
        }
        about = {"number": finding.number, "review": finding.review, "isWeak": finding.is_weak}
        return self._measured[finding.outline][1] | about | clicks | {"growth": self.growth.get(finding.outline)}

    def _figures(self, nodule: Nodule) -> dict[str, Any]:
        figures = nodule.measurements
        picture = draw_axial(nodule.scan, nodule.mask, figures.centre_xyz_mm, field_for(figures.longest_3d_mm))
        return {
            **vars(figures),
            **{name: getattr(nodule, name) for name in ("confidence", "quality", "cautions", "lung_rads", "side")},
            "centre": self._planes.grid.to_index_xyz(figures.centre_xyz_mm).tolist(),
            "mask": self._planes.mask(nodule.box, nodule.mask),
            "picture": data_uri(picture, "image/jpeg"),
        }
