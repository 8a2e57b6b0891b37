"""Two cures for a search that stalls, because its paths are long and each carries little."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_kernel
from ..maxflow.push_relabel import push_relabel
from ..maxflow.residual_graph import ResidualGraph
from .search_trees import END, ORPHAN, UNREAD, FlowGraph, Record, make_root, send, set_excess


@lean_kernel
def merge_excess(graph: FlowGraph, search: Record) -> None:
    """Merge small excesses and deficits, so that fewer paths drain them. Restart the trees."""
    slot = search.last_read
    while slot != END:
        node = graph.nodes[slot]
        amount, node.parent = node.excess, ORPHAN
        for place in range(node.start, node.stop):
            arc = graph.arcs[place]
            other = graph.nodes[arc.head]
            waits = other.parent != UNREAD and other.parent != ORPHAN and other.excess > -np.inf
            if waits and 2 * abs(amount) < graph.residual[arc.end ^ (amount < 0)]:
                send(graph, search, arc.end, amount)
                node.excess = 0
                set_excess(other, other.excess + amount, abs(amount))
                break
        slot = node.next_read
    slot = search.last_read
    while slot != END:
        make_root(graph.nodes, search, slot)
        slot = graph.nodes[slot].next_read


def push_and_relabel(
    graph: FlowGraph, slots: NDArray[np.uint32], label: int, must_stop: Callable[[], object]
) -> None:
    """Add the maximum flow among the nodes that a move has read to its label's flow.

    The move must then begin again, so that it reads their excesses from that flow.
    """
    read = slots[slots != END]
    read = read[graph.nodes["parent"][read] != UNREAD]
    numbers = np.full(read.max() + 2, -1, np.int32)
    numbers[read] = np.arange(len(read))

    first, stop = (graph.nodes[name][read].astype(np.intp) for name in ("start", "stop"))
    tails = np.arange(len(read), dtype=np.int32).repeat(stop - first)
    arcs = graph.arcs[np.arange(len(tails)) + (stop - np.cumsum(stop - first))[tails]]
    heads = numbers.take(arcs["head"], mode="clip")
    tails, heads, ends = tails[heads >= 0], heads[heads >= 0], arcs["end"][heads >= 0]

    # No arc or deficit takes more than all the excess, and larger numbers would swallow it.
    excess = graph.nodes["excess"][read]
    supply = excess.clip(min=0).sum()
    steps, residual = np.zeros(ends.max() + 1, np.int32), np.zeros(ends.max() + 1)
    steps[ends], residual[ends] = heads - tails, graph.residual[ends].clip(max=supply)
    forward = ends[ends % 2 == 0]
    before = residual[forward]

    starts = np.searchsorted(tails, np.arange(len(read) + 1)).astype(np.uint32)
    by_any_node = np.ndarray((len(residual), len(read)), float, residual, strides=(8, 0))
    flow = ResidualGraph(excess.clip(min=-supply), by_any_node, steps, starts, ends)
    heights, order = np.empty((2, len(read)), np.uint32)
    # Rounding can queue a node twice.
    if push_relabel(flow, 0, heights, order, np.empty(2 * len(read), np.uint32), must_stop):
        graph.flows[label, forward // 2] += before - residual[forward]
