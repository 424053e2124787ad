"""Counting the nodules that a prediction finds, misses and makes up."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from nnunetv2_alkunet.imaging.masks import TOUCHING

COUNTS = ("nodules_found", "nodules_missed", "nodules_false", "nodules_false_touching_ignored")
LEAST_IOU = 0.1


def count_nodules(reference: np.ndarray, prediction: np.ndarray, ignored: np.ndarray | None) -> np.ndarray:
    """The `COUNTS` of two masks. Voxels that touch, if only at a corner, are one nodule.

    As many nodules as can be are each paired with a predicted component of their own, at an IoU of `LEAST_IOU` or more.
    Any other component is false, unless it lies on ignored voxels alone. The last count is of the false ones that lie
    partly on ignored voxels.
    """
    nodules, nodule_count = ndimage.label(reference, TOUCHING)
    components, component_count = ndimage.label(prediction, TOUCHING)
    scored = prediction if ignored is None else prediction & ~ignored
    sizes = np.bincount(components[scored], minlength=component_count + 1)
    both = reference & prediction
    (own, other), shared = np.unique([nodules[both], components[both]], axis=1, return_counts=True)
    fits = shared >= LEAST_IOU * (np.bincount(nodules[reference])[own] + sizes[other] - shared)
    pairs = sparse.csr_matrix((shared[fits], (own[fits], other[fits])), shape=(nodule_count + 1, len(sizes)))
    partners = csgraph.maximum_bipartite_matching(pairs, perm_type="column")
    found, false = np.count_nonzero(partners > 0), np.setdiff1d(np.flatnonzero(sizes), partners)
    touching = 0 if ignored is None else len(np.intersect1d(false, components[ignored]))
    return np.array([found, nodule_count - found, len(false), touching])
