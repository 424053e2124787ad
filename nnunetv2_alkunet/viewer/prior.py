"""An earlier scan beside the one under review."""

from collections.abc import Sequence
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.formats.growth_table import growth_row
from nnunetv2_alkunet.imaging.choosing import FoundScan
from nnunetv2_alkunet.nodules.following import Timeline
from nnunetv2_alkunet.nodules.model import ExportedModel
from nnunetv2_alkunet.nodules.nodule import Nodule, open_ct
from nnunetv2_alkunet.viewer.planes import Planes
from nnunetv2_alkunet.workflows.segment_inputs import task_for
from nnunetv2_alkunet.workflows.track_inputs import date_of, require_one_patient


class Prior:
    """Without DICOM's dates, `days` is 0, and there is no doubling time."""

    def __init__(self, found: FoundScan, current: FoundScan) -> None:
        require_one_patient([found, current])
        then, now = date_of(found), date_of(current)
        self.days = (now - then).days if then and now else 0
        if self.days < 0:
            raise AlkunetError(f"the prior scan is of {then}, after the other one of {now}. Swap the two.")
        self.planes = Planes(open_ct(task_for(found).open()))
        self.timeline: Timeline | None = None

    def register(self, model: ExportedModel, current: Planes) -> None:
        self.timeline = Timeline(model, [self.planes.scan, current.scan], [0, self.days])

    def place(self, current: Planes, index_xyz: Sequence[float]) -> list[float] | None:
        """Where a voxel of the current scan lies in this one; None until they are registered."""
        if not self.timeline:
            return None
        return self.planes.grid.to_index_xyz(self.timeline.place(current.point_mm(index_xyz), 1, 0)).tolist()

    def growth(self, nodule: Nodule) -> dict[str, Any]:
        """Its row of `growth.csv`, and its mask and place in this scan."""
        assert self.timeline
        (track,) = self.timeline.follow_all([[], [nodule]])
        comparison, then = self.timeline.compare(track, 1), track[0]
        assert comparison
        row = growth_row(0, track, 1, comparison, ["", ""], self.timeline.days)
        mask = then.nodule and self.planes.mask(then.nodule.box, then.nodule.mask)
        return row | {"mask": mask, "centre": self.planes.grid.to_index_xyz(then.point_xyz_mm).tolist()}
