from itertools import product

import numpy as np
import pytest
from scipy.ndimage import label

from graphseg.core.errors import InputError
from graphseg.core.image import Image
from graphseg.methods.nuclei.curvature import (
    CurvatureFeatures,
    circle_curvature,
    integral_curvature,
)
from graphseg.methods.nuclei.necks import concave_points, convexity, neck_cuts


def coordinates(half, spacing):
    return np.ix_(*(np.arange(-half, half, step) + 0.3 for step in spacing))


def round_object(radius, spacing):
    return sum(map(np.square, coordinates(radius + 10, spacing))) <= radius**2


def pair(apart, radius=20, spacing=(1, 1), axis=-1):
    axes = list(coordinates(2.6 * radius, spacing))
    axes[axis] = np.abs(axes[axis]) - apart / 2
    return sum(map(np.square, axes)) <= radius**2


@pytest.mark.parametrize(
    ("radius", "spacing"),
    [*product([5, 10, 20, 40], [(1, 1), (2, 1, 1)]), (5, (1, 1, 1)), (15, (1, 1, 1))],
)
def test_discs_and_spheres_give_one_over_their_radius(radius, spacing):
    found = integral_curvature(round_object(radius, spacing), spacing=spacing)
    assert np.median(found.mean[found.contour]) == pytest.approx(1 / radius, rel=0.05)
    assert np.mean(np.abs(found.mean[found.contour] * radius - 1)) < 0.1
    if len(spacing) == 3:
        assert np.median(found.gaussian[found.contour]) == pytest.approx(radius**-2, rel=0.1)


@pytest.mark.parametrize(("radius", "ndim"), [(5, 2), (10, 2), (20, 2), (40, 2), (8, 3)])
def test_the_best_circle_has_the_objects_radius(radius, ndim):
    shape = round_object(radius, (1,) * ndim)
    options = {"radii": np.geomspace(5, 12, 9)} if ndim == 3 else {}
    for sign, binary in ((1, shape), (-1, ~shape)):
        found = circle_curvature(binary, **options)
        assert np.median(found[found != 0]) == pytest.approx(sign / radius, rel=0.1)


def test_a_hole_is_concave():
    found = integral_curvature(~round_object(12, (1, 1)))
    assert np.median(found.mean[found.contour]) == pytest.approx(-1 / 12, rel=0.05)


def test_a_saddle_has_negative_gaussian_curvature_and_no_mean():
    z, y, x = coordinates(20, (1, 1, 1))
    found = integral_curvature(z < (x**2 - y**2) / 40, 8)
    (height,) = np.flatnonzero(found.contour[:, 20, 20])
    assert found.principal[height, 20, 20] == pytest.approx([-1 / 20, 1 / 20], rel=0.2)
    assert found.gaussian[height, 20, 20] < 0


def test_the_determinant_has_its_closed_form_on_a_disc_and_a_hole():
    disc = round_object(30, (1, 1))
    expected = 2 * np.sin(1 / 3) * (1 - np.cos(1 / 3)) * 3**2
    for sign, binary in ((1, disc), (-1, ~disc)):
        turns = convexity(binary, 10)
        assert np.median(turns[turns != 0]) == pytest.approx(sign * expected, rel=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_a_neck_is_found_when_half_of_the_pixels_are_coin_flips(seed):
    rng, clean = np.random.default_rng(seed), pair(apart=34)
    noisy = np.where(rng.random(clean.shape) < 0.5, rng.random(clean.shape) < 0.5, clean)
    y, x = np.subtract(np.nonzero(concave_points(noisy)), 52)
    assert np.hypot(np.abs(y) - 10.5, x).max() < 8
    assert y.min() < 0 < y.max()


@pytest.mark.parametrize("gap", [2, 10, 20])
def test_objects_that_are_merely_close_are_not_cut(gap):
    assert not neck_cuts(pair(40 + gap)).any()
    assert not neck_cuts(pair(20 + gap / 2 + 1, 10, (1, 1, 1))).any()


@pytest.mark.parametrize(
    ("spacing", "axis"), [((1, 1), 1), ((1, 1, 1), 0), ((2, 1, 1), 0), ((2, 1, 1), 2)]
)
def test_a_touching_pair_is_cut_into_halves(spacing, axis):
    both = pair(20, 12, spacing, axis)
    parts = label(both & ~neck_cuts(both, spacing=spacing))[0]
    sizes = np.sort(np.bincount(parts[parts > 0]))[::-1] / both.sum()
    assert sizes[:2].min() > 0.38
    assert sizes[2:].sum() < 0.01


def test_the_features_are_the_curvature_of_a_gray_blob_at_any_contrast():
    distance = np.sqrt(sum(map(np.square, coordinates(20, (1, 1)))))
    for contrast in (1, 0.2):
        features = CurvatureFeatures([4])(Image(1 + contrast * np.exp(-((distance / 10) ** 2))))
        assert features[20, 28, 0] == pytest.approx(np.tanh(2 / distance[20, 28]), rel=0.05)


def test_images_without_an_outline_and_bad_input():
    assert not integral_curvature(np.zeros((9, 9))).contour.any()
    assert not neck_cuts(np.ones((9, 9))).any()
    with pytest.raises(InputError, match="2 or 3 axes"):
        integral_curvature(np.ones(5))


def test_real_silhouettes_of_hands_have_necks_between_their_fingers(real_data):
    from graphseg.io.reading import read_mask

    for path in sorted((real_data / "kimia99").glob("hand*.png"))[:4]:
        hand = read_mask(path)
        found = integral_curvature(hand)
        assert found.mean[found.contour].mean() > 0
        assert label(concave_points(hand, 5), np.ones((3, 3)))[1] >= 3
