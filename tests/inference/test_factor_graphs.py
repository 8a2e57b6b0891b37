"""The engines on factors of any order, beyond what the contract of all engines asks."""

import csv
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphseg as gs
from graphseg.inference.exact import bucket_tree, variable_elimination
from graphseg.inference.exact.ordering import best_plan, random_cutset
from graphseg.inference.factor_graph import FactorGraph
from graphseg.inference.incumbent import Incumbent
from graphseg.inference.lp.branch_and_cut import branch_and_cut
from graphseg.inference.lp.effort import Effort
from graphseg.inference.message_passing.trws import DualAscent
from graphseg.inference.monitor import Monitor
from graphseg.testing import brute_force

EVEN = np.where(np.indices((2, 2, 2)).sum(axis=0) % 2, np.inf, 0)


def factor_graph(seed, n_nodes=6, n_factors=7, forbidden=0.15):
    """Nodes of one to three states, edges, and factors of order two to four with zeros."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 3], n_nodes, p=[0.1, 0.5, 0.4])
    costs = np.where(np.arange(3) < sizes[:, None], rng.normal(size=(n_nodes, 3)), np.inf)
    net = gs.MarkovNetwork.from_arrays(costs, None, rng.normal(size=2), edges=[(0, 1), (3, 2)])
    for number in range(n_factors):
        scope = rng.choice(n_nodes, rng.integers(2, 5), replace=False)
        table = 2 * rng.normal(size=sizes[scope])
        table.flat[1:] = np.where(rng.random(table.size - 1) < forbidden, np.inf, table.flat[1:])
        net.add(f"factor {number}", gs.FactorTerm([scope], table))
    return net


def joint(net):
    labellings = product(range(net.n_labels), repeat=net.graph.n_nodes)
    flat = net.flatten()
    weights = np.exp([-flat.energy(np.array(labels, np.int32)) for labels in labellings])
    return weights.reshape((net.n_labels,) * net.graph.n_nodes) / weights.sum()


def parity_checks(rng, n_nodes, n_checks):
    scopes = [rng.choice(n_nodes, 3, replace=False) for _ in range(n_checks)]
    net = gs.MarkovNetwork.from_arrays(rng.normal(size=(n_nodes, 2)), edges=np.empty((0, 2), int))
    return net.add("parity", gs.FactorTerm(scopes, EVEN))


@given(seed=st.integers(0, 10_000))
def test_srmp_and_its_reduced_costs_never_pass_the_truth(seed):
    net = factor_graph(seed)
    network = FactorGraph(net.flatten())
    best = Incumbent(network, np.zeros(6, np.int32))
    ascent = DualAscent(best)
    for _ in range(5):  # A result's bound is capped by its energy, which would hide a fault.
        ascent.run(Monitor(), 1, 0)
    labels = brute_force(net).labels
    least = network.flat.energy(labels)
    reduced, bound = ascent.messages.reduced_costs()
    assert best.bound <= least + 1e-12 and bound + reduced[range(6), labels].max() <= least + 1e-12
    assert bound > best.bound - 1e-9


def test_srmp_on_edges_has_the_bound_of_trws(rng):
    costs, edges, tables = rng.random((16, 3)), gs.Grid((4, 4)).edges, rng.random((24, 3, 3))
    pairwise = gs.MarkovNetwork.from_arrays(costs, tables, edges=edges)
    factors = gs.MarkovNetwork.from_arrays(costs, strength=0, edges=edges)
    factors.add("pairs", gs.FactorTerm(edges, tables))
    ours, theirs = (gs.infer(net, "trws", max_iterations=1) for net in (factors, pairwise))
    assert ours.lower_bound == pytest.approx(theirs.lower_bound)


@pytest.mark.parametrize("seed", range(4))
def test_the_programs_agree_with_elimination_where_branching_is_needed(seed):
    net = factor_graph(seed, n_nodes=14, n_factors=30, forbidden=0.05)
    best = gs.infer(net, "exact").energy
    lp, ilp = gs.infer(net, "lp"), gs.infer(net, "ilp")
    assert gs.infer(net, "trws").lower_bound <= lp.lower_bound + 1e-6 <= best + 2e-6
    assert (ilp.status, ilp.energy) == ("optimal", pytest.approx(best))


def test_branching_alone_finds_the_optimum():
    for seed in range(4):
        net = factor_graph(seed, n_nodes=12, n_factors=20, forbidden=0.05)
        best = Incumbent(FactorGraph(net.flatten()), np.zeros(12, np.int32))
        branch_and_cut(best, Monitor(), Effort(pairs_to_branch=0))
        assert best.is_optimal and best.whole_bound == pytest.approx(gs.infer(net, "exact").energy)


def test_exact_samples_follow_the_joint_distribution():
    net = factor_graph(3, n_nodes=4, n_factors=3)
    samples, truth = gs.draw_samples(net, 20_000, "exact"), joint(net)
    counts = np.bincount(np.ravel_multi_index(samples.T, truth.shape), minlength=truth.size)
    assert counts / 20_000 == pytest.approx(truth.ravel(), abs=0.012)
    assert not counts[truth.ravel() == 0].any()


def test_samples_cross_hard_constraints_by_default():
    net = gs.MarkovNetwork(gs.Graph(3), 2).add("parity", gs.FactorTerm([(0, 1, 2)], EVEN))
    assert len(np.unique(gs.draw_samples(net, 100), axis=0)) == 4
    assert len(np.unique(gs.draw_samples(net, 100, "gibbs"), axis=0)) == 1
    assert gs.infer(net, "gibbs", task="mar").status == "not_converged"


def test_marginal_map_sums_out_the_other_nodes():
    for seed in range(12):
        net = factor_graph(seed, n_nodes=5, n_factors=3)
        truth, result = joint(net).sum(axis=(0, 2, 4)), gs.infer(net, "exact", query=[3, 1])
        assert truth[result.labels[1], result.labels[3]] == pytest.approx(truth.max())
        assert result.details["log_probability"] == pytest.approx(np.log(truth.max()))
    # The likeliest pair is (0, 0), but the first node is more often 1.
    table = -np.log([[0.4, 1e-9], [0.3, 0.3]])
    pair = gs.MarkovNetwork.from_arrays(np.zeros((2, 2)), table)
    assert (gs.infer(pair, "exact").labels[0], gs.infer(pair, "exact", query=[0]).labels[0]) == (
        0,
        1,
    )


@pytest.mark.parametrize("options", [{"query": "a"}, {"query": [9]}, {"query": [0], "task": "mar"}])
def test_a_bad_query_is_named(options):
    with pytest.raises(gs.InputError, match="query"):
        gs.infer(factor_graph(0), "exact", **options)


def test_an_edge_of_no_cost_has_the_marginals_of_its_dependent_ends():
    net = gs.MarkovNetwork.from_arrays(
        np.zeros((3, 2)), strength=np.array([2.0, 2.0, 0.0]), edges=[(0, 1), (1, 2), (0, 2)]
    )
    result = gs.infer(net, "exact", edge_marginals=True)
    assert result.edge_marginals == pytest.approx(brute_force(net).edge_marginals)


def test_elimination_that_reuses_its_memory_finds_the_same_optimum(monkeypatch):
    nets = [factor_graph(seed, n_nodes=30, n_factors=25) for seed in range(5)]
    optima = [gs.infer(net, "exact").energy for net in nets]
    monkeypatch.setattr(bucket_tree, "_BATCH", 8)
    monkeypatch.setattr(variable_elimination, "_MOST_TO_KEEP", 30 * 7)
    for net, optimum in zip(nets, optima, strict=True):
        best = Incumbent(FactorGraph(net.flatten()), np.zeros(30, np.int32))
        variable_elimination.eliminate(best, Monitor(), 1e9)
        assert best.is_optimal and net.energy(best.labels) == pytest.approx(optimum)


def test_memory_is_reused_even_if_the_first_message_is_large(monkeypatch, rng):
    edges = np.transpose(np.triu_indices(9, 1))
    strength = rng.normal(size=len(edges))
    net = gs.MarkovNetwork.from_arrays(rng.random((9, 2)), strength=strength, edges=edges)
    monkeypatch.setattr(bucket_tree, "_BATCH", 8)
    monkeypatch.setattr(variable_elimination, "_MOST_TO_KEEP", 100)
    best = Incumbent(FactorGraph(net.flatten()), np.zeros(9, np.int32))
    variable_elimination.eliminate(best, Monitor(), 1e9)
    assert best.is_optimal and net.energy(best.labels) == pytest.approx(brute_force(net).energy)


def test_min_fill_finds_the_width_of_a_shuffled_k_tree_and_of_hubs(rng):
    cliques, edges = [(0, 1, 2)], [(0, 1), (1, 2), (0, 2)]
    for node in range(3, 300):
        clique = cliques[rng.integers(len(cliques))]
        edges += [(node, other) for other in clique]
        cliques.append((node, *rng.permutation(clique)[:2]))
    assert best_plan(np.full(300, 2), rng.permutation(300)[edges], 1e9).width == 3
    two_hubs = np.array([(hub, leaf) for hub in (0, 1) for leaf in range(2, 20_000)])
    assert best_plan(np.full(20_000, 2), two_hubs, 1e9).width == 2


def test_a_cutset_keeps_the_messages_small_and_every_node_is_free_at_times(rng):
    edges, always = gs.Grid((12, 12)).edges, np.ones(144, bool)
    for _ in range(20):
        held, plan = random_cutset(np.full(144, 2), edges, 4, rng)
        assert plan.messages.max() <= 16 and 0 < held.mean() < 0.3
        always &= held
    assert not always.any()


def test_lns_crosses_hard_constraints_that_stop_icm(rng):
    net, zeros = parity_checks(rng, 60, 45), np.zeros(60, int)
    best = gs.infer(net, "exact").energy
    assert gs.infer(net, "icm", init=zeros).energy > best + 1
    assert gs.infer(net, "lns", init=zeros).energy == pytest.approx(best)


def test_auto_samples_only_where_a_chain_can_mix(rng):
    hard = parity_checks(rng, 400, 380)
    soft = gs.MarkovNetwork.from_arrays(rng.normal(size=(400, 2)), edges=np.empty((0, 2), int))
    soft.add("parity", gs.FactorTerm(hard.terms["parity"].scopes, EVEN.clip(max=0.3)))
    auto = gs.inference.Auto(task="mar")
    picks = [auto._for_marginals(net.flatten(), Monitor()).name for net in (hard, soft)]
    assert picks == ["bp", "gibbs"]


@pytest.mark.parametrize("name", ["map_Promedas_15", "mar_linkage_24", "opengm_GeomSurf-7-gm256"])
def test_auto_proves_optima_of_the_uai_competition(real_data, name):
    folder = real_data / "uai_higher_order"
    with (folder / "answers.csv").open() as table:
        known = next(row for row in csv.DictReader(table) if row["instance"] == name)
    evidence = folder / f"{name}.uai.evid"
    net = gs.read_uai(folder / f"{name}.uai", evidence if evidence.exists() else None)
    result = gs.infer(net, time_limit=600)
    assert result.status == "optimal" and result.energy < float(known["best_energy"]) + 1e-5
    assert known["best_proved"] == "no" or result.energy > float(known["best_energy"]) - 1e-5
