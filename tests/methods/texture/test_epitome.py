import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from graphseg import Image
from graphseg.core.errors import InputError
from graphseg.core.parallel import limit_threads
from graphseg.features import ImageEpitome, learn_epitome
from graphseg.methods.texture.epitome import _em_step
from graphseg.methods.texture.patches import FIRST_LABEL, Patches


def random_epitome(rng, shape, patch, channels=1, n_labels=3):
    return ImageEpitome(
        mean=rng.random((*shape, channels), np.float32),
        variance=rng.uniform(0.1, 0.3, (*shape, channels)).astype(np.float32),
        classes=rng.dirichlet([3] * n_labels, shape).astype(np.float32),
        patch=patch,
        objective=np.empty(0),
    )


def landings(epitome, values, labels, inside, corner):
    """For each place: the patch's log probability, and where each of its pixels lands."""
    pixels = [np.add(corner, offset) for offset in np.ndindex(epitome.patch)]
    pixels = [p for p in pixels if ((p >= 0) & (p < inside.shape)).all() and inside[tuple(p)]]
    for place in np.ndindex(epitome.shape):
        pairs = [(tuple(p), tuple((p - corner + place) % epitome.shape)) for p in pixels]
        log = -np.log(np.prod(epitome.shape))
        for i, t in pairs:
            squares = (values[i] - epitome.mean[t]) ** 2 / epitome.variance[t]
            log -= (squares + np.log(2 * np.pi * epitome.variance[t])).sum() / 2
            log += np.log(epitome.classes[t][labels[i]]) if labels[i] >= 0 else 0
        yield log, pairs


def brute_force(epitome, image, labels, temperature):
    """The formulas, place by place: the node costs, and the texture cost of these labels."""
    costs, texture = np.zeros((*image.shape, epitome.n_labels)), 0.0
    ranges = [range(1 - side, size) for side, size in zip(epitome.patch, image.shape, strict=True)]
    for corner in itertools.product(*ranges):
        logs, pairs = zip(*landings(epitome, image.values, labels, image.mask, corner), strict=True)
        if pairs[0]:
            texture -= temperature * logsumexp(np.divide(logs, temperature))
            for q, landed in zip(softmax(np.divide(logs, temperature)), pairs, strict=True):
                for i, t in landed:
                    costs[i] -= q * np.log(epitome.classes[t])
    return costs / np.prod(epitome.patch), texture / np.prod(epitome.patch)


def stripes(shape=(32, 32), noise=0.05, seed=0):
    """Stripes along the last axis in one half, and across it in the other."""
    places = np.indices(shape)
    labels = (places[-1] >= shape[-1] // 2).astype(int)
    values = np.where(labels, places[-1], places[-2]) // 2 % 2
    return values + np.random.default_rng(seed).normal(0, noise, shape), labels


@pytest.mark.parametrize("temperature", [1.0, 2.5])
@pytest.mark.parametrize(
    ("shape", "size", "patch", "channels"),
    [((7,), (5,), (3,), 1), ((4, 5), (3, 4), (2, 3), 3), ((2, 3, 3), (2, 2, 3), (2, 1, 2), 1)],
)
def test_costs_and_bound_match_the_formulas(rng, shape, size, patch, channels, temperature):
    epitome = random_epitome(rng, size, patch, channels)
    image = Image(rng.random((*shape, channels)), channel_axis=-1, mask=rng.random(shape) < 0.8)
    labels = rng.integers(3, size=shape)
    for known in None, labels:
        costs, constant = epitome.label_costs(image, known, temperature=temperature, stride=1)
        used = np.full(shape, -1) if known is None else labels
        expected, texture = brute_force(epitome, image, used, temperature)
        np.testing.assert_allclose(costs, expected, atol=2e-3)
        paid = np.take_along_axis(costs, labels[..., None], -1).sum() if known is labels else 0
        assert paid + constant == pytest.approx(texture, abs=5e-3)


@given(st.integers(0, 10_000))
def test_the_bound_holds_for_any_other_labels(seed):
    rng = np.random.default_rng(seed)
    epitome, image = random_epitome(rng, (4, 4), (2, 2)), rng.random((5, 6))
    ours, others = rng.integers(3, size=(2, 5, 6))

    def bound(tight_at):
        costs, constant = epitome.label_costs(image, tight_at, temperature=2.0)
        return np.take_along_axis(costs, ours[..., None], -1).sum() + constant

    assert bound(ours) <= min(bound(others), bound(None)) + 1e-3


def test_one_round_matches_the_formulas(rng):
    before = random_epitome(rng, (4,), (2,), n_labels=2)
    values, labels = rng.random((6, 2, 1), np.float32), rng.integers(2, size=(6, 2))
    lands = (np.arange(4)[:, None] + np.arange(2)) % 4
    logs = norm.logpdf(values[:, None], before.mean[lands], np.sqrt(before.variance[lands]))
    q = softmax((logs[..., 0] + np.log(before.classes[lands, labels[:, None]])).sum(-1), axis=1)
    patches = Patches(values, (labels + FIRST_LABEL).astype(np.int16))
    after = _em_step(before, patches, floor=np.full(1, 1e-6), alpha=2.0)
    for t in range(4):
        weights = q @ (lands == t)
        mean = np.average(values[..., 0], weights=weights)
        variance = np.average((values[..., 0] - mean) ** 2, weights=weights)
        ones = (1 + weights[labels == 1].sum()) / (2 + weights.sum())
        found = after.mean[t, 0], after.variance[t, 0], after.classes[t, 1]
        assert found == pytest.approx((mean, variance, ones), abs=1e-3)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(("shape", "size"), [((32, 32), 16), ((6, 16, 16), 8)])
@pytest.mark.parametrize("colour", [False, True])
def test_the_objective_rises_and_the_image_is_redrawn(shape, size, labelled, colour):
    values, labels = stripes(shape)
    image = Image(values[..., None] * [200, 100, 50], channel_axis=-1) if colour else Image(values)
    epitome = learn_epitome([image], [labels] if labelled else None, size=size, patch=4, rounds=8)
    assert (np.diff(epitome.objective) > -1e-3).all()
    assert epitome.objective[-1] > epitome.objective[0] + 1
    assert epitome.n_labels == 2 * labelled
    assert np.abs(epitome.reconstruct(image) - image.data).mean() < 0.1 * image.data.max()


def test_a_few_marks_tell_textures_apart():
    values, labels = stripes()
    marks = np.full_like(labels, -1)
    marks[10:16, 4:10], marks[10:16, 22:28] = 0, 1
    costs, _ = learn_epitome([values], [marks], size=16, patch=4).label_costs(stripes(seed=1)[0])
    assert (costs.argmin(axis=-1) == labels).mean() > 0.93


def test_threads_scale_and_pixels_outside_the_mask_change_nothing():
    values, labels = stripes((48, 48))
    mask = np.hypot(*(np.indices(values.shape) - 24)) < 20

    def costs(data, threads):
        image = Image(data, mask=mask)
        with limit_threads(threads):
            return learn_epitome([image], [labels], size=40, rounds=2).label_costs(image)[0]

    np.testing.assert_array_equal(costs(values, 1), costs(np.where(mask, 8 * values, np.nan), 3))


def test_patches_are_as_long_as_the_spacing_allows():
    volume = Image(np.zeros((5, 8, 8)), spacing=(2, 1, 1))
    assert learn_epitome([volume], size=6, rounds=1).patch == (2, 4, 4)


@pytest.mark.parametrize("image", [np.zeros((9, 9)), np.ones((1, 1)), np.arange(3)])
def test_flat_and_tiny_images_are_redrawn(image):
    drawn = learn_epitome([image], size=8).reconstruct(image)
    np.testing.assert_allclose(drawn, image, atol=0.1)


def test_memory_is_far_below_a_score_for_every_patch_and_place(rng):
    epitome, image = random_epitome(rng, (32, 32), (2, 2)), 20 * rng.random((600, 600))
    epitome.variance[...] = 1e-3
    epitome.label_costs(image[:4, :4])
    tracemalloc.start()
    with limit_threads(1):
        epitome.label_costs(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * (300**2 * 32**2 * 4)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.zeros((8, 8)),), {}, "list of images"),
        (([np.zeros((8, 8))], []), {}, "1 images, but 0"),
        (([np.zeros((8, 8))], [np.full((8, 8), -1)]), {}, "nothing to learn"),
        (([np.zeros((8, 8))], [np.full((8, 8), -2)]), {}, "-1 for unknown"),
        (([np.zeros((8, 8)), np.zeros(8)],), {}, "of one kind"),
        (([np.zeros((8, 8))],), {"size": 4, "patch": 5}, "patch must be"),
        (([np.zeros((8, 8))],), {"size": 10**6}, "size must be"),
        (([np.zeros((8, 8))],), {"alpha": 1}, "alpha"),
    ],
)
def test_bad_input_is_explained(arguments, options, message):
    with pytest.raises(InputError, match=message):
        learn_epitome(*arguments, **options)


def test_costs_need_classes():
    with pytest.raises(InputError, match="no classes"):
        learn_epitome([np.eye(8)], size=8).label_costs(np.eye(8))
