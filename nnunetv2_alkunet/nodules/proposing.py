"""Whether a nodule is at a click, and from how far away it is seen whole."""

import math
from dataclasses import replace

import numpy as np

from nnunetv2_alkunet.imaging import Scan, Volume, resample_mask
from nnunetv2_alkunet.imaging.balls import ball_diameter
from nnunetv2_alkunet.nodules.clicks import Clicks
from nnunetv2_alkunet.nodules.detector import Detector
from nnunetv2_alkunet.nodules.looking import STEPS_WHEN_CUT_OFF, Proposal, look, settle
from nnunetv2_alkunet.nodules.model import ExportedModel, sigmoid

DENSE_HU, ATTACHED_SHARE = -300, 0.1  # of what lies round an outline
LEAST_WHOLE_CONFIDENCE, LEAST_TIMES_PART, LEAST_HELD_SHARE = 0.9, 2, 0.5
DENSEST_PERCENTILE = 90
LEAST_DENSE_LOGIT, LEAST_FAINT_LOGIT = -0.4, -3.2  # of the detector's: there a click's confidence is a half


def propose(
    model: ExportedModel, scan: Scan, clicks: Clicks, least_confidence: float, detector: Detector | None = None
) -> Proposal | None:
    """Whoever corrects a nodule has decided that it is there, so then any confidence will do."""
    least_confidence, best = 0 if clicks.corrections else least_confidence, None
    for zoom_steps in model.card.zoom.first_steps:
        if zoom_steps and _scanned_share(model, scan, clicks, zoom_steps) < model.card.zoom.scanned_share:
            break
        if best and not _may_be_a_bump(best, model, scan, clicks, zoom_steps):
            continue
        proposal = settle(model, scan, clicks, zoom_steps)
        if proposal and detector and (proposal.confidence or 0) >= least_confidence:
            proposal = _with_second_opinion(proposal, scan, detector)
        if proposal and (proposal.confidence is None or proposal.confidence >= least_confidence):
            best = proposal if best is None or _takes_in(proposal, best) else best
        elif not best and not _is_amid_tissue(model, scan, clicks, zoom_steps):
            break
    return best


def _scanned_share(model: ExportedModel, scan: Scan, clicks: Clicks, zoom_steps: float) -> float:
    view = model.view_grid(scan, clicks.point, zoom_steps)
    part = scan.grid.part(scan.grid.box_around(view) or scan.grid.whole)
    return math.prod(part.size_xyz) * part.voxel_mm3 / (math.prod(view.size_xyz) * view.voxel_mm3)


def _is_amid_tissue(model: ExportedModel, scan: Scan, clicks: Clicks, zoom_steps: float) -> bool:
    return bool(
        np.mean(model.view(scan, clicks.point, zoom_steps).voxels_zyx > DENSE_HU) >= model.card.zoom.dense_share
    )


def _may_be_a_bump(near: Proposal, model: ExportedModel, scan: Scan, clicks: Clicks, zoom_steps: float) -> bool:
    """From close by, a bump of a mass looks like a nodule on the chest wall. One wider look tells them apart."""
    if not model.card.zoom.scanned_share or zoom_steps < near.zoom_steps + STEPS_WHEN_CUT_OFF:
        return False
    if np.mean(near.view.voxels_zyx[near.around_zyx] > DENSE_HU) < ATTACHED_SHARE:
        return False
    wide = look(model, scan, clicks, near.middle_xyz_mm, zoom_steps, mirrored=False)
    return wide is not None and _takes_in(wide, near)


def _takes_in(whole: Proposal, part: Proposal) -> bool:
    """Whether `whole` is surely a nodule, far larger than `part`, and holds most of it."""
    if (whole.confidence or 0) < LEAST_WHOLE_CONFIDENCE or whole.volume_mm3 < LEAST_TIMES_PART * part.volume_mm3:
        return False
    held_zyx = resample_mask(Volume(whole.nodule_zyx, whole.view.grid), part.view.grid).voxels_zyx
    return bool(held_zyx[part.nodule_zyx].mean() >= LEAST_HELD_SHARE)


def _with_second_opinion(proposal: Proposal, scan: Scan, detector: Detector) -> Proposal:
    """The detector knows vessels far better, and ground glass worse. So what is faint needs far less of its belief."""
    is_dense = np.percentile(proposal.view.voxels_zyx[proposal.nodule_zyx], DENSEST_PERCENTILE) >= DENSE_HU
    diameter_mm = ball_diameter(proposal.volume_mm3)
    logit = detector.logit_at(scan, proposal.middle_xyz_mm, diameter_mm)
    belief = float(sigmoid(np.array(logit - (LEAST_DENSE_LOGIT if is_dense else LEAST_FAINT_LOGIT))))
    return replace(proposal, confidence=min(proposal.confidence or 0, belief))
