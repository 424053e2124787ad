import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from nnunetv2.preprocessing.resampling.default_resampling import compute_new_shape, resample_data_or_seg_to_shape

from nnunetv2_alkunet.prediction.resampling import resampled

SPACINGS = st.tuples(*[st.sampled_from([0.5, 0.7, 1.0, 1.25, 2.5, 5.0])] * 3)


@settings(max_examples=120)
@given(
    shape=st.tuples(*[st.integers(1, 12)] * 3),
    spacing=SPACINGS,
    new_spacing=SPACINGS,
    order=st.sampled_from([0, 1, 3]),
    order_z=st.sampled_from([0, 1]),
    force_separate_z=st.sampled_from([None, None, False, True]),
)
def test_it_is_nnunets_resampling(shape, spacing, new_spacing, order, order_z, force_separate_z):
    channels = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    arguments = (channels, np.maximum(compute_new_shape(shape, spacing, new_spacing), 1), spacing, new_spacing)
    keywords = {"is_seg": False, "order": order, "order_z": order_z, "force_separate_z": force_separate_z}
    ours, theirs = (function(*arguments, **keywords) for function in (resampled, resample_data_or_seg_to_shape))
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
