import numpy as np
import pytest

import graphseg as gs
from graphseg.testing import brute_force

network_of = gs.MarkovNetwork.from_arrays
STEPS = np.subtract.outer(np.arange(5), np.arange(5))
TABLES = {
    "linear": np.abs(STEPS) * 0.1,
    "squared": STEPS**2 * 0.1,
    "huber": np.where(np.abs(STEPS) > 1, np.abs(STEPS) - 0.5, STEPS**2 / 2),
    "shifted": np.abs(STEPS - 1) + np.arange(5) / 3,
    "uneven levels": np.abs(np.subtract.outer(*[[0, 0.1, 0.7, 0.8, 2]] * 2)),
}
GRIDS = [
    gs.Grid(9),
    gs.Grid((4, 4), 8, mask=np.arange(16).reshape(4, 4) % 5 > 0),
    gs.Grid((2, 2, 3)),
    gs.Grid((2, 1, 2, 2)),
    gs.Grid((3, 4), offsets=[(0, -1), (2, 1), (-1, 0)]),
    gs.Graph(6, [(0, 1), (1, 0), (2, 1), (3, 4), (4, 2), (2, 3)]),
]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("graph", GRIDS, ids=repr)
def test_equals_variable_elimination(rng, table, graph):
    costs = rng.normal(size=(*graph.shape, 5))
    costs[..., 1:][rng.random((*graph.shape, 4)) < 0.15] = np.inf
    strength = [rng.random(shape) for shape in graph.block_shapes]
    for edges in gs.EdgeTerm(TABLES[table], strength), gs.EdgeTerm(TABLES[table], 0.5):
        network = gs.MarkovNetwork(graph, 5).add("nodes", gs.NodeTerm(costs)).add("edges", edges)
        result = gs.infer(network, "ishikawa")
        assert result.status == "optimal" and result.gap < 1e-7
        assert result.energy == pytest.approx(gs.infer(network, "exact").energy)


def test_any_tables_with_the_monge_property(rng):
    tables = -rng.random((4, 4, 4)).cumsum(axis=1).cumsum(axis=2) + rng.normal(size=(4, 4, 1)) * 3
    network = network_of(rng.normal(size=(4, 4)), tables, edges=[(0, 1), (1, 2), (2, 0), (3, 1)])
    assert gs.infer(network, "ishikawa").energy == pytest.approx(brute_force(network).energy)


@pytest.mark.parametrize("table", ["linear", "squared"])
@pytest.mark.parametrize("shape", [(30, 40), (6, 10, 12)])
def test_on_an_image_it_meets_the_lp_bound(rng, table, shape):
    network = network_of(rng.random((*shape, 5)), TABLES[table], 0.7)
    result, relaxed = gs.infer(network, "ishikawa"), gs.infer(network, "trws")
    assert relaxed.lower_bound - 1e-6 <= result.energy <= relaxed.energy + 1e-6
    assert result.gap < 1e-6 * result.energy
    assert result.energy == pytest.approx(relaxed.lower_bound, rel=1e-3)


def test_refusals_name_the_labels():
    costs = np.zeros((2, 2, 5))
    with pytest.raises(gs.UnsupportedNetworkError, match=r"convex.*cost\(0, 2\).*'expansion'"):
        gs.infer(network_of(costs, np.minimum(np.abs(STEPS), 2)), "ishikawa")
    with pytest.raises(gs.UnsupportedNetworkError, match="finite"):
        gs.infer(network_of(costs, np.where(np.abs(STEPS) > 1, np.inf, 0)), "ishikawa")
    with pytest.raises(gs.UnsupportedNetworkError, match=r"on the edge from \(0, 0\)"):
        gs.infer(network_of(costs, STEPS**2, -1), "ishikawa")


def test_auto_uses_it_while_its_graph_is_small(rng, monkeypatch):
    network = network_of(rng.random((12, 12, 5)), TABLES["linear"])
    assert gs.infer(network).engine == "ishikawa"
    monkeypatch.setattr("graphseg.inference.auto._LAYERED_ARCS", 1000)
    assert gs.infer(network).engine == "expansion"
