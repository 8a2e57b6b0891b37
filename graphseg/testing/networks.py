"""Networks of every kind that an engine may meet, small enough for brute force."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..network.factors import FactorTerm
from ..network.feature_terms import EdgeFeatureTerm
from ..network.graph import Graph
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.terms import EdgeTerm, NodeTerm

Named: TypeAlias = Iterator[tuple[str, MarkovNetwork]]

_network = MarkovNetwork.from_arrays
_LOOP = [(0, 1), (1, 2), (3, 2), (3, 4), (4, 0), (1, 3)]


def small_networks(seed: int = 0) -> dict[str, MarkovNetwork]:
    """Give small networks by name, with random costs. Each has an allowed labelling."""
    rng = np.random.default_rng(seed)
    networks = {"one label": _network(rng.random((2, 2, 1)), [[0.5]])}
    for n_labels in (2, 3):
        for kinds in (_grids, _graphs, _edge_costs, _extremes):
            networks |= {f"{name}, K={n_labels}": net for name, net in kinds(rng, n_labels)}
    return networks


def small_factor_graphs(seed: int = 0) -> dict[str, MarkovNetwork]:
    """Give more of them: with factors of any order, and on grids with any offsets and edges."""
    rng = np.random.default_rng(seed)
    networks = {f"random factor graph {number}": _random_factors(rng) for number in range(6)}
    for n_labels in (2, 3):
        for kinds in (_factors, _any_grids):
            networks |= {f"{name}, K={n_labels}": net for name, net in kinds(rng, n_labels)}
    return networks


def _random_factors(rng: np.random.Generator) -> MarkovNetwork:
    """Mix orders, numbers of states and forbidden entries, sparing those of one labelling."""
    sizes = rng.integers([1, 2, 2, 2, 2, 2, 2], 4)
    allowed, network = rng.integers(sizes), MarkovNetwork(Graph(len(sizes)), int(sizes.max()))
    for number, order in enumerate([1, 2, 3, *rng.integers(2, 5, 3)]):
        scope = rng.permutation(len(sizes))[:order]
        costs = np.where(rng.random(sizes[scope]) < 0.15, np.inf, rng.normal(size=sizes[scope]))
        costs[tuple(allowed[scope])] = rng.normal()
        network.add(f"factor {number}", FactorTerm([scope], costs))
    return network


def _factors(rng: np.random.Generator, k: int) -> Named:
    def with_factors(scopes: Any, costs: Any) -> MarkovNetwork:
        nodes = _network(rng.normal(size=(6, k)), edges=[])
        return nodes.add("factors", FactorTerm(scopes, costs))

    ring, labels = [(0, 1, 2), (2, 3, 4), (4, 5, 0)], np.indices((k, k, k))
    yield "factor tree", with_factors([(0, 1, 2), (4, 2, 3)], rng.normal(size=(2, k, k, k)))
    yield "one table on a ring", with_factors(ring, rng.normal(size=(k, k, k)))
    yield "pairs as factors", with_factors(_LOOP, _distances(k) / 2)
    yield "parity", with_factors(ring, np.where(labels.sum(axis=0) % k, np.inf, 0))
    observed = with_factors(ring, rng.normal(size=(3, k, k, k)))
    yield "factors given evidence", observed.condition({0: 1, 1: 0, 2: 1})

    mask = np.array([[1, 1, 1], [1, 1, 1], [1, 1, 0]], bool)
    squares = np.add.outer([0, 1, 3, 4], [0, 1, 3, 4])
    potts = np.ones((k,) * 4)
    potts[np.diag_indices(k, 4)] = rng.random(k) / 2
    patches = _network(rng.normal(size=(3, 3, k)), strength=0.2, mask=mask)
    yield "Potts patches", patches.add("patches", FactorTerm(squares, potts), weight=1.5)


def _any_grids(rng: np.random.Generator, k: int) -> Named:
    mask = np.array([[1, 0, 1, 1], [1, 1, 1, 0]], bool)
    grids = {
        "long offsets": Grid((2, 4), offsets=[(0, 1), (-1, 2), (0, -3), (5, 0)], mask=mask),
        "extra edges": Grid((2, 3), edges=[(0, 5), (4, 0), (1, 0)]),
        "four axes": Grid((2, 2, 1, 2)),
    }
    for name, grid in grids.items():
        network = MarkovNetwork(grid, k).add("nodes", NodeTerm(rng.normal(size=(*grid.shape, k))))
        table = _distances(k) + np.triu(_distances(k)) * (name == "long offsets")
        yield name, network.add("edges", EdgeTerm(table / 2, _strengths(rng, grid)))


def _strengths(rng: np.random.Generator, grid: Grid) -> list[NDArray[Any]]:
    return [rng.random(shape) * 4 / grid.connectivity for shape in grid.block_shapes]


def _distances(k: int) -> NDArray[np.float64]:
    return np.abs(np.subtract.outer(np.arange(k), np.arange(k))).astype(float)


def _grids(rng: np.random.Generator, k: int) -> Named:
    yield "one pixel", _network(rng.normal(size=(1, 1, k)))
    yield "chain", _network(rng.normal(size=(6, k)), strength=0.7)
    yield "one column", _network(rng.normal(size=(4, 1, k)), strength=0.4, connectivity=8)
    yield "integers", _network(rng.integers(0, 4, (3, 3, k)))
    for shape, connectivities in (((3, 3), (4, 8)), ((2, 2, 2), (6, 18, 26))):
        for neighbours in connectivities:
            strength = _strengths(rng, Grid(shape, neighbours))
            costs = rng.normal(size=(*shape, k))
            yield f"{neighbours} neighbours", _network(costs, None, strength, neighbours)

    mask = np.array([[1, 1, 0, 1], [1, 0, 0, 1], [1, 1, 0, 1]], bool)
    costs, strength = rng.normal(size=(3, 4, k)), _strengths(rng, Grid((3, 4)))
    costs[~mask], strength[0][0, 1], strength[1][1, 1] = np.inf, -5, np.inf
    yield "islands", _network(costs, strength=strength, mask=mask)
    yield "empty mask", _network(rng.normal(size=(2, 2, k)), mask=np.zeros((2, 2)))


def _graphs(rng: np.random.Generator, k: int) -> Named:
    clique = list(combinations(range(5), 2))
    yield "no edges", _network(rng.normal(size=(3, k)), edges=[])
    yield "clique", _network(rng.normal(size=(5, k)), None, rng.random(10) / 2, edges=clique)
    yield "repeated edge", _network(rng.normal(size=(4, k)), None, 0.4, edges=[(0, 1), (1, 0)])
    tree = [(0, 1), (2, 0), (0, 3), (4, 3)]
    yield "tree", _network(rng.normal(size=(5, k)), rng.normal(size=(4, k, k)), edges=tree)
    yield "any tables", _network(rng.normal(size=(5, k)), rng.normal(size=(6, k, k)), edges=_LOOP)

    costs, tables = rng.normal(size=(5, k)), rng.random((6, 1, 1)) * _distances(k)
    costs[0, -1], tables[0, -1, :], tables[4, :, -1] = np.inf, -9, -9
    tables[0, -1, -1] = 9
    yield "padded labels", _network(costs, tables, edges=_LOOP)


def _edge_costs(rng: np.random.Generator, k: int) -> Named:
    grid, linear = Grid((2, 3)), _distances(k)

    def on_grid(table: Any, strength: Any = 1.0) -> MarkovNetwork:
        return _network(rng.normal(size=(2, 3, k)), table, strength)

    def skewed(*shape: int) -> NDArray[np.float64]:
        rows, columns = rng.normal(size=(2, *shape, k)) / 2
        return linear / 2 + rows[..., :, None] + columns[..., None, :]

    yield "linear", on_grid(linear, _strengths(rng, grid))
    yield "squared", on_grid(linear**2, 0.4)
    yield "one way dearer", on_grid(np.triu(linear) + linear / 4, 0.6)
    yield "uneven diagonal", on_grid(skewed(), _strengths(rng, grid))
    yield "a table each", on_grid([skewed(*shape) for shape in grid.block_shapes])
    yield "repulsive", on_grid(None, -0.5)
    yield "mixed signs", on_grid(None, [block - 0.5 for block in _strengths(rng, grid)])
    yield "two negatives", on_grid(np.eye(k), -0.6)

    network = on_grid(None, 0.3).add("linear", EdgeTerm(linear, _strengths(rng, grid)), weight=0.5)
    network.offset = -2.5
    yield "summed terms", network

    features = EdgeFeatureTerm([rng.random((*shape, 2)) for shape in grid.block_shapes])
    yield "label rewards", on_grid(None, 0.2).add("rewards", features, weight=rng.random(2 * k))


def _extremes(rng: np.random.Generator, k: int) -> Named:
    yield "all tied", _network(np.zeros((2, 3, k)), strength=0.5)
    yield "evidence", _network(rng.normal(size=(3, 3, k))).condition({(0, 0): 1, (2, 1): 0})

    ordered = np.where(np.tri(k, k, -1), np.inf, _distances(k) / 2)
    yield "forbidden pairs", _network(rng.normal(size=(2, 3, k)), ordered)
    strength = _strengths(rng, Grid((2, 3)))
    strength[0][0, 0] = strength[1][1, 1] = np.inf
    yield "infinite strengths", _network(rng.normal(size=(2, 3, k)), strength=strength)

    costs = rng.random((2, 3, k)) * 1e-6
    costs[0, 0, 0] = costs[1, 2, 1] = 1e12
    yield "tiny beside huge", _network(costs, strength=3e-7)


def small_partitions(seed: int = 0) -> dict[str, MarkovNetwork]:
    """Give multicut problems that brute force can solve, by name."""
    rng, partition = np.random.default_rng(seed), MarkovNetwork.partition
    clique, offsets = np.transpose(np.triu_indices(6, 1)), [(0, 1), (1, 0), (1, -2)]
    mask = np.arange(9).reshape(3, 3) % 4 != 1
    return {
        "partition, clique": partition(rng.normal(size=15), clique),
        "partition, ties": partition(rng.integers(-1, 2, 15), clique),
        "partition, chain": partition([2, -1, 3], [(0, 1), (1, 2), (2, 3)], n_nodes=5),
        "partition, parallel edges": partition([1, 1, 3, -4], [(0, 1), (1, 0), (1, 2), (0, 2)]),
        "partition, masked grid": partition(rng.normal(size=(3, 3, 3)), offsets=offsets, mask=mask),
    }
