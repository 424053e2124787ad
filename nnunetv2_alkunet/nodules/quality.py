"""How good an outline is likely to be, learnt from a model's held-out errors."""

from collections.abc import Mapping, Sequence

import numpy as np

from nnunetv2_alkunet.nodules.density import score
from nnunetv2_alkunet.nodules.looking import Proposal
from nnunetv2_alkunet.nodules.model import sigmoid

UNSURE_BELOW = 0.7
FEWEST_CASES, RIDGE = 100, 0.02
_LEAST_ERROR, _CERTAIN_LOGIT = 0.02, 4.0


def signs_of(proposal: Proposal) -> dict[str, float]:
    """What tells a good outline from a bad one without the truth."""
    inside_zyx, hu_zyx = proposal.nodule_zyx, proposal.view.voxels_zyx
    near_zyx, voxels = proposal.away_zyx <= 4, inside_zyx.sum()
    each = sigmoid(proposal.answer.each_zyx[:, near_zyx])
    mean, inside = each.mean(0), inside_zyx[near_zyx]
    rim_hu, own_hu = hu_zyx[proposal.around_zyx], np.percentile(hu_zyx[inside_zyx], 75)
    return {
        "constant": 1.0,
        "doubt": np.log(1.01 - 2 * mean[inside].sum() / (mean.sum() + voxels)),
        "disagreement": np.log(0.01 + each.std(0).sum() / voxels),
        "rim": np.log(1.01 - np.mean(proposal.logits_zyx[inside_zyx] > _CERTAIN_LOGIT)),
        "size": np.log(proposal.volume_mm3),
        "absence": float(sigmoid(-np.array(proposal.answer.presence or 0) / 2)),
        "contrast": np.log(np.clip(own_hu - np.median(rim_hu), 50, 900)) if len(rim_hu) else np.log(50),
    }


def quality_of(signs: Mapping[str, float], weights: Mapping[str, float]) -> float:
    """The DSC to expect."""
    return round(float(np.clip(1 - np.exp(score(signs, weights)), 0, 1 - _LEAST_ERROR)), 2)


def learn(signs: Sequence[Mapping[str, float]], dice: Sequence[float]) -> dict[str, float] | None:
    """By a ridge regression of log(1 - DSC), shifted to be right on average. None if too few."""
    if len(dice) < FEWEST_CASES:
        return None
    names = [name for name in signs[0] if name != "constant"]
    figures, errors = (
        np.array([[each[name] for name in names] for each in signs]),
        np.maximum(1 - np.array(dice), _LEAST_ERROR),
    )
    centred = figures - figures.mean(0)
    covariance = centred.T @ centred
    weights = np.linalg.lstsq(
        covariance + RIDGE * np.diag(covariance.diagonal()), centred.T @ np.log(errors), rcond=None
    )[0]
    constant = np.log(errors.sum() / np.exp(figures @ weights).sum())
    return dict(zip(["constant", *names], np.round([constant, *weights], 4).tolist(), strict=True))
