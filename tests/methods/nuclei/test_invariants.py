import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

from graphseg.core.errors import InputError
from graphseg.core.image import Image
from graphseg.methods.nuclei.invariants import (
    Invariants,
    three_point_invariant,
    two_point_invariant,
)


def smooth_image(rng, ndim, spacing=None):
    data = gaussian_filter(rng.normal(size=(21,) * ndim + (2,)), 2, axes=range(ndim))
    return Image(data - data.min(), channel_axis=-1, spacing=spacing)


def rotations(ndim):
    """Give many of them; in 2D with their mirror images."""
    if ndim == 3:
        return Rotation.random(40_000, random_state=0).as_matrix()
    turn = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    proper = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]).T
    return np.concatenate([proper, proper * [1, -1]])


def values_around_middle(image, channel, radius, angle):
    point = radius * np.array([0, np.sin(angle), np.cos(angle)])[-image.ndim :]
    places = 10 + rotations(image.ndim) @ point / image.steps
    return map_coordinates(image.values[..., channel], places.T, order=1)


@pytest.mark.parametrize("spacing", [(1, 1), (2, 1), (1, 1, 1), (2.5, 1, 1)])
def test_both_kinds_agree_with_direct_integration(rng, spacing):
    image = smooth_image(rng, len(spacing), spacing)
    middle = (10,) * image.ndim
    centre = image.values[*middle, 0]
    near, far = values_around_middle(image, 1, 4, 0), values_around_middle(image, 0, 6, 1.1)
    two = two_point_invariant(image, 4, channels=(0, 1), functions=(np.sqrt, None))
    assert two[middle] == pytest.approx(np.sqrt(centre) * near.mean(), rel=0.005)
    three = three_point_invariant(image, (4, 6), 1.1, channels=(0, 1, 0))
    assert three[middle] == pytest.approx(centre * np.mean(near * far), rel=0.005)
    # Without its degree 0, what is left is the points' covariance, which is a far finer test.
    mean = three_point_invariant(image, (4, 6), 1.1, channels=(0, 1, 0), degree=0)
    assert (three - mean)[middle] == pytest.approx(centre * np.cov(near, far)[0, 1], abs=1.5e-4)


@pytest.mark.parametrize("ndim", [2, 3])
def test_no_rotation_changes_them(rng, ndim):
    spots = rng.uniform(-5, 5, (6, ndim))
    grid = np.moveaxis(np.indices((25,) * ndim), 0, -1) - 12
    middle, answers = (12,) * ndim, []
    for turn in rotations(ndim)[[0, 77, 200]]:
        squares = np.square(grid[..., None, :] - spots @ turn.T).sum(axis=-1)
        image = Image(np.exp(-squares / 18).sum(axis=-1), full_scale=1.0)
        both = [two_point_invariant(image, 5), three_point_invariant(image, (3, 5), 2, degree=3)]
        answers.append(np.append(Invariants()(image)[middle], [kind[middle] for kind in both]))
    assert answers[1] == pytest.approx(answers[0], rel=0.02, abs=0.005)
    assert answers[2] == pytest.approx(answers[0], rel=0.02, abs=0.005)


@pytest.mark.parametrize("ndim", [2, 3])
def test_only_three_points_tell_opposite_spots_from_spots_at_a_right_angle(ndim):
    middle = (8,) * ndim
    opposite, square = np.zeros((2, *(17,) * ndim))
    for image, places in ((opposite, [(0, 5), (0, -5)]), (square, [(0, 5), (5, 0)])):
        for y, x in [(0, 0), *places]:
            image[(*middle[2:], 8 + y, 8 + x)] = 1
    two = [two_point_invariant(image, 5)[middle] for image in (opposite, square)]
    three = [three_point_invariant(image, (5, 5), np.pi)[middle] for image in (opposite, square)]
    assert two[0] == pytest.approx(two[1], rel=1e-3)
    assert three[0] > 5 * abs(three[1])


def test_bad_input_is_named():
    with pytest.raises(InputError, match="radius"):
        two_point_invariant(np.ones((5, 5)), 0)
    with pytest.raises(InputError, match="channel"):
        two_point_invariant(np.ones((5, 5)), 2, channels=(0, 1))
    with pytest.raises(InputError, match="two radii"):
        three_point_invariant(np.ones((5, 5)), [2], 1.0)
