import itertools

import numpy as np
import pytest

import graphseg as gs
from graphseg.network import st_graph


def random_network(seed):
    """Submodular tables of any sign, with parallel edges and forbidden states."""
    rng = np.random.default_rng(seed)
    edges = [(0, 1), (1, 0), (1, 2), (3, 2), (0, 3), (0, 3)]
    tables, costs = rng.normal(size=(6, 2, 2)), rng.normal(size=(4, 2))
    tables[:, 0, 1] = tables[:, 0, 0] + tables[:, 1, 1] - tables[:, 1, 0] + rng.integers(2, size=6)
    if seed % 2:
        tables[2, 0, 1] = tables[3, 1, 0] = costs[0, seed % 4 // 2] = np.inf
    net = gs.MarkovNetwork.from_arrays(costs, tables, edges=edges)
    net.offset = 2.5
    return net


def masked_grid():
    costs = np.random.default_rng(0).normal(size=(2, 3, 2))
    return gs.MarkovNetwork.from_arrays(costs, mask=[[True, False, True], [True, True, True]])


@pytest.mark.parametrize("net", [*map(random_network, range(6)), masked_grid()])
def test_every_cut_costs_its_labellings_energy(net):
    graph = st_graph(net)
    arcs = list(graph.edges(data="capacity"))
    assert min(capacity for *_, capacity in arcs) > 0
    for labels in itertools.product((0, 1), repeat=net.graph.n_nodes):
        side = {"s": 0, "t": 1, **dict(enumerate(labels))}
        cut = sum(capacity for u, v, capacity in arcs if side[u] < side[v])
        energy = net.energy(net.graph.unpack(np.array(labels)))
        assert cut + graph.graph["offset"] == pytest.approx(energy)


@pytest.mark.parametrize(
    ("net", "cause"),
    [
        (np.zeros((2, 2)), "not ndarray"),
        (gs.MarkovNetwork.from_arrays(np.zeros((2, 3))), "two labels"),
        (gs.MarkovNetwork.partition([1], edges=[(0, 1)]), "no fixed labels"),
        (gs.MarkovNetwork.from_arrays(np.zeros((2, 2)), np.eye(2)), "submodular"),
        (gs.MarkovNetwork.from_arrays(np.zeros((2, 2)), [[np.inf, np.inf], [0, 0]]), "equal"),
        (masked_grid().add("used", gs.LabelCostTerm(1)), "nodes and edges alone"),
        (gs.MarkovNetwork(gs.Grid((1000, 1000)), 2), "graphcut"),
    ],
)
def test_other_networks_are_refused_with_the_cause(net, cause):
    with pytest.raises(gs.GraphsegError, match=cause):
        st_graph(net)
