import numpy as np
import pytest

import graphseg as gs
from graphseg import potentials as P


def network(potential, shape, n_labels, image=None, **grid):
    return gs.MarkovNetwork(gs.Grid(shape, **grid), n_labels).add("it", potential, image)


def node_costs(*args, **grid):
    return network(*args, **grid).flatten().costs


@pytest.mark.parametrize(
    ("potential", "energy"),
    [
        (P.Potts(), 2),
        (P.Ordinal(), 1 + 3),
        (P.Ordinal(truncate=2), 1 + 2),
        (P.Ordinal("quadratic"), 1 + 9),
        (P.Ordinal("quadratic", truncate=5), 1 + 5),
    ],
)
def test_smoothing_has_its_closed_form(potential, energy):
    assert network(potential, 4, 5).energy([0, 0, 1, 4]) == energy


def test_a_coarse_axis_weighs_less():
    net = network(P.Ising(), (2, 2), 2, spacing=(2.0, 0.5))
    assert (net.energy([[0, 0], [1, 1]]), net.energy([[0, 1], [0, 1]])) == (0.5, 2)


def test_contrast_potts_has_its_closed_form_and_ignores_what_is_masked():
    net = network(P.ContrastPotts(floor=0.1), 5, 2, [0, 0, 0, 6, 999], mask=[1, 1, 1, 1, 0])
    assert net.energy([0, 1, 1, 1, 0]) == pytest.approx(1)
    assert net.energy([0, 0, 0, 1, 0]) == pytest.approx(0.1 + 0.9 * np.exp(-36 / (2 * 12)))


def test_scribbles_are_hard_and_carry_no_weight():
    net = network(P.Scribbles([2, 0, 1]), 3, 2)
    assert [net.energy(y) for y in ([1, 0, 0], [1, 1, 0], [0, 0, 0])] == [0, 0, np.inf]
    assert net.weights.size == 0


@pytest.mark.parametrize(
    ("potential", "image"),
    [
        (P.Probabilities([[0.8, 0.2], [0, 1]]), None),
        (P.Probabilities(), [[0.8, 0.2], [0, 1]]),
        (P.Probabilities(), [[204, 51], [0, 255]]),
        (P.Probabilities(), [0.2, 1]),
        (P.Probabilities(logits=True), [[1000 + np.log(4), 1000], [-500, 500]]),
        (P.Probabilities([-np.log(4), 900], logits=True), None),
        (P.Probabilities(lambda pixels: pixels / 10), [2, 10]),
    ],
)
def test_probabilities_cost_their_floored_negative_log(potential, image):
    expected = -np.log([[0.8, 0.2], [1e-6, 1]])
    assert node_costs(potential, 2, 2, image) == pytest.approx(expected)


def three_bands(rng):
    labels = np.repeat([0, 1, 2], 20)[:, None].repeat(60, axis=1)
    return rng.normal(np.array([40, 120, 220])[labels], 6).clip(0, 255).astype(np.uint8), labels


def test_a_trained_mixture_gives_the_gaussian_log_ratio(rng):
    labels = np.repeat([0, 1], 2000)
    color = P.ColorGMM(components=1).fit([rng.normal(10 + 2 * labels, 1)], [labels])
    costs = node_costs(color, 3, 2, [10.0, 11.0, 12.0])
    assert costs == pytest.approx(np.array([[0, 2], [0, 0], [2, 0]]), abs=0.2)


@pytest.mark.parametrize(
    "convert", [lambda a: a, lambda a: a / 255, lambda a: a.astype(np.uint16) * 16]
)
def test_a_trained_mixture_knows_a_crop_without_the_brightest_class(convert, rng):
    image, labels = three_bands(rng)
    color = P.ColorGMM().fit([image], [labels])
    assert np.array_equal(
        node_costs(color, (40, 60), 3, convert(image[:40])).argmin(-1), labels[:40]
    )


def test_a_trained_mixture_follows_an_unusual_scale_and_shuns_an_absent_class(rng):
    image, labels = three_bands(rng)
    color = P.ColorGMM().fit([image], [2 * labels])
    assert np.array_equal(node_costs(color, image.shape, 6, image * 1e3).argmin(-1), 2 * labels)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("scale", [0.3, 0.6, 1.9, 4, 16, 257, 1 / 255, 1e-7])
def test_a_trained_mixture_follows_any_scale_of_another_image(dtype, scale, rng):
    (image, labels), (other, _) = three_bands(rng), three_bands(rng)
    color = P.ColorGMM().fit([image.astype(dtype)], [labels])
    scaled = (other * float(scale)).astype(np.uint16 if scale > 2 else np.float32)
    assert np.array_equal(node_costs(color, image.shape, 3, scaled).argmin(-1), labels)


@pytest.mark.parametrize("rows", [slice(0, 20), slice(20, 40), slice(0, 60)])
def test_a_hot_pixel_or_a_lone_class_does_not_rescale_an_image(rows, rng):
    image, labels = three_bands(rng)
    image = image.astype(np.uint16) * 5
    color = P.ColorGMM().fit([image], [labels])
    crop = image[rows].copy()
    crop[0, 0] = 65535
    assert np.mean(node_costs(color, crop.shape, 3, crop).argmin(-1) == labels[rows]) > 0.999


@pytest.mark.parametrize("scale", [0.3, 1.9, 4])
def test_broad_classes_also_follow_the_scale(scale, rng):
    labels = np.arange(1200).reshape(30, 40) < 300
    image, other = rng.normal(70 + 100 * labels, 20, (2, 30, 40)).clip(0, 255).astype(np.uint8)
    color = P.ColorGMM(1).fit([image], [labels])
    plain, scaled = (
        node_costs(color, (30, 40), 2, x).argmin(-1) for x in (other, other * float(scale))
    )
    assert np.mean(plain == scaled) > 0.99


def test_an_untrained_mixture_clusters_from_dark_to_bright(rng):
    image, labels = three_bands(rng)
    assert np.array_equal(
        node_costs(P.ColorGMM(), image.shape, 3, 255 - image).argmin(-1), 2 - labels
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: network(P.Ising(), 2, 3), "P.Potts"),
        (lambda: P.Ordinal("square"), "linear, quadratic"),
        (lambda: network(P.ContrastPotts(), 2, 2), "needs the image"),
        (lambda: network(P.ContrastPotts(), (2, 2), 2, np.ones((3, 2))), r"\(3, 2\).*\(2, 2\)"),
        (lambda: network(P.Scribbles([0, 3]), 2, 2), r"3 stands at \(1,\)"),
        (lambda: network(P.Probabilities([[-1, 2]]), 1, 2), "logits=True"),
        (lambda: network(P.Probabilities([[np.nan, 1]]), 1, 2), r"NaN stands at \(0,\)"),
        (lambda: network(P.Probabilities(np.ones((2, 3, 4))), (3, 4), 2), "moveaxis"),
        (lambda: P.ColorGMM().fit([[1, 2]], [[-5, 1]]), "gs.Model takes labels of any value"),
        (lambda: network(P.ColorGMM().fit([[1, 2]], [[0, 1]]), 1, 2, [[1, 2]]), "channels"),
    ],
)
def test_misuse_is_refused_with_the_way_out(make, message):
    with pytest.raises(gs.InputError, match=message):
        make()


def test_geodesic_distances_are_physical():
    marks = np.full((9, 9), -1, np.int32)
    marks[0, 4], marks[4, 0] = 0, 1
    image = gs.Image(np.ones((9, 9)), spacing=(3, 1))
    geodesic = P.Geodesic().prepare(image, P.Hints(2, marks))
    costs = node_costs(geodesic, (9, 9), 2, image, spacing=(3, 1))
    np.testing.assert_allclose(costs[4, 4], [12 / 16, 4 / 16], rtol=1e-5)


def test_proximity_holds_back_only_an_object_that_looks_like_its_surroundings(rng):
    marks = np.repeat([0, -1, 1, -1, 0], 20).astype(np.int32)

    def costs(signal):
        image = gs.Image(rng.normal(signal))
        return node_costs(P.Proximity().prepare(image, P.Hints(2, marks)), 100, 2, image)

    alike, distinct = costs(np.zeros(100)), costs(50.0 * (abs(np.arange(100) - 50) < 25))
    assert not alike[:, 0].any()
    assert not alike[30:70].any()
    assert alike[:20, 1].min() > 0.01
    assert distinct.max() < 1e-3


def test_marks_set_the_contrast_and_strength_of_smoothing():
    signal = gs.Image([0, 1, 0, 1, 0, 1, 9, 9, 9, 9, 9, 900, 900])
    marks = np.array([-1, 0, 0, -1, -1, -1, 1, 1, -1, -1, -1, -1, -1], np.int32)
    potentials = (
        P.ContrastPotts(0.1, 0),
        P.ContrastPotts(0.1, 0, 9).prepare(signal, P.Hints(2, marks)),
    )
    plain, marked = (p.term(gs.Grid((13,)), signal, 2).strength[0] for p in potentials)
    assert marked[7] == pytest.approx(4.5 / 9)
    assert plain[5] / plain[7] > 0.9 > 0.7 > marked[5] / marked[7]


def test_a_refit_follows_the_labels_that_it_is_given(rng):
    image, halves = gs.Image(np.sort(rng.random(400)).reshape(20, 20)), np.arange(400) // 200
    halves = halves.reshape(20, 20).astype(np.int32)
    colors = P.ColorGMM().prepare(image, P.Hints(2, halves))
    for labels in (halves, 1 - halves):
        costs = node_costs(colors.update(image, labels), (20, 20), 2, image)
        assert (costs.argmin(axis=-1) == labels).mean() > 0.9


def test_probabilities_that_tell_nothing_are_even():
    for potential in (P.Probabilities([[0, 0]]), P.Probabilities([[-np.inf] * 2], logits=True)):
        np.testing.assert_allclose(node_costs(potential, 1, 2), np.log([[2, 2]]))
