"""Star convexity: if a node belongs to an object, so does its whole path to the object's centre."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, check_count, check_shape
from ..core.errors import InputError
from .groups import FactorGroup, Reduction
from .tally import Tally
from .terms import Term

_MOST_ENTRIES_TO_LIST = 5e7


@dataclass(frozen=True, eq=False)
class StarConstraints(FactorGroup):
    """If one of ``children`` has the ``label``, its entry in ``parents`` must have it too."""

    kind = "stars"
    description = "star-convexity constraints"

    n_labels: int
    label: int
    children: NDArray[np.intp]
    parents: NDArray[np.intp]

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        inside = self.graph.pack(labels) == self.label
        return Tally(0.0, int(np.count_nonzero(inside[self.children] > inside[self.parents])))

    def conditional_costs(self, labels: NDArray[np.int32]) -> NDArray[np.float64]:
        inside = self.graph.pack(labels) == self.label
        costs = np.zeros((len(inside), self.n_labels))
        costs[self.parents[inside[self.children]]] = np.inf
        costs[:, self.label] = 0
        costs[self.children[~inside[self.parents]], self.label] = np.inf
        # True labels may break a constraint, and a learner must still find them possible.
        costs[np.arange(len(costs)), self.graph.pack(labels)] = 0
        return costs

    def reduction(self, sums: bool) -> Reduction | None:
        if len(self.children) * self.n_labels**2 > _MOST_ENTRIES_TO_LIST:
            return None
        tables = np.zeros((len(self.children), self.n_labels, self.n_labels))
        tables[:, self.label, np.arange(self.n_labels) != self.label] = np.inf
        edges = np.column_stack([self.children, self.parents])
        return Reduction(np.zeros((self.graph.n_nodes, self.n_labels)), edges, tables)


class StarTerm(Term):
    """A hard constraint that one label's nodes are star-convex along given paths [1]_ [2]_::

        x_i = label  ⇒  x_parent(i) = label

    It has no weight. `potentials.StarConvexity` makes the paths from scribbles. ``graphcut``,
    ``expansion`` and ``swap`` solve it.

    Parameters
    ----------
    parents : array_like of int
        In the graph's shape, the next node on each node's path to a centre, as its index in the
        flattened shape; −1 at a centre. A parent outside the mask constrains nothing.
    label : int
        The object's label.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[9, 0], [0, 1], [3, 0], [0, 5], [2, 0]], strength=0)
    >>> gs.infer(net.add("star", StarTerm([-1, 0, 1, 2, 3]))).labels.tolist()
    [1, 1, 1, 0, 0]

    References
    ----------
    .. [1] O. Veksler, "Star shape prior for graph-cut image segmentation", ECCV, 2008.
    .. [2] V. Gulshan, C. Rother, A. Criminisi, A. Blake and A. Zisserman, "Geodesic star convexity
       for interactive image segmentation", CVPR, 2010.
    """

    n_weights = 0
    group: StarConstraints

    def __init__(self, parents: ArrayLike, label: int = 1) -> None:
        self.parents = as_integer_array(parents, "The parents")
        self.label = label

    def check(self, n_labels: int) -> None:
        graph, size = self.graph, self.parents.size
        if not n_labels:
            raise InputError("A partition has no fixed labels, so it takes no star term.")
        check_count(self.label, "The star's label", least=0, most=n_labels - 1)
        check_shape(self.parents, graph.shape, "The array of parents", "the graph")
        given = graph.pack(self.parents).astype(np.intp)
        if ((given < -1) | (given >= size)).any():
            raise InputError(f"A parent is a node's index from 0 to {size - 1}, or −1 for none.")
        nodes = np.arange(graph.n_nodes)
        parents = np.append(graph.unpack(nodes), -1)[given]
        children = np.flatnonzero((parents >= 0) & (parents != nodes))
        self.group = StarConstraints(graph, n_labels, int(self.label), children, parents[children])

    def weighted(self, weights: NDArray[np.float64]) -> StarConstraints:
        return self.group

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        return np.zeros(0), not self.group.tally(labels).forbidden

    def conflicts(self, labels: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Mark the object's nodes that have another label on their path, and those others."""
        given, ancestors = self.graph.pack(labels), np.arange(self.graph.n_nodes)
        ancestors[self.group.children] = self.group.parents
        inside, outside = given == self.label, (given >= 0) & (given != self.label)
        needed, cut_off = inside.copy(), outside.copy()
        for _ in range(len(given).bit_length()):  # Each round looks twice as far.
            needed[ancestors[needed]] = True
            cut_off |= cut_off[ancestors]
            if np.array_equal(further := ancestors[ancestors], ancestors):
                break
            ancestors = further
        return self.graph.unpack((inside & cut_off) | (outside & needed), False)
