import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit, softmax

import graphseg as gs
from benchmarks import refine_sets


def scene(shape=(64, 96), n_labels=3, seed=0):
    """Give regions, their noisy image, and a classifier's noisy logits on cells of 8 pixels."""
    rng = np.random.default_rng(seed)
    truth = ndimage.gaussian_filter(rng.normal(size=(n_labels, *shape)), (0, *[9] * len(shape)))
    truth = truth.argmax(axis=0)
    cells = np.eye(n_labels)[truth].reshape(*[n for s in shape for n in (s // 8, 8)], n_labels)
    logits = 4 * cells.mean(axis=tuple(range(1, 2 * len(shape), 2))) - 2
    return truth, truth + rng.normal(1, 0.1, shape), logits + rng.normal(0, 0.7, logits.shape)


def enlarged(scores):
    zoom = *[8] * (scores.ndim - 1), 1
    return ndimage.zoom(scores, zoom, order=1, grid_mode=True, mode="nearest")


@pytest.mark.parametrize("shape", [(64, 96), (24, 32, 40)])
def test_a_coarse_map_snaps_to_the_images_edges(shape):
    truth, image, logits = scene(shape)
    before = np.mean(enlarged(logits).argmax(axis=-1) != truth)
    assert np.mean(gs.refine(logits, image) != truth) < before / 3


def test_pixel_noise_goes_and_crisp_thin_lines_stay(rng):
    truth, image, _ = scene(n_labels=2)
    noisy = 2 * truth - 1 + rng.normal(0, 1.5, truth.shape)
    assert np.mean(gs.refine(noisy, image) == truth) > 0.98
    lines = np.indices((64, 96))[1] % 16 == 3
    faint = lines + rng.normal(0, 0.3, lines.shape)
    assert np.mean(gs.refine(np.where(lines, 0.9, 0.1), faint)[lines]) > 0.95


@pytest.mark.parametrize(
    "form",
    [
        np.log,
        lambda p: np.log(p) + 30,
        lambda p: 100 * p,
        lambda p: p.astype(np.float16),
        lambda p: np.rint(255 * p).astype(np.uint8),
        lambda p: np.rint(65535 * p).astype(">u2"),
        lambda p: p[..., 1],
        lambda p: np.rint(255 * p[..., 1]).astype(np.uint8),
        lambda p: np.rint(65535 * p[..., 1:]).astype(np.uint16),
        lambda p: np.log(p[..., 1] / p[..., 0]),
        np.asfortranarray,
    ],
)
def test_every_form_of_one_map_gives_its_labels(form):
    _, image, logits = scene(n_labels=2)
    probabilities = softmax(enlarged(logits), axis=-1)
    given = form(probabilities)
    kept = given.copy()
    assert np.mean(gs.refine(given, image) == gs.refine(logits, image)) > 0.998
    np.testing.assert_array_equal(given, kept)


def test_a_faint_8_bit_map_is_taken_when_it_is_said_to_be_one():
    _, image, logits = scene(n_labels=2)
    assert not gs.refine((60 * expit(logits[..., 0])).astype(np.uint8), image, logits=False).any()


def test_flips_colour_and_masks():
    _, image, logits = scene()
    labels = gs.refine(logits, image)
    turned = gs.refine(logits[::-1].swapaxes(0, 1), image[::-1].T)
    assert np.mean(turned.T[::-1] == labels) > 0.995
    color = np.stack([image] * 3, axis=-1)
    np.testing.assert_array_equal(
        gs.refine(logits, color), gs.refine(logits, np.moveaxis(color, -1, 0), channel_axis=0)
    )
    mask, scores = np.indices(image.shape)[1] < 70, enlarged(logits)
    scores[~mask] = np.nan
    assert ((gs.refine(scores, image, mask=mask) == -1) == ~mask).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: np.moveaxis(s, -1, 0), "classes come first"),
        (lambda s: np.moveaxis(enlarged(s), -1, 0), "classes come first"),
        (lambda s: s[None], "batch axis"),
        (lambda s: enlarged(s).swapaxes(0, 1), "image's shape"),
        (lambda s: np.where(s > 2, np.nan, s), "NaN"),
        (lambda s: 255 * expit(s[..., 0]), "scaled probabilities, or logits"),
        (lambda s: (s[..., 0] > 0).astype(np.uint8), "could be labels"),
        (lambda s: (100 * expit(s[..., 0])).astype(np.uint8), "on any scale"),
        (lambda s: (255 * expit(s[..., 0])).astype(np.uint16), "on any scale"),
    ],
)
def test_a_map_that_would_be_misread_is_refused(change, message):
    _, image, logits = scene()
    with pytest.raises(gs.InputError, match=message):
        gs.refine(change(logits), image)


@pytest.mark.parametrize(
    ("read", "least"), [(refine_sets.camvid_dinov2, 0.58), (refine_sets.grabcut50_coarse, 0.9)]
)
def test_real_maps(real_data, read, least):
    cases = [case for case in read(real_data) if not case.tuning]
    found = [gs.refine(case.scores, case.image) for case in cases]
    assert refine_sets.SETS[read](cases, found) > least
