from itertools import combinations, product

import numpy as np
import pytest
from scipy import ndimage

import graphseg as gs
from graphseg.inference.moves import dynamic_moves
from graphseg.testing import brute_force, check_engine

network_of = gs.MarkovNetwork.from_arrays
KINDS = ["regions", "label costs", "stars", "all"]


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(dynamic_moves, "_BUDGET", 300)


def add_terms(rng, network, kind, scale=1.0):
    shape, n_labels = network.graph.shape, network.n_labels
    size = np.prod(shape)
    if kind in ("regions", "all"):
        for name, length in ("small", 4), ("large", 7):
            regions = np.arange(size).reshape(shape) // int(length * scale)
            regions[rng.random(shape) < 0.1] = -1
            strength = rng.random(size) * 3 * scale
            network.add(name, gs.RegionTerm(regions, strength, rng.choice([0, 0.3, 0.5])))
    if kind in ("label costs", "all"):
        network.add("used", gs.LabelCostTerm(rng.random(n_labels) * 3 * scale**3))
    if kind in ("stars", "all"):
        parents = np.maximum(np.arange(size) - rng.choice([1, shape[-1]], size), -1)
        network.add("star", gs.StarTerm(parents.reshape(shape), rng.integers(n_labels)))
    return network


def small(rng, kind, n_labels, form):
    costs = rng.normal(size=(2, 4, n_labels))
    if form == "graph":
        edges = rng.permutation(gs.Grid((2, 4), 8).edges)[:9]
        tables = rng.random((9, 1, 1)) * (1 - np.eye(n_labels))
        return add_terms(rng, network_of(costs.reshape(8, -1), tables, edges=edges), kind)
    mask = rng.random((2, 4)) < 0.8 if form == "masked" else None
    return add_terms(rng, network_of(costs, strength=0.3, mask=mask), kind)


def one_move_away(engine, labels, n_labels):
    if engine == "expansion":
        moves = [[{own, new} for own in labels] for new in range(n_labels)]
    else:
        pairs = combinations(range(n_labels), 2)
        moves = [[pair if own in pair else [own] for own in labels] for pair in pairs]
    return (np.array(other, np.int32) for move in moves for other in product(*move))


@pytest.mark.parametrize("engine", ["expansion", "swap"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["grid", "masked", "graph"])
def test_no_single_move_improves_the_answer(rng, engine, kind, form):
    for _ in range(2):
        network = small(rng, kind, 3, form)
        result = gs.infer(network, engine, init=rng.integers(3, size=network.graph.shape))
        flat, labels = network.flatten().packed(), network.graph.pack(result.labels)
        best = min(map(flat.energy, one_move_away(engine, labels, 3)))
        assert result.energy == pytest.approx(best) and best < np.inf


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["grid", "masked", "graph"])
def test_two_labels_are_solved_exactly(rng, kind, form):
    for _ in range(3):
        network = small(rng, kind, 2, form)
        least = brute_force(network).energy
        for engine in ("auto", "graphcut", "expansion", "swap", "qpbo"):
            result = gs.infer(network, engine)
            assert result.status == "optimal" and result.energy == pytest.approx(least), engine


@pytest.mark.parametrize("engine", ["auto", "icm", "fusion", "exact"])
def test_other_engines_solve_the_pairwise_form(rng, engine):
    check_engine(engine, {kind: small(rng, kind, 3, "masked") for kind in KINDS})


def move_by_one_cut(network, labels, new):
    """Make an expansion as a network of its own, with the papers' auxiliary nodes."""
    graph, flat = network.graph, network.flatten().packed()
    own = graph.pack(labels)
    costs = [np.take_along_axis(flat.costs, np.c_[own, 0 * own + new], 1)]
    apart = own[graph.edges] != new
    differ = np.not_equal(*own[graph.edges].T)
    tables = np.stack([differ, apart[:, 0], apart[:, 1], 0 * differ], 1).reshape(-1, 2, 2)
    edges, tables = [graph.edges], [tables * flat.pairs.strength[0][:, None, None]]

    def auxiliary(if_stays, if_moves, members, table):
        edges.append(np.c_[0 * members + sum(map(len, costs)), members])
        tables.append(np.tile(table, (len(members), 1, 1)))
        costs.append([[if_stays, if_moves]])

    for group in flat.others:
        if group.kind == "regions":
            for region, (most, slope) in enumerate(zip(group.strength, group.slope, strict=True)):
                members = np.flatnonzero(group.regions == region)
                auxiliary(most, 0, members[own[members] != new], [[0, 0], [slope, 0]])
                for label in set(own[members]) - {new}:
                    alike = members[own[members] == label]
                    auxiliary(
                        slope * (len(members) - len(alike)), most, alike, [[0, slope], [0, 0]]
                    )
        elif group.kind == "label costs":
            for label in set(own) - {new}:
                auxiliary(group.costs[label], 0, np.flatnonzero(own == label), [[0, 0], [1e9, 0]])
            if new not in own:
                auxiliary(0, group.costs[new], np.arange(len(own)), [[0, 1e9], [0, 0]])
        else:
            inside = np.c_[own, 0 * own + new] == group.label
            edges.append(np.c_[group.children, group.parents])
            tables.append(1e9 * (inside[group.children, :, None] > inside[group.parents, None]))
    move = network_of(np.concatenate(costs), np.concatenate(tables), edges=np.concatenate(edges))
    taken = gs.infer(move, "graphcut", backend="pymaxflow").labels[: len(own)]
    return graph.unpack(np.where(taken, new, own))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(36, 40), (8, 12, 14)])
def test_on_an_image_every_move_is_the_best(rng, kind, shape):
    costs = ndimage.gaussian_filter(rng.normal(size=(*shape, 4)), [2] * len(shape) + [0])
    costs = costs / costs.std() + rng.normal(size=costs.shape)
    network = network_of(costs, strength=0.3, mask=rng.random(shape) < 0.95)
    add_terms(rng, network, kind, scale=6)

    seen = []
    result = gs.infer(network, "expansion", callback=lambda _, labels: seen.append(labels))
    assert result.status == "converged" and result.details["warm_start"] == "trws"
    labels = seen[0]
    for new in 2 * list(range(4)):
        moved = move_by_one_cut(network, labels, new)
        if network.energy(moved) < network.energy(labels) - 1e-6:
            labels = seen.pop(1)
            assert network.energy(labels) == pytest.approx(network.energy(moved))
    for new in range(4):
        assert network.energy(move_by_one_cut(network, result.labels, new)) > result.energy - 1e-6


def test_a_held_node_draws_its_whole_path_into_the_star(rng):
    costs = rng.random((40, 3)) + np.array([0, 1, 0])
    network = network_of(costs, strength=0.1).add("star", gs.StarTerm(np.arange(40) - 1))
    labels = gs.infer(network.condition({(30,): 1}), "expansion").labels
    assert (labels[:31] == 1).all() and (labels[33:] != 1).all()


def test_no_region_is_worth_a_forbidden_pair():
    table = np.where(np.eye(3), 0, np.inf)
    network = network_of([[0, np.inf, np.inf], [0, 0, 0], [np.inf, 0, 0]], table, [[1, 0]])
    network.add("segment", gs.RegionTerm([-1, 0, 0], 1e6))
    assert gs.infer(network, "expansion").energy == 1e6


def test_a_region_that_loses_its_majority_can_then_move_as_one():
    costs, regions = np.zeros((40, 46, 3)), np.zeros((40, 46), int)
    costs[:, :23], costs[:, 23:], regions[:, 20:26] = (0, 5, 1.5), (9, 0, 0.5), -1
    network = network_of(costs, strength=0.05).add("whole", gs.RegionTerm(regions, 2000, 0.1))
    labels = gs.infer(network, "expansion", init=np.ones((40, 46), int)).labels
    assert (labels[regions == 0] == 2).all()


def test_the_start_breaks_no_star(rng):
    network = network_of(rng.random((40, 40, 3)), strength=0.1)
    network.add("star", gs.StarTerm(np.arange(1600).reshape(40, 40) - 1))
    assert gs.infer(network, "expansion").trace[0].energy < np.inf


@pytest.mark.parametrize("kind", KINDS)
def test_pymaxflow_makes_no_moves_under_higher_order_terms(rng, kind):
    with pytest.raises(gs.UnsupportedNetworkError, match="only with backend='auto'"):
        gs.infer(small(rng, kind, 3, "grid"), "expansion", backend="pymaxflow")
