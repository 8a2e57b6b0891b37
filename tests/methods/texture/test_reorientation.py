import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import graphseg as gs
from graphseg import potentials as P
from graphseg.methods.texture.reorientation import TrainingOrientation, symmetries


def fabric(seed, shape=(65, 72)):
    """Diagonal twill beside upright threads, both lit from one side."""
    noise = np.random.default_rng(seed).normal(size=shape)
    twill = sum(np.roll(noise, (shift, shift), (0, 1)) for shift in range(3)) / 3**0.5
    threads = 2.4 * gaussian_filter(noise, 1.5, axes=[0])
    labels = (np.indices(shape)[1] >= 36).astype(np.int32)
    return 10 + np.choose(labels, [twill, threads]), labels


@pytest.fixture(scope="module")
def model():
    image, labels = fabric(0)
    recipe = gs.load_model("texture").set_params(learner=None, texture__n_patches=2000)
    return recipe.fit([image], [labels])


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_the_symmetries_are_distinct_and_can_be_undone(rng, ndim):
    array = rng.random((2, 3, 4, 5)[: ndim + 1])
    turned = [symmetry.apply(array) for symmetry in symmetries(ndim)]
    assert len({each.tobytes() for each in turned}) == {1: 2, 2: 8, 3: 48}[ndim]
    for symmetry, each in zip(symmetries(ndim), turned, strict=True):
        np.testing.assert_array_equal(symmetry.undo(each), array)


@settings(max_examples=8)
@given(st.integers(1, 99), st.sampled_from(symmetries(2)[1:]))
def test_turning_or_repeating_an_image_keeps_its_labels(model, seed, symmetry):
    image, truth = fabric(seed)
    found = model.predict(image)
    assert np.mean(found == truth) > 0.98
    assert np.mean(symmetry.undo(model.predict(symmetry.apply(image))) != found) < 0.005
    assert np.mean(model.predict(np.tile(image, (2, 1))) != np.tile(found, (2, 1))) < 0.005


def test_a_turn_that_exchanges_two_classes_is_not_tried(rng):
    noise, labels = rng.normal(size=(48, 48)), (np.indices((48, 48))[1] >= 24).astype(np.int32)
    image = np.choose(labels, [gaussian_filter(noise, 1.5, axes=[axis]) for axis in (0, 1)])
    orientation = TrainingOrientation.of([gs.Image(image)], [labels])
    assert orientation.allowed.tolist() == [s.order == (0, 1) for s in symmetries(2)]


def test_a_coarse_axis_goes_where_the_training_volume_had_it(rng):
    volume = gaussian_filter(rng.normal(size=(6, 16, 16)), (0, 1, 1))
    labels = np.indices(volume.shape)[2] // 8
    grain = P.PatchGMM(reorient=True).fit([gs.Image(volume, spacing=(3, 1, 1))], [labels])

    def costs(data, spacing):
        return grain.term(gs.Grid(data.shape), gs.Image(data, spacing=spacing), 2).costs

    turned = costs(volume.transpose(1, 2, 0), (1, 1, 3)).transpose(2, 0, 1, 3)
    np.testing.assert_allclose(turned, costs(volume, (3, 1, 1)), atol=1e-3)


@pytest.mark.parametrize("name", ["texture", "grain", "energy"])
def test_a_tile_of_a_turned_image_has_the_whole_images_costs(model, name):
    image = gs.Image(fabric(1, (121, 72))[0][::-1], full_scale=15)
    potential = model.fitted_.potentials[name].frozen(gs.Grid(image.shape), image)
    assert potential.report(image).settings["orientation"] in ("-y x", "y -x")
    region = slice(0, 100), slice(0, 70)
    tile = gs.Image(image.data[region], full_scale=15)
    part = potential.within(region, image.shape).term(gs.Grid(tile.shape), tile, 2).costs
    whole = potential.term(gs.Grid(image.shape), image, 2).costs
    np.testing.assert_allclose(np.diff(part[:50, :20]), np.diff(whole[:50, :20]), atol=1e-3)
