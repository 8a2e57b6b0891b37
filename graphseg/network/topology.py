"""What a grid and a general graph have in common, so that code for both is written once.

Edges come in *blocks*: one for each offset of a grid, one more for its extra edges, and a single
one for a graph. A value on the edges is a tuple with one array for each block, and ``graph.ends``
picks both ends of each.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

EdgeArrays: TypeAlias = tuple[NDArray[Any], ...]


class Part(NamedTuple):
    """Some nodes of a graph, and the edges among them.

    ``nodes`` indexes the whole graph's values on nodes, and each of ``edges`` those on a block.
    """

    graph: "Topology"
    nodes: Any
    edges: tuple[Any, ...]


class Topology(ABC):
    """The nodes and edges of a network: the base of `Grid` and `Graph`.

    Attributes
    ----------
    shape : tuple of int
        The shape of a labelling.
    mask : ndarray of bool, or None
        The nodes that exist. An edge exists if both of its ends do.
    ends : tuple of pairs
        For each block of edges, the indices that pick its first and its second ends from an
        array of values on the nodes.
    block_shapes : tuple of tuples
        The shape of each block.
    names : sequence, or None
        A name for each node.
    spacing : tuple of float, or None
        The distance between nodes along each axis, if they lie in space.
    is_standard : bool
        False for a grid with a fourth axis, other offsets than a connectivity's, or extra edges.
    """

    shape: tuple[int, ...]
    mask: NDArray[np.bool_] | None = None
    ends: tuple[tuple[Any, Any], ...]
    block_shapes: tuple[tuple[int, ...], ...]
    names: Sequence[Hashable] | None = None
    spacing: tuple[float, ...] | None = None
    is_standard = True

    @property
    @abstractmethod
    def boundary_weights(self) -> EdgeArrays:
        """How much boundary each edge stands for. Potentials multiply their costs by it."""

    @abstractmethod
    def describe_edge(self, block: int, place: tuple[int, ...]) -> str:
        """Name one edge, for an error message."""

    def describe_block(self, block: int) -> str:
        """Name a block of edges, for an error message."""
        return "the graph's edges"

    @abstractmethod
    def restricted(self, keep: NDArray[np.bool_]) -> Part:
        """Give the part with just the marked nodes, of which there must be some."""

    @property
    def size(self) -> int:
        """The number of entries in a labelling, those outside the mask included."""
        return math.prod(self.shape)

    @property
    def n_nodes(self) -> int:
        """The number of nodes inside the mask."""
        return self.size if self.mask is None else int(np.count_nonzero(self.mask))

    @property
    def n_edges(self) -> int:
        """The number of edges inside the mask."""
        if self.mask is None:
            return sum(map(math.prod, self.block_shapes))
        return sum(int(np.count_nonzero(a & b)) for a, b in self.pairs(self.mask))

    @property
    def edges(self) -> NDArray[np.intp]:
        """The ``(n_edges, 2)`` ends of every edge, as numbers of nodes in the order of `pack`."""
        first, second = zip(*self.pairs(self.unpack(np.arange(self.n_nodes))), strict=True)
        return np.column_stack([self.pack_edges(first), self.pack_edges(second)])

    def pairs(self, values: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Give, for each block, the ``(*shape, ...)`` values at its first and its second ends."""
        return ((values[first], values[second]) for first, second in self.ends)

    def edge_mask(self, block: int) -> NDArray[np.bool_] | None:
        """Give the edges of a block that exist, or ``None`` if all do."""
        first, second = self.ends[block]
        return None if self.mask is None else self.mask[first] & self.mask[second]

    def pack(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn ``(*shape, ...)`` values into the ``(n_nodes, ...)`` ones inside the mask."""
        return _pick(values, self.mask, len(self.shape))

    def unpack(self, values: NDArray[Any], fill: float = -1) -> NDArray[Any]:
        """Undo `pack`, with ``fill`` outside the mask."""
        shape = (*self.shape, *values.shape[1:])
        if self.mask is None:
            return values.reshape(shape)
        unpacked = np.full(shape, fill, values.dtype)
        unpacked[self.mask] = values
        return unpacked

    def pack_edges(self, blocks: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Turn values on the edges into one ``(n_edges, ...)`` array, in the order of `edges`."""
        packed = []
        for block, (values, shape) in enumerate(zip(blocks, self.block_shapes, strict=True)):
            full = np.broadcast_to(values, shape) if values.ndim == 0 else values
            packed.append(_pick(full, self.edge_mask(block), len(shape)))
        return np.concatenate(packed)


def with_neighbours(graph: Topology, nodes: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark these nodes, and all that share an edge with one, whatever the mask."""
    near = nodes.copy()
    for first, second in graph.ends:
        for here, there in (first, second), (second, first):
            if isinstance(here, tuple) and isinstance(here[0], slice):
                near[here] |= nodes[there]
            else:  # A listed node may occur more than once.
                np.logical_or.at(near, here, nodes[there])
    return near


def _pick(values: NDArray[Any], mask: NDArray[np.bool_] | None, ndim: int) -> NDArray[Any]:
    if mask is None:
        return values.reshape(math.prod(values.shape[:ndim]), *values.shape[ndim:])
    return values[mask]
