import _thread
import os
import sys
import threading
import tracemalloc

import maxflow
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import graphseg as gs
from graphseg.core import limits
from graphseg.core.errors import InputError, TooLargeError, UnsupportedNetworkError
from graphseg.inference.maxflow import push_relabel, pymaxflow, solvers
from graphseg.inference.maxflow.graphcut import minimum_cut
from graphseg.inference.monitor import Monitor
from graphseg.testing import brute_force, check_engine

network_of = gs.MarkovNetwork.from_arrays
GRIDS = [
    ((3000,), 2),
    ((1, 2000), 8),
    ((2000, 1), 8),
    ((47, 70), 4),
    ((64, 33), 8),
    ((9, 14, 40), 6),
    ((2, 30, 35), 18),
    ((13, 12, 11), 26),
]


@pytest.fixture(autouse=True)
def thin_slabs(monkeypatch):
    monkeypatch.setattr(solvers, "_SMALLEST_SLAB", 200)


def blobs(rng, shape, neighbours=None):
    signal = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    signal = signal / signal.std() + 2 * rng.normal(size=shape)
    grid = gs.Grid(shape, neighbours)
    strength = [rng.random(block) * 12 / grid.connectivity for block in grid.block_shapes]
    return np.stack([signal, -signal], axis=-1) / 2, strength


def as_graph(costs, strength, order):
    """List a grid's edges, with its nodes in another order."""
    grid = gs.Grid(costs.shape[:-1])
    edges, strength = np.argsort(order)[grid.edges], grid.pack_edges(strength)
    return network_of(grid.pack(costs)[order], edges=edges, strength=strength)


def plain_pymaxflow(costs, strength, neighbours=None, mask=None):
    """Cut in float64, with none of our rounding."""
    grid = gs.Grid(costs.shape[:-1], neighbours, mask=mask)
    costs, weights = (np.minimum(x, 1e13) for x in (grid.pack(costs), grid.pack_edges(strength)))
    graph = maxflow.Graph[float]()
    nodes = graph.add_nodes(grid.n_nodes)
    graph.add_edges(*grid.edges.T, weights, weights)
    graph.add_grid_tedges(nodes, *(costs - costs.min(axis=1, keepdims=True)).T[::-1])
    graph.maxflow()
    return grid.unpack(graph.get_grid_segments(nodes).astype(np.int32))


@pytest.mark.parametrize(("shape", "neighbours"), GRIDS)
@pytest.mark.parametrize("masked", [False, True])
def test_equals_pymaxflow_on_any_number_of_threads(rng, shape, neighbours, masked):
    costs, strength = blobs(rng, shape, neighbours)
    mask = rng.random(shape) < 0.9 if masked else None
    network = network_of(costs, strength=strength, connectivity=neighbours, mask=mask)
    expected = plain_pymaxflow(costs, strength, neighbours, mask)
    for threads in (1, 2, 5):
        result = gs.infer(network, "graphcut", threads=threads)
        np.testing.assert_array_equal(result.labels, expected)
        assert result.status == "optimal"
        assert 0 < result.gap < 1e-6 * abs(result.energy)


@pytest.mark.parametrize("backend", ["auto", "pymaxflow"])
@pytest.mark.parametrize("huge", [1e3, 1e12, np.inf])
@pytest.mark.parametrize("where", ["nodes", "edges"])
def test_huge_costs_swallow_no_tiny_ones(rng, backend, huge, where):
    costs, strength = blobs(rng, (40, 40))
    costs, strength = costs * 1e-6, [block * 1e-6 for block in strength]
    for array in strength if where == "edges" else [costs[..., 0]]:
        array[rng.random(array.shape) < 0.03] = huge
    result = gs.infer(network_of(costs, strength=strength), "graphcut", backend=backend)
    np.testing.assert_array_equal(result.labels, plain_pymaxflow(costs, strength))
    assert result.gap < 1e-6 * abs(result.energy)


def test_a_common_offset_changes_no_label(rng):
    costs = rng.integers(0, 64, (40, 40, 2)) / 64
    plain = gs.infer(network_of(costs, strength=0.25), "graphcut")
    raised = gs.infer(network_of(costs + 2.0**40, 2.0**40 - np.eye(2) / 4), "graphcut")
    np.testing.assert_array_equal(raised.labels, plain.labels)
    assert plain.gap == 0


def test_ties_fall_the_same_way_on_both_backends(rng):
    network = network_of(rng.integers(0, 4, (50, 50, 2)), [[0, 1], [2, 0]])
    ours, theirs = (gs.infer(network, "graphcut", backend=b).labels for b in ("auto", "pymaxflow"))
    np.testing.assert_array_equal(ours, theirs)


def test_values_outside_the_mask_affect_nothing(rng):
    costs, strength = blobs(rng, (50, 50))
    grid = gs.Grid((50, 50), mask=rng.random((50, 50)) < 0.7)
    clean = gs.infer(network_of(costs, strength=strength, mask=grid.mask), "graphcut")
    costs[~grid.mask] = np.inf
    strength[0][~grid.edge_mask(0)], strength[1][~grid.edge_mask(1)] = np.inf, -1e300
    dirty = gs.infer(network_of(costs, strength=strength, mask=grid.mask), "graphcut")
    np.testing.assert_array_equal(dirty.labels, clean.labels)
    assert dirty.lower_bound == clean.lower_bound


ENTRIES = st.sampled_from([0, 1, -2, 3.5, 7, np.inf])


@given(st.lists(ENTRIES, min_size=12, max_size=12), st.integers(0, 99))
def test_any_tables_are_refused_or_solved_exactly(entries, seed):
    costs = np.random.default_rng(seed).normal(size=(4, 2))
    costs[seed % 4, seed % 3 % 2] = np.inf
    network = network_of(costs, np.reshape(entries, (3, 2, 2)))
    if brute_force(network).energy < np.inf:
        check_engine("graphcut", {"chain": network})


def test_contradicting_constraints_are_an_error():
    network = network_of([[0, np.inf], [0, 0], [np.inf, 0]], strength=np.inf)
    with pytest.raises(InputError, match="Every labelling"):
        gs.infer(network, "graphcut")


def test_refusals_name_the_cause():
    strength = [np.ones((1, 3)), np.array([[1, 1], [1, -1]])]
    with pytest.raises(UnsupportedNetworkError, match=r"negative on the edge from \(1, 1\) to"):
        gs.infer(network_of(np.zeros((2, 3, 2)), strength=strength), "graphcut")
    with pytest.raises(UnsupportedNetworkError, match=r"has 3\..*'expansion'"):
        gs.infer(network_of(np.zeros((2, 3))), "graphcut")


@pytest.mark.parametrize("backend", ["auto", "pymaxflow"])
def test_memory_is_checked_first(rng, monkeypatch, backend):
    network = network_of(rng.random((300, 300, 2)))
    monkeypatch.setattr(limits, "_ALWAYS_FITS", 0)
    memory = limits.psutil.virtual_memory()._replace(available=10**6)
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: memory)
    with pytest.raises(TooLargeError, match="GB"):
        gs.infer(network, "graphcut", backend=backend)


def test_a_volume_takes_under_60_bytes_a_voxel(rng):
    costs, strength = blobs(rng, (48, 48, 48))
    gs.infer(network_of(costs, strength=strength), "graphcut")  # Compile.
    tracemalloc.start()
    gs.infer(network_of(costs, strength=strength), "graphcut")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 48**3


def test_the_time_limit_gives_back_the_start(rng):
    network, init = network_of(rng.random((50, 50, 2))), rng.integers(0, 2, (50, 50))
    result = gs.infer(network, "graphcut", time_limit=0, init=init)
    assert (result.status, result.lower_bound) == ("time_limit", None)
    np.testing.assert_array_equal(result.labels, init)


def test_pymaxflow_gives_the_same_from_a_child_process(rng, monkeypatch):
    monkeypatch.setattr(pymaxflow, "_QUICK_EDGES", 0)
    costs, strength = blobs(rng, (30, 30))
    result = gs.infer(network_of(costs, strength=strength), "graphcut", backend="pymaxflow")
    np.testing.assert_array_equal(result.labels, plain_pymaxflow(costs, strength))


def test_a_stuck_pymaxflow_can_be_stopped(rng, monkeypatch):
    monkeypatch.setattr(pymaxflow, "_QUICK_EDGES", 0)
    monkeypatch.setattr(maxflow, "Graph", {float: lambda *_: threading.Event().wait(60)})
    network = network_of(rng.random((5, 5, 2)))
    assert gs.infer(network, "graphcut", backend="pymaxflow", time_limit=0).status == "time_limit"

    def fork_and_interrupt(fork=os.fork):
        # Only after the fork, since Python drops an interrupt that comes during its handlers.
        if child := fork():
            threading.Timer(0.1, _thread.interrupt_main).start()
        return child

    monkeypatch.setattr(os, "fork", fork_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        gs.infer(network, "graphcut", backend="pymaxflow")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("data", [0, 0.02])
def test_long_paths_lose_no_flow_to_capacity_scaling(rng, threads, data):
    costs, strength = blobs(rng, (70, 90))
    costs, strength = data * costs, [block**6 / 50 for block in strength]
    costs[:, 0, 0] = costs[:, -1, 1] = 1e3
    result = gs.infer(network_of(costs, strength=strength), "graphcut", threads=threads)
    assert (result.labels == plain_pymaxflow(costs, strength)).all()
    listed = gs.infer(as_graph(costs, strength, rng.permutation(6300)), "graphcut")
    assert listed.energy == pytest.approx(result.energy, rel=1e-9)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "neighbours", "data"), [((60, 70), 4, 0), ((3, 900), 8, 0.1), ((12, 13, 14), 6, 0.05)]
)
def test_push_relabel_finishes_long_searches(rng, monkeypatch, threads, shape, neighbours, data):
    reversals, reverse = [], push_relabel.reverse
    monkeypatch.setattr(push_relabel, "reverse", lambda *a: reversals.append(reverse(*a)))
    for name in ("_STEPS_AN_ARC", "_STEPS_TO_START", "_FEW_STEPS"):
        monkeypatch.setattr(solvers, name, 0)
    monkeypatch.setattr(push_relabel, "_ROUNDS_TO_REVERSE", 2)
    costs, strength = blobs(rng, shape, neighbours)
    costs, mask = data * costs, rng.random(shape) < 0.95
    costs[..., 0, 0] = costs[..., -1, 1] = 1e3
    network = network_of(costs, strength=strength, connectivity=neighbours, mask=mask)
    expected = plain_pymaxflow(costs, strength, neighbours, mask)
    assert (gs.infer(network, "graphcut", threads=threads).labels == expected).all()
    grid = network.graph
    listed = network_of(grid.pack(costs), strength=grid.pack_edges(strength), edges=grid.edges)
    assert (gs.infer(listed, "graphcut").labels == grid.pack(expected)).all()
    assert reversals or not data


def test_the_work_of_a_seeded_cut_stays_near_linear(rng, monkeypatch):
    """Augmenting paths alone make over 500 steps a node here."""
    states, rounds = [], []
    new_state, push_round = solvers.new_state, push_relabel.push_round
    monkeypatch.setattr(solvers, "new_state", lambda *a: states.append(new_state(*a)) or states[-1])
    monkeypatch.setattr(push_relabel, "push_round", lambda *a: rounds.append(0) or push_round(*a))
    costs, strength = np.zeros((256, 256, 2)), [rng.random((255, 256)), rng.random((256, 255))]
    costs[:, 0, 0] = costs[:, -1, 1] = 1e3
    gs.infer(network_of(costs, strength=strength), "graphcut", threads=1)
    assert sum(state[solvers.WORK] for state in states) < 100 * 256**2 and 0 < len(rounds) < 60


@pytest.mark.parametrize("table", [None, [[0, 1], [3, 0]], [[2, 3], [5, 2]], [[1, 3], [5, 0]]])
@pytest.mark.parametrize("uniform", [False, True])
def test_four_axes_with_long_offsets_equal_pymaxflow(rng, table, uniform):
    offsets = [(0, 0, 0, 1), (1, 0, -2, 0), (0, -1, 1, -3), (0, 0, 7, 0)]
    grid = gs.Grid((3, 4, 5, 140), offsets=offsets, mask=rng.random((3, 4, 5, 140)) < 0.9)
    strength = 0.1 if uniform else [rng.random(block) / 5 for block in grid.block_shapes]
    network = gs.MarkovNetwork(grid, 2, offset=7).add("edges", gs.EdgeTerm(table, strength))
    network.add("nodes", gs.NodeTerm(rng.normal(size=(*grid.shape, 2))))
    ours, theirs = (gs.infer(network, "graphcut", backend=name) for name in ("auto", "pymaxflow"))
    assert (ours.labels == theirs.labels).all()
    assert ours.energy == theirs.energy == network.flatten().energy(ours.labels)
    assert 0 <= ours.gap < 1e-6 * abs(ours.energy)


def test_a_flow_goes_on_to_the_minimum_with_other_held_nodes(rng):
    (costs, strength), held = blobs(rng, (50, 60)), rng.random((50, 60)) < 0.05
    costs[held] = 0, np.inf
    mask = rng.random((50, 60)) < 0.9
    cut = minimum_cut(network_of(costs, strength=strength, mask=mask).flatten(), "auto", Monitor())
    costs[held] = np.inf, 0
    assert (cut.flow.with_ones(held) == plain_pymaxflow(costs, strength, mask=mask)).all()


@pytest.mark.parametrize("table", [None, [[0, 1], [0.2, 0]], [[0, np.inf], [0.1, 0]]])
def test_a_graph_with_a_hub_and_doubled_edges_equals_pymaxflow(rng, table):
    edges = rng.integers(1, 900, (2500, 2))
    edges[:600, 0] = 0
    edges = np.tile(edges[edges[:, 0] != edges[:, 1]], (2, 1))
    costs, strength = rng.random((1000, 2)), rng.random(len(edges)) / 20
    network = network_of(costs, table, strength, edges=edges)
    ours, theirs = (gs.infer(network, "graphcut", backend=name) for name in ("auto", "pymaxflow"))
    assert (ours.labels == theirs.labels).all() and 0 < ours.labels.mean() < 1


def test_graphs_are_cut_without_pymaxflow(rng, monkeypatch):
    monkeypatch.setitem(sys.modules, "maxflow", None)
    network = as_graph(*blobs(rng, (3, 3)), np.arange(9))
    assert gs.infer(network).energy == pytest.approx(brute_force(network).energy)
    with pytest.raises(gs.MissingDependencyError, match=r"\[pymaxflow\]"):
        gs.infer(network, "graphcut", backend="pymaxflow")
