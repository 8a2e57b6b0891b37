import numpy as np
import pytest

import graphseg as gs
from graphseg.learning.batches import batched
from graphseg.learning.examples import checked_data

from .test_learners import RING, mixed_network

GRAPHS = {
    "grids": [gs.Grid((3, 4), 8), gs.Grid((1, 5), 8), gs.Grid((4, 2), 8, mask=np.tri(4, 2) > 0)],
    "volumes": [gs.Grid((2, 2, 3), 26), gs.Grid((3, 3, 2), 26)],
    "chains": [gs.Grid(4), gs.Grid(2)],
    "graphs": [RING, gs.Graph(3), gs.Graph(3, [(2, 0)])],
}


def labelled(rng, networks):
    return checked_data(networks, [rng.integers(3, size=net.graph.shape) for net in networks])


@pytest.mark.parametrize("graphs", GRAPHS.values(), ids=GRAPHS)
def test_a_batch_has_the_summed_features_of_its_networks(rng, graphs):
    table, networks = rng.random((3, 3)), [mixed_network(rng, graph, 3) for graph in graphs]
    for index, net in enumerate(networks):
        tables = tuple(rng.random((*shape, 3, 3)) for shape in net.graph.block_shapes)
        net.add("even", gs.EdgeTerm(table, 2.0)).add("uneven", gs.EdgeTerm(table, 1.0 + index))
        net.add("tables", gs.EdgeTerm(tables))
    data = labelled(rng, networks)
    ((network, labels),) = batched(data)
    np.testing.assert_allclose(network.features(labels), sum(n.features(y) for n, y in data))
    assert network.graph.n_edges == sum(graph.n_edges for graph in graphs)
    assert (labels >= 0).sum() == network.graph.n_nodes
    assert network.offset == 3 * len(graphs)


def test_unlike_and_large_networks_stay_apart(rng):
    def potts(graph, table=None):
        return gs.MarkovNetwork(graph, 3).add("edges", gs.EdgeTerm(table))

    small = potts(gs.Grid((4, 4)))
    others = gs.Grid((4, 4), 8), gs.Grid((4, 4), spacing=(2, 1)), gs.Grid((99, 99)), RING
    for other in *map(potts, others), potts(small.graph, np.eye(3)):
        assert len(batched(labelled(rng, [small, small, other]))) == 2
    assert len(batched(labelled(rng, [small] * 12), fewest=4)) == 4


def test_an_engine_that_is_named_sees_each_network_alone(rng):
    shapes = set()

    class Noting:
        name = "noting"

        def supports(self, network):
            return True

        def run(self, network):
            shapes.add(network.graph.shape)
            return gs.infer(network, "icm")

    networks = [gs.MarkovNetwork.from_arrays(rng.random((3, 4, 3))) for _ in range(3)]
    learner = gs.MaxMargin(engine=Noting(), max_iterations=2)
    learner.fit(*zip(*labelled(rng, networks), strict=True))
    assert shapes == {(3, 4)}
