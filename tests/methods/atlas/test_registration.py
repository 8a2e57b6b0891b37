import numpy as np
import pytest
from scipy import ndimage

from graphseg import Image
from graphseg.core.errors import InputError
from graphseg.imaging.resample import enlarge, pixel_places, resize, sample, shrink
from graphseg.methods.atlas.registration import _forces, register


def specimen(places):
    """A blotchy ellipse on black, which can be drawn at any places."""
    rng = np.random.default_rng(0)
    waves = np.tensordot(rng.normal(0, 14, (12, len(places))), places, axes=1)
    texture = np.cos(waves.T + rng.uniform(0, 6, 12)).mean(axis=-1).T
    radius = np.linalg.norm(places.T * np.linspace(1, 1.3, len(places)), axis=-1).T
    return (1 + texture) / (1 + np.exp((radius - 0.33) * 80))


def error(found, truth):
    """The mean distance inside the specimen, in pixels."""
    inside = specimen(truth) > 0.3
    return np.linalg.norm((found - truth).T * truth.shape[1:], axis=-1).T[inside].mean()


@pytest.mark.parametrize("shape", [(9,), (6, 7), (3, 4, 5), (1, 4, 1)])
def test_sampling_agrees_with_scipy(rng, shape):
    planes, places = rng.random((2, *shape)), rng.uniform(-0.7, 0.7, (len(shape), 50))
    pixels = ((places.T + 0.5) * shape - 0.5).T
    expected = [ndimage.map_coordinates(plane, pixels, order=1, mode="nearest") for plane in planes]
    np.testing.assert_allclose(sample(planes, places), expected, atol=1e-5)


def test_enlarging_is_resizing_with_the_planes_last(rng):
    planes = rng.random((3, 20, 30))
    expected = np.moveaxis(resize(planes, (400, 500)), 0, -1)
    np.testing.assert_array_equal(enlarge(planes, (400, 500)), expected)


def test_shrinking_spares_coarse_axes_and_ignores_what_is_masked():
    mask = np.ones((4, 40, 40), bool)
    mask[:, :15] = False
    small = shrink(Image(np.where(mask, 7.0, np.nan), spacing=(10, 1, 1), mask=mask), 400)
    assert small.shape == (4, 10, 10)
    np.testing.assert_allclose(small.inside(small.values), 1, atol=1e-5)


def speckled(places):
    """A ball with detail in every direction: along a stripe, no warp could be seen."""
    grains = np.random.default_rng(0).normal(size=(48,) * len(places))
    grains = ndimage.gaussian_filter(grains, 2)
    texture = sample(grains[None] / grains.std(), places)[0]
    return (1 + texture / 4) / (1 + np.exp((np.linalg.norm(places, axis=0) - 0.38) * 80))


@pytest.mark.parametrize(
    ("shape", "spacing"), [((80, 96), None), ((40, 44, 44), None), ((24, 48, 48), (2, 1, 1))]
)
def test_a_smooth_warp_is_recovered_under_other_brightness(shape, spacing):
    own = pixel_places(shape)
    truth = own + 0.035 * np.sin(7 * np.roll(own, 1, axis=0))
    moving, fixed = speckled(own), 500 + 90 * speckled(truth)
    found = register(Image(moving, spacing=spacing), Image(fixed, spacing=spacing))
    assert error(found, truth) < 0.15 * error(own, truth)


@pytest.mark.parametrize(("degrees", "zoom", "shift"), [(0, 1, 0.15), (15, 1, 0), (-8, 1.2, 0.08)])
def test_a_turned_and_shifted_image_of_another_size_is_found(degrees, zoom, shift):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = zoom * np.array([[cos, -sin], [sin, cos]])
    truth = np.tensordot(matrix, pixel_places((110, 120)), axes=1) + shift
    assert error(register(specimen(pixel_places((80, 80))), specimen(truth)), truth) < 0.7


def test_a_masked_part_does_not_pull():
    own = pixel_places((80, 80))
    left = own[1] < 0
    found = register(specimen(own), Image(np.where(left, specimen(own), np.nan), mask=left))
    assert error(found[:, :, :40], own[:, :, :40]) < 0.1


@pytest.mark.parametrize("shape", [(1, 1), (2, 30), (20, 20)])
def test_flat_images_stay_where_they_are(shape):
    found = register(np.ones(shape), np.zeros(shape))
    np.testing.assert_allclose(found, pixel_places(shape), atol=1e-3)


def test_unlike_images_are_refused():
    with pytest.raises(InputError, match="same number of axes"):
        register(np.ones((8, 8)), np.ones((8, 8, 8)))


def test_the_forces_are_those_of_physical_slopes(rng):
    steps, inner = (3.0, 1.0, 1.5), (slice(None), *[slice(1, -1)] * 3)
    warped, target = rng.random((2, 2, 4, 5, 6), np.float32)
    slopes = np.array(np.gradient((warped + target) / 2, *steps, axis=(1, 2, 3)))
    sums = [*(slopes * (target - warped)).sum(axis=1), np.square(slopes).sum(axis=(0, 1))]
    expected = np.array(sums) / (1 + np.square(target - warped).sum(axis=0) / 4)
    found = _forces(warped, target, np.ones_like(warped[:1]), steps, unlike=2.0)
    np.testing.assert_allclose(found[inner], expected[inner], atol=1e-6)
