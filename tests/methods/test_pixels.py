import numpy as np
import pytest

import graphseg as gs
from benchmarks.pixels import SETS, VARIANTS, scores

Y, X = np.indices((64, 64))
LINE = abs(Y - 0.3 * X - 20) < 0.8


def lines(seed, noise=10):
    """Give a faint thin line in noise, and a few strokes on it and beside it."""
    marks = 2 * (LINE & (X < 44)) + np.isin(Y, (5, 12, 52, 58))
    return np.random.default_rng(seed).normal(100 + 25 * LINE, noise), marks


@pytest.fixture(scope="module")
def model():
    return gs.load_model("pixels").fit(*zip(lines(0), strict=True))


def test_zero_is_unmarked_and_only_the_line_is_thin(model):
    assert model.classes_.tolist() == [1, 2]
    ground, line = model.fitted_.potentials["ridges"].thinness_
    assert ground == 0 and line > 0.4


@pytest.fixture(scope="module")
def noisy_model():
    return gs.load_model("pixels").fit(*zip(lines(0, noise=40), strict=True))


def test_the_ridges_keep_a_faint_line_that_smoothing_erases(noisy_model):
    network = noisy_model.network(lines(0, noise=40)[0]).with_weights({"smooth": 60})
    kept, bare = (gs.infer(network.with_weights({"ridges": w})).labels == 1 for w in (60, 0))
    assert kept[LINE].mean() > 0.6 > bare[LINE].mean() and kept[~LINE].mean() < 0.25


def test_a_line_that_is_plain_to_see_earns_nothing(model, noisy_model):
    plain, faint = (m.fitted_.potentials["ridges"].faintness_[1] for m in (model, noisy_model))
    assert plain == 0 and faint > 0.5


def test_learned_smoothing_gives_way_between_classes_and_not_within_one(rng):
    image = np.dstack([5 + (X >= 32), 5 + 4 * (Y >= 32)]) + rng.normal(0, 0.01, (64, 64, 2))
    image, marks = gs.Image(image, channel_axis=-1), np.select([X == 5, X == 58], [0, 1], -1)
    potts = gs.potentials.LearnedPotts(features="intensity").fit([image], [marks])
    down, across = potts.term(gs.Grid((64, 64)), image, 2).strength
    assert down.min() > 0.8 and across[:, 31] == pytest.approx(potts.floor, abs=0.01)


def test_scribbles_train_it_in_one_step():
    image, marks = lines(0)
    found = gs.load_model("pixels").run(image, scribbles=marks)
    assert (found.labels[LINE] == 2).mean() > 0.9 and found.probabilities.shape == (64, 64, 2)
    np.testing.assert_array_equal(found.labels[marks > 0], marks[marks > 0])


@pytest.mark.parametrize("shape", [(48, 60), (10, 20, 24)])
def test_a_clear_border_is_exact_though_no_stroke_is_near_it(rng, shape):
    truth = 1 + (np.indices(shape)[-1] * 3 // shape[-1])
    marks = truth * np.isin(np.indices(shape)[-1], np.array([1, 3, 5]) * shape[-1] // 6)
    image = gs.Image(rng.normal(100 + 20 * truth, 1))
    np.testing.assert_array_equal(
        gs.load_model("pixels").fit([image], [marks]).predict(image), truth
    )


def test_it_says_what_it_lacks(monkeypatch):
    image, marks = lines(0)
    with pytest.raises(gs.InputError, match="fit the model, give it scribbles"):
        gs.segment(image, "pixels")
    monkeypatch.setattr("graphseg.model.tiles.sampling.SAMPLE_PIXELS", 40**2)
    with pytest.raises(gs.InputError, match="Train it on a crop"):
        gs.segment(image, "pixels", scribbles=marks, tile=32)


def test_tiles_give_the_whole_run(model):
    image = np.hstack([lines(1)[0], lines(2)[0]])
    np.testing.assert_array_equal(model.predict(image, tile=64), model.predict(image))


@pytest.mark.parametrize(("name", "least"), [("pixels_drive", 0.75), ("pixels_isbi2012", 0.75)])
def test_its_accuracy_on_real_strokes(real_data, name, least):
    found = scores(real_data / name, SETS[name], VARIANTS, slice(5))
    dice = {variant: np.mean(values) for variant, values in found.items()}
    assert dice["`pixels`"] > max(least, dice["without edge terms"] + 0.012)
