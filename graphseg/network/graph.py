"""A general graph, held as an array of edges."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, check_count, first_place
from ..core.errors import InputError
from .topology import EdgeArrays, Part, Topology


class Graph(Topology):
    """Nodes numbered from 0, joined by any edges.

    Parameters
    ----------
    n_nodes : int
        The number of nodes.
    edges : (E, 2) array_like of int
        The two ends of each edge. A cost table's rows belong to the first end. An edge that is
        listed twice counts twice.
    names : sequence, optional
        A name for each node, by which evidence is given and answers are read.

    Examples
    --------
    >>> Graph(3, [(0, 1), (1, 2)])
    <Graph 3 nodes, 2 edges>
    """

    def __init__(
        self, n_nodes: int, edges: ArrayLike = (), names: Sequence[Hashable] | None = None
    ) -> None:
        check_count(n_nodes, "The number of nodes", least=0)
        self.shape = (int(n_nodes),)
        self._edges = _checked_edges(edges, n_nodes)
        self.ends = ((self._edges[:, 0], self._edges[:, 1]),)
        self.block_shapes = ((len(self._edges),),)
        self.names = None if names is None else tuple(names)
        if self.names is not None and not len(self.names) == len(set(self.names)) == n_nodes:
            raise InputError(f"Give {n_nodes} different names, one for each node.")

    @property
    def edges(self) -> NDArray[np.intp]:
        """The ``(n_edges, 2)`` ends of every edge."""
        return self._edges

    @property
    def boundary_weights(self) -> EdgeArrays:
        """One for every edge: a graph has no geometry."""
        return (np.asarray(1.0),)

    def describe_edge(self, block: int, place: tuple[int, ...]) -> str:
        first, second = (self.names[i] if self.names else int(i) for i in self._edges[place])
        return f"edge {place[0]}, from node {first!r} to node {second!r}"

    def restricted(self, keep: NDArray[np.bool_]) -> Part:
        kept = keep[self._edges].all(axis=1)
        renumbered = (np.cumsum(keep) - 1)[self._edges[kept]]
        return Part(Graph(int(np.count_nonzero(keep)), renumbered), keep, (kept,))

    def __repr__(self) -> str:
        return f"<Graph {self.n_nodes:,} nodes, {self.n_edges:,} edges>"


def _checked_edges(edges: ArrayLike, n_nodes: int) -> NDArray[np.intp]:
    given = as_integer_array(edges, "The edges")
    if given.size == 0:
        given = given.reshape(0, 2)
    if given.ndim != 2 or given.shape[1] != 2:
        raise InputError(f"The edges must have shape (E, 2), a row each, not {given.shape}.")
    checked = np.array(given, dtype=np.intp, order="C")
    if given.size and checked.view(np.uintp).max() >= n_nodes:  # Negative numbers wrap.
        row, end = first_place((given < 0) | (given >= n_nodes))
        raise InputError(
            f"Edge {row} ends at node {given[row, end]}, which is out of range: number the "
            f"nodes from 0 to {n_nodes - 1}."
        )
    loops = checked[:, 0] == checked[:, 1]
    if loops.any():
        (row,) = first_place(loops)
        raise InputError(
            f"Edge {row} joins node {given[row, 0]} to itself. Put that cost in the node's costs."
        )
    checked.flags.writeable = False
    return checked
