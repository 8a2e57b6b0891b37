import numpy as np
import pytest
from scipy import ndimage

from graphseg.imaging.filters import separable_filter


@pytest.mark.parametrize("shape", [(3,), (5, 1300), (4, 30, 19), (2, 1)])
def test_sums_and_maxima_agree_with_scipy(rng, shape):
    array = rng.normal(size=shape).astype(np.float32)
    taps = [rng.random(size, np.float32) for size in (6, 2, 4)[: len(shape)]]
    expected = array
    for axis, half in enumerate(taps):
        if shape[axis] > 1:
            expected = ndimage.correlate1d(expected, np.r_[half[:0:-1], half], axis)
    np.testing.assert_allclose(separable_filter(array, taps), expected, atol=1e-4)
    widest = ndimage.maximum_filter(array, [2 * len(half) - 1 for half in taps])
    assert np.array_equal(
        separable_filter(array, list(map(np.ones_like, taps)), maximum=True), widest
    )
