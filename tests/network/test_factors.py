from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphseg as gs
from graphseg.testing import brute_force, small_factor_graphs

RING = [(0, 1, 2), (2, 3, 4), (4, 5, 0)]


def with_factors(scopes, costs, n_labels=2, seed=0):
    nodes = np.random.default_rng(seed).normal(size=(6, n_labels))
    return gs.MarkovNetwork.from_arrays(nodes, edges=[]).add("f", gs.FactorTerm(scopes, costs))


def test_the_energy_is_the_weighted_sum_of_the_entries():
    tables = np.random.default_rng(0).normal(size=(3, 3, 3, 3))
    network = gs.MarkovNetwork(gs.Graph(6), 3).add("f", gs.FactorTerm(RING, tables), weight=-2)
    y = np.array([2, 0, 1, 1, 2, 0])
    feature = tables[0, 2, 0, 1] + tables[1, 1, 1, 2] + tables[2, 2, 0, 2]
    assert network.features(y) == pytest.approx([feature])
    assert network.flatten().energy(y) == network.energy(y) == pytest.approx(-2 * feature)


@pytest.mark.parametrize("scope", [(1,), (0, 1, 2)])
def test_a_short_axis_limits_the_states_of_its_node(scope):
    table = np.zeros([3 if node != 1 else 2 for node in scope])
    network = gs.MarkovNetwork(gs.Graph(3), 3).add("f", gs.FactorTerm([scope], table), weight=0)
    assert network.flatten().n_states.tolist() == [3, 2, 3]
    assert network.energy([0, 2, 0]) == np.inf
    assert gs.infer(network, task="pr").log_partition == pytest.approx(np.log(18))


def test_on_a_grid_nodes_count_in_c_order_and_the_mask_drops_factors():
    grid = gs.Grid((2, 3), mask=[[0, 1, 1], [1, 1, 1]])
    tables = np.stack([np.full((2, 2, 2), np.nan), np.arange(8).reshape(2, 2, 2)])
    network = gs.MarkovNetwork(grid, 2).add("f", gs.FactorTerm([(0, 1, 2), (1, 3, 5)], tables))
    assert network.energy([[0, 1, 0], [0, 0, 1]]) == 0b101


@pytest.mark.parametrize(("name", "network"), small_factor_graphs(1).items())
def test_groups_keep_the_energy_under_their_operations(name, network):
    flat, truth = network.flatten(), brute_force(network)
    rows, labels = flat.conditional_costs(truth.labels), flat.graph.pack(truth.labels)
    for node, label in product(range(len(labels)), range(flat.n_labels)):
        changed = flat.graph.unpack(np.where(np.arange(len(labels)) == node, label, labels))
        rise = network.energy(changed) - truth.energy
        assert rows[node, label] - rows[node, labels[node]] == pytest.approx(rise)
    given = np.where(np.arange(len(labels)) % 3 < 2, labels, -1)
    held = network.condition(flat.graph.unpack(given)).flatten()
    assert held.conditioned().energy(truth.labels) == pytest.approx(truth.energy)
    means = network.expected_features(truth.marginals, truth.edge_marginals, truth.factor_marginals)
    energies = truth.energies
    mean_energy = energies @ np.exp(-energies - truth.log_partition)
    assert network.weights @ means == pytest.approx(mean_energy)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(3, 5), st.booleans())
def test_quadratisation_keeps_every_energy(seed, order, shared):
    rng = np.random.default_rng(seed)
    tables = rng.normal(size=(2,) * (order + 1))
    tables[0] = rng.normal(size=order + 1)[np.indices((2,) * order).sum(axis=0)]
    scopes = [rng.permutation(6)[:order] for _ in range(2)]
    network = with_factors(scopes, tables[seed % 2] if shared else tables)
    reduced, labels = network.flatten().reduced(sums=False), rng.integers(2, size=6)
    lifted = np.pad(labels, (0, reduced.graph.n_nodes - 6)).astype(np.int32)
    lifted[6:] = reduced.conditional_costs(lifted)[6:].argmin(axis=1)
    assert reduced.energy(lifted) == pytest.approx(network.energy(labels))


ONES = {order: np.indices((2,) * order).sum(axis=0) for order in (3, 4, 5)}


@pytest.mark.parametrize(
    "table",
    [
        np.sqrt(ONES[3]) + 0.3 * np.indices((2, 2, 2))[0],
        0.7 * (ONES[3] > 0),
        1.1 * (ONES[4] % 4 > 0),
        np.minimum(ONES[5], 5 - ONES[5]) * 0.3,
        -1.3 * (ONES[4] == 4) - (ONES[3] == 3),
    ],
)
def test_one_cut_solves_submodular_factors(table):
    for seed in range(5):
        scopes = [np.roll(np.arange(6), shift)[: table.ndim] for shift in (0, 2, 4)]
        network = with_factors(scopes, table, seed=seed)
        result = gs.infer(network, "graphcut")
        assert result.status == "optimal"
        assert result.energy == pytest.approx(brute_force(network).energy)


@pytest.mark.parametrize("engine", ["expansion", "swap"])
def test_the_moves_take_potts_patches_from_a_start_and_report_in_the_users_nodes(engine):
    network, seen = small_factor_graphs()["Potts patches, K=3"], []
    start = np.zeros((3, 3), int)
    result = gs.infer(network, engine, init=start, callback=lambda _, y: seen.append(y.shape))
    assert set(seen) == {(3, 3)}
    assert result.energy <= min(network.energy(start), brute_force(network).energies[3])


@pytest.mark.parametrize("engine", ["graphcut", "expansion", "swap"])
@pytest.mark.parametrize("odd", [1, np.inf])
def test_cuts_refuse_other_factors_by_name(engine, odd):
    with pytest.raises(gs.UnsupportedNetworkError, match=f"{engine}.*FactorTerm.*'exact'"):
        gs.infer(with_factors(RING, np.where(ONES[3] % 2, odd, 0)), engine)


@pytest.mark.parametrize(
    ("scopes", "costs", "cause"),
    [
        ([0, 1, 2], np.zeros((2, 2, 2)), r"shape \(F, r\)"),
        ([(0, 1, 6)], np.zeros((2, 2, 2)), "node 6"),
        ([(0, -1)], np.zeros((2, 2)), "node -1"),
        ([(0, 1, 0)], np.zeros((2, 2, 2)), "node 0 twice"),
        (RING, np.zeros((2, 2)), "for one table"),
        (RING, np.zeros((2, 2, 2, 2)), "for one each"),
        (RING, np.zeros((2, 3, 2)), "not longer"),
        (RING, np.full((2, 2, 2), np.nan), r"NaN at labels \(0, 0, 0\)"),
    ],
)
def test_bad_factors_are_refused_with_the_cause(scopes, costs, cause):
    with pytest.raises(gs.InputError, match=cause):
        with_factors(scopes, costs)


@pytest.mark.parametrize(
    "learner",
    [gs.PseudoLikelihood(C=1e4), gs.MaxLikelihood(C=1e4, engine="exact")],
    ids=["pseudo", "full"],
)
def test_learners_recover_the_weights_of_factors(learner):
    network = gs.MarkovNetwork(gs.Graph(200), 2)
    scopes = np.arange(198)[:, None] + np.arange(3)
    network.add("odd", gs.FactorTerm(scopes, ONES[3] % 2), weight=1.0)
    network.add("all", gs.FactorTerm(scopes, ONES[3] == 3), weight=-0.5)
    samples = list(gs.draw_samples(network, 30, "exact"))
    found = learner.fit([network.with_weights([0, 0])] * 30, samples)
    assert found == pytest.approx([1, -0.5], abs=0.12)


def test_max_margin_learns_to_follow_a_factor():
    truth = np.array([1, 0, 1, 1, 0, 1])
    noisy = np.where(np.arange(6) == 2, 1 - truth, truth)
    network = gs.MarkovNetwork(gs.Graph(6), 2).add("data", gs.NodeTerm(np.eye(2)[1 - noisy]))
    network.add("odd", gs.FactorTerm(RING, ONES[3] % 2))
    weights = gs.MaxMargin(C=100).fit([network], [truth])
    assert gs.infer(network.with_weights(weights)).labels.tolist() == truth.tolist()


def test_a_pair_given_in_both_orders_is_cut_as_the_sum_of_its_tables():
    for seed in range(5):
        network = with_factors([(0, 1), (1, 0), (4, 2), (5, 3)], [[0, 3], [0.2, 0]], seed=seed)
        assert gs.infer(network, "graphcut").energy == pytest.approx(brute_force(network).energy)
