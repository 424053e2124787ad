"""What each of a person's actions makes of the findings. No two that are kept share a voxel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Volume, require_no_gap
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.nodule import ACCEPTED
from nnunetv2_alkunet.nodules.outlining import Outline, beside
from nnunetv2_alkunet.nodules.segmenter import Segmenter
from nnunetv2_alkunet.viewer.finding import REJECTED, Finding, voxels_of, with_voxels


class NoNoduleError(AlkunetError):
    """The person may insist."""


@dataclass(frozen=True)
class Editor:
    """Each action returns the findings that it changes, with the one that it is about first."""

    segmenter: Segmenter
    ct: Volume
    findings: Mapping[int, Finding]
    next_number: int

    def judge(self, number: int, verdict: str) -> list[Finding]:
        finding = self.findings[number]
        judged = replace(finding, verdict={"accept": ACCEPTED, "reject": REJECTED}[verdict])
        return self._taking(judged) if judged.verdict == ACCEPTED else [judged]

    def click(self, point_xyz_mm: np.ndarray, *, insists: bool = False) -> list[Finding]:
        """A new nodule. If it is one that is there already, that is accepted."""
        require_no_gap(self.ct, point_xyz_mm)
        clicks = Clicks(point_xyz_mm, include=point_xyz_mm[None]) if insists else Clicks(point_xyz_mm)
        if not (outline := self.segmenter.outline(self.ct, clicks)):
            raise NoNoduleError("The model sees no nodule here. Click again to outline it anyway.")
        free = self.beside_others(outline)
        return (
            [Finding(self.next_number, clicks, free, ACCEPTED)]
            if isinstance(free, Outline)
            else self.judge(free, "accept")
        )

    def correct(self, number: int, point_xyz_mm: np.ndarray, *, is_in: bool) -> list[Finding]:
        """The newest word on a voxel holds, whether a click or a stroke gave it."""
        finding, grid = self.findings[number], self.ct.grid
        voxel, old = grid.voxel_at(point_xyz_mm), finding.clicks
        sides = [[each for each in side if grid.voxel_at(each) != voxel] for side in (old.include, old.exclude)]
        sides[not is_in].append(point_xyz_mm)
        clicks = Clicks(old.point, *(np.reshape(side, (-1, 3)) for side in sides))
        clicks.require_consistent(grid)
        painted, erased = (
            np.setdiff1d(each, np.ravel_multi_index(voxel, grid.shape_zyx))
            for each in (finding.painted, finding.erased)
        )
        outline = self.segmenter.outline(self.ct, clicks)
        voxels = np.setdiff1d(np.union1d(voxels_of(outline, grid), painted), erased)
        is_the_models = not len(painted) + len(erased)
        changes = {"clicks": clicks, "painted": painted, "erased": erased, "is_the_models": is_the_models}
        return self._taking(finding.edited(self._like(finding, outline, voxels, is_the_models), **changes))

    def paint(self, number: int | None, stroke: np.ndarray, *, is_in: bool) -> list[Finding]:
        """With no finding, the brush starts one."""
        grid = self.ct.grid
        if number is not None:
            finding = self.findings[number]
        elif is_in:
            first = with_voxels(None, stroke, grid)
            assert first
            point_xyz_mm = grid.to_point_mm(np.unravel_index(stroke[len(stroke) // 2], grid.shape_zyx)[::-1])
            finding = Finding(self.next_number, Clicks(point_xyz_mm), first)
        else:
            raise AlkunetError("Select a nodule to erase from.")
        more, less = (np.union1d, np.setdiff1d) if is_in else (np.setdiff1d, np.union1d)
        outline = self._like(finding, finding.outline, more(voxels_of(finding.outline, grid), stroke), False)
        changes = {"painted": more(finding.painted, stroke), "erased": less(finding.erased, stroke)}
        return self._taking(finding.edited(outline, is_the_models=False, **changes))

    def beside_others(self, outline: Outline, *, of_any: bool = False) -> Outline | int:
        """Less the others' voxels; or the number of the one that it mostly is. Rejected ones count `of_any`."""
        numbers = {each.outline: each.number for each in self.findings.values() if of_any or each.verdict != REJECTED}
        free = beside(outline, numbers)
        return numbers.get(free, free)

    def _like(
        self, finding: Finding, outline: Outline | None, voxels: np.ndarray, is_the_models: bool
    ) -> Outline | None:
        """It keeps the confidence that it was found with, and is no longer the detector's."""
        new = with_voxels(outline, voxels, self.ct.grid)
        return new and replace(
            new,
            confidence=finding.outline.confidence,
            detected_mm=None,
            quality=new.quality if is_the_models else None,
            is_corrected=True,
        )

    def _taking(self, finding: Finding) -> list[Finding]:
        """What a person gives to one nodule is taken from any other."""
        changed, grid = [finding], self.ct.grid
        own = voxels_of(finding.outline, grid)
        for other in self.findings.values() if finding.verdict != REJECTED else ():
            theirs = voxels_of(other.outline, grid)
            if (
                other.number != finding.number
                and other.verdict != REJECTED
                and len(lost := np.intersect1d(own, theirs))
            ):
                rest = self._like(other, other.outline, np.setdiff1d(theirs, lost), False)
                changed.append(other.edited(rest, is_the_models=False, erased=np.union1d(other.erased, lost)))
        return changed
