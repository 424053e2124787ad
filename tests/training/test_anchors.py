import tracemalloc

import numpy as np
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor

from nnunetv2_alkunet.training.anchors import MOST_ANCHORS, anchors_of


def test_a_small_class_gives_all_its_voxels_and_an_absent_one_none():
    labels = np.zeros((5, 6, 7), np.int16)
    labels[1, 2:4, 3], labels[4, 5, 6] = 1, 2
    one, both, absent = anchors_of(labels, [[1], [1, 2], [3]])
    assert sorted(one.tolist()) == [[1, 2, 3], [1, 3, 3]]
    assert sorted(both.tolist()) == [[1, 2, 3], [1, 3, 3], [4, 5, 6]]
    assert absent.shape == (0, 3)


def test_they_are_those_of_nnunets_loader():
    labels = np.random.default_rng(0).choice([-1, 0, 1, 2], (30, 40, 50), p=[0.1, 0.55, 0.3, 0.05]).astype(np.int16)
    groups = [(1, 2), (3,), (2,), (-1, 0, 1, 2)]
    stock = DefaultPreprocessor._sample_foreground_locations(labels[None], groups)
    for group, voxels in zip(groups, anchors_of(labels, groups), strict=True):
        np.testing.assert_array_equal(voxels, np.reshape(stock[group], (-1, 4))[:, 1:])


def test_a_class_that_fills_a_scan_is_drawn_evenly_in_less_memory_than_its_labels():
    labels = np.ones((120, 400, 400), np.int16)
    labels[:, :100] = 0
    tracemalloc.start()
    (voxels,) = anchors_of(labels, [[1]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < labels.nbytes
    assert len(voxels) == MOST_ANCHORS
    assert labels[tuple(voxels.T)].all()
    np.testing.assert_allclose(voxels.mean(0), [59.5, 249.5, 199.5], rtol=0.02)
    np.testing.assert_array_equal(anchors_of(labels, [[1]])[0], voxels)
