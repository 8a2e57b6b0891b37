"""The Kernighan-Lin local search for partitions, with joins."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_count
from ...core.jit import lean_inline, lean_kernel
from ...core.parallel import chunks
from .base import PartitionEngine
from .gaec import gaec
from .multicut import Arcs, Labels, Multicut

# The most moves of one sequence, and the most nodes that wait for one.
_LONGEST, _MOST_CANDIDATES = 1024, 256
# A sequence ends once it has lost this many times the cost of the violated edges at its nodes.
_HOPELESS = 4.0
# A gain under this share of the costs that were summed for it is rounding error.
_ROUNDING = 1e-12
_NEW_SEGMENT = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class KernighanLin(PartitionEngine):
    """Kernighan-Lin: sequences of node moves, of which the best prefix is kept; and joins.

    Moving node v from segment A to segment B, which may be new, gains
    ``Σ cost(v, B) − Σ cost(v, A)``. A sequence starts at one node and goes on with the best move
    near it, even at a loss, so it can leave a local minimum. Each node moves once, and to any
    segment. After each round `GAEC` joins segments. It starts from ``init``, or else from `GAEC`.

    Parameters
    ----------
    patience : int
        How many moves a sequence makes beyond its best prefix.
    max_iterations : int
        The most rounds. Each after the first visits only the nodes near a change.
    lower_bound : bool
        Whether to give a lower bound too, by iterative cycle packing.

    Returns
    -------
    Result
        From `run`: ``labels`` that number connected segments from 0.

    Examples
    --------
    >>> import graphseg as gs
    >>> edges = [(0, 1), (1, 2), (1, 3), (2, 3), (0, 2), (0, 3)]
    >>> net = gs.MarkovNetwork.partition([5, 3, 3, 4, -4, -4], edges=edges)
    >>> gs.infer(net, "gaec").energy, KernighanLin().run(net).energy
    (-2.0, -3.0)

    References
    ----------
    .. [1] B. Kernighan and S. Lin, "An efficient heuristic procedure for partitioning graphs", Bell
           System Technical Journal 49, 1970.
    .. [2] M. Keuper, E. Levinkov, N. Bonneel, G. Lavoué, T. Brox and B. Andres, "Efficient
           decomposition of image and mesh graphs by lifted multicuts", ICCV 2015.
    """

    name = "kernighan-lin"

    patience: int = 64
    max_iterations: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.patience, "patience", 0, _LONGEST)
        check_count(self.max_iterations, "max_iterations")

    def improve(self, problem: Multicut, labels: Labels | None) -> Iterator[Labels]:
        labels = gaec(problem) if labels is None else labels
        yield labels
        n_nodes, arcs = problem.n_nodes, problem.arcs
        search = _Search(
            arcs,
            problem.costs[arcs.edges],
            labels.copy(),
            np.ones(n_nodes, np.bool_),
            np.zeros(n_nodes, np.bool_),
            np.zeros(3 * n_nodes + _LONGEST),
            np.zeros((_LONGEST, 2), np.int32),
            np.zeros(_MOST_CANDIDATES, np.int32),
            np.zeros(_MOST_CANDIDATES),
        )
        for _ in range(self.max_iterations):
            unused = n_nodes
            for part in chunks(n_nodes, 2**15):
                unused = _sweep(search, self.patience, unused, part.start, part.stop)
            yield _join_segments(problem, search)
            if not search.active.any():
                return


class _Search(NamedTuple):
    """The labels, the nodes still to start from, and scratch space for one sequence of moves."""

    arcs: Arcs
    costs: NDArray[np.float64]
    labels: Labels
    active: NDArray[np.bool_]
    moved: NDArray[np.bool_]
    attractions: NDArray[np.float64]
    history: NDArray[np.int32]
    candidates: NDArray[np.int32]
    gains: NDArray[np.float64]


def _join_segments(problem: Multicut, search: _Search) -> Labels:
    """Part disconnected segments, join those that attract, and activate the nodes around both."""
    cut = problem.cut(search.labels)
    segments = problem.components(~cut)
    labels = gaec(problem.contracted(segments))[segments]
    before, between, after = (np.bincount(a)[a] for a in (search.labels, segments, labels))
    changed, ends = (before != between) | (between != after), problem.edges.compress(cut, axis=0)
    search.active[ends[changed[ends[:, 0]] | changed[ends[:, 1]]]] = True
    search.labels[:] = labels
    return labels


@lean_kernel
def _sweep(search: _Search, patience: int, unused: int, first: int, last: int) -> int:
    """Try a sequence from each active node. Labels from ``unused`` are free; give the new one."""
    starts, heads, _ = search.arcs
    for seed in range(first, last):
        if not search.active[seed] or unused + _LONGEST > len(search.attractions):
            continue
        search.active[seed] = False
        n_moves, n_kept = _try_sequence(search, seed, patience, unused)
        for move in range(n_moves):
            node = search.history[move, 0]
            search.moved[node] = False
            if move >= n_kept:
                search.labels[node] = search.history[move, 1]
                continue
            unused = max(unused, search.labels[node] + 1)
            search.active[node] = True
            for arc in range(starts[node], starts[node + 1]):
                search.active[heads[arc]] = True
    return unused


@lean_inline
def _try_sequence(search: _Search, node: int, patience: int, unused: int) -> tuple[int, int]:
    """Make moves from a node on. Give how many were made, and how many of them to keep."""
    n_moves = n_kept = n_candidates = 0
    total = best = violated = 0.0
    while n_moves < _LONGEST and n_moves <= n_kept + patience:
        target, gain, violation = _best_move(search, node)
        total, violated = total + gain, violated + violation
        if best - total >= _HOPELESS * violated:
            break
        if target == _NEW_SEGMENT:
            target, unused = unused, unused + 1
        search.history[n_moves, 0], search.history[n_moves, 1] = node, search.labels[node]
        search.labels[node], search.moved[node] = target, True
        n_moves += 1
        if total > best + _ROUNDING * violated:
            best, n_kept = total, n_moves
        n_candidates = _add_candidates(search, node, n_candidates)
        if not n_candidates:
            break
        node = _pop_candidate(search, n_candidates)
        n_candidates -= 1
    return n_moves, n_kept


@lean_inline
def _best_move(search: _Search, node: int) -> tuple[int, float, float]:
    """Give a node's best other segment, the gain of moving there, and its violated edges' cost."""
    (starts, heads, _), labels, attractions = search.arcs, search.labels, search.attractions
    own, violated = labels[node], 0.0
    for arc in range(starts[node], starts[node + 1]):
        label, cost = labels[heads[arc]], search.costs[arc]
        attractions[label] += cost
        violated += max(-cost if label == own else cost, 0.0)
    held, attractions[own] = attractions[own], 0.0
    target, strongest = _NEW_SEGMENT, 0.0
    for arc in range(starts[node], starts[node + 1]):
        label = labels[heads[arc]]
        if attractions[label] > strongest:
            target, strongest = label, attractions[label]
        attractions[label] = 0.0
    return target, strongest - held, violated


@lean_inline
def _add_candidates(search: _Search, node: int, count: int) -> int:
    """Note the gains of the neighbours whose edge to a node that has just moved is violated."""
    (starts, heads, _), labels = search.arcs, search.labels
    for arc in range(starts[node], starts[node + 1]):
        other = heads[arc]
        if search.moved[other] or (labels[other] == labels[node]) == (search.costs[arc] > 0):
            continue
        place = 0
        while place < count and search.candidates[place] != other:
            place += 1
        if place < _MOST_CANDIDATES:
            search.candidates[place], search.gains[place] = other, _best_move(search, other)[1]
            count = max(count, place + 1)
    return count


@lean_inline
def _pop_candidate(search: _Search, count: int) -> int:
    candidates, gains, best = search.candidates, search.gains, 0
    for place in range(1, count):
        if gains[place] > gains[best]:
            best = place
    node = candidates[best]
    candidates[best], gains[best] = candidates[count - 1], gains[count - 1]
    return node
