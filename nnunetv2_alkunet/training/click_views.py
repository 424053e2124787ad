"""Simulated scenes for training a model for clicks: what real crops seldom show, made from two views."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunetv2_alkunet.imaging.cropping import middle_of
from nnunetv2_alkunet.training.devices import to_device
from nnunetv2_alkunet.training.views import LUNG_HU, View, smoothed

TISSUE_HU, AIRLESS_HU = -250.0, 40.0
LEAST_FREE_SHARE, LEAST_LUNG_SHARE = 0.55, 0.2
MOST_SHARED_BY_NEIGHBOUR, LEAST_SHARED_BY_LOBE = 0.02, 0.12  # of the smaller nodule
HAZE_SHARES, UNEVENNESS = (0.12, 0.55), 0.25  # of the air that ground glass takes, and how that varies within it


def with_second(own: View, other: View) -> View:
    """The other view's nodule is pasted in: as a lobe where the two overlap well, and else as an unlabelled neighbour.

    Readers could take a slight overlap either way, so then nothing is pasted. Nor is a neighbour at the click.
    """
    shared = (own.labels * other.labels).sum() / min(own.labels.sum(), other.labels.sum()).clamp(min=1)
    is_lobe = bool(shared >= LEAST_SHARED_BY_LOBE)
    if not is_lobe and (shared > MOST_SHARED_BY_NEIGHBOUR or other.labels[middle_of(other.labels.shape)].any()):
        return own
    weight = _with_rim(other.labels) * (1 if is_lobe else 1 - own.labels)
    hu = own.hu + weight * (other.hu - own.hu).clamp(min=0)
    labels = own.labels.maximum(other.labels * (1 - _thick_tissue(own.hu))) if is_lobe else own.labels
    return View(hu, labels, own.offset_zyx, own.diameter)


def against_wall(nodule: View, host: View, rng: np.random.Generator, *, as_haze: bool = False) -> View | None:
    """The nodule fills the host's lung, and ends flush with its heart, great vessels and chest wall.

    None unless most of it is left, with lung beside it.
    """
    free = 1 - _thick_tissue(host.hu)
    mask = nodule.labels * free
    weight = _with_rim(nodule.labels)
    rim_hu = host.hu[(weight > 0.05) & (nodule.labels < 0.1)]
    lung_share = (rim_hu.clamp(*LUNG_HU) == rim_hu).float().mean()
    if not (mask.sum() > LEAST_FREE_SHARE * nodule.labels.sum() and lung_share >= LEAST_LUNG_SHARE):
        return None
    if as_haze:
        unevenness = F.interpolate(
            to_device(rng.normal(1, UNEVENNESS, (1, 1, 7, 7, 7)), mask.device), mask.shape, mode="trilinear"
        )
        taken = smoothed(nodule.labels) * (rng.uniform(*HAZE_SHARES) * unevenness[0, 0]).clamp(0, 1)
        hu = host.hu + taken * (AIRLESS_HU - host.hu).clamp(min=0)
    else:
        # Within it, the host's vessels must not show. Outside it, the donor's lung must not.
        hu = torch.lerp(host.hu + weight * (nodule.hu - host.hu).clamp(min=0), nodule.hu, smoothed(mask) ** 4)
        hu = torch.lerp(hu, host.hu, (1 - free) * (host.hu > -100))
    return View(hu, mask, nodule.offset_zyx, nodule.diameter)


def _with_rim(mask: Tensor) -> Tensor:
    """A nodule's blurred edge lies outside its mask."""
    return (2.5 * smoothed(mask)).clamp(max=1)


def _thick_tissue(hu: Tensor) -> Tensor:
    """1 in tissue, less the vessels of the lung: an opening, done with blurs."""
    dense = F.pad((hu > TISSUE_HU).float()[None], (4,) * 6, mode="replicate")[0]
    core = (smoothed(smoothed(dense)) > 0.93).float()
    return (dense * (smoothed(smoothed(core)) > 0.03))[4:-4, 4:-4, 4:-4]
