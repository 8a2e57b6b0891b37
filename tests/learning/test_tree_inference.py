import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphseg as gs
from graphseg.learning.examples import Example
from graphseg.learning.tree_inference import as_forest, viterbi

from .test_learners import RING, mixed_network


def random_forest(rng, n_nodes=7):
    """Trees whose nodes are numbered, and whose edges point, any way round."""
    edges = [rng.permutation([i, rng.integers(i)]) for i in range(1, n_nodes) if rng.random() < 0.8]
    return gs.Graph(n_nodes, rng.permutation(n_nodes)[np.array(edges, int)])


def with_tables(rng, graph):
    net = mixed_network(rng, graph, 3)
    x = tuple(rng.normal(size=(*shape, 2)) for shape in graph.block_shapes)
    return net.add("table", gs.TableFeatureTerm(x)).add(
        "plain", gs.TableFeatureTerm(symmetric=True)
    )


def forest_of(networks):
    zeros = [np.zeros(net.graph.shape, np.int32) for net in networks]
    return as_forest([Example(n, y, y > 0, y.size) for n, y in zip(networks, zeros, strict=True)])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([1, 1000]))
def test_the_compiled_passes_agree_with_variable_elimination(seed, size):
    rng = np.random.default_rng(seed)
    networks = [with_tables(rng, graph) for graph in (random_forest(rng), gs.Grid(4), gs.Grid(1))]
    weights = size * rng.normal(size=len(networks[0].weights))
    forest, networks = forest_of(networks), [net.with_weights(weights) for net in networks]
    results = [gs.infer(net, "exact", task="mar", edge_marginals=True) for net in networks]
    log_partition, means = forest.log_partition(weights)
    assert log_partition == pytest.approx(sum(r.log_partition + 3 for r in results))
    pairs = zip(networks, results, strict=True)
    expected = (net.expected_features(r.marginals, r.edge_marginals) for net, r in pairs)
    np.testing.assert_allclose(means, sum(expected), atol=1e-8)

    costs = forest.fixed + forest.nodes.features @ forest.nodes.parameters(weights)
    tables, labels = forest.edges.parameters(weights), np.empty(len(costs), np.intp)
    viterbi(forest.parents, costs.copy(), forest.edges.features, tables, 0, labels)
    on_edges = (forest.edges.features * tables.T[3 * labels + labels[forest.parents]]).sum()
    energy = on_edges + costs[np.arange(len(costs)), labels].sum()
    assert energy == pytest.approx(sum(gs.infer(net, "exact").energy - 3 for net in networks))


def test_cycles_and_forbidden_pairs_are_left_to_the_engines(rng):
    triangle = gs.Graph(6, [(0, 1), (1, 2), (2, 0)])
    assert forest_of([with_tables(rng, RING)]) is forest_of([with_tables(rng, triangle)]) is None
    hard = gs.EdgeTerm(np.triu(np.full((3, 3), np.inf), 2))
    assert forest_of([with_tables(rng, gs.Grid(4)).add("hard", hard)]) is None


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("engine", [None, "exact"])
def test_frank_wolfe_brackets_and_reaches_the_optimum_of_the_qp(rng, engine, balanced):
    networks = [with_tables(rng, random_forest(rng, 5)) for _ in range(5)]
    labels = [rng.choice([0, 2], 5) for _ in networks]
    options = {"C": 0.3, "balanced": balanced}
    exact = gs.MaxMargin(method="qp", **options)
    dual = gs.MaxMargin(
        method="frank-wolfe", engine=engine, tolerance=0.01, max_iterations=999, **options
    )
    expected, found = exact.fit(networks, labels), dual.fit(networks, labels)
    curve, optimum = dual.curve_, exact.curve_.objective[-1]
    assert curve.converged and curve.gap_is_proved
    assert curve.lower_bound.max() - 1e-6 <= optimum <= curve.objective.min() + 1e-6
    assert (found[networks[0].nonnegative] >= 0).all()
    np.testing.assert_allclose(found, expected, atol=0.1)


def test_the_likelihood_of_chains_is_that_of_the_exact_engine(rng):
    networks = [with_tables(rng, gs.Grid(length)) for length in (6, 4, 7, 1)]
    labels = [rng.choice([0, 2], net.graph.shape) for net in networks]
    labels[2][3] = -1
    found, expected = (gs.MaxLikelihood(engine=e).fit(networks, labels) for e in (None, "exact"))
    np.testing.assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize(
    "learner",
    [
        gs.MaxMargin(),
        gs.MaxMargin(method="frank-wolfe", max_iterations=10),
        gs.MaxLikelihood(max_iterations=10),
        gs.PseudoLikelihood(),
        gs.MinimumError(),
    ],
    ids=repr,
)
def test_a_table_learns_that_neighbours_differ(rng, learner):
    board = np.indices((8, 10)).sum(axis=0) % 2

    def network():
        net = gs.MarkovNetwork(gs.Grid(board.shape), 2)
        net.add("nodes", gs.NodeFeatureTerm(np.eye(2)[board] + rng.normal(size=(8, 10, 2))))
        return net.add("edges", gs.TableFeatureTerm())

    weights = learner.fit([network() for _ in range(4)], [board] * 4)
    assert np.mean(gs.infer(network().with_weights(weights)).labels == board) > 0.98


@pytest.mark.parametrize(("learner", "least"), [(gs.MaxMargin, 0.80), (gs.MaxLikelihood, 0.81)])
def test_handwritten_words_are_read(real_data, learner, least):
    from benchmarks.learning import letters_right, read_words, word_network

    (words, letters), tests = read_words(real_data / "ocr_letters")
    weights = learner().fit([word_network(word) for word in words], letters)
    assert letters_right(weights, *tests).mean() >= least
