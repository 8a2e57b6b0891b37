"""Hard constraints on nodes and edges together: engines meet them, or say that they did not."""

from itertools import combinations

import numpy as np
import pytest

import graphseg as gs
from graphseg.inference import backtracking
from graphseg.inference.dispatch import as_engine
from graphseg.inference.incumbent import Incumbent
from graphseg.inference.monitor import Monitor
from graphseg.inference.pairwise import PairwiseNetwork
from graphseg.inference.portfolio import Portfolio

network = gs.MarkovNetwork.from_arrays
STEPS = np.subtract.outer(range(4), range(4))


def constrained(rng, shape, is_metric):
    """Each edge orders four labels in its own way, or forbids pairs of them at random."""
    costs = rng.normal(size=(*shape, 4))
    costs[rng.permuted(rng.random(costs.shape) < [0, 0.3, 0.3, 0.3], axis=-1)] = np.inf

    def table():
        if not is_metric:
            return np.where(STEPS == 0, 0, np.where(rng.random((4, 4)) < 0.6, np.inf, 1))
        order = rng.permutation(4)
        return np.where(STEPS < 0, np.inf, STEPS)[order][:, order]

    blocks = gs.Grid(shape).block_shapes
    tables = [[[table() for _ in range(w)] for _ in range(h)] for h, w in blocks]
    return network(costs, list(map(np.array, tables)))


def least_energy(net, engine, **options):
    try:
        return gs.infer(net, engine, **options).energy
    except gs.InputError as error:
        assert "Every labelling" in str(error)
        return None


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ("expansion", {}),
        ("swap", {}),
        ("swap", {"backend": "pymaxflow"}),
        ("fusion", {}),
        ("auto", {}),
    ],
)
def test_the_energy_is_finite_if_any_is_and_else_it_is_an_error(rng, engine, options):
    outcomes = set()
    for turn in range(40):
        net = constrained(rng, (4, 5), is_metric=engine == "expansion" or turn % 2)
        best, found = least_energy(net, "exact"), least_energy(net, engine, **options)
        assert found is None if best is None else best - 1e-9 <= found < np.inf
        outcomes.add(best is None)
    assert outcomes == {True, False}


def test_the_search_backtracks_where_arc_consistency_shows_nothing(rng):
    pairs, outcomes = np.array(list(combinations(range(14), 2))), set()
    for _ in range(30):  # Colourings, as likely to exist as not.
        edges = pairs[rng.choice(len(pairs), 26, replace=False)]
        net = network(np.zeros((14, 3)), np.where(np.eye(3), np.inf, 0), edges=edges)
        found = backtracking.allowed_labels(net.flatten(), np.zeros(14, np.int32), Monitor())
        exists = least_energy(net, "exact") == 0
        assert found.status == ("finished" if exists else "optimal")
        assert (net.energy(found.labels) == 0) == exists
        outcomes.add(exists)
    assert outcomes == {True, False}


def test_nested_regions_between_seeds_in_a_mask(rng):
    costs, mask = rng.random((40, 50, 4)), rng.random((40, 50)) < 0.95
    costs[:, 0, 1:] = costs[18:22, 23:27, :3] = np.inf
    net = network(costs, np.where(abs(STEPS) > 1, np.inf, abs(STEPS)), mask=mask)
    for warm_start in True, False:
        assert gs.infer(net, "swap", warm_start=warm_start).energy < np.inf


def test_stars_count_among_the_constraints():
    costs = np.zeros((4, 3))
    costs[3, [0, 2]] = np.inf  # This end is in the star, and so are all others, tied as they are.
    net = network(costs, strength=[[np.inf, 0, 0]]).add("star", gs.StarTerm([-1, -1, 1, 2]))
    found = backtracking.allowed_labels(net.flatten(), np.zeros(4, np.int32), Monitor())
    assert found.labels.tolist() == [1, 1, 1, 1]


def test_giving_up_is_said(rng, monkeypatch, caplog):
    nets = (constrained(rng, (4, 5), is_metric=True) for _ in range(100))
    net = next(net for net in nets if least_energy(net, "exact") is None)
    monkeypatch.setattr(backtracking, "_PATIENCE", 0)
    monkeypatch.setattr(backtracking, "_PASSES", 0)
    assert as_engine("expansion").run(net).status == "not_converged"
    result = gs.infer(net)
    assert (result.status, result.energy) == ("not_converged", np.inf)
    assert "No labelling that avoids" in caplog.text


@pytest.mark.parametrize(("n_colours", "energy"), [(2, np.inf), (3, 0)])
def test_the_portfolio_colours_a_triangle_or_proves_that_it_cannot(n_colours, energy):
    unequal = np.where(np.eye(n_colours), np.inf, 0)
    net = network(np.zeros((3, n_colours)), unequal, edges=[(0, 1), (1, 2), (2, 0)])
    best = Incumbent(PairwiseNetwork(net.flatten()), np.zeros(3, np.int32))
    Portfolio(best, Monitor(), 0, "trws")._satisfy(1)
    assert best.energy == energy and (best.bound == np.inf) == (energy == np.inf)
