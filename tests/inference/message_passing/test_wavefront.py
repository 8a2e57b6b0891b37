"""Sweeps in SIMD vectors and in threads, against those that take one node after another."""

import numpy as np
import pytest

import graphseg as gs
from graphseg.inference import regionwise
from graphseg.inference.incumbent import Incumbent, prepare
from graphseg.inference.message_passing import layout, schedule

network = gs.MarkovNetwork.from_arrays
DISTANCE = np.abs(np.subtract.outer(range(5), range(5)))
GRIDS = {
    "image": {"shape": (37, 45)},
    "tall, 8 neighbours": {"shape": (150, 9), "connectivity": 8},
    "masked": {"shape": (48, 50), "mask": np.random.default_rng(0).random((48, 50)) < 0.8},
    "volume": {"shape": (6, 33, 7)},
    "26 neighbours": {"shape": (7, 6, 34), "connectivity": 26},
    "any offsets": {"shape": (30, 64), "offsets": [(0, -1), (2, 0), (-1, 3)]},
}
TABLES = {
    "either sign": None,
    "banded": np.minimum(DISTANCE**2, 3) / 3,
    "linear": DISTANCE / 4,
    "asymmetric": np.random.default_rng(0).normal(size=(5, 5)) / 2,
}


@pytest.fixture(autouse=True)
def many_parts(monkeypatch):
    monkeypatch.setattr(schedule, "_WORTH_A_THREAD", 100)
    monkeypatch.setattr(regionwise, "_WORTH_A_THREAD", 100)


def random_grid(rng, grid="image", table="potts", strength=1.0):
    grid = gs.Grid(**GRIDS[grid])
    costs = np.where(rng.random((*grid.shape, 5)) < 0.05, np.inf, 3 * rng.random((*grid.shape, 5)))
    costs[..., 2] = 2
    low, high = -1 if table == "either sign" else 0, 4 * strength / grid.connectivity
    strengths = [high * rng.uniform(low, 1, shape) for shape in grid.block_shapes]
    net = gs.MarkovNetwork(grid, 5).add("own", gs.NodeTerm(costs))
    net.add("edges", gs.EdgeTerm(TABLES.get(table), strengths))
    assert isinstance(layout.layout_of(prepare(net.flatten()), 1), layout.Wavefront)
    return net


def node_by_node(net, engine, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr(layout, "_FEWEST_NODES", np.inf)
        patch.setattr(schedule, "_MOST_PARTS", 1)
        return gs.infer(net, engine, **options)


CASES = [(grid, "potts") for grid in GRIDS] + [("masked", table) for table in TABLES]


@pytest.mark.parametrize(("grid", "table"), CASES)
def test_trws_reaches_the_same_bound(rng, grid, table, monkeypatch):
    net = random_grid(rng, grid, table)
    quick, plain = gs.infer(net, "trws"), node_by_node(net, "trws", monkeypatch)
    assert quick.lower_bound == pytest.approx(plain.lower_bound, rel=2e-4)
    assert quick.energy == pytest.approx(plain.energy, rel=2e-3)
    bounds = [step.lower_bound for step in quick.trace]
    assert bounds == sorted(bounds)


@pytest.mark.parametrize(("grid", "table"), CASES)
def test_mean_field_reaches_the_same_fit(rng, grid, table, monkeypatch):
    net = random_grid(rng, grid, table, strength=0.4)
    plain = node_by_node(net, "meanfield", monkeypatch, tolerance=1e-12)
    for tolerance, error in (1e-5, 1e-4), (1e-12, 1e-10):
        quick = gs.infer(net, "meanfield", tolerance=tolerance)
        assert quick.status == "converged"
        np.testing.assert_allclose(quick.marginals, plain.marginals, atol=error)
        assert -1e-5 < quick.log_partition - plain.log_partition < 1e-9


@pytest.mark.parametrize("grid", GRIDS)
def test_bp_reaches_the_same_messages(rng, grid, monkeypatch):
    net, options = random_grid(rng, grid, strength=0.4), {"task": "mar", "edge_marginals": True}
    plain = node_by_node(net, "bp", monkeypatch, tolerance=1e-12, **options)
    for tolerance, error in (1e-5, 1e-4), (1e-12, 1e-10):
        quick = gs.infer(net, "bp", tolerance=tolerance, **options)
        assert quick.status == "converged"
        np.testing.assert_allclose(quick.edge_marginals, plain.edge_marginals, atol=error)
        np.testing.assert_allclose(net.graph.pack(quick.marginals).sum(axis=1), 1, rtol=1e-12)
        assert quick.log_partition == pytest.approx(plain.log_partition, abs=100 * error)


@pytest.mark.parametrize("unit", [1e-30, 1 / 3, 1e30])
def test_the_bound_is_true_in_float32_and_then_proves_the_cut(rng, unit):
    net = network(unit * rng.normal(size=(40, 40, 2)), strength=0.7 * unit)
    best = gs.infer(net, "graphcut").energy
    result = gs.infer(net, "trws", tolerance=0)
    assert (result.status, result.energy) == ("optimal", pytest.approx(best, abs=0))
    poor = np.zeros((40, 40), int)  # A result's bound is capped by its energy.
    ascent = gs.inference.message_passing.trws.DualAscent(Incumbent(prepare(net.flatten()), poor))
    for _ in range(60):
        ascent._iterate(gs.inference.Monitor())
    assert best - 1e-4 * abs(best) < ascent.best.whole_bound <= best


def test_momentum_carries_a_seed_across_flat_costs_sooner():
    costs = np.zeros((64, 64, 2))
    costs[:, 0, 1] = costs[:, -1, 0] = 100
    result = gs.infer(network(costs), "trws", max_iterations=400)
    assert result.lower_bound == pytest.approx(64, rel=1e-3)


def test_each_sweep_of_mean_field_raises_its_bound(rng):
    net = random_grid(rng, "tall, 8 neighbours", "either sign", strength=20)
    bounds = [gs.infer(net, "meanfield", max_iterations=n).log_partition for n in range(1, 9)]
    assert (np.diff(bounds) > 0).all()


@pytest.mark.parametrize("form", ["grid", "graph", "factors"])
@pytest.mark.parametrize("engine", ["trws", "bp", "meanfield"])
def test_the_result_is_the_same_on_any_number_of_threads(rng, engine, form):
    costs, edges = rng.random((130, 10, 5)), gs.Grid((130, 10)).edges
    net = network(costs, strength=0.4) if form == "grid" else None
    net = net or network(costs.reshape(-1, 5), strength=0.4, edges=edges)
    if form == "factors":
        net.add("triples", gs.FactorTerm(np.arange(900).reshape(-1, 3), rng.random((5, 5, 5))))
    one, many = (gs.infer(net, engine, max_iterations=9, threads=n) for n in (1, 7))
    for field in "labels", "lower_bound", "marginals", "log_partition":
        np.testing.assert_array_equal(getattr(one, field), getattr(many, field))


@pytest.mark.parametrize("reach", [1, 3])
def test_tasks_of_one_stage_share_no_neighbour(reach):
    plan = schedule.Schedule(np.arange(201), reach, steps=1e9)
    assert sorted(level for batch in plan.batches for level in range(*batch)) == [*range(200)]
    for stage in plan._stages:
        levels = [np.concatenate([range(*batch) for batch in task]) for task in stage]
        touched = [np.unique((own[:, None] + range(-reach, reach + 1)) % 200) for own in levels]
        assert len(stage) > 4 and np.bincount(np.concatenate(touched)).max() == 1


def test_the_integer_program_takes_over_from_a_wavefront(rng):
    net = random_grid(rng, strength=1.5)
    result = gs.infer(net, "ilp")
    assert result.status == "optimal" and result.energy <= gs.infer(net, "expansion").energy
