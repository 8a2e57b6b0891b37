from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import graphseg as gs
from graphseg.core.cache import caching
from graphseg.methods.robust.partial_volume import fit_partial_volumes
from graphseg.methods.robust.patches import Patches, Sample
from graphseg.methods.robust.student_mixture import StudentMixture, fit_regions
from graphseg.methods.robust.value_space import ValueSpace


def test_a_sample_is_recalled_for_its_own_seed_alone(rng):
    image = gs.Image(rng.random((64, 64)))
    with caching():
        assert Sample.of(image, 0) is Sample.of(image, 0) is not Sample.of(image, 1)


def test_no_patch_reaches_outside_the_mask(rng):
    mask = rng.random((9, 20, 31)) < 0.9
    assert mask.take(
        Sample.of(gs.Image(rng.random(mask.shape), mask=mask), 0).fine.sites.flat
    ).all()


@pytest.mark.parametrize("density", [False, True])
def test_mapped_patches_are_those_of_the_mapped_image(rng, density):
    image = gs.Image(rng.normal(0.6, 0.005, (20, 20, 3)), channel_axis=-1, full_scale=1)
    patches, light = Sample.of(image, 0).fine, np.float32(1.5)
    space = ValueSpace(np.float32([0, -0.2, 0]), np.float32([1, 1, 3]), density)
    mapped = space.compared_patches(space.linear_patches(patches), light)
    seen = space.compared(space.linear(image.values.transpose(2, 0, 1)), light)
    measured = Patches.of(gs.Image(seen, channel_axis=0, full_scale=1), patches.sites)
    assert mapped.levels == pytest.approx(measured.levels, abs=1e-3)
    assert mapped.variances == pytest.approx(measured.variances, rel=0.05)


@pytest.mark.parametrize("n_channels", [1, 2])
def test_costs_are_the_posteriors_of_students_t(rng, n_channels):
    centres = np.array([[0.3, 0.3], [0.6, 0.7]])[:, :n_channels]
    scatters = np.array([[[2, 1], [1, 2]], [[1, 0], [0, 3]]])[:, :n_channels, :n_channels] / 100
    classes = StudentMixture(centres, scatters, np.array([0, 1.0]), np.zeros_like(centres), 0.0)
    points = rng.uniform(0.2, 0.7, (n_channels, 50)).astype(np.float32)
    parts = zip(centres, scatters, [1, np.exp(-1)], strict=True)
    joint = np.array([w * stats.multivariate_t(c, s, df=8).pdf(points.T) for c, s, w in parts])
    light = np.ones(50, np.float32)
    assert classes.costs(points, light) == pytest.approx(-np.log(joint / joint.sum(0)), abs=1e-4)
    assert np.array_equal(classes.likeliest(points, light), joint.argmax(axis=0))


def test_a_class_that_the_light_does_not_reach_is_followed(rng):
    y, x = np.mgrid[:96, :96]
    truth, haze = y // 24 % 2, (0.6 + 1.4 * x / 95).astype(np.float32)
    even = np.where(truth, 0.6 / haze, 0.2) + rng.normal(0, 0.01, x.shape)
    patches = Sample.of(gs.Image(even, full_scale=1), 0).fine
    light, labels = haze.take(patches.sites.flat[12]), truth.take(patches.sites.flat)
    classes = fit_regions(patches, light, labels, np.array([[0.2], [0.6]]), 1.0)
    assert classes.drifts.ravel() == pytest.approx([0, 0.6], abs=0.1)
    # In the thickest haze the bright class lies at 0.3.
    found = classes.likeliest(np.float32([[0.2, 0.3]]), np.float32([2, 2]))
    assert found.tolist() == [0, 1]


def test_an_inner_class_lies_at_its_mode_despite_a_long_dark_tail(rng):
    patches = Sample.of(gs.Image(rng.random((256, 256))), 0).fine
    count = len(patches.homogeneity)
    gray = 0.6 - 0.1 * rng.exponential(size=count) + rng.normal(0, 0.02, count)
    values = np.where(rng.random(count) < 0.3, rng.normal(0.85, 0.06, count), gray)
    skewed = replace(patches, despeckled=np.float32([values]))
    centres = fit_partial_volumes(skewed, np.array([[0.3], [0.55], [0.85]]), 0.1).centres
    assert centres[1, 0] == pytest.approx(0.56, abs=0.02)
