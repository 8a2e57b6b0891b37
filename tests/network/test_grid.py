from itertools import product

import numpy as np
import pytest

import graphseg as gs
from graphseg import potentials as P

LATTICES = [((5,), 2), ((3, 4), 4), ((3, 4), 8), ((2, 3, 4), 6), ((2, 3, 4), 18), ((2, 3, 4), 26)]
FARTHEST = {2: 1, 4: 1, 8: 2, 6: 1, 18: 2, 26: 3}


@pytest.mark.parametrize(("shape", "connectivity"), LATTICES)
@pytest.mark.parametrize("masked", [False, True])
def test_edges_join_exactly_the_neighbours(shape, connectivity, masked, rng):
    mask = rng.random(shape) < 0.7 if masked else np.ones(shape, bool)
    places = np.argwhere(mask)
    expected = [
        (i, j)
        for i, j in product(range(len(places)), repeat=2)
        if i < j
        and abs(places[i] - places[j]).max() == 1
        and abs(places[i] - places[j]).sum() <= FARTHEST[connectivity]
    ]
    grid = gs.Grid(shape, connectivity, mask=mask if masked else None)
    assert sorted(map(tuple, grid.edges.tolist())) == expected
    assert (grid.n_nodes, grid.n_edges) == (len(places), len(expected))


def test_axis_blocks_are_shaped_like_differences():
    values = np.zeros((2, 3, 4))
    assert gs.Grid(values.shape).block_shapes == tuple(
        np.diff(values, axis=axis).shape for axis in range(3)
    )


@pytest.mark.parametrize("shape", [(4,), (4, 4), (4, 4, 4)])
def test_square_pixels_with_axis_neighbours_have_factor_one(shape):
    assert gs.Grid(shape, spacing=0.3).boundary_weights == (1,) * len(shape)


@pytest.mark.parametrize(
    ("connectivity", "spacing"),
    [(8, (1, 1)), (4, (3, 1)), (8, (3, 1)), (18, (1, 1, 1)), (26, (1, 1, 1)), (26, (3, 1, 1))],
)
def test_a_ball_costs_about_the_same_on_any_lattice(connectivity, spacing):
    def surface_over_volume(connectivity, spacing):
        axes = np.meshgrid(*(np.arange(-24, 24.1, step) for step in spacing), indexing="ij")
        ball = np.linalg.norm(axes, axis=0) < 20
        net = gs.MarkovNetwork(gs.Grid(ball.shape, connectivity, spacing), 2).add("s", P.Potts())
        return net.energy(ball) / ball.sum()

    plain = surface_over_volume(None, (1,) * len(spacing))
    assert surface_over_volume(connectivity, spacing) == pytest.approx(plain, rel=0.17)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gs.Grid((2, 2, 2, 2, 2)), "1 to 4 axes"),
        (lambda: gs.Grid((0, 2)), "at least 1"),
        (lambda: gs.Grid((2, 2), 6), "4 or 8"),
        (lambda: gs.Grid((2, 2), spacing=(1, 0)), "positive"),
        (lambda: gs.Grid((2, 2), spacing=(1, 1, 1)), r"\(y, x\)"),
        (lambda: gs.Grid((2, 2), mask=np.ones((2, 3))), r"\(2, 3\).*\(2, 2\)"),
        (lambda: gs.Graph(2, [(0, 1), (1, 2)]), "Edge 1 ends at node 2"),
        (lambda: gs.Graph(2, [(-1, 1)]), "out of range"),
        (lambda: gs.Graph(2, [(1, 1)]), "to itself"),
        (lambda: gs.Graph(2, [(0.5, 1)]), "whole numbers"),
        (lambda: gs.Graph(3, [(0, 1, 2)]), r"\(E, 2\)"),
        (lambda: gs.Graph(2, names="aa"), "different names"),
    ],
)
def test_a_bad_graph_is_refused_with_the_cause(make, message):
    with pytest.raises(gs.InputError, match=message):
        make()


@pytest.mark.parametrize("shape", [(4, 5), (3, 1, 4), (2, 3, 2, 3)])
def test_any_offsets_and_extra_edges_give_the_edges_that_they_name(shape):
    rng = np.random.default_rng(0)
    offsets = [(1,) * len(shape), (0,) * (len(shape) - 1) + (-2,), (9,) + (0,) * (len(shape) - 1)]
    grid = gs.Grid(shape, offsets=offsets, edges=[(0, 7), (5, 2)])
    numbers = {place: number for number, place in enumerate(np.ndindex(shape))}
    steps = [(p, tuple(np.add(p, offset))) for offset in offsets for p in numbers]
    expected = [[numbers[p], numbers[q]] for p, q in steps if q in numbers] + [[0, 7], [5, 2]]
    assert grid.edges.tolist() == expected

    table, labels = rng.random((3, 3)), rng.integers(3, size=shape)
    network = gs.MarkovNetwork(grid, 3).add("edges", gs.EdgeTerm(table))
    assert network.energy(labels) == pytest.approx(table[*labels.ravel()[grid.edges.T]].sum())

    keep = rng.random(shape) < 0.8
    part = grid.restricted(keep)
    kept = grid.edges[keep.ravel()[grid.edges].all(axis=1)]
    assert np.flatnonzero(keep)[part.graph.edges].tolist() == kept.tolist()


def test_the_offsets_of_a_connectivity_weigh_the_same_in_any_order_and_direction():
    usual = gs.Grid((4, 4), 8).boundary_weights
    turned = gs.Grid((4, 4), offsets=[(-1, 1), (0, -1), (1, 1), (1, 0)]).boundary_weights
    assert turned == tuple(usual[block] for block in (3, 1, 2, 0))
    assert gs.Grid((4, 4), offsets=[(0, 1), (0, 4)], edges=[(0, 9)]).boundary_weights == (
        1,
        0.25,
        1,
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"offsets": [(0, 0)]}, "to itself"),
        ({"offsets": [(0, 2), (0, -2)]}, "twice"),
        ({"offsets": [(0, 1, 0)]}, "2 steps"),
        ({"offsets": []}, "one or more"),
        ({"offsets": [(0, 1)], "connectivity": 8}, "not both"),
        ({"edges": [(0, 16)]}, "out of range"),
        ({"edges": [[(0, 0), (4, 1)]]}, r"\(4, 1\), outside"),
    ],
)
def test_bad_offsets_and_extra_edges_are_refused(options, cause):
    with pytest.raises(gs.InputError, match=cause):
        gs.Grid((4, 4), **options)


@pytest.mark.parametrize(
    "grid",
    [gs.Grid((8, 12), offsets=[(0, 1), (-1, 0), (0, 5)], edges=[(0, 90)]), gs.Grid((2, 3, 4, 12))],
)
def test_image_potentials_and_learners_work_on_any_grid(grid):
    truth = (np.indices(grid.shape)[-1] > 5).astype(int)
    image = truth + np.random.default_rng(0).normal(scale=0.3, size=grid.shape)
    network = gs.MarkovNetwork(grid, 2).add("data", P.AMN(["intensity", "multiscale"]), image)
    network.add("smooth", P.ContrastPotts(), image)
    partial = np.where(np.indices(grid.shape)[-1] > 1, truth, -1)
    network.weights = gs.PseudoLikelihood().fit([network] * 2, [partial, truth])
    assert np.mean(gs.infer(network).labels == truth) > 0.97


def test_four_axes_show_in_a_notebook():
    image = gs.Image(np.random.default_rng(0).random((2, 3, 4, 5)), spacing=(9, 2, 1, 1))
    result = gs.infer(gs.MarkovNetwork.from_arrays(image.data[..., None] * [1, -1]))
    assert "<img" in image._repr_html_() and "<img" in result._repr_html_()
