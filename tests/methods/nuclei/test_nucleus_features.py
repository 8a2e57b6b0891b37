import numpy as np
import pytest

import graphseg as gs
from graphseg.imaging.hessian import gradient_and_hessian, sampled_hessian
from graphseg.methods.nuclei.estimation import TopHat
from graphseg.methods.nuclei.potential import NucleusFeatures


def test_the_coarse_grid_is_enlarged_linearly():
    y, x = np.indices((13, 17), np.float32)
    ramp = 3 * y - x
    top_hat = TopHat(ramp, (0.13, 0.1))
    assert top_hat.strides == [3, 4]
    assert top_hat.upsampled(ramp[::3, ::4]) == pytest.approx(ramp, abs=1e-4)


def test_the_profile_reads_above_and_below_in_radii():
    height = np.indices((41, 4, 4), np.float32)[0] / 5  # The radius is 5 slices, or 10 pixels.
    image = gs.Image(
        np.stack([height, 0 * height + 2]), channel_axis=0, spacing=(2, 1, 1), full_scale=1
    )
    plain, more = (NucleusFeatures(10, profile)(image)[20, 0, 0] for profile in (False, True))
    assert np.delete(more, np.s_[-10:-4]) == pytest.approx(plain)
    assert 2 * more[-10:-4] - 4 == pytest.approx([-0.3, 0.3, -0.6, 0.6, -1.1, 1.1], abs=1e-4)


def test_a_large_images_hessian_is_sampled_from_all_over_it(rng):
    image = rng.random((1100, 2000), np.float32)
    assert np.array_equal(
        sampled_hessian(image, (1, 2)), gradient_and_hessian(image, (1, 2))[1:, ::3]
    )
