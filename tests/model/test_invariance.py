"""What must not change any ready model's labels: storage, repeats, outliers and margins."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import graphseg as gs
from graphseg.model.loading import ready_models

# `refine` labels a classifier's output, and `atlas` goes by position.
MODELS = sorted(set(ready_models()) - {"refine"})
SYMMETRIC = [name for name in MODELS if name != "atlas"]
MARKED = ("scribbles", "lookalikes")
# The models that need training, and what makes that quicker.
SMALL_EPITOME = {"learner": None, "texture__n_patches": 400, "texture__rounds": 1}
QUICKER = {
    "texture": SMALL_EPITOME,
    "atlas": {"learner": None, "forest__max_samples": 400, "network__max_samples": 400},
    "nuclei-published": {},
    "pixels": {"pixels__sigmas": (1, 2)},
}
SHAPE = 66, 88
seeds = st.integers(0, 2**16)
few = settings(max_examples=3)


def scene(seed):
    """Give twelve bright discs with noise, their numbers, and strokes on them and beside them."""
    rng = np.random.default_rng(seed)
    places, discs = np.moveaxis(np.indices(SHAPE), 0, -1), np.zeros(SHAPE, int)
    marks = np.zeros(SHAPE, int)
    marks[22, 2:-2] = marks[2:-2, 44] = marks[44, 2:-2] = 1
    for number, cell in enumerate(np.ndindex(3, 4), 1):
        distances = np.linalg.norm(places - 22 * np.add(cell, 0.5) + rng.random(2), axis=-1)
        discs[distances < rng.uniform(5.5, 7)] = number
        marks[distances < 3] = 2
    image = rng.normal(300 + 700 * ndimage.gaussian_filter(1.0 * (discs > 0), 0.7), 25)
    return image.astype(np.uint16), discs, marks


@cache
def model_named(name):
    model = gs.load_model(name)
    model.set_params(**QUICKER.get(name, {}))
    if name not in QUICKER and model.learner is None:
        return model.set_params(n_classes=2) if name == "mixture" else model
    images, discs, _ = zip(*map(scene, range(2)), strict=True)
    if model.label_kind == "classes":
        discs = [1 + (array > 0) for array in discs]
    return model.fit(images, discs)


def labels_of(name, image, marks, **options):
    """Give the class of each pixel; for a model of objects, whether it lies in one."""
    return (
        model_named(name).run(image, scribbles=marks if name in MARKED else None, **options).labels
    )


def assert_same(found, expected):
    assert np.array_equal(np.unique(found), np.unique(expected))
    assert np.mean(found != expected) < 0.005


@pytest.mark.parametrize("name", SYMMETRIC)
@few
@given(seeds, st.sampled_from([np.flipud, np.fliplr, np.transpose, np.rot90]))
def test_flipping_or_transposing_changes_nothing(name, seed, turn):
    image, _, marks = scene(seed)
    assert_same(labels_of(name, turn(image), turn(marks)), turn(labels_of(name, image, marks)))


@pytest.mark.parametrize("name", SYMMETRIC)
@few
@given(seeds, st.sampled_from([(1, 2), (2, 2), (3, 1)]))
def test_repeating_changes_nothing(name, seed, counts):
    image, _, marks = scene(seed)
    found = labels_of(name, np.tile(image, counts), np.tile(marks, counts))
    assert_same(found, np.tile(labels_of(name, image, marks), counts))


@pytest.mark.parametrize("name", SYMMETRIC)
def test_repeating_changes_nothing_under_uneven_light_and_with_objects_cut(name):
    image, _, marks = scene(4)
    image = image * np.linspace(0.75, 1.25, SHAPE[1]) * np.linspace(1.1, 0.9, SHAPE[0])[:, None]
    image, marks = image[6:, :-9].astype(np.uint16), marks[6:, :-9]
    found = labels_of(name, np.tile(image, (2, 2)), np.tile(marks, (2, 2)))
    expected = np.tile(labels_of(name, image, marks), (2, 2))
    assert_same(found, expected)


@pytest.mark.parametrize("name", MODELS)
@few
@given(seeds, st.integers(1, 8), st.sampled_from([20_000, 65_535]))
def test_hot_pixels_change_nothing_elsewhere(name, seed, count, level):
    image, _, marks = scene(seed)
    hot = np.zeros(SHAPE, bool)
    hot.flat[np.random.default_rng(seed).integers(hot.size, size=count)] = True
    away = ~ndimage.maximum_filter(hot, 5)
    found = labels_of(name, np.where(hot, np.uint16(level), image), marks)
    assert_same(found[away], labels_of(name, image, marks)[away])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("masked", [False, True], ids=["frame", "masked margin"])
@few
@given(seeds, st.tuples(*[st.integers(1, 30)] * 2), st.sampled_from([0, 65_535]))
def test_a_margin_changes_nothing_inside(name, masked, seed, widths, level):
    image, _, marks = scene(seed)
    inside = np.pad(np.ones(SHAPE, bool), widths)
    wider = np.pad(image, widths, constant_values=level)
    found = labels_of(name, wider, np.pad(marks, widths), mask=inside if masked else None)
    assert not found[~inside].any()
    assert_same(found[inside], labels_of(name, image, marks).ravel())
