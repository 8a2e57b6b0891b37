"""Join small networks into one, so that a learner pays the fixed cost of a call once for many."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..network.graph import Graph
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.terms import Term
from ..network.topology import Topology
from .examples import Labelled
from .subnetworks import is_pairwise

# From this size on, the work on a network outweighs the cost of calling for it.
_BATCH_NODES = 2**13


def batched(data: Sequence[Labelled], fewest: int = 1) -> list[Labelled]:
    """Join runs of like networks, with no edge between them, but leave about ``fewest`` or more."""
    most = math.ceil(len(data) / fewest)
    runs = (list(run) for _, run in groupby(data, lambda item: _kind(item.network)))
    return [_joined(batch) for run in runs for batch in _batches(run, most)]


def _kind(network: MarkovNetwork) -> Hashable:
    """Give all that networks must share to be joined."""
    graph, terms = network.graph, network.terms
    if not (is_pairwise(network) and graph.is_standard):
        return object()
    layout = (graph.offsets, graph.spacing) if isinstance(graph, Grid) else None
    return layout, *((name, type(term), term.shared_part()) for name, term in terms.items())


def _batches(run: list[Labelled], most: int) -> Iterator[list[Labelled]]:
    batch: list[Labelled] = []
    rows, widths = 0, np.zeros(run[0].labels.ndim - 1, int)
    for item in run:
        more, *own = item.labels.shape
        rows, widths = rows + more, np.maximum(widths, own)
        if batch and (len(batch) == most or rows * np.prod(widths) > _BATCH_NODES):
            yield batch
            batch, rows, widths = [], more, np.array(own, int)
        batch.append(item)
    yield batch


def _joined(batch: list[Labelled]) -> Labelled:
    """Lay networks out along their first axis. Between grids, a row lies outside the mask."""
    if len(batch) == 1:
        return batch[0]
    networks, labels = zip(*batch, strict=True)
    first, graphs = networks[0], [network.graph for network in networks]
    gap = int(isinstance(first.graph, Grid))
    *starts, end = np.cumsum([0, *(graph.shape[0] + gap for graph in graphs)]).tolist()
    shape = (end - gap, *np.max([graph.shape for graph in graphs], axis=0)[1:].tolist())
    graph, edge_starts = _graph_of(graphs, starts, shape)

    def on_nodes(arrays: Sequence[NDArray[Any]], _: object) -> NDArray[Any]:
        return _laid_out(arrays, starts, shape)

    def on_edges(block: int, arrays: Sequence[NDArray[Any]], _: object) -> NDArray[Any]:
        if all(array.ndim == 0 and array == arrays[0] for array in arrays):
            return arrays[0]
        pairs = zip(arrays, graphs, strict=True)
        full = [a if a.ndim else np.broadcast_to(a, g.block_shapes[block]) for a, g in pairs]
        return _laid_out(full, edge_starts, graph.block_shapes[block])

    joined = MarkovNetwork(graph, first.n_labels, offset=sum(n.offset for n in networks))
    for name, weight in first.term_weights.items():
        nodes, *blocks = zip(*(arrays_of(n.terms[name]) for n in networks), strict=True)
        changes = [partial(on_edges, block, own) for block, own in enumerate(blocks)]
        term = first.terms[name].mapped(partial(on_nodes, nodes), changes)
        joined.add(name, term, weight=weight)
    return Labelled(joined, _laid_out([array + 1 for array in labels], starts, shape) - 1)


def _graph_of(
    graphs: list[Any], starts: list[int], shape: tuple[int, ...]
) -> tuple[Topology, list[int]]:
    """Give the graph that holds them all, and where each one's edges start in a block."""
    if isinstance(graphs[0], Grid):
        masks = [np.ones(g.shape, bool) if g.mask is None else g.mask for g in graphs]
        mask = _laid_out(masks, starts, shape)
        return Grid(shape, graphs[0].connectivity, graphs[0].spacing, mask), starts
    edges = [graph.edges + start for graph, start in zip(graphs, starts, strict=True)]
    return Graph(shape[0], np.concatenate(edges)), np.cumsum([0, *map(len, edges)])[:-1].tolist()


def arrays_of(term: Term) -> list[Any]:
    """Give a term's array on the nodes, and that on each block of edges; None where it has none."""
    found: list[Any] = [None] * (1 + len(term.graph.block_shapes))
    note: list[Any] = [partial(found.__setitem__, index) for index in range(len(found))]
    term.mapped(note[0], note[1:])
    return found


def _laid_out(
    arrays: Sequence[NDArray[Any]], starts: Sequence[int], shape: tuple[int, ...]
) -> NDArray[Any]:
    """Put arrays at these rows of one of zeros, whose first axes have the given shape."""
    whole = np.zeros((*shape, *arrays[0].shape[len(shape) :]), np.result_type(*arrays))
    for array, start in zip(arrays, starts, strict=True):
        whole[start:][tuple(map(slice, array.shape))] = array
    return whole
