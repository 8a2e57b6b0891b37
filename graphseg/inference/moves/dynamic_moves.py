"""A labelling that takes moves by the dynamic max-flow: its start, its memory and its threads."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.parallel import each
from ...network.flat import FlatNetwork
from ...network.topology import with_neighbours
from ..monitor import Monitor
from .dynamic_maxflow import (
    ANY,
    FLOWING,
    MEMBERS,
    NO_MESSAGES,
    PENDING,
    add_nodes,
    drop_move,
    make_moves,
    new_search,
)
from .fusion import allowed_start, blank_start
from .higher_order import HigherOrder, repair_stars
from .layout import ARC, check_edges_fit, lay_out
from .long_paths import merge_excess, push_and_relabel
from .search_trees import END, NODE, FlowGraph, Record, listed_graph
from .trws_warm_start import trws_warm_start

_BUDGET = 5_000_000  # Steps between looks at the clock and at Ctrl-C.
_WIDEST_RANGE = 100

# Message passing pays on a grid with more nodes than this, which fill this share of their box.
_FEW_NODES, _SPARSE = 1024, 0.01
_MOST_OFFSETS = 32  # Beyond that, int16 leaves an edge too few bits.

# A block is at least this many times as long as an edge, and has this many pending nodes.
_THINNEST_BLOCK, _WORTH_A_BLOCK = 20, 400
_SMALLEST_BLOCK, _MOST_BLOCKS = 24_000, 32
_BLOCK_CYCLES = 8

_MOSTLY_PROVED = 0.35  # If messages leave a greater share pending, flow must go far.

# A search that stalls doubles its patience, and merges its excess. Beyond this much patience it
# turns to push-relabel, or gives up its block.
_PATIENCE_TO_MERGE, _BLOCK_PATIENCE = 6, 24

_CHUNK = 1024  # A search takes this many records at a time.


class DynamicMoves:
    """A labelling that takes moves by the dynamic max-flow, from ``init`` or a start of its own."""

    def __init__(
        self, flat: FlatNetwork, init: NDArray[np.int32] | None, warm_start: bool, monitor: Monitor
    ) -> None:
        self._monitor, self._n_labels, self._messages = monitor, flat.n_labels, NO_MESSAGES
        self._problem = problem = lay_out(flat, blank_start(flat.graph) if init is None else init)
        flat, size = problem.crop.flat, problem.labels.size
        pays = 0 < len(problem.lattice.steps) <= _MOST_OFFSETS
        self.is_warm = warm_start and pays and flat.graph.n_nodes > max(_FEW_NODES, _SPARSE * size)
        pending = self._start(flat, init is not None)
        self._n_pending = int(np.count_nonzero(pending))
        self._higher_order = HigherOrder(flat, problem) if flat.others else None
        if self._higher_order:
            self._problem, self._graph = self._higher_order.problem, self._higher_order.graph
            pending = self._higher_order.widened(pending)
        elif not problem.lattice.n_nodes:
            self._graph = listed_graph(
                problem.starts, problem.arcs, len(problem.edges.strength), flat.n_labels
            )
        self._is_lazy = bool(problem.lattice.n_nodes) and not self._higher_order
        if self._is_lazy:
            self._slots, self._graph = np.full(size, END), _NO_GRAPH
            self._reserve(min(size, 8 * self._n_pending) + size // 16 + 256)
        else:
            self._slots = np.arange(len(pending), dtype=np.uint32)
        self._sets = np.zeros((4, flat.n_labels, -(-len(pending) // 64)), np.uint64)
        add_nodes(self._sets[PENDING], pending)
        if self.is_warm or self._higher_order:
            self._sets[FLOWING] = 2**64 - 1  # The messages are flow to every label.
        self._searches, self._has_members = (
            [new_search(len(pending), 0, len(pending), 0)],
            False,
        )

    @property
    def labels(self) -> NDArray[np.int32]:
        """The labels, in the graph's shape."""
        return self._problem.shaped_labels()

    def start_by_icm(self) -> bool:
        """Start from ICM's labels on a large network without messages. Tell whether it is one."""
        if self.is_warm or self._higher_order or self._n_pending <= _FEW_NODES:
            return False
        from .icm import start_by_icm

        start_by_icm(self._problem, self._monitor)
        return True

    def is_precise(self, energy: float) -> bool:
        """Tell whether all flows were small enough not to swallow a share of this energy."""
        return all(search["largest"] <= _WIDEST_RANGE * abs(energy) for search in self._searches)

    def make(self, moves: NDArray[np.int32]) -> bool:
        """Let the nodes of each ``old`` label, or `ANY`, take the ``new``. Tell whether any did."""
        if not self._higher_order:
            return self._run(self._searches[:1], moves, len(moves))
        helped = False
        for move in moves:
            if self._monitor.interruption:
                break
            self._higher_order.prepare(self._sets, *move)
            if self._run(self._searches[:1], move[None], 1):
                self._higher_order.update(self._sets)
                helped = True
        return helped

    def make_in_blocks(self, moves: NDArray[np.int32]) -> None:
        """Repeat a cycle of moves in all blocks at once, and then in blocks across their seams.

        The blocks are ranges of nodes that do not depend on the number of threads. They leave
        little to `make`.
        """
        problem, size = self._problem, self._problem.labels.size
        is_far = self.is_warm and self._n_pending > _MOSTLY_PROVED * size
        if is_far or self._higher_order or size < 2 * _SMALLEST_BLOCK:
            return
        reach = problem.reach()
        most = min(
            size // max(_THINNEST_BLOCK * reach, _SMALLEST_BLOCK), self._n_pending // _WORTH_A_BLOCK
        )
        if most < 2:
            return
        # Each half of a block has about as many pending nodes.
        counts = np.cumsum(np.bitwise_count(self._sets[PENDING, 0]), dtype=np.int64)
        n_halves = 2 * min(2 ** (most.bit_length() - 1), _MOST_BLOCKS)
        inner = 64 * np.searchsorted(counts, counts[-1] * np.arange(1, n_halves) // n_halves)
        for seams in inner[1::2], inner[2:-1:2]:
            blocks = list(pairwise(sorted({0, *seams.tolist(), size})))
            if len(blocks) < 2:
                return
            searches = [new_search(size, *block, reach) for block in blocks]
            self._searches += searches
            self._run(searches, moves, _BLOCK_CYCLES * len(moves))
            if 2 * sum(search["most"] == 0 for search in searches) >= len(searches):
                return  # Flow must go further than blocks let it.

    def _run(self, searches: list[Record], moves: NDArray[np.int32], most: int) -> bool:
        if moves[0, 0] != ANY and not self._has_members:
            for label, members in enumerate(self._sets[MEMBERS]):
                add_nodes(members, self._problem.labels == label)
            self._has_members = True
        for search in searches:
            search["made"], search["helped"], search["most"] = 0, 0, most

        def stop() -> None:
            for search in searches:
                search["most"] = 0

        while not all(each(partial(self._search, moves), searches, stop)):
            self._reserve(2 * len(self._graph.nodes))
        return any(search["helped"] for search in searches)

    def _search(self, moves: NDArray[np.int32], search: Record) -> bool:
        """Make one search's moves. Give ``False`` if it must wait for more records."""
        problem, directed = (
            self._problem,
            self._higher_order.directed if self._higher_order else None,
        )
        arrays = *problem[1:5], self._messages, directed, self._graph, self._slots, self._sets
        while not self._monitor.interruption:
            if search["next_slot"] + 2 * len(problem.lattice.steps) >= search["last_slot"]:
                chunk = next(self._chunks, None) if self._is_lazy else (0, 2**62)
                if chunk is None:
                    return False
                search["next_slot"], search["last_slot"] = chunk
            if make_moves(*arrays, search, moves, _BUDGET):
                break
            if search["work"] >= search["began"] + search["patience"] * search["n_arcs"]:
                self._unstall(search)
        return True

    def _unstall(self, search: Record) -> None:
        in_block, graph, monitor = search is not self._searches[0], self._graph, self._monitor
        if search["first_active"] == END:
            return
        if search["patience"] <= (_BLOCK_PATIENCE if in_block else _PATIENCE_TO_MERGE):
            merge_excess(graph, search)
        else:
            if in_block:
                search["most"] = 0
            else:
                push_and_relabel(graph, self._slots, search["new"], lambda: monitor.interruption)
            drop_move(graph.nodes, self._sets, search)
        search["began"], search["patience"] = search["work"], 2 * search["patience"]

    def _start(self, flat: FlatNetwork, is_given: bool) -> NDArray[np.bool_]:
        """Choose the first labels, or mend those given. Give the nodes that may gain by a move."""
        problem, graph = self._problem, flat.graph
        proposed, pending = problem.labels, problem.labels >= 0
        if self.is_warm:
            proposed = proposed.copy() if is_given else proposed
            pending, self._messages = trws_warm_start(proposed, problem, self._monitor)
            if not (is_given or flat.others):
                return pending
            proposed = proposed.copy()
        is_packed = not problem.lattice.n_nodes
        labels = graph.unpack(problem.labels) if is_packed else problem.labels.reshape(graph.shape)
        repair_stars(flat, allowed_start(flat, labels))
        if is_packed:
            problem.labels[:] = graph.pack(labels)
        if self.is_warm:
            near = with_neighbours(graph, proposed.reshape(graph.shape) != labels)
            pending |= near.ravel() & (proposed >= 0)
        return pending

    def _reserve(self, n_records: int) -> None:
        """Make room for this many nodes of a lattice. It takes no memory until it is used."""
        old, edges, held = self._graph, self._problem.edges, len(self._graph.nodes)
        n_edges, width = n_records * len(self._problem.lattice.steps), edges.strength.shape[1]
        check_edges_fit(n_edges, self._n_labels + width + 4)
        shapes = (n_records,), (2 * n_edges,), (2 * n_edges,), (self._n_labels, n_edges)
        self._graph = FlowGraph(*map(_grown, old, shapes))
        strength = _grown(edges.strength if held else old.flows, (n_edges, width))
        self._problem = self._problem._replace(edges=edges._replace(strength=strength))
        # Threads share this iterator, which hands out each range once.
        self._chunks = iter([*pairwise([*range(held, n_records, _CHUNK), n_records])])


_NO_GRAPH = FlowGraph(np.empty(0, NODE), np.empty(0, ARC), np.empty(0), np.empty((0, 0)))


def _grown(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    grown = np.empty(shape, array.dtype)
    if array.size:
        grown[tuple(map(slice, array.shape))] = array
    return grown
