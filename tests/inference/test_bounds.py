"""TRW-S, the linear program and the integer program: their bounds, and what they prove."""

import _thread
import threading
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphseg as gs
from graphseg.core.errors import InputError, TooLargeError
from graphseg.inference import adjacency
from graphseg.inference.incumbent import Incumbent
from graphseg.inference.lp import combilp, solvers
from graphseg.inference.lp.local_polytope import Relaxation
from graphseg.inference.message_passing.trws import DualAscent
from graphseg.inference.monitor import Monitor
from graphseg.inference.pairwise import PairwiseNetwork
from graphseg.testing import brute_force

network = gs.MarkovNetwork.from_arrays
TRIANGLE = [(0, 1), (1, 2), (2, 0)]


def as_tables(net):
    """The same energy with a table for each edge, where no shortcut applies."""
    flat = net.flatten().packed()
    return network(flat.costs, flat.pairs.as_tables().tables[0], edges=flat.graph.edges)


def spin_glass(rng, side):
    grid = gs.Grid((side, side))
    strength = [rng.normal(size=shape) for shape in grid.block_shapes]
    return network(rng.normal(size=(side, side, 2)) / 4, strength=strength)


def awkward_network(seed):
    """A small graph with repeated edges, ties, holes, and costs of any size."""
    rng = np.random.default_rng(seed)
    n_nodes, n_labels, n_edges = rng.integers(2, 7), rng.integers(2, 5), rng.integers(1, 14)
    unit = 10.0 ** rng.choice([-9, 0, 9])

    def values(*shape):
        costs = np.round(2 * rng.normal(size=shape), rng.choice([0, 8])) * unit
        blocked = rng.random(shape) < rng.choice([0, 0.2])
        return np.where(blocked, rng.choice([np.inf, 1e12 * unit]), costs)

    edges = [rng.choice(n_nodes, 2, replace=False) for _ in range(n_edges)]
    costs = values(n_nodes, n_labels)
    costs[:, 0] = 0
    pairs = [
        (None, values(n_edges)),
        (values(n_labels, n_labels), rng.integers(3, size=n_edges)),
        (values(n_edges, n_labels, n_labels), 1.0),
    ]
    return network(costs, *pairs[rng.integers(3)], edges=edges), unit


@pytest.mark.parametrize("engine", ["trws", "lp", "ilp"])
@given(seed=st.integers(0, 10_000))
def test_bounds_and_proofs_are_true(engine, seed):
    net, unit = awkward_network(seed)
    best = brute_force(net).energy
    if best == np.inf:
        with pytest.raises(InputError, match="Every labelling"):
            gs.infer(net, "ilp")
        return
    result = gs.infer(net, engine)
    assert max(step.lower_bound for step in result.trace) <= best + 1e-12 * (unit + abs(best))
    assert engine != "ilp" or result.status == "optimal"
    assert result.status != "optimal" or result.energy <= best + 1e-8 * (unit + abs(best))


@pytest.mark.parametrize(
    ("form", "power", "cap", "sign"),
    [
        (adjacency.POTTS, 1, 1, 1),
        (adjacency.AGREEMENT, 1, 1, -1),
        (adjacency.BANDED, 2, 7, 1),
        (adjacency.BANDED, 0.5, np.inf, 1),
        (adjacency.LINEAR, 1, 4.5, 1),
        (adjacency.LINEAR, 1, np.inf, 1),
        (adjacency.QUADRATIC, 2, 70, 1),
        (adjacency.QUADRATIC, 2, np.inf, 1),
        (adjacency.GENERAL, 1, 4, -1),
    ],
)
def test_quick_messages_equal_those_of_the_whole_table(rng, form, power, cap, sign):
    labels = np.arange(12)
    table = np.minimum(np.abs(labels[:, None] - labels) ** power, cap)
    costs = np.where(rng.random((5, 6, 12)) < 0.2, np.inf, 20 * rng.random((5, 6, 12)))
    strength = [sign * rng.integers(3, size=shape) for shape in [(4, 6), (5, 5)]]
    net = network(costs, table, strength)
    assert PairwiseNetwork(net.flatten()).adjacency.form == form
    quick, plain = (gs.infer(n, "trws", max_iterations=2) for n in (net, as_tables(net)))
    assert quick.trace[0].lower_bound == pytest.approx(plain.trace[0].lower_bound)
    assert quick.lower_bound == pytest.approx(plain.lower_bound)


def test_trws_solves_a_shuffled_tree_in_one_iteration(rng):
    names = rng.permutation(200)
    edges = names[[(rng.integers(node), node) for node in range(1, 200)]]
    net = network(rng.normal(size=(200, 3)), rng.normal(size=(199, 3, 3)), edges=edges)
    result = gs.infer(net, "trws", max_iterations=1)
    assert result.status == "optimal"
    assert result.energy == pytest.approx(gs.infer(net, "exact").energy)


def test_trws_reaches_the_bound_of_the_linear_program(rng):
    net = network(rng.random((14, 14, 4)), strength=0.3)
    lp, trws = gs.infer(net, "lp"), gs.infer(net, "trws")
    assert trws.lower_bound == pytest.approx(lp.lower_bound, rel=1e-4)
    bounds, energies = np.transpose([(step.lower_bound, step.energy) for step in trws.trace])
    assert (np.diff(bounds) >= 0).all() and (np.diff(energies) <= 1e-9).all()


def test_a_huge_cost_in_place_of_infinity_does_not_weaken_the_bound(rng):
    costs, table = rng.random((10, 10, 3)), np.array([[0, 0.2, 1], [0.2, 0, 0.2], [1, 0.2, 0]])
    huge, forbidden = (network(costs, np.where(table == 1, m, table)) for m in (1e15, np.inf))
    bound = gs.infer(forbidden, "trws").lower_bound
    assert gs.infer(huge, "trws").lower_bound == pytest.approx(bound, rel=1e-4)


@pytest.mark.parametrize("shared", [True, False])
def test_the_linear_program_is_the_cut_on_binary_submodular_networks(rng, shared):
    grid = gs.Grid((9, 9), connectivity=8)
    tables = [rng.random((*shape, 2, 2)) + 1 - np.eye(2) for shape in grid.block_shapes]
    net = network(rng.normal(size=(9, 9, 2)), None if shared else tables, 0.2, connectivity=8)
    lp, cut = gs.infer(net, "lp"), gs.infer(net, "graphcut")
    assert lp.status == "optimal"
    assert lp.lower_bound == pytest.approx(cut.energy)
    np.testing.assert_allclose(lp.marginals, np.eye(2)[cut.labels], atol=1e-9)


def test_a_frustrated_triangle_is_fractional_until_the_integer_program():
    net = network(np.zeros((3, 2)), np.eye(2), edges=TRIANGLE)
    lp, ilp = gs.infer(net, "lp"), gs.infer(net, "ilp")
    np.testing.assert_allclose(lp.marginals, 0.5)
    assert (lp.status, lp.energy, lp.lower_bound) == ("converged", 1, pytest.approx(0, abs=1e-9))
    assert (ilp.status, ilp.energy, ilp.lower_bound) == ("optimal", 1, pytest.approx(1))


@pytest.mark.parametrize("solver", ["highs", "clarabel"])
def test_the_compact_program_has_the_bound_of_the_local_polytope(rng, solver):
    edges = list(combinations(range(6), 2))
    net = network(4 * np.eye(3)[[0, 1, 2] * 2] + rng.random((6, 3)) / 9, strength=0.2, edges=edges)
    net.add("rewards", gs.EdgeFeatureTerm(np.ones((15, 1))), weight=[0.3, 0.31, 0.32])
    compact, full = (Relaxation(PairwiseNetwork(n.flatten())) for n in (net, as_tables(net)))
    assert compact.compact and len(compact.costs) <= 3 * (6 + 15) and not full.compact
    bound = gs.infer(as_tables(net), "lp", solver=solver).lower_bound + net.flatten().offset
    assert gs.infer(net, "lp", solver=solver).lower_bound == pytest.approx(bound, rel=1e-6)
    assert bound < brute_force(net).energy - 0.1


@pytest.mark.parametrize(
    ("solver", "name"), [("highs", "by_simplex"), ("clarabel", "by_interior_point")]
)
def test_ctrl_c_stops_the_solver_too(rng, monkeypatch, solver, name):
    solve, answers, ended = getattr(solvers, name), [], threading.Event()

    class Interrupting:
        """Press Ctrl-C once the solver is under way, which is when it asks a second time."""

        def __init__(self, abandoned):
            self.abandoned, self.asked = abandoned, 0

        def is_set(self):
            self.asked += 1
            if self.asked == 2:
                _thread.interrupt_main()
            return self.asked >= 2 and self.abandoned.wait(60)

    def interrupted(*arguments):
        answers.append(solve(*arguments[:-1], Interrupting(arguments[-1])))
        ended.set()

    monkeypatch.setattr(solvers, name, interrupted)
    with pytest.raises(KeyboardInterrupt):
        gs.infer(network(rng.random((20, 20, 4)), strength=0.3), "lp", solver=solver)
    assert ended.wait(60) and answers == [None]


def test_any_dual_variables_prove_a_true_bound(rng):
    net = network(rng.normal(size=(3, 3, 3)), strength=0.5)
    pairwise = PairwiseNetwork(net.flatten())
    program, best = Relaxation(pairwise), brute_force(net).energy - pairwise.constant
    assert all(program.bound(rng.normal(size=len(program.limits))) <= best for _ in range(50))


def test_the_integer_program_proves_the_ground_state_of_a_spin_glass(rng):
    net = spin_glass(rng, 10)
    best, result = gs.infer(net, "exact").energy, gs.infer(net, "ilp")
    assert gs.infer(net, "trws").lower_bound < best - 1
    assert (result.status, result.energy) == ("optimal", pytest.approx(best))


@pytest.mark.parametrize("seed", [1, 2])
def test_the_integer_program_works_only_where_the_gap_is(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    strength = [np.full(shape, 0.25) for shape in gs.Grid((6, 90)).block_shapes]
    for block in strength:
        for patch in block[1:4, 10:14], block[1:4, 60:64]:
            patch[:] = 2 * rng.normal(size=patch.shape)
    net = network(rng.normal(size=(6, 90, 3)), strength=strength)
    sizes, solve = [], combilp.branch_and_cut

    def spy(best, *rest):
        sizes.append(best.network.n_nodes)
        solve(best, *rest)

    monkeypatch.setattr(combilp, "branch_and_cut", spy)
    result = gs.infer(net, "ilp")
    assert (result.status, result.energy) == (
        "optimal",
        pytest.approx(gs.infer(net, "exact").energy),
    )
    assert 0 < max(sizes) < 270


@pytest.mark.parametrize("engine", ["trws", "lp", "ilp", "auto"])
def test_a_huge_reward_that_cannot_be_had_does_not_loosen_a_proof(engine):
    costs = [[-0.2, -0.7, np.inf], [-0.2, -0.4, np.inf], [0, np.inf, -5e11], [0, np.inf, -0.1]]
    costs.append([0, -0.4, 0])
    distance = np.abs(np.subtract.outer(range(3), range(3)))
    net = network(costs, distance, np.array([1e-6, 7e11, 0.3, 9e11]))
    result, best = gs.infer(net, engine), brute_force(net).energy
    assert result.lower_bound <= best + 1e-9
    assert result.status != "optimal" or result.energy == pytest.approx(best, abs=1e-3)


def test_the_integer_program_proves_an_optimum_that_must_pay_a_huge_cost(rng):
    edges = list(combinations(range(4), 2))
    net = network(rng.random((4, 3)), rng.random((6, 3, 3)) + 1e12 * np.eye(3), edges=edges)
    result = gs.infer(net, "ilp")
    assert (result.status, result.energy) == ("optimal", pytest.approx(brute_force(net).energy))


def test_a_contradiction_that_only_branching_finds_is_an_error():
    different = np.where(np.eye(3), np.inf, 0)
    net = network(np.zeros((4, 3)), different, edges=list(combinations(range(4), 2)))
    assert gs.infer(net, "trws").energy == np.inf
    with pytest.raises(InputError, match="Every labelling"):
        gs.infer(net, "ilp")


def test_a_program_that_cannot_fit_is_refused_with_a_way_out(rng):
    net = network(np.zeros((100, 100, 250)), rng.random((250, 250)))
    with pytest.raises(TooLargeError, match="trws"):
        gs.infer(net, "lp")


@pytest.mark.parametrize("engine", ["trws", "lp", "ilp", "bp", "meanfield", "auto"])
class TestLimits:
    def test_with_no_time_the_start_is_kept(self, rng, engine):
        net = spin_glass(rng, 6)
        best = gs.infer(net, "exact")
        result = gs.infer(net, engine, init=best.labels, time_limit=0)
        assert (result.status, result.energy) == ("time_limit", pytest.approx(best.energy))

    def test_the_answer_is_no_worse_than_the_start(self, rng, engine):
        net = spin_glass(rng, 6)
        best = gs.infer(net, "exact")
        assert gs.infer(net, engine, init=best.labels).energy == pytest.approx(best.energy)

    def test_the_callback_sees_each_step_and_can_stop(self, rng, engine):
        net, seen = spin_glass(rng, 6), []

        def callback(step, labels):
            seen.append(step.energy - net.energy(labels))
            return True

        result = gs.infer(net, engine, callback=callback)
        assert seen == [pytest.approx(0, abs=1e-9)]
        assert result.status == "stopped" or engine == "lp"


@pytest.mark.parametrize("engine", ["trws", "lp", "ilp", "bp", "meanfield", "auto"])
def test_a_plain_contradiction_is_an_error(engine):
    net = network(np.zeros((3, 2)), strength=np.inf).condition({0: 0, 2: 1})
    with pytest.raises(InputError, match="Every labelling"):
        gs.infer(net, engine)


@pytest.mark.parametrize("engine", ["exact", "bp", "trws", "ilp"])
def test_a_bound_is_true_to_the_last_bit(engine, rng):
    # Tenths tie in decimals and differ in binary, so rounding decides which labelling wins.
    exactly, labellings = np.vectorize(Fraction), np.indices((2,) * 6).reshape(6, -1).T
    for _ in range(30):
        costs, strength = rng.integers(-4, 5, (6, 2)) / 10, rng.integers(-4, 5, 5) / 10
        energies = exactly(costs)[range(6), labellings].sum(axis=1)
        energies += (exactly(strength) * (np.diff(labellings) != 0)).sum(axis=1)
        result = gs.infer(network(costs, strength=strength), engine)
        assert result.status == "optimal"
        assert min(energies) - 1e-12 <= Fraction(result.lower_bound) <= min(energies)


def test_trws_allows_for_the_residuals_that_it_holds_back(rng, monkeypatch):
    monkeypatch.setattr(DualAscent, "_threshold", lambda _: 0.02)
    for _ in range(20):
        net = network(rng.random((3, 3, 3)), strength=0.5)
        best = Incumbent(PairwiseNetwork(net.flatten()), np.zeros((3, 3), np.int32))
        ascent = DualAscent(best)
        for _ in range(10):  # A result's bound is capped by its energy, which would hide the fault.
            ascent.run(Monitor(), 1, 0)
        assert best.bound + best.network.constant <= brute_force(net).energy
