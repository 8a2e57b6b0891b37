import numpy as np
import pytest
from scipy.stats import norm

import graphseg as gs
from graphseg import potentials as P


def costs_of(potential, image):
    return potential.term(gs.Grid(image.shape), image, 2).costs


def figure():
    """Give a body with a head of another colour, a far patch of a third, and marks on neither."""
    image, marks = np.zeros((60, 120, 3)), np.full((60, 120), -1, np.int32)
    image[25:45, 20:40], image[15:25, 25:35], image[20:40, 90:110] = np.eye(3)
    marks[35, 25:35], marks[55, 10:50] = 1, 0
    return gs.Image(image, channel_axis=-1), marks


def test_the_costs_are_the_log_ratio_of_two_gaussians():
    sample = norm.ppf((np.arange(4000) + 0.5) / 4000)
    values, marks = np.r_[sample - 0.5, sample + 0.5], np.repeat(np.int32([0, 1]), 4000)
    image = gs.Image(values)
    plain = P.ColorHistogram(doubt=1e-9, background_doubt=1e-9, far=1e9)
    costs = costs_of(plain.prepare(image, P.Hints(2, marks)), image)
    middle = abs(values) < 1.5
    np.testing.assert_allclose((costs[:, 0] - costs[:, 1])[middle], values[middle], atol=0.1)


def test_an_unmarked_colour_leans_to_the_object_unless_it_lies_far_off():
    image, marks = figure()
    costs = costs_of(P.ColorHistogram().prepare(image, P.Hints(2, marks)), image)
    np.testing.assert_allclose(costs[20, 30], [np.log(0.03 / 0.008), 0], atol=1e-3)
    assert costs[30, 100].argmin() == 0


@pytest.mark.parametrize(("margin", "head"), [(0.6, 1), (0, 0)])
def test_a_missed_part_beside_the_object_does_not_vote_for_itself(margin, head):
    image, marks = figure()
    labels = (image.values[..., 0] + image.values[..., 2]).astype(np.int32)
    colors = P.ColorHistogram(margin=margin).prepare(image, P.Hints(2, marks))
    found = costs_of(colors.update(image, labels), image).argmin(axis=-1)
    assert (found[20, 30], found[35, 30], found[30, 100]) == (head, 1, 0)


def test_the_background_is_found_whatever_its_value():
    image, marks = figure()
    one, other = (
        gs.segment(image, scribbles=np.choose(marks + 1, v)) for v in [(0, 1, 2), (0, 2, 1)]
    )
    np.testing.assert_array_equal(one, 3 - other)
    np.testing.assert_array_equal(one == 2, image.values[..., :2].any(axis=-1))


@pytest.mark.parametrize("n_channels", [1, 2, 7])
def test_any_number_of_channels_will_do(rng, n_channels):
    truth = np.pad(np.ones((20, 20), int), 15)
    image = rng.normal(10 + 6 * truth[..., None] * (np.arange(n_channels) == 0))
    marks = np.zeros_like(truth)
    marks[3, 5:45], marks[25, 18:32] = 1, 2
    assert np.mean(gs.segment(image, scribbles=marks, channel_axis=-1) == 1 + truth) > 0.995


def test_contrast_adapts_to_the_texture_around_an_edge():
    signal = gs.Image(np.r_[np.tile([0, 1], 20), np.zeros(20), np.ones(20)])
    fixed, adapted = (
        P.ContrastPotts(floor=0, adapt=share).term(gs.Grid((80,)), signal, 2).strength[0]
        for share in (0, 1)
    )
    assert fixed[20] == fixed[59]
    assert adapted[20] == pytest.approx(np.exp(-0.5), abs=1e-3) and adapted[59] < 0.06


def test_it_asks_for_scribbles():
    with pytest.raises(gs.InputError, match="ColorHistogram needs scribbles"):
        gs.Model({"color": P.ColorHistogram()}, n_classes=2).predict(np.eye(4))


@pytest.mark.parametrize(
    ("ground", "thing"), [(np.s_[3, 5:45], np.s_[25, 18:32]), (np.s_[25, 5:45], np.s_[4, 2:9])]
)
def test_one_stroke_along_a_side_or_through_the_middle_is_the_background(ground, thing):
    marks = np.full((50, 50), -1, np.int32)
    marks[ground], marks[thing] = 1, 0
    assert P.ColorHistogram().prepare(gs.Image(np.eye(50)), P.Hints(2, marks)).background_ == 1
