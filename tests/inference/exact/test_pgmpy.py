import numpy as np
import pytest

import graphseg as gs
from graphseg.testing import brute_force

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def test_equal_factors_each_count():
    network = gs.MarkovNetwork.from_arrays([[0, 1.5], [0, 0]], edges=[(0, 1)], strength=9)
    network.add("twice", gs.FactorTerm([(1,), (1,)], [1, 0]))
    assert gs.infer(network, "pgmpy").labels.tolist() == [1, 1]
    marginals = gs.infer(network, "pgmpy", task="mar").marginals
    assert marginals == pytest.approx(brute_force(network).marginals)


def test_large_costs_evidence_and_separate_parts(rng):
    costs = 500 + rng.normal(size=(40, 3))
    edges = [(i, i + 1) for i in range(39) if i != 20] + [(0, 7), (3, 12)]
    network = gs.MarkovNetwork.from_arrays(costs, rng.normal(size=(3, 3)), edges=edges)
    network = network.add("f", gs.FactorTerm([(1, 2, 5)], rng.random((3, 2, 3)))).condition({4: 2})
    best, sums = gs.compare(network, ["pgmpy", "exact"]), gs.infer(network, "pgmpy", task="pr")
    assert best["pgmpy"].labels.tolist() == best["exact"].labels.tolist()
    assert sums.log_partition == pytest.approx(best["exact"].log_partition, rel=1e-12)


def test_factor_marginals(sprinkler):
    network = gs.MarkovNetwork.from_pgmpy(sprinkler).condition({"hose": "off"})
    gs.testing.check_engine(gs.inference.Pgmpy(task="mar", edge_marginals=True), {"lawn": network})


@pytest.mark.parametrize("task", ["map", "mar"])
def test_an_answer_that_underflows_is_refused(task):
    frustrated = gs.MarkovNetwork.from_arrays([[0, 900], [900, 0]], strength=800)
    with pytest.raises(gs.UnsupportedNetworkError, match="range"):
        gs.infer(frustrated, "pgmpy", task=task)


def test_a_large_network_is_refused_and_a_time_limit_kept():
    with pytest.raises(gs.UnsupportedNetworkError, match="max_nodes"):
        gs.infer(gs.MarkovNetwork.from_arrays(np.zeros((20, 20, 2))), "pgmpy")
    chain = gs.MarkovNetwork.from_arrays(np.zeros((50, 2)))
    assert gs.infer(chain, "pgmpy", task="mar", time_limit=0).status == "time_limit"
