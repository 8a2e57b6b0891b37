"""Belief propagation and mean field: marginals and ln Z."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphseg as gs
from graphseg.core.errors import InputError
from graphseg.inference.message_passing import bp
from graphseg.inference.message_passing.messages import EdgeMessages
from graphseg.inference.pairwise import PairwiseNetwork
from graphseg.testing import brute_force, small_networks

network = gs.MarkovNetwork.from_arrays


def random_forest(seed):
    """Some edges repeat, either way round, and some states are forbidden."""
    rng = np.random.default_rng(seed)
    names, scale = rng.permutation(7), rng.choice([1, 1000])
    edges = names[[(rng.integers(node), node) for node in range(1, 6)]]
    edges = np.concatenate([edges, edges[:1], edges[:2, ::-1]])
    costs, tables = rng.normal(size=(7, 3)) * scale, rng.normal(size=(8, 3, 3)) * scale
    costs[0, 1] = tables[1, 2, 1] = tables[3, 0, :] = np.inf
    pairs = [(tables, 1), (tables[0], rng.random(8)), (None, rng.normal(size=8) * scale)]
    return network(costs, *pairs[seed % 3], edges=edges)


@given(seed=st.integers(0, 10_000), task=st.sampled_from(["map", "mar", "pr"]))
def test_bp_is_exact_on_forests(seed, task):
    net = random_forest(seed)
    truth, result = brute_force(net), gs.infer(net, "bp", task=task, edge_marginals=True)
    assert result.status == "optimal"
    assert result.log_partition == pytest.approx(truth.log_partition)
    np.testing.assert_allclose(result.marginals, truth.marginals, atol=1e-9)
    np.testing.assert_allclose(result.edge_marginals, truth.edge_marginals, atol=1e-9)
    assert task == "mar" or result.energy == pytest.approx(truth.energy)


def test_bp_gives_the_closed_form_of_a_long_chain():
    result = gs.infer(network(np.zeros((5000, 4)), strength=2.0), "bp", task="pr")
    assert result.log_partition == pytest.approx(np.log(4) + 4999 * np.log(1 + 3 * np.exp(-2)))


def test_bp_gives_the_bethe_estimate_on_a_loop():
    ring = [(node, (node + 1) % 5) for node in range(5)]
    result = gs.infer(network(np.zeros((5, 2)), edges=ring), "bp")
    assert result.status == "converged"
    assert result.log_partition == pytest.approx(5 * np.log(1 + np.exp(-1)))


@pytest.mark.parametrize("damping", [0, 0.7])
def test_bp_is_close_and_consistent_where_edges_are_weak(rng, damping):
    net = network(rng.normal(size=(3, 3, 3)), rng.normal(size=(3, 3)), 0.2)
    truth, result = brute_force(net), gs.infer(net, "bp", damping=damping, edge_marginals=True)
    assert result.status == "converged"
    assert result.log_partition == pytest.approx(truth.log_partition, abs=1e-3)
    np.testing.assert_allclose(result.marginals, truth.marginals, atol=1e-3)
    second_ends = result.marginals.reshape(9, 3)[net.graph.edges[:, 1]]
    np.testing.assert_allclose(result.edge_marginals.sum(axis=1), second_ends, atol=1e-4)


def test_bp_says_when_it_does_not_settle(rng):
    strength = [10 * rng.normal(size=shape) for shape in gs.Grid((8, 8)).block_shapes]
    net = network(rng.normal(size=(8, 8, 2)), strength=strength)
    assert gs.infer(net, "bp", task="mar", damping=0).status == "not_converged"


def test_bp_settles_on_a_loop_of_hard_constraints(rng):
    costs = rng.normal(size=(4, 4, 2))
    result = gs.infer(network(costs, strength=np.inf), "bp")
    assert result.energy == pytest.approx(costs.sum(axis=(0, 1)).min())
    assert result.status == "converged" and np.isfinite(result.marginals).all()


@pytest.mark.parametrize("damping", [-0.1, 1, np.nan])
def test_bp_refuses_a_damping_that_cannot_work(damping):
    with pytest.raises(InputError, match="damping"):
        gs.infer(network(np.zeros((2, 2))), "bp", damping=damping)


def test_mean_field_bounds_ln_z_from_below():
    for name, net in small_networks().items():
        estimate = gs.infer(net, "meanfield", task="pr").log_partition
        assert -np.inf < estimate <= brute_force(net).log_partition + 1e-9, name


def test_mean_field_solves_the_curie_weiss_equation():
    n_nodes, strength, field = 30, 0.1, 0.05
    edges = list(combinations(range(n_nodes), 2))
    net = network(np.tile([field, -field], (n_nodes, 1)), None, strength, edges=edges)
    result = gs.infer(net, "meanfield", tolerance=1e-12)
    spin = result.marginals[:, 1] - result.marginals[:, 0]
    assert result.status == "converged" and spin.min() > 0.8
    np.testing.assert_allclose(spin, np.tanh(field + strength / 2 * (n_nodes - 1) * spin))
    assert gs.infer(net, "meanfield", max_iterations=2).status == "not_converged"


def test_mean_field_reports_the_free_energy_of_its_marginals(rng):
    net = network(rng.normal(size=(3, 4, 3)), rng.normal(size=(3, 3)), mask=np.tri(3, 4, 1))
    result = gs.infer(net, "meanfield", edge_marginals=True)
    energy = net.weights @ net.expected_features(result.marginals, result.edge_marginals)
    inside = net.graph.pack(result.marginals)
    assert result.log_partition == pytest.approx(-energy - np.vdot(inside, np.log(inside)))


@pytest.mark.parametrize(
    "kind", ["8 neighbours", "label rewards", "mixed signs", "uneven diagonal", "any tables"]
)
def test_messages_as_probabilities_equal_those_as_costs(kind, monkeypatch):
    net, options = small_networks()[f"{kind}, K=3"], {"tolerance": 1e-11, "edge_marginals": True}
    assert type(bp.sum_messages(PairwiseNetwork(net.flatten()), 0)) is not EdgeMessages
    quick = gs.infer(net, "bp", **options)
    monkeypatch.setattr(bp, "_MOST_AT_A_NODE", -1)
    plain = gs.infer(net, "bp", **options)
    assert quick.log_partition == pytest.approx(plain.log_partition, abs=1e-9)
    np.testing.assert_allclose(quick.edge_marginals, plain.edge_marginals, atol=1e-9)


@pytest.mark.parametrize("strength", [-1.4, 1.4, 10])
def test_bp_is_exact_at_a_hub_whose_neighbours_disagree(strength):
    costs = np.array([[0, 0.5, 600], *[[0, 900, 900], [900, 0, 900]] * 50])
    star = network(costs, strength=strength, edges=[(0, leaf) for leaf in range(1, 101)])
    result = gs.infer(star, "bp", task="mar")
    assert result.marginals[0, 0] == pytest.approx(1 / (1 + np.exp(-0.5)))
    assert result.log_partition == pytest.approx(np.log1p(np.exp(-0.5)) - 50 * strength)


def test_bp_is_exact_across_an_edge_that_repels_strongly():
    net = network([[0, 41], [0, 39.5]], strength=-40.0)
    result = gs.infer(net, "bp", task="mar")
    np.testing.assert_allclose(result.marginals, brute_force(net).marginals, atol=1e-9)


def messages_of(net, engine, **options):
    sent = gs.infer(net, engine, max_iterations=1, messages=True, **options).details["messages"]
    return {edge: pytest.approx(message.tolist()) for edge, message in sent.items()}


def test_sum_product_messages_are_those_worked_out_by_hand():
    net = network(-np.log([[1, 2], [3, 1]]), -np.log([[4, 1], [2, 3]]), edges=[(1, 0)])
    # To node 1: 4·1 + 1·2 and 2·1 + 3·2. To node 0: 3·4 + 1·2 and 3·1 + 1·3.
    expected = {(0, 1): [np.log(8 / 6), 0], (1, 0): [0, np.log(14 / 6)]}
    assert messages_of(net, "bp", task="mar") == expected


def test_min_sum_messages_on_a_loop_are_those_worked_out_by_hand():
    net = network([[0, 1], [2, 0], [0, 6]], strength=4, edges=[(0, 1), (1, 2), (0, 2)])
    backward = {(2, 1): [0, 4], (2, 0): [0, 4], (1, 0): [0, 2]}
    forward = {(0, 1): [0, 4], (0, 2): [0, 3], (1, 2): [0, 2]}
    assert messages_of(net, "bp", damping=0) == backward | forward
    halved = {(2, 1): [0, 3], (2, 0): [0, 3], (1, 0): [0, 1]}  # Two chains end at node 2.
    assert messages_of(net, "trws") == halved | {edge: [0, 0] for edge in forward}
    assert "messages" not in gs.infer(net, "bp").details
