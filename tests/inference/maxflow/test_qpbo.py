from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

import graphseg as gs

network_of = gs.MarkovNetwork.from_arrays
ENTRIES = st.sampled_from([0, 0, 1, -1, 2, 3.5, np.inf])


def spin_glass(rng, grid, field=1.0, attractive=0.0):
    strength = [rng.normal(attractive, 1, shape) for shape in grid.block_shapes]
    network = gs.MarkovNetwork(grid, 2).add("edges", gs.EdgeTerm(strength=strength))
    return network.add("nodes", gs.NodeTerm(field * rng.normal(size=(*grid.shape, 2))))


def relaxation(network):
    """Solve the LP over the local polytope, with a variable for each node and each edge."""
    flat = network.flatten().packed()
    (first, second), n_nodes, n_edges = (
        flat.graph.edges.T,
        *map(len, (flat.costs, flat.graph.edges)),
    )
    strength, ones = flat.pairs.strength[0], np.ones(n_edges)
    ends = [csr_array((ones, (range(n_edges), end)), (n_edges, n_nodes)) for end in (first, second)]
    a, b, both = ends[0].toarray(), ends[1].toarray(), np.eye(n_edges)
    rows = np.block([[-a, both], [-b, both], [a + b, -both]])
    costs = np.r_[np.diff(flat.costs)[:, 0] + strength @ (a + b), -2 * strength]
    found = linprog(costs, rows, np.r_[0 * ones, 0 * ones, ones], bounds=(0, 1))
    return found.fun + flat.costs[:, 0].sum(), found.x[:n_nodes]


@pytest.mark.parametrize(
    "grid",
    [
        gs.Grid((12, 13)),
        gs.Grid((9, 10), 8, mask=np.arange(90).reshape(9, 10) % 7 > 0),
        gs.Grid((4, 5, 6)),
        gs.Grid((2, 3, 3, 4)),
        gs.Grid((10, 11), offsets=[(0, -1), (3, 1), (-1, 0)]),
        gs.Grid((10, 11), edges=[(0, 50), (3, 99)]),
    ],
    ids=repr,
)
def test_the_bound_and_the_persistent_nodes_are_those_of_the_lp(rng, grid):
    network = spin_glass(rng, grid, field=grid.connectivity / 5)
    result, (bound, marginals) = gs.infer(network, "qpbo"), relaxation(network)
    assert result.lower_bound == pytest.approx(bound)
    whole = np.abs(marginals - 0.5) > 0.1
    np.testing.assert_array_equal(grid.pack(result.persistent), whole)
    np.testing.assert_array_equal(grid.pack(result.labels)[whole], marginals[whole].round())
    assert whole.any()


@given(
    st.lists(ENTRIES, min_size=24, max_size=24), st.lists(st.integers(0, 2), min_size=5, max_size=5)
)
def test_persistent_labels_raise_the_energy_of_no_labelling(entries, costs):
    edges = [(0, 1), (1, 2), (2, 0), (3, 2), (3, 4), (4, 1)]
    network = network_of(np.c_[costs, np.ones(5)], np.reshape(entries, (6, 2, 2)), edges=edges)
    labellings = np.array(list(product([0, 1], repeat=5)))
    energies = np.array([network.energy(labels) for labels in labellings])
    if energies.min() == np.inf:
        return
    result = gs.infer(network, "qpbo")
    fused = np.where(result.persistent, result.labels, labellings)
    assert (np.array([network.energy(labels) for labels in fused]) <= energies).all()
    assert result.lower_bound is None or result.lower_bound <= energies.min()
    assert result.status != "optimal" or result.energy == energies.min()


@pytest.mark.parametrize("shape", [(6, 7), (40, 50)])
def test_a_network_that_is_not_frustrated_is_solved_whole_though_every_node_ties(rng, shape):
    spins = rng.choice([-1, 1], shape)
    strength = [a * b for a, b in gs.Grid(shape).pairs(spins)]
    result = gs.infer(network_of(np.zeros((*shape, 2)), strength=strength), "qpbo")
    assert result.status == "optimal" and result.persistent.all()
    assert len(np.unique(spins * (2 * result.labels - 1))) == 1


def test_scipy_numbers_strong_components_in_reverse_topological_order(rng):
    tails, heads = rng.integers(300, size=(2, 400))
    arcs = csr_array((np.ones(400), (tails, heads)), (300, 300))
    ranks = connected_components(arcs, connection="strong")[1]
    assert (ranks[tails] >= ranks[heads]).all() and len(set(ranks)) > 50


def test_a_large_grid_agrees_with_its_list_of_edges_on_any_threads(rng):
    network = spin_glass(rng, gs.Grid((60, 70)), attractive=0.7)
    flat = network.flatten().packed()
    listed = gs.infer(
        network_of(flat.costs, None, flat.pairs.strength[0], edges=flat.graph.edges), "qpbo"
    )
    for threads in 1, 3:
        result = gs.infer(network, "qpbo", threads=threads)
        np.testing.assert_array_equal(result.persistent.ravel(), listed.persistent)
        assert result.lower_bound == pytest.approx(listed.lower_bound, rel=1e-5)
    assert 0.5 < listed.persistent.mean() < 1


def test_it_never_does_worse_than_its_start(rng):
    network = spin_glass(rng, gs.Grid((12, 12)), field=0.4)
    best = gs.infer(network, "exact")
    assert gs.infer(network, "qpbo", init=best.labels).energy == pytest.approx(best.energy)
    stopped = gs.infer(network, "qpbo", time_limit=0)
    assert stopped.status == "time_limit" and not stopped.persistent.any()


def test_refusals():
    with pytest.raises(gs.UnsupportedNetworkError, match=r"has 3.*'fusion'"):
        gs.infer(network_of(np.zeros((2, 3))), "qpbo")
    with pytest.raises(gs.InputError, match="Every labelling"):
        gs.infer(network_of([[0, np.inf]] * 2, [[np.inf, 0], [0, 0]]), "qpbo")


def test_auto_searches_only_among_the_nodes_that_are_not_persistent(rng):
    network, seen = spin_glass(rng, gs.Grid((14, 14)), field=0.7), []
    result = gs.infer(network, callback=lambda step, labels: seen.append((step, labels)))
    assert result.engine == "qpbo" and 0.5 < result.persistent.mean() < 1
    assert result.energy == pytest.approx(gs.infer(network, "exact").energy)
    assert all(step.energy == pytest.approx(network.energy(labels)) for step, labels in seen)
