from itertools import combinations, product
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import ndimage

import graphseg as gs
from graphseg.core.errors import UnsupportedNetworkError
from graphseg.inference.dispatch import as_engine
from graphseg.inference.maxflow.graphcut import BACKENDS
from graphseg.inference.monitor import Monitor
from graphseg.inference.moves import dynamic_moves, layout, trws_warm_start
from graphseg.inference.moves.dynamic_maxflow import ANY
from graphseg.network.feature_terms import EdgeFeatureTerm
from graphseg.testing import small_networks

network_of = gs.MarkovNetwork.from_arrays
APART = np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
TABLES = {
    "potts": None,
    "truncated": np.minimum(APART, 2),
    "float32 roots": np.sqrt(APART * np.float32(0.3), dtype=np.float32),
    "skewed": APART + np.triu(APART) + np.array([0, 0.3, -0.2, 0.1]),
}
SMALL_SCALE = {
    "_BUDGET": 500,
    "_CHUNK": 64,
    "_SMALLEST_BLOCK": 128,
    "_THINNEST_BLOCK": 3,
    "_WORTH_A_BLOCK": 5,
}


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    """Let small networks share threads, have blocks and pause within moves, as large ones do."""
    monkeypatch.setattr(trws_warm_start, "_WORTH_A_THREAD", 100)
    for name, value in SMALL_SCALE.items():
        monkeypatch.setattr(dynamic_moves, name, value)


@pytest.fixture(params=["from label 0", "after messages"])
def either_start(request, monkeypatch):
    monkeypatch.setattr(
        dynamic_moves, "_FEW_NODES", np.inf if request.param == "from label 0" else 1
    )


def patches(rng, shape, neighbours=None):
    costs = ndimage.gaussian_filter(rng.normal(size=(*shape, 4)), [2] * len(shape) + [0])
    costs = costs / costs.std() + rng.normal(size=costs.shape)
    costs[..., 1:][rng.random((*shape, 3)) < 0.03] = np.inf
    grid = gs.Grid(shape, neighbours)
    return costs, [rng.random(block) * 4 / grid.connectivity for block in grid.block_shapes]


def assert_backends_agree(network, engine):
    """Without ties each move has one answer, so both solvers must take the same path."""
    init = np.zeros(network.graph.shape, int)
    expected = gs.infer(network, engine, init=init, backend="pymaxflow")
    np.testing.assert_array_equal(gs.infer(network, engine, init=init).labels, expected.labels)

    result = gs.infer(network, engine, threads=1)
    np.testing.assert_array_equal(gs.infer(network, engine, threads=3).labels, result.labels)
    assert result.status == "converged"
    assert result.energy == pytest.approx(network.energy(result.labels))
    again = gs.infer(network, engine, init=result.labels, backend="pymaxflow")
    assert again.energy == pytest.approx(result.energy, rel=1e-12)


def one_move_away(engine, labels, n_labels):
    if engine == "expansion":
        moves = [[{own, new} for own in labels] for new in range(n_labels)]
    else:
        pairs = combinations(range(n_labels), 2)
        moves = [[pair if own in pair else [own] for own in labels] for pair in pairs]
    return (np.array(other) for move in moves for other in product(*move))


@pytest.mark.parametrize("engine", ["expansion", "swap"])
def test_no_single_move_improves_the_answer(engine, either_start):
    for name, network in small_networks(seed=1).items():
        if network.n_labels == 3 and as_engine(engine).supports(network):
            result, flat = gs.infer(network, engine), network.flatten().packed()
            others = one_move_away(engine, network.graph.pack(result.labels), 3)
            best = min(flat.energy(other.astype(np.int32)) for other in others)
            assert result.energy == pytest.approx(best) and best < np.inf, name


@pytest.mark.parametrize("engine", ["expansion", "swap"])
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("shape", "neighbours"), [((30, 40), 4), ((35, 36), 8), ((3, 9, 12), 18)])
def test_our_solver_makes_the_same_moves_as_pymaxflow(rng, engine, table, shape, neighbours):
    costs, strength = patches(rng, shape, neighbours)
    mask = rng.random(shape) < 0.9 if neighbours > 4 else None
    assert_backends_agree(network_of(costs, TABLES[table], strength, neighbours, mask=mask), engine)


def test_label_rewards(rng, either_start):
    network = network_of(patches(rng, (20, 30))[0], strength=0.1)
    features = [rng.random((*shape, 2)) for shape in network.graph.block_shapes]
    assert_backends_agree(
        network.add("", EdgeFeatureTerm(features), weight=rng.random(8)), "expansion"
    )


@pytest.mark.parametrize("huge", [1e12, np.inf])
def test_huge_strengths_swallow_no_tiny_costs(rng, huge, either_start):
    costs, strength = patches(rng, (20, 20))
    strength = [np.where(rng.random(s.shape) < 0.05, huge, s * 1e-6) for s in strength]
    network = network_of(costs * 1e-6, strength=strength)
    ours, theirs = (gs.infer(network, "expansion", backend=b) for b in ("auto", "pymaxflow"))
    assert ours.energy == pytest.approx(theirs.energy, rel=0.01)
    assert ours.energy < 0


@pytest.mark.parametrize(
    ("shape", "neighbours"), [((700,), 2), ((1, 700), 8), ((300, 2), 8), ((7, 8, 9), 26)]
)
@pytest.mark.parametrize("table", ["potts", "skewed"])
def test_messages_serve_any_shape(rng, monkeypatch, table, shape, neighbours):
    monkeypatch.setattr(dynamic_moves, "_FEW_NODES", 1)
    costs, strength = patches(rng, shape, neighbours)
    assert_backends_agree(network_of(costs, TABLES[table], strength, neighbours), "expansion")


@pytest.mark.parametrize("strength", [0, 1e-7, 30, 1e5])
def test_what_rounding_hides_from_the_messages_is_left_to_the_moves(rng, strength):
    costs = patches(rng, (33, 40))[0].clip(max=5)
    assert_backends_agree(network_of(costs, strength=strength), "expansion")


@pytest.mark.parametrize("huge", [1e12, np.inf])
def test_a_start_that_pays_huge_costs_hides_no_move(rng, either_start, huge):
    strength = [np.where(rng.random(399) < 0.3, huge, 1)]
    network = network_of(rng.normal(size=(400, 4)), strength=strength)
    found = gs.infer(network, "expansion", init=rng.integers(4, size=400))
    again = gs.infer(network, "expansion", init=found.labels, backend="pymaxflow")
    assert again.energy == pytest.approx(found.energy, rel=1e-12)


@pytest.mark.parametrize("engine", ["expansion", "icm", "graphcut"])
def test_a_small_mask_is_solved_as_its_box_alone(rng, engine):
    (costs, strength), mask = patches(rng, (70, 90), 8), np.zeros((70, 90), bool)
    costs = costs[..., :2] if engine == "graphcut" else costs
    mask[20:55, 30:70] = rng.random((35, 40)) < 0.95
    found = gs.infer(network_of(costs, None, strength, 8, mask=mask), engine)
    shapes = gs.Grid((35, 40), 8).block_shapes
    strength = [s[20 : 20 + h, 30 : 30 + w] for s, (h, w) in zip(strength, shapes, strict=True)]
    alone = network_of(costs[20:55, 30:70], None, strength, 8, mask=mask[20:55, 30:70])
    np.testing.assert_array_equal(found.labels[20:55, 30:70], gs.infer(alone, engine).labels)
    assert (found.labels[~mask] == -1).all()


@pytest.mark.parametrize("engine", ["expansion", "swap"])
def test_from_a_start_near_the_answer_every_move_is_the_best(rng, engine):
    costs, strength = patches(rng, (36, 36))
    network = network_of(costs, strength=strength)
    init = gs.infer(network, engine).labels
    init = np.where(rng.random(init.shape) < 0.15, rng.integers(4, size=init.shape), init)

    def energies(backend):
        result = gs.infer(network, engine, init=init, backend=backend, callback=lambda *_: False)
        return [step.energy for step in result.trace]

    assert energies("auto") == energies("pymaxflow")


def test_label_rewards_on_a_graph(rng):
    edges = np.column_stack([rng.integers(50, size=150), rng.integers(50, 100, size=150)])
    network = network_of(rng.normal(size=(100, 4)), strength=0.1, edges=edges)
    network.add("", EdgeFeatureTerm([rng.random((150, 2))]), weight=rng.random(8))
    assert_backends_agree(network, "expansion")


@pytest.mark.parametrize("engine", ["expansion", "swap"])
def test_ties_do_not_keep_the_moves_going(rng, either_start, engine):
    for _ in range(10):
        strength = [rng.random(block) ** 9 for block in gs.Grid((2, 90), 8).block_shapes]
        network = network_of(np.zeros((2, 90, 4)), TABLES["truncated"], strength, 8)
        assert gs.infer(network, engine, init=rng.integers(4, size=(2, 90))).status == "converged"


def test_a_restart_trades_no_tie(rng):
    levels = rng.integers(11, size=(60, 60, 1)) / 10
    costs = np.abs(levels - np.linspace(0.1, 0.7, 4))
    network = network_of(costs, TABLES["truncated"], strength=0.1)
    labels = gs.infer(network, "expansion").labels
    np.testing.assert_array_equal(gs.infer(network, "expansion", init=labels).labels, labels)


def test_a_warm_start_leaves_no_forbidden_pair_that_label_0_avoids(rng):
    steps = -np.subtract.outer(range(3), range(3))
    for _ in range(6):
        network = network_of(4 * rng.random((3, 500, 3)), np.where(steps < 0, np.inf, steps))
        assert gs.infer(network, "swap").energy < np.inf


def test_an_edge_too_strong_for_the_messages_is_not_left_cut():
    costs, across = np.full((40, 40, 3), 50.0), np.ones((40, 39))
    costs[:, :20, 0], costs[:, 20:, 1], across[7, 19] = 0, 0, 1e3
    labels = gs.infer(network_of(costs, strength=[1, across]), "expansion").labels
    assert labels[7, 19] == labels[7, 20]


def test_swap_takes_a_truncated_square(rng, either_start):
    costs, strength = patches(rng, (20, 25))
    assert_backends_agree(network_of(costs, np.minimum(APART**2, 6), strength), "swap")


def test_a_graph_with_a_table_for_each_edge(rng):
    edges = np.column_stack([rng.integers(100, size=400), rng.integers(100, 200, size=400)])
    tables = rng.random((400, 1, 1)) * TABLES["skewed"] + rng.normal(size=(400, 4, 1))
    network = gs.MarkovNetwork(gs.Graph(200, edges), 4)
    network.add("nodes", gs.NodeTerm(rng.normal(size=(200, 4)))).add("edges", gs.EdgeTerm(tables))
    assert_backends_agree(network, "expansion")


@pytest.mark.parametrize("masked", [False, True])
def test_a_large_network_without_messages_starts_from_icm(rng, monkeypatch, masked):
    monkeypatch.setattr(dynamic_moves, "_SMALLEST_BLOCK", 10_000)
    (costs, strength), mask = patches(rng, (36, 36)), rng.random((36, 36)) < 1 - masked / 10
    tables = [block[..., None, None] * TABLES["skewed"] for block in strength]
    network = network_of(costs, tables, mask=mask)
    result, icm = gs.infer(network, "expansion"), gs.infer(network, "icm")
    expected = gs.infer(network, "expansion", init=icm.labels, backend="pymaxflow")
    assert result.details == {"warm_start": "icm"} and result.trace[0].energy == icm.energy
    np.testing.assert_array_equal(result.labels, expected.labels)
    assert not gs.infer(network, "expansion", warm_start=False).details


@pytest.mark.parametrize("edge", [0, 31, 32, 69])
@pytest.mark.parametrize("n_labels", [4, 40])
def test_one_table_among_many_that_is_no_metric_is_found(rng, edge, n_labels):
    tables = rng.uniform(1, 2, (70, n_labels, n_labels)) * (1 - np.eye(n_labels))
    edges, costs = np.c_[0:70, 1:71], np.zeros((71, n_labels))
    assert as_engine("expansion").supports(network_of(costs, tables, edges=edges))
    tables[edge, 0, -1] = tables[edge, -1, 1] = 1
    tables[edge, 0, 1] = 2.001
    with pytest.raises(UnsupportedNetworkError, match=f"edge {edge}\\b.*0, 1 and {n_labels - 1}"):
        gs.infer(network_of(costs, tables, edges=edges), "expansion")


def test_messages_leave_few_nodes_to_the_moves(rng):
    costs, strength = patches(rng, (64, 64))
    for table in TABLES.values():
        flat, labels = network_of(costs, table, strength).flatten(), np.zeros(64 * 64, np.int32)
        problem = layout.lay_out(flat, labels)
        pending, _ = trws_warm_start.trws_warm_start(labels, problem, Monitor())
        assert pending.mean() < 0.2
        assert flat.energy(labels.reshape(64, 64)) < np.inf


@pytest.mark.parametrize("table", [*TABLES, "repulsive", "forbidding"])
@pytest.mark.parametrize("as_graph", [False, True])
def test_after_icm_no_node_gains_alone(rng, table, as_graph):
    costs, strength = patches(rng, (5, 6), 8)
    table = {"repulsive": np.eye(4), "forbidding": np.where(APART == 3, np.inf, APART)}.get(
        table, TABLES.get(table)
    )
    network = network_of(costs, table, [4 * s for s in strength], 8, mask=rng.random((5, 6)) < 0.9)
    if as_graph:
        flat = network.flatten().packed()
        network = network_of(flat.costs, table, flat.pairs.strength[0], edges=flat.graph.edges)
    result = gs.infer(network, "icm")
    for node, label in product(np.flatnonzero(result.labels >= 0), range(4)):
        other = result.labels.copy()
        other.flat[node] = label
        assert network.energy(other) >= result.energy - 1e-12 and result.energy < np.inf


def test_strengths_outside_the_mask_affect_nothing(rng):
    (costs, strength), mask = patches(rng, (40, 40)), rng.random((40, 40)) < 0.9
    clean = network_of(costs, strength=[3 * s for s in strength], mask=mask)
    dirty = [np.where(clean.graph.edge_mask(b), 3 * s, -9) for b, s in enumerate(strength)]
    found = gs.infer(network_of(costs, strength=dirty, mask=mask), "expansion")
    np.testing.assert_array_equal(found.labels, gs.infer(clean, "expansion").labels)


@pytest.mark.parametrize("engine", ["expansion", "swap", "icm"])
def test_init_callback_and_limits(rng, engine):
    network, init = network_of(rng.integers(0, 9, (30, 30, 4)), strength=2), np.zeros((30, 30), int)
    seen = []
    result = gs.infer(network, engine, init=init, callback=lambda *step: seen.append(step))
    energies = [network.energy(init)] + [network.energy(labels) for _, labels in seen]
    assert energies[1:] == [step.energy for step, _ in seen]
    assert energies == sorted(energies, reverse=True) and not init.any()

    again = gs.infer(network, engine, init=result.labels)
    np.testing.assert_array_equal(again.labels, result.labels)
    assert gs.infer(network, engine, callback=lambda *_: True).status == "stopped"
    assert gs.infer(network, engine, time_limit=0).status == "time_limit"
    assert gs.infer(network, engine, max_iterations=1).status == "not_converged"


def test_a_table_that_is_no_metric_is_refused_with_its_labels():
    network = network_of(np.zeros((2, 2, 4)), APART**2)
    with pytest.raises(UnsupportedNetworkError, match=r"labels 0, 1 and 2.*'swap'"):
        gs.infer(network, "expansion")


def test_tsukuba_lies_between_its_bound_and_gco(real_data):
    with np.load(real_data / "middlebury" / "tsukuba.npz") as arrays:
        strength = [arrays["weight_down"], arrays["weight_right"]]
        network = network_of(arrays["unary"], arrays["pairwise"], strength)
    assert 369_217 < gs.infer(network, "expansion").energy < 371_297 * 1.0005


@pytest.mark.parametrize("engine", ["expansion", "swap"])
def test_hubs_change_no_move(rng, engine):
    rim = np.arange(2, 300)
    edges = np.r_[np.c_[0 * rim, rim], np.c_[rim, 0 * rim + 1], np.c_[rim[:-1], rim[1:]]]
    strength = rng.random(len(edges)) / 4
    assert_backends_agree(network_of(rng.random((300, 4)), strength=strength, edges=edges), engine)


def test_the_steps_of_a_move_grow_as_a_hubs_degree(rng, monkeypatch):
    def steps(n_nodes):
        edges = np.c_[np.zeros(n_nodes - 1, int), np.arange(1, n_nodes)]
        flat = network_of(rng.random((n_nodes, 3)), strength=0.3, edges=edges).flatten()
        mover = dynamic_moves.DynamicMoves(flat, None, False, Monitor())
        mover.make(np.array([[ANY, 1]], np.int32))
        return mover._searches[0]["work"]

    monkeypatch.setattr(dynamic_moves, "_BUDGET", 10**12)
    assert steps(8000) < 12 * steps(1000)


@pytest.mark.parametrize("engine", ["expansion", "swap"])
def test_blocks_leave_the_whole_network_little_to_do(rng, monkeypatch, engine):
    monkeypatch.setattr(dynamic_moves, "_THINNEST_BLOCK", 24)
    costs, strength = patches(rng, (200, 20))
    flat, cycle = network_of(costs, strength=strength).flatten(), as_engine(engine).moves(4)
    mover = dynamic_moves.DynamicMoves(flat, None, False, Monitor())
    mover.make_in_blocks(cycle.reshape(-1, 2))
    start, before = flat.energy(0 * mover.labels), flat.energy(mover.labels)
    mover.make(cycle.reshape(-1, 2))
    assert len(mover._searches) == 1 + 8 + 7
    assert before - flat.energy(mover.labels) < 0.001 * (start - before) < np.inf


@pytest.mark.parametrize("engine", ["expansion", "swap"])
@pytest.mark.parametrize("seeded", [False, True])
def test_a_search_that_stalls_changes_no_move(rng, monkeypatch, either_start, engine, seeded):
    def impatient(*arguments):
        arguments[-3]["n_arcs"] = min(arguments[-3]["n_arcs"], 30)
        return make_moves(*arguments)

    handed, make_moves = Mock(wraps=dynamic_moves.push_and_relabel), dynamic_moves.make_moves
    monkeypatch.setattr(dynamic_moves, "push_and_relabel", handed)
    monkeypatch.setattr(dynamic_moves, "make_moves", impatient)
    costs = rng.normal(size=(4, 300, 3)) / 10
    if seeded:
        costs[:, :2, 1:] = costs[:, -2:, :2] = np.inf
    strength = [1 + rng.random(shape) for shape in gs.Grid((4, 300)).block_shapes]
    assert_backends_agree(network_of(costs, strength=strength), engine)
    assert handed.called


@pytest.mark.parametrize("engine", ["expansion", "swap"])
def test_the_warm_start_is_named_and_can_be_turned_off(rng, engine):
    costs, strength = patches(rng, (40, 40))
    network = network_of(costs, strength=strength)
    warm, cold = as_engine(engine), as_engine(engine, warm_start=False)
    results = gs.compare(network, {"warm": warm, "cold": cold})
    assert "warm had a warm start from trws" in repr(results) and "cold had" not in repr(results)
    published = gs.infer(network, engine, backend="pymaxflow")
    np.testing.assert_array_equal(results["cold"].labels, published.labels)
    with pytest.raises(gs.InputError, match="True or False"):
        as_engine(engine, warm_start="none")


@pytest.mark.parametrize("n_labels", [2, 4])
@pytest.mark.parametrize("table", ["potts", "skewed"])
@pytest.mark.parametrize(
    "grid",
    [
        gs.Grid((36, 40), offsets=[(0, -1), (-1, 0), (3, -7), (0, 50)]),
        gs.Grid((36, 40), offsets=[(1, 1), (2, -1)]),
        gs.Grid((3, 6, 8, 9), mask=np.arange(1296).reshape(3, 6, 8, 9) % 11 > 0),
        gs.Grid((10, 12), edges=[(0, 50), (3, 99)], mask=np.arange(120).reshape(10, 12) > 1),
    ],
    ids=repr,
)
def test_any_grid(rng, grid, table, n_labels):
    table = TABLES[table] if table == "potts" else TABLES[table][:n_labels, :n_labels]
    edges = gs.EdgeTerm(table, [rng.random(shape) / 2 for shape in grid.block_shapes])
    nodes = gs.NodeTerm(rng.normal(size=(*grid.shape, n_labels)))
    network = gs.MarkovNetwork(grid, n_labels).add("nodes", nodes).add("edges", edges)
    init = np.zeros(grid.shape, int)
    ours, theirs = (gs.infer(network, "expansion", init=init, backend=b) for b in BACKENDS)
    np.testing.assert_array_equal(ours.labels, theirs.labels)
