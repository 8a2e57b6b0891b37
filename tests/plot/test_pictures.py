from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest
from matplotlib.figure import Figure

import graphseg as gs
from graphseg import plot

BLUE, ORANGE = np.array([0, 114, 178]) / 255, np.array([230, 159, 0]) / 255
WHITE, GRAY = np.ones(3), np.full(3, 0.6)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn_at(ax, *pixel):
    """Read the picture at the centre of one of the image's own pixels."""
    (drawn,) = ax.images
    left, right, bottom, top = drawn.get_extent()
    shares = (np.array(pixel) - (top, left)) / (bottom - top, right - left)
    return drawn.get_array()[tuple((shares * drawn.get_array().shape[:2]).astype(int))]


@pytest.mark.parametrize("present", [[0, 1, 2], [2, 2, 2], [2, 900, -1]])
def test_a_label_has_one_colour_whatever_else_is_there(present):
    labels, column = np.array([present]), present.index(2)
    sure = np.eye(3)[np.where(labels == 2, 2, 0)]
    net = gs.MarkovNetwork.from_arrays(100 * (1 - sure))
    for ax in (
        plot.labels(labels, Figure().subplots()),
        plot.overlay(np.zeros((1, 3)), labels, Figure().subplots(), alpha=1),
        plot.marginals(sure, Figure().subplots()),
        plot.costs(net, "nodes", Figure().subplots()),
    ):
        np.testing.assert_allclose(drawn_at(ax, 0, column), ORANGE, atol=1e-6)


def test_zero_is_white_and_the_outside_gray(ax):
    plot.labels([[0, -1, 1]], ax)
    np.testing.assert_allclose([drawn_at(ax, 0, x) for x in range(3)], [WHITE, GRAY, BLUE], 1e-6)


def test_an_overlay_tints_labels_and_paints_marks(ax):
    plot.overlay([[0, 9, 9, 0]], [[0, 0, 1, 1]], ax, alpha=0.5, scribbles=[[0, 0, 0, 2]])
    expected = [np.zeros(3), WHITE, (WHITE + BLUE) / 2, ORANGE]
    np.testing.assert_allclose([drawn_at(ax, 0, x) for x in range(4)], expected, atol=1e-6)


def test_a_picture_ignores_dtype_scale_and_what_is_masked(rng):
    data, mask = rng.integers(0, 200, (9, 9)), np.indices((9, 9))[0] > 2
    images = data.astype(np.uint8), np.where(mask, data * 1e-9, np.nan), np.where(mask, data, 1e9)
    first, *others = (
        plot.overlay(gs.Image(image, mask=mask), ax=Figure().subplots()).images[0].get_array()
        for image in images
    )
    np.testing.assert_allclose(others, [first, first], atol=1e-6)


def test_spacing_reaches_each_plot(rng):
    net = gs.MarkovNetwork.from_arrays(rng.random((3, 4, 2)), spacing=(3, 1))
    result = gs.infer(net, "exact")
    for draw in plot.labels, plot.marginals, plot.entropy:
        assert draw(result, Figure().subplots()).get_aspect() == 3
    assert plot.costs(net, "edges", Figure().subplots()).get_aspect() == 3
    image = gs.Image(np.zeros((3, 4)), spacing=(0.3, 0.1))
    assert plot.overlay(image, ax=Figure().subplots()).get_aspect() == pytest.approx(3)


def test_slices_show_a_cube_as_three_squares_in_line(ax):
    labels = np.zeros((10, 30, 40), int)
    labels[1:3, 4:12, 20:28] = 1
    plot.slices(np.zeros(labels.shape), labels, ax, at=(2, 5, 21), alpha=1, spacing=(4, 1, 1))
    cube = np.isclose(ax.images[0].get_array()[..., :3], BLUE, atol=1e-6).all(axis=-1)
    (x, z_right), (y, z_below) = ax.get_xticks().astype(int), ax.get_yticks().astype(int)
    assert cube[y, x] and cube[y, z_right] and cube[z_below, x]
    side = cube[z_below].sum()
    assert (cube.sum(), cube[y].sum(), cube[:, x].sum()) == (3 * side**2, 2 * side, 2 * side)


def test_a_volume_shows_the_slice_that_is_asked_for(ax):
    plot.labels(np.arange(3).reshape(3, 1, 1), ax, z=2)
    np.testing.assert_allclose(drawn_at(ax, 0, 0), ORANGE, 1e-6)


def test_entropy_is_in_bits_and_blank_outside(ax):
    plot.entropy([[[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0.25] * 4, [0] * 4]], ax)
    assert [drawn_at(ax, 0, x) for x in range(3)] == [0, 1, 2]
    assert drawn_at(ax, 0, 3) is np.ma.masked


def test_costs_are_weighted_and_use_a_segmentations_classes():
    net = gs.MarkovNetwork.from_arrays(
        [[[0, 1], [0, 2], [0, 4]]], strength=[np.zeros((0, 3)), [[1, 3]]]
    )
    net.weights = [10, 2]
    nodes = plot.costs(net, "nodes", Figure().subplots(), label=1)
    edges = plot.costs(net, "edges", Figure().subplots())
    assert [drawn_at(nodes, 0, x) for x in range(3)] == [10, 20, 40]
    assert [drawn_at(edges, 0, x) for x in range(3)] == [2, 4, 6]

    found = gs.load_model("lookalikes").run([[0, 0, 9, 9]], scribbles=[[7, 0, 0, 2]])
    for ax in (
        plot.costs(found, "color", Figure().subplots()),
        plot.marginals(found, Figure().subplots()),
    ):
        np.testing.assert_allclose(drawn_at(ax, 0, 2), ORANGE, atol=0.01)


def test_a_graph_has_pies_and_edges_as_thick_as_they_are_strong(ax):
    net = gs.MarkovNetwork(gs.Graph(3, [(0, 1), (1, 2)], names=["$a", "b$$", "c"]), 2)
    net.add("edges", gs.EdgeTerm(strength=[4, -1]))
    plot.graph(net, [[1, 0], [0.5, 0.5], [0, 1]], ax, names={0: "$no", 1: "_yes$"})
    edges, _, wedges, _ = ax.collections
    assert edges.get_linewidths()[0] > 2 * edges.get_linewidths()[1]
    assert [dashes is None for _, dashes in edges.get_linestyles()] == [True, False]
    np.testing.assert_allclose(wedges.get_facecolors()[:, :3], [WHITE, WHITE, BLUE, BLUE], 1e-6)
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$no", r"_yes\$"]
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize("shape", [(1,), (5,), (2, 2, 2)])
def test_any_grid_is_drawn_as_a_graph(shape, ax):
    plot.graph(gs.MarkovNetwork(gs.Grid(shape), 2), ax=ax)
    assert len(ax.collections[-1].get_paths()) == np.prod(shape)


def test_an_animation_thins_a_run_and_keeps_its_last_step(ax, tmp_path):
    net, options = gs.MarkovNetwork.from_arrays(np.zeros((6, 6, 2))), {"sweeps": 23, "burn_in": 0}
    ax.figure.set_size_inches(1, 1)
    film = plot.animation(net, "gibbs", ax, frames=5, **options)
    assert [frame.number for frame in film.new_frame_seq()] == [1, 9, 17, 23]
    film.save(tmp_path / "run.gif", writer="pillow")
    with PIL.Image.open(tmp_path / "run.gif") as gif:
        assert gif.n_frames == 4
    last = gs.infer(net, "gibbs", **options).details["last"]
    shown = [[drawn_at(ax, y, x)[0] == 0 for x in range(6)] for y in range(6)]
    assert np.array_equal(shown, last)
    assert film._repr_html_().startswith('<img src="data:image/gif;base64,R0lGOD')


@pytest.mark.parametrize("shape", [(40,), (12, 14), (4, 12, 14)])
def test_an_overview_takes_signals_images_and_volumes(shape, rng):
    figure = plot.overview(gs.load_model("mixture").run(rng.random(shape)))
    assert [ax.get_title() for ax in figure.axes][2:4] == ["labels", "histogram"]


GRID = gs.MarkovNetwork.from_arrays(np.zeros((40, 40, 2)))
MISUSES = {
    "must be the same": lambda: plot.overlay(np.zeros((4, 4)), np.zeros((4, 5))),
    "whole numbers": lambda: plot.labels([[0.5]]),
    "channel_axis=-1": lambda: plot.overlay(np.zeros((4, 4, 3))),
    "Use gs.plot.overlay": lambda: plot.slices(np.zeros((4, 4))),
    "from 0 to 1": lambda: plot.slices(np.zeros((2, 2, 2)), at=(2, 0, 0)),
    "Only a volume": lambda: plot.labels([[1]], z=0),
    "task='mar'": lambda: plot.entropy(gs.Result(np.zeros((2, 2)), 0.0)),
    "no label 2": lambda: plot.marginals([[[0.5, 0.5]]], label=2),
    "Probabilities lie": lambda: plot.marginals([[[3, np.nan]]]),
    "Did you mean 'nodes'": lambda: plot.costs(GRID, "node"),
    "1,024 nodes": lambda: plot.graph(GRID),
    "of a Result": lambda: plot.energy_trace(GRID),
    "of a Segmentation": lambda: plot.overview(GRID),
    "Leave callback out": lambda: plot.animation(GRID, callback=print),
    "ax=ax": lambda: plot.overlay(np.eye(2), Figure().subplots()),
    "one matplotlib Axes": lambda: plot.labels([[1]], Figure().subplots(2)),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_explained(message):
    with pytest.raises(gs.InputError, match=message):
        MISUSES[message]()


def test_an_outline_alone_widens_with_the_picture_and_leaves_the_rest(ax):
    labels = np.zeros((700, 700), int)
    labels[100:200, 100:200] = 1
    row = plot.overlay(1.0 * labels, labels, ax, alpha=0).images[0].get_array()[150, 99:106]
    expected = [(0, 0, 0), *[plot.color_of(1)] * 3, (0.5,) * 3, (1, 1, 1), (1, 1, 1)]
    assert np.allclose(row, expected)


def test_a_factor_graph_has_a_square_and_links_for_each_factor():
    network = gs.MarkovNetwork(gs.Grid(5), 2)
    network.add("triples", gs.FactorTerm([(0, 1, 2), (2, 3, 4)], np.zeros((2, 2, 2))))
    _, links, squares, *_ = gs.plot.graph(network).collections
    assert (len(links.get_segments()), len(squares.get_paths())) == (6, 2)
    with pytest.raises(gs.InputError, match=r"gs\.plot\.graph"):
        gs.plot.costs(network, "triples")


def test_slices_pass_through_the_objects_and_not_the_empty_middle(ax):
    labels = np.zeros((20, 30, 30), int)
    labels[2:5, 3:8, 22:27] = 1
    plot.slices(np.zeros(labels.shape), labels, ax)
    ticks = [tick.get_text() for tick in (*ax.get_xticklabels(), *ax.get_yticklabels())]
    assert ticks == ["x = 24", "z = 3", "y = 5", "z = 3"]


@pytest.mark.parametrize(("energies", "drawn"), [([9, 4, 4], False), ([9, 5, 4], True)])
def test_a_repeated_last_energy_is_not_a_step_to_draw(energies, drawn):
    found = gs.load_model("mixture").set_params(n_classes=2).run(np.tri(16))
    trace = [SimpleNamespace(energy=energy) for energy in energies]
    found = replace(found, traces=[trace])
    assert any("energy" in ax.get_title() for ax in plot.overview(found).axes) == drawn


def test_an_overview_shows_the_strokes_and_no_energy_of_one_step():
    image, marks = np.repeat([[10] * 20 + [90] * 20], 40, axis=0), np.zeros((40, 40), int)
    marks[5:15, 5:15], marks[5:15, 25:35] = 1, 2
    figure = plot.overview(gs.load_model("scribbles").run(image, scribbles=marks))
    assert not any("energy" in ax.get_title() for ax in figure.axes)
    shown = figure.axes[0].images[0].get_array()
    assert np.ptp(shown[len(shown) // 4, len(shown) // 4, :3]) > 0.5
