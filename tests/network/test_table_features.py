from itertools import product

import numpy as np
import pytest

import graphseg as gs

GRAPHS = [
    gs.Grid(4),
    gs.Grid((2, 3), 8, mask=[[1, 1, 1], [0, 1, 1]]),
    gs.Grid((1, 3)),
    gs.Graph(4, [(1, 0), (1, 2), (2, 3), (3, 1)]),
]


@pytest.mark.parametrize("graph", GRAPHS, ids=repr)
@pytest.mark.parametrize("n_features", [0, 1, 2])
@pytest.mark.parametrize(("symmetric", "per_offset"), list(product([False, True], repeat=2)))
def test_it_is_the_edge_term_of_its_written_out_tables(
    rng, graph, n_features, symmetric, per_offset
):
    x = [rng.normal(size=(*shape, n_features)) for shape in graph.block_shapes]
    term = gs.TableFeatureTerm(
        x if n_features else None, symmetric=symmetric, per_offset=per_offset
    )
    net = gs.MarkovNetwork(graph, 3).add("table", term)
    n_tables = len(x) if per_offset else 1
    net.weights = rng.normal(size=n_tables * (6 if symmetric else 9) * max(n_features, 1))
    w = net.terms["table"].tables(net.weights)
    assert np.array_equal(w, w.swapaxes(1, 2)) == symmetric
    assert symmetric or np.array_equal(w.ravel(), net.weights)

    x = x if n_features else [np.ones((*shape, 1)) for shape in graph.block_shapes]
    tables = [np.einsum("...f,abf->...ab", own, w[i * per_offset]) for i, own in enumerate(x)]
    plain = gs.MarkovNetwork(graph, 3).add("table", gs.EdgeTerm(tuple(tables)))
    labels = graph.unpack(rng.integers(3, size=graph.n_nodes, dtype=np.int32))
    assert net.energy(labels) == pytest.approx(plain.energy(labels))
    found, expected = (gs.infer(n, "exact", task="mar", edge_marginals=True) for n in (net, plain))
    assert found.log_partition == pytest.approx(expected.log_partition)
    means = (n.expected_features(found.marginals, found.edge_marginals) for n in (net, plain))
    assert net.weights @ next(means) == pytest.approx(next(means)[0])
    bound = net.terms["table"]
    local = bound.local_features(labels)[:, 0] @ net.weights[bound.label_weights].T
    np.testing.assert_allclose(local, plain.flatten().conditional_costs(labels), atol=1e-12)


@pytest.mark.parametrize(
    ("features", "message"),
    [([[np.inf], [0]], "finite"), ([[np.nan], [0]], "NaN"), (np.ones((3, 2)), "shape")],
)
def test_bad_features_are_refused(features, message):
    with pytest.raises(gs.InputError, match=message):
        gs.MarkovNetwork(gs.Grid(3), 2).add("table", gs.TableFeatureTerm(features))
