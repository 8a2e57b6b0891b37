"""Labels and flows for a grid that leave its moves little to do, by message passing."""

import math
from functools import lru_cache, partial
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.jit import read_only
from ...core.limits import check_memory
from ...core.parallel import each, limit_threads
from ...network.costs import finite_part
from ..monitor import Monitor
from .lattice import Beliefs, Lattice, collect, deal_costs, deal_strengths
from .simd import LARGEST, ONE, WIDTH
from .warm_start_messages import charge_loose_edges, sweep

# In units of all that a node's edges can cost: its own costs' clip, and the range of an int16.
_NODE_LIMIT, _RANGE = 1.25, 3.3

# A loose edge of stiffness 1 takes the moves as long as two sweeps take over this many edges.
_WORTH_OF_AN_EDGE = 12_000
_FIRST_SWEEPS, _MOST_SWEEPS = 4, 200
_SAMPLED_PLACES = 16

_WORTH_A_THREAD = 100_000  # Edges times labels.
_SHORTEST_STRETCH = (
    50  # News travels this many steps in a sweep, if more than two threads share it.
)
_CACHE_LINE = 32  # In int16s.

# The stages of a sweep, each with the stretches of places that can be swept at the same time.
Stages: TypeAlias = list[list[NDArray[np.int64]]]


def head_start(
    labels: NDArray[np.int32],
    costs: NDArray[Any],
    table: NDArray[np.float64],
    lattice: Lattice,
    monitor: Monitor,
) -> tuple[NDArray[np.bool_], Lattice]:
    """Overwrite all labels but −1 with good ones.

    Give the nodes that may still gain by a move, and the messages that prove it of the others.
    """
    costs, steps = read_only(costs.reshape(labels.size, -1)), lattice.steps
    n_threads = len(steps) * costs.size // _WORTH_A_THREAD
    stages = _plan_sweep(len(costs), tuple(steps.tolist()), min(n_threads, 8) // 2)
    order = np.concatenate([stretch for stage in stages for stretch in stage])
    with limit_threads(1 if n_threads < 2 else None):
        lattice, beliefs = _dealt(labels, costs, table, lattice._replace(turns=np.argsort(order)))
        _sweep_while_it_pays(lattice, beliefs, table, stages, monitor)
        charge_loose_edges(lattice, beliefs, table, 1)
        unproved = np.zeros(len(costs), bool)
        each(partial(collect, beliefs, labels, unproved), range(beliefs.occupied.shape[1]))
    return unproved, lattice


def _sweep_while_it_pays(
    lattice: Lattice, beliefs: Beliefs, table: NDArray[np.float64], stages: Stages, monitor: Monitor
) -> None:
    def run(stages: Stages, sign: int, deciding: bool) -> None:
        def along(index: int, stretches: list[NDArray[np.int64]]) -> None:
            sweep(lattice, beliefs, stretches[index], sign, deciding, arcs[index], spare[index])

        for stretches in stages:
            each(partial(along, stretches=stretches), range(len(stretches)))

    most = max(map(len, stages))
    arcs = np.empty((most, 64, 2), np.int64)[:, : 2 * len(lattice.steps)]
    spare = _aligned((most, 2 * len(table) + 1, WIDTH))
    backwards = [[stretch[::-1].copy() for stretch in stage] for stage in stages[::-1]]
    work = np.count_nonzero(beliefs.occupied) * WIDTH * len(lattice.steps) * (2 + beliefs.band)
    worth = _WORTH_OF_AN_EDGE * _stiffness(lattice, beliefs)
    stride, wanted = -(-len(lattice.turns) // _SAMPLED_PLACES), _FIRST_SWEEPS
    for done in count(1):
        deciding = done == wanted or monitor.interruption is not None
        if done > 1:
            run(backwards, -1, False)
        run(stages, 1, deciding)
        if deciding:
            # The loose edges dwindle about as one over the number of sweeps.
            loose = stride * charge_loose_edges(lattice, beliefs, table, stride)
            best = math.sqrt(worth * loose * done / work)
            wanted = min(int(best), 3 * done, _MOST_SWEEPS)
            if wanted < 1.2 * done or monitor.interruption:
                return


def _stiffness(lattice: Lattice, beliefs: Beliefs) -> float:
    """Estimate an edge's cost over a node's. The higher it is, the further flow has to go."""
    sample = slice(None, None, len(lattice.turns) // 3)
    edges = lattice.edges[:, sample, -1].mean(axis=0).sum()
    nodes = beliefs.nodes[sample, : len(beliefs.fractions)].mean(axis=1).sum()
    return float(np.clip(edges / (nodes + 1), 0.3, 8))


@lru_cache(maxsize=16)
def _plan_sweep(n_nodes: int, steps: tuple[int, ...], n_pairs: int) -> Stages:
    """Choose the number of places, and their order for up to ``n_pairs`` pairs of threads.

    A step should lead only a few places on, so that a sweep carries news a long way. The places
    form a ring. Bands as wide as a step part it into stretches, which lead from a band that is
    swept first to one that is swept last.
    """
    sizes = np.arange(32, min(max(n_nodes // WIDTH, 96), 2048))
    ahead = np.array(steps)[:, None] % sizes
    reaches = np.minimum(ahead, sizes - ahead).max(axis=0)
    lanes = -(-n_nodes // (sizes * WIDTH)) * WIDTH + WIDTH // 2
    effort = np.where(ahead.all(axis=0), lanes * (sizes + 4 * reaches), np.inf)
    n_places, reach = int(sizes[effort.argmin()]), int(reaches[effort.argmin()])
    if n_pairs == 0 or n_places < 6 * reach:
        return [[np.arange(n_places)]]
    n_pairs = min(n_pairs, max(n_places // (2 * _SHORTEST_STRETCH * reach), 1))
    parts = np.array_split(np.arange(n_places), 2 * n_pairs)
    first, last = (np.concatenate([part[:reach] for part in parts[odd::2]]) for odd in (0, 1))
    stretches = [part[reach:][:: (-1) ** index].copy() for index, part in enumerate(parts)]
    return [[first], stretches, [last]]


def _dealt(
    labels: NDArray[np.int32],
    costs: NDArray[Any],
    table: NDArray[np.float64],
    lattice: Lattice,
) -> tuple[Lattice, Beliefs]:
    """Round the costs, and deal them into lanes."""
    (n_nodes, n_labels), n_places = costs.shape, len(lattice.turns)
    steps, strength = lattice.steps, lattice.strength
    n_runs = -(-n_nodes // (n_places * WIDTH))
    margin = (int(steps.max()) // n_places // _CACHE_LINE + 1) * _CACHE_LINE
    width = n_runs * WIDTH + _CACHE_LINE  # Rows a power of two apart would fight for the cache.
    shapes = (
        (len(steps), n_places, n_labels + 1 + strength.shape[2], margin + width),
        (n_places, n_labels + 2, width),
    )
    check_memory(2 * sum(map(math.prod, shapes)), f"Making moves on {n_nodes:,} nodes")
    edges, nodes = map(_aligned, shapes)

    largest = float(finite_part(table).max() or 1) * (1 if table.max() < np.inf else 4)
    limits = _usual_strengths(strength) * largest
    scale = LARGEST / _RANGE / (2 * limits.sum())
    fractions = np.minimum(table * (ONE / largest), ONE - 1).astype(np.uint16)
    band = int(np.abs(np.subtract(*np.nonzero(table < largest))).max(initial=0))
    is_potts = band == 0 and not table.diagonal().any()

    lattice = lattice._replace(edges=edges, margin=margin, scale=scale)
    beliefs = Beliefs(
        nodes, np.zeros((n_places, n_runs), bool), fractions, -1 if is_potts else band
    )

    def deal(run: int) -> None:
        deal_costs(beliefs, costs, labels, scale, LARGEST * _NODE_LIMIT / _RANGE, run)
        deal_strengths(lattice, largest * scale, limits * scale, run)

    each(deal, range(n_runs))
    return lattice, beliefs


def _usual_strengths(strength: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each direction's largest strength, but for a few that would swallow all others."""
    sample = strength[:, :: strength.shape[1] // 1000 | 1, -1]
    positive = np.sort(sample[(sample > 0) & (sample < np.inf)])
    usual = positive[int(0.9 * len(positive))] if len(positive) else 1.0
    return np.clip(sample.max(axis=1), usual / 8, 4 * usual).clip(1e-290, 1e290)


def _aligned(shape: tuple[int, ...]) -> NDArray[np.int16]:
    """Give zeros that begin at the start of a cache line."""
    memory = np.zeros(math.prod(shape) + _CACHE_LINE, np.int16)
    start = -memory.ctypes.data // 2 % _CACHE_LINE
    return memory[start : start - _CACHE_LINE].reshape(shape)
