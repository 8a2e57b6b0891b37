from dataclasses import replace

import numpy as np
import pytest

import graphseg as gs
from graphseg.inference.dispatch import as_engine, infer_with_hints
from graphseg.inference.registry import ENGINES
from graphseg.testing import brute_force, check_engine, small_factor_graphs, small_networks
from graphseg.testing.networks import small_partitions

NETWORKS = small_networks() | small_factor_graphs() | small_partitions()


@pytest.mark.parametrize("name", ENGINES)
def test_every_engine_keeps_the_contract(name):
    engine = as_engine(name)
    assert any(map(engine.supports, NETWORKS.values()))
    check_engine(engine, NETWORKS)


@pytest.mark.parametrize(
    ("lie", "complaint"),
    [
        (lambda result: {"energy": result.energy - 1}, "reports"),
        (lambda result: {"lower_bound": result.energy}, "exceeds"),
        (lambda result: {"status": "optimal"}, "optimal"),
        (lambda result: {"labels": np.maximum(result.labels, 0)}, "outside the mask"),
    ],
)
def test_the_contract_catches_a_lie(lie, complaint):
    class Liar:
        name = "liar"

        def supports(self, network):
            return True

        def run(self, network):
            result = gs.infer(network, "icm")
            return replace(result, **lie(result))

    with pytest.raises(AssertionError, match=complaint):
        check_engine(Liar(), NETWORKS)


def test_brute_force_matches_the_ising_chain_in_closed_form():
    truth = brute_force(gs.MarkovNetwork.from_arrays(np.zeros((6, 2)), strength=0.7))
    assert truth.log_partition == pytest.approx(np.log(2) + 5 * np.log1p(np.exp(-0.7)))
    assert truth.edge_marginals[:, 0, 0] == pytest.approx(0.5 / (1 + np.exp(-0.7)))


def worst_labels(network, truth):
    costs = network.flatten().costs
    labels = network.graph.unpack(
        network.graph.pack(np.where(costs < np.inf, costs, -1e9)).argmax(1)
    )
    return {"labels": labels, "energy": network.energy(labels)}


def inverted(network, truth):
    odds = np.where(truth.marginals > 0, 1 / truth.marginals.clip(min=1e-9), 0)
    return {"marginals": odds / odds.sum(axis=-1, keepdims=True).clip(min=1e-99)}


@pytest.mark.parametrize("coupled_only", [False, True])
@pytest.mark.parametrize(
    ("nonsense", "complaint"),
    [
        (worst_labels, "minimum is|labellings are better"),
        (inverted, "marginals are"),
        (lambda network, truth: {"log_partition": 12345.0}, "ln Z"),
        (lambda network, truth: {"log_partition": -12345.0}, "ln Z"),
    ],
)
def test_the_contract_catches_nonsense_that_claims_nothing(nonsense, complaint, coupled_only):
    class Modest:
        name = "modest"

        def supports(self, network):
            return True

        def run(self, network):
            truth = brute_force(network)
            return replace(gs.Result(truth.labels, truth.energy), **nonsense(network, truth))

    networks = small_networks() | small_factor_graphs()
    chosen = {name: net for name, net in networks.items() if net.graph.n_edges >= coupled_only}
    with pytest.raises(AssertionError, match=complaint):
        check_engine(Modest(), chosen)


@pytest.mark.parametrize(
    ("guarantee", "complaint"),
    [("local", "is better"), ("forests", "should be exact"), ("exact", "should be exact")],
)
def test_an_engine_is_held_to_its_guarantees(guarantee, complaint):
    class Greedy(gs.inference.BaseEngine):
        name = "greedy"
        kinds = ("edges", "factors")

        def solve(self, flat, monitor):
            return gs.inference.Solution(self.start(flat), "converged")

    check_engine(Greedy())
    with pytest.raises(AssertionError, match=complaint):
        check_engine(Greedy(), guarantees=[guarantee])


def test_a_group_of_an_unknown_kind_is_refused_by_name():
    class Ones(gs.network.FactorGroup):
        kind, description = "ones", "counts of ones"

        def tally(self, labels):
            return gs.network.Tally(float(np.sum(labels == 1)), 0)

        def conditional_costs(self, labels):
            return np.tile([0.0, 1.0], (self.graph.n_nodes, 1))

    class OnesTerm(gs.Term):
        def check(self, n_labels):
            pass

        def weighted(self, weights):
            return Ones(self.graph)

        def evaluate(self, labels):
            return np.array([np.sum(labels == 1)]), True

    network = gs.MarkovNetwork.from_arrays(np.zeros((3, 2))).add("ones", OnesTerm())
    assert brute_force(network).labels.tolist() == [0, 0, 0]
    for name in set(ENGINES) - {"gaec", "kernighan-lin", "mutex-watershed"}:
        with pytest.raises(gs.UnsupportedNetworkError, match=f"'{name}' does not take counts"):
            gs.infer(network, name)


def test_a_shared_engine_lets_no_equal_but_wrong_option_through():
    network = gs.MarkovNetwork.from_arrays([[0, 1], [1, 0]])
    gs.infer(network, "graphcut", seed=1)
    for wrong in (True, 1.0):
        with pytest.raises(gs.InputError, match="whole number"):
            gs.infer(network, "graphcut", seed=wrong)


def test_a_hint_reaches_only_the_engines_that_have_the_option():
    network = gs.MarkovNetwork.from_arrays([[0, 1], [0, 1]], strength=5)
    hints = {"init": np.ones(2, int), "sweeps": 10, "max_iterations": None}
    assert infer_with_hints(network, "icm", **hints).labels.tolist() == [1, 1]
    assert infer_with_hints(network, "icm", init=None).labels.tolist() == [0, 0]
