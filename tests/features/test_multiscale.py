import numpy as np
import pytest
from scipy import ndimage, special

import graphseg as gs
from graphseg.core.cache import caching
from graphseg.core.parallel import limit_threads
from graphseg.features import bank
from graphseg.features.multiscale import Multiscale
from graphseg.imaging.filters import gaussian
from graphseg.imaging.hessian import gradient_and_hessian


@pytest.mark.parametrize("shape", [(30,), (9, 14), (3, 11, 8), (7, 1)])
@pytest.mark.parametrize("sigma", [0.4, 2.0, 9.0])
def test_gaussian_is_a_convolution_with_bessel_functions(rng, shape, sigma):
    array, steps = rng.random(shape), (2.5, 1.0, 1.0)[-len(shape) :]
    expected = array
    for axis, step in enumerate(steps):
        taps = special.ive(np.arange(-60, 61), (sigma / step) ** 2)
        padded = np.pad(expected, [(60 * (a == axis),) * 2 for a in range(len(shape))], "symmetric")
        expected = ndimage.correlate1d(padded, taps, axis).take(range(60, 60 + shape[axis]), axis)
    np.testing.assert_allclose(gaussian(array, sigma, steps), expected, atol=5e-4)


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_quadratic_gives_its_own_gradient_and_eigenvalues(ndim, seed):
    rng = np.random.default_rng(seed)
    slope, half = rng.normal(size=ndim), rng.normal(size=(ndim, ndim))
    hessian = half + half.T if seed else np.eye(ndim)
    steps = (2.0, 0.7, 1.0)[-ndim:]
    places = (np.moveaxis(np.indices((5,) * ndim), 0, -1) - 2) * steps
    values = places @ slope + np.einsum("...i,ij,...j", places, hessian, places) / 2
    found = gradient_and_hessian(values, steps)[(slice(None), *(2,) * ndim)]
    expected = [np.linalg.norm(slope), *np.linalg.eigvalsh(hessian)[::-1]]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_features_turn_with_the_image_and_its_spacing(rng):
    volume = rng.random((6, 12, 10))
    plain = Multiscale()(gs.Image(volume, spacing=(3, 1, 1)))
    turned = Multiscale()(gs.Image(volume.transpose(2, 0, 1), spacing=(0.5, 1.5, 0.5)))
    np.testing.assert_allclose(turned, plain.transpose(2, 0, 1, 3), atol=1e-3)


def test_a_mask_leaves_no_edge_in_a_flat_image():
    mask = np.hypot(*np.indices((30, 30)) - 15) < 9
    features = Multiscale((1, 3))(gs.Image(np.where(mask, 7.0, np.nan), mask=mask))[mask]
    np.testing.assert_allclose(features, np.tile([1, 0, 0, 0, 0], (len(features), 2)), atol=1e-4)


def test_features_do_not_depend_on_the_threads(rng):
    image = gs.Image(rng.random((400, 300)))
    with limit_threads(1):
        one = Multiscale((2,))(image)
    with limit_threads(3):
        np.testing.assert_array_equal(Multiscale((2,))(image), one)


def test_blocks_agree_with_the_whole(rng, monkeypatch):
    image = gs.Image(rng.random((10, 40, 50)), spacing=(2, 1, 1))
    choice = ["intensity", Multiscale((1, 2)), "coordinates", lambda image: image.data.cumsum(1)]
    whole = bank.stack_features(choice, image)
    monkeypatch.setattr(bank, "BLOCK_VALUES", 3000)
    pieced, blocks = np.full_like(whole, np.nan), list(bank.feature_blocks(choice, image))
    for box, values in blocks:
        pieced[box] = values
    assert len(blocks) == 8
    np.testing.assert_allclose(pieced, whole, atol=1e-4)


def test_kept_features_last_for_one_run_and_one_image(rng):
    def counted(image):
        calls.append(1)
        return image.values

    calls, image = [], gs.Image(rng.random((8, 8)))
    with caching():
        for given in image, image, gs.Image(image.data + 1):
            bank.stack_features(counted, given, keep=True)
    assert len(calls) == 2
    bank.stack_features(counted, image, keep=True)
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("multiscal", "Did you mean 'multiscale'"),
        ([], "at least one"),
        (lambda image: np.ones(3), "gave shape"),
        (lambda image: np.full(image.shape, np.nan), "NaN"),
    ],
)
def test_bad_features_are_named(choice, message):
    with pytest.raises(gs.InputError, match=message):
        bank.stack_features(choice, gs.Image(np.ones((4, 4))))
