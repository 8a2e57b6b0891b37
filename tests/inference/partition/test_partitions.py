import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphseg as gs
from graphseg.core.errors import InputError, UnsupportedNetworkError
from graphseg.testing import brute_force

HEURISTICS = ["gaec", "kernighan-lin", "mutex-watershed"]
partition = gs.MarkovNetwork.partition


def random_problem(seed, n_nodes, n_edges):
    rng = np.random.default_rng(seed)
    first = rng.integers(n_nodes, size=n_edges)
    edges = np.column_stack([first, (first + rng.integers(1, n_nodes, n_edges)) % n_nodes])
    return rng.normal(0.2, 1, n_edges), edges


def same_segments(one, other):
    return np.array_equal(one[:, None] == one, other[:, None] == other)


@given(st.integers(0, 10**6), st.integers(2, 7), st.sampled_from([1e-9, 1, 1e9]))
def test_ilp_is_exact_and_every_bound_holds(seed, n_nodes, scale):
    costs, edges = random_problem(seed, n_nodes, 3 * n_nodes)
    net = partition(scale * costs, edges, n_nodes=n_nodes)
    least, result = brute_force(net).energies.min(), gs.infer(net, "ilp")
    assert (result.energy / scale, result.status) == (pytest.approx(least / scale), "optimal")
    for name in HEURISTICS:
        result = gs.infer(net, name, lower_bound=True)
        assert result.energy == pytest.approx(net.energy(result.labels))
        assert result.lower_bound - 1e-9 * scale <= least <= result.energy + 1e-9 * scale


def test_ilp_branches_where_the_relaxation_is_fractional():
    spokes, rim = [(0, i) for i in range(1, 6)], [(i, i % 5 + 1) for i in range(1, 6)]
    net = partition([1] * 5 + [-1] * 5, spokes + rim)
    assert gs.infer(net, "gaec", lower_bound=True).lower_bound < -2
    result = gs.infer(net, "ilp")
    assert (result.energy, result.status) == (-2, "optimal")


@pytest.mark.parametrize("seed", range(5))
def test_gaec_is_its_definition(seed):
    costs, edges = random_problem(seed, 60, 240)
    labels = np.arange(60)
    while True:
        sums = np.zeros((60, 60))
        np.add.at(sums, tuple(np.sort(labels[edges]).T), costs)
        a, b = np.unravel_index(np.triu(sums, 1).argmax(), sums.shape)
        if a == b:
            break
        labels[labels == a] = b
    assert same_segments(gs.infer(partition(costs, edges, n_nodes=60), "gaec").labels, labels)


@pytest.mark.parametrize("seed", range(5))
def test_the_mutex_watershed_is_its_definition(seed):
    costs, edges = random_problem(seed, 60, 240)
    labels, mutexes = np.arange(60), []
    for edge in np.argsort(-abs(costs)):
        a, b = labels[edges[edge]]
        if costs[edge] < 0:
            mutexes.append(edges[edge])
        elif not any({*labels[ends]} == {a, b} for ends in mutexes):
            labels[labels == a] = b
    found = gs.infer(partition(costs, edges, n_nodes=60), "mutex-watershed")
    assert same_segments(found.labels, labels)


@pytest.mark.parametrize("seed", range(3))
def test_no_move_or_join_improves_kernighan_lin(seed):
    net = partition(*random_problem(seed, 30, 150))
    result = gs.infer(net, "kernighan-lin", init=np.zeros(30, int))
    labels, others = result.labels, range(result.labels.max() + 2)
    changes = [np.arange(30) == node for node in range(30)] + [labels == k for k in others]
    best = min(net.energy(np.where(where, k, labels)) for where in changes for k in others)
    assert best == pytest.approx(result.energy)


@pytest.mark.parametrize("name", [*HEURISTICS, "ilp", "auto"])
def test_a_grid_recovers_its_segments(rng, name):
    truth = np.arange(12).reshape(3, 4).repeat(6, 0).repeat(6, 1)
    offsets, mask = [(0, 1), (1, 0), (0, -3), (3, 2)], np.ones(truth.shape, bool)
    same = np.array([truth == np.roll(truth, np.negative(step), (0, 1)) for step in offsets])
    mask[:, 2] = False
    net = partition(2 * same - 1 + rng.normal(0, 0.3, same.shape), offsets=offsets, mask=mask)
    labels = gs.infer(net, name).labels
    assert same_segments(labels[mask], truth[mask])
    assert (labels[~mask] == -1).all()


def test_the_costs_of_a_grid_may_come_in_three_layouts(rng):
    planes, labels = rng.normal(size=(2, 4, 5)), rng.integers(3, size=(4, 5))
    blocks = [planes[0, :, :-1], planes[1, 2:]]
    expected = blocks[0][labels[:, :-1] != labels[:, 1:]].sum()
    expected += blocks[1][labels[2:] != labels[:-2]].sum()
    planes[0, :, -1] = np.nan
    for costs in (planes, np.moveaxis(planes, 0, -1), blocks):
        assert partition(costs, offsets=[(0, 1), (-2, 0)]).energy(labels) == pytest.approx(expected)


@pytest.mark.parametrize("name", [*HEURISTICS, "ilp"])
def test_infinite_costs_and_no_edges(name):
    net = partition([np.inf, np.inf, -5, -1], [(0, 1), (1, 2), (0, 2), (2, 3)])
    assert gs.infer(net, name).labels.tolist() == [0, 0, 0, 1]
    assert gs.infer(partition([], [], n_nodes=3), name).labels.tolist() == [0, 1, 2]


def test_a_time_limit_leaves_labels_and_a_bound():
    net = partition(*random_problem(0, 300, 3000))
    result = gs.infer(net, time_limit=0.3)
    assert result.status == "time_limit"
    assert result.lower_bound < result.energy <= gs.infer(net, "gaec").energy


def test_compare_lists_the_engines_that_need_labels_as_unsupported():
    found = gs.compare(partition(*random_problem(0, 12, 40)), [*HEURISTICS, "ilp", "icm"])
    assert found.lower_bound == pytest.approx(found["ilp"].energy)
    assert "partition" in found.refusals["icm"]


def test_bad_input_is_named():
    for arguments, cause in [
        ({"costs": [1]}, "either edges"),
        ({"costs": [np.nan], "edges": [(0, 1)]}, "NaN"),
        ({"costs": np.ones((3, 4, 4)), "offsets": [(0, 1)]}, r"shape \(1, \*shape\)"),
    ]:
        with pytest.raises(InputError, match=cause):
            partition(**arguments)
    with pytest.raises(UnsupportedNetworkError, match="partition"):
        gs.infer(partition([1], [(0, 1)]), task="mar")


@pytest.mark.parametrize(
    ("name", "listed"), [("CREMI-C", -661_416.4), ("SNEMI3D", -910_589.8), ("FIB25", -1_005_048.6)]
)
def test_electron_microscopy_problems_reach_the_published_heuristic(real_data, name, listed):
    problem = np.load(real_data / "multicut_em" / f"{name}.npz")
    assert gs.infer(partition(problem["costs"], problem["edges"])).energy <= listed
