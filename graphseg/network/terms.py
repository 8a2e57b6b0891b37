"""Terms: the parts of an energy. Each is arrays of costs, linear in its own weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from operator import call
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array
from ..core.errors import InputError, UnsupportedNetworkError
from .costs import (
    as_costs,
    as_edge_arrays,
    check_some_label_allowed,
    finite_part,
    has_infinity,
    lowest,
    times,
    weighted,
)
from .edge_costs import EdgeCosts, EdgeTables, PottsTable, SharedTable, potts_table
from .groups import FactorGroup
from .tally import tally_nodes
from .topology import Topology

ArrayMap: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


class LinearTables(NamedTuple):
    """Edge ``e`` costs ``Σ_f features[e, f] · scale[f, a, b] · weights[indices[f, a, b]]``."""

    features: NDArray[Any]
    indices: NDArray[np.intp]
    scale: NDArray[np.float64]


class Term(ABC):
    """One part of an energy, whose value at a labelling is ``weights @ features``.

    A subclass writes `check`, `weighted` and `evaluate`, which is enough for inference and for
    every learner. The other methods make learning faster.

    Attributes
    ----------
    graph : Grid or Graph
        The network's graph, set before `check` is called.
    n_weights : int
        How many weights it owns.
    nonnegative : bool
        Whether a learner must keep them at or above zero.
    is_unary : bool
        Whether it has node costs alone, and so ties no two nodes together.
    is_pairwise : bool
        Whether its costs lie on single nodes or on the graph's edges, each in proportion to the
        arrays that `mapped` changes. It then writes `mapped` and `expected_features`, and learners
        may cut its network into parts and join it to others.
    label_weights : (K, F) ndarray of int, or None
        The weights that each label multiplies in `local_features`, unless all multiply all.
    """

    graph: Topology
    n_weights = 1
    nonnegative = False
    is_unary = False
    is_pairwise = False
    label_weights: NDArray[np.intp] | None = None

    def bind(self, graph: Topology, n_labels: int) -> Self:
        """Give a copy that belongs to a graph, once its arrays are found to fit it."""
        bound = self.replaced(graph=graph)
        bound.check(n_labels)
        return bound

    @abstractmethod
    def check(self, n_labels: int) -> None:
        """Check the arrays against ``self.graph``, and keep them in the form that kernels read."""

    @abstractmethod
    def weighted(self, weights: NDArray[np.float64]) -> NDArray[Any] | FactorGroup:
        """Give the ``(*shape, K)`` node costs, or the factor group, under these weights."""

    @abstractmethod
    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        """Give a labelling's features, and whether it avoids every forbidden state."""

    def unweighted(self, weights: NDArray[np.float64]) -> tuple[Any, float]:
        """Give `weighted` as costs and a factor still to be applied, if that spares a copy."""
        return self.weighted(weights), 1.0

    def expected_features(
        self, marginals: NDArray[np.float64], factor_marginals: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Give the mean features under ``(n_nodes, K)`` marginals, and those of its own factors.

        For a term on the graph's edges, these are the ``(n_edges, K, K)`` edge marginals.
        """
        raise self._lacks("expected_features", "the likelihood")

    def local_features(self, labels: NDArray[np.int32]) -> NDArray[Any]:
        """Give what each label at each node adds to the features, while the others keep theirs.

        The shape is ``(n_nodes, K, F)``, or ``(n_nodes, 1, F)`` if all labels add the same. Label
        ``k`` multiplies ``weights[label_weights[k]]``, or else all weights; ``+inf`` forbids.
        """
        columns = []
        for unit in np.eye(max(self.n_weights, 1), self.n_weights):
            costs = self.weighted(unit)
            if isinstance(costs, np.ndarray):
                columns.append(self.graph.pack(costs))
            else:
                columns.append(costs.conditional_costs(labels))
        return np.stack(columns, axis=-1)

    def conflicts(self, labels: NDArray[np.int32]) -> NDArray[np.bool_] | None:
        """Mark the nodes whose labels it forbids together, whatever those with −1 then take."""
        return None

    def linear_tables(self) -> LinearTables | None:
        """Give its edges' tables as a map of the weights, for learning on chains and trees."""
        return None

    def shared_part(self) -> Hashable:
        """Give all that `mapped` leaves unchanged. Learners join only terms that agree in it."""
        return None

    def mapped(self, on_nodes: ArrayMap, on_edges: Sequence[ArrayMap]) -> Self:
        """Give a copy to bind anew, with its arrays on the nodes or on each edge block changed."""
        raise self._lacks("mapped", "learning from parts of a network")

    def relabelled(self, source: NDArray[np.intp]) -> Self:
        """Give a copy to bind anew, in which label ``k`` costs what ``source[k]`` does here.

        The default suits a term whose arrays have no axis of labels.
        """
        return self

    def replaced(self, **attributes: Any) -> Self:
        """Give a copy that shares its arrays, with some attributes set anew."""
        changed = object.__new__(type(self))
        changed.__dict__ = self.__dict__ | attributes
        return changed

    def _lacks(self, method: str, purpose: str) -> UnsupportedNetworkError:
        return UnsupportedNetworkError(
            f"{type(self).__name__} has no method {method}, which {purpose} needs. Use "
            "gs.MaxMargin on whole labellings, or write that method."
        )


class NodeTerm(Term):
    """A cost for each label at each node.

    Parameters
    ----------
    costs : (*shape, K) array_like
        Lower is likelier, and ``+inf`` forbids a label. The array is not copied if it need not be,
        so leave it unchanged while the network is in use.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork(gs.Grid((2,)), 2).add("data", NodeTerm([[0, 3], [2, 1]]))
    >>> net.energy([1, 1])
    4.0
    """

    is_unary = is_pairwise = True

    def __init__(self, costs: ArrayLike) -> None:
        if isinstance(costs, np.ma.MaskedArray) and costs.mask.any():
            raise InputError(
                "The node costs are a masked array. To leave nodes out, give the grid a mask; to "
                "forbid labels, pass costs.filled(np.inf)."
            )
        self.costs = as_real_array(costs, "The node costs")

    def check(self, n_labels: int) -> None:
        shape = (*self.graph.shape, n_labels)
        if self.costs.shape != shape:
            raise InputError(
                f"The node costs have shape {self.costs.shape}, but this network needs {shape}: "
                f"the graph's shape, then its {n_labels} labels."
            )
        self.costs = as_costs(
            self.costs,
            "The node costs",
            lambda: self.graph.mask,
            lambda place: f"node {place[:-1]}, label {place[-1]}",
        )
        check_some_label_allowed(self.costs, self.graph, "The node costs")

    def weighted(self, weights: NDArray[np.float64]) -> NDArray[Any]:
        return weighted(self.costs, weights.item(0))

    def unweighted(self, weights: NDArray[np.float64]) -> tuple[Any, float]:
        return self.costs, weights.item(0) if self.n_weights else 1.0

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        finite, forbidden = tally_nodes(self.costs, labels)
        return np.array([finite] * self.n_weights), not forbidden

    def expected_features(
        self, marginals: NDArray[np.float64], edge_marginals: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        return np.full(self.n_weights, np.vdot(finite_part(self.graph.pack(self.costs)), marginals))

    def local_features(self, labels: NDArray[np.int32]) -> NDArray[Any]:
        return self.graph.pack(self.costs)[..., None]

    def mapped(self, on_nodes: ArrayMap, on_edges: Sequence[ArrayMap]) -> Self:
        return self.replaced(costs=on_nodes(self.costs))

    def relabelled(self, source: NDArray[np.intp]) -> Self:
        return self.replaced(costs=self.costs[..., source])


class Constraint(NodeTerm):
    """Hard constraints: the labels that each node may take. It has no weight.

    Parameters
    ----------
    allowed : (*shape, K) array_like of bool
        False forbids a label at a node.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork(gs.Grid((2,)), 2).add("rule", Constraint([[1, 0], [1, 1]]))
    >>> net.energy([0, 1]), net.energy([1, 1])
    (0.0, inf)
    """

    n_weights = 0

    def __init__(self, allowed: ArrayLike) -> None:
        permitted = as_real_array(allowed, "The allowed labels")
        super().__init__(np.where(permitted, np.float32(0), np.float32(np.inf)))

    @classmethod
    def fixing(cls, labels: NDArray[np.integer], n_labels: int) -> Self:
        """Hold each node at its entry in ``labels``. An entry of −1 leaves the node free."""
        rows = cls(np.vstack([np.eye(n_labels, dtype=bool), np.ones(n_labels, bool)]))
        return rows.replaced(costs=rows.costs.take(labels, axis=0))  # −1 takes the last row.

    def weighted(self, weights: NDArray[np.float64]) -> NDArray[Any]:
        return self.costs


class EdgeTerm(Term):
    """A cost for each pair of labels on each edge: a strength times a table.

    Parameters
    ----------
    table : (K, K) array_like, optional
        The cost of label ``a`` at an edge's first end and ``b`` at its second; ``+inf`` forbids
        the pair. ``None`` is Potts, ``1 − I``. For a table on each edge, give ``(E, K, K)`` on a
        graph, or on a grid a list with one such array for each offset.
    strength : float or arrays, optional
        One number; or ``(E,)`` on a graph; or on a grid one array for each of ``grid.offsets``,
        shaped like that offset's overlap. A strength of 0 is no edge at all.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork(gs.Grid((3,)), 2).add("smooth", EdgeTerm([[0, 1], [5, 0]], 2))
    >>> net.energy([0, 1, 0])
    12.0
    """

    nonnegative = is_pairwise = True
    costs: SharedTable | EdgeTables

    def __init__(self, table: Any = None, strength: Any = 1.0) -> None:
        self.table = table
        self.strength = strength

    def check(self, n_labels: int) -> None:
        strength = as_edge_arrays(self.strength, self.graph, "The strength")
        if self.table is None:
            self.costs = PottsTable(self.graph, potts_table(n_labels), strength)
        elif not n_labels:
            raise InputError("A partition has no fixed labels, so its edges take no table.")
        elif _is_one_table(self.table):
            self.costs = SharedTable(self.graph, _as_table(self.table, n_labels), strength)
            _check_signs(self.costs)
        else:
            tables = as_edge_arrays(self.table, self.graph, "The edge tables", (n_labels, n_labels))
            self.costs = EdgeTables(self.graph, tuple(map(_scaled, strength, tables)))

    def weighted(self, weights: NDArray[np.float64]) -> EdgeCosts:
        return self.costs.weighted(weights.item(0))

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        finite, forbidden = self.costs.tally(labels)
        return np.array([finite]), not forbidden

    def expected_features(
        self, marginals: NDArray[np.float64], edge_marginals: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        tables = self.graph.pack_edges(self.costs.as_tables().tables)
        return np.array([np.vdot(finite_part(tables), edge_marginals)])

    def linear_tables(self) -> LinearTables | None:
        shared = self.costs.as_shared()
        if shared is None or any(map(has_infinity, (shared.table, *shared.strength))):
            return None
        strength, table = self.graph.pack_edges(shared.strength), shared.table[None]
        return LinearTables(strength[:, None], np.zeros(table.shape, np.intp), table)

    def shared_part(self) -> Hashable:
        shared = self.costs.as_shared()
        return shared and shared.table.tobytes()

    def mapped(self, on_nodes: ArrayMap, on_edges: Sequence[ArrayMap]) -> Self:
        blocks = tuple(map(call, on_edges, self.costs.blocks))
        if shared := self.costs.as_shared():
            return self.replaced(table=shared.table, strength=blocks)
        return self.replaced(table=blocks, strength=1.0)

    def relabelled(self, source: NDArray[np.intp]) -> Self:
        if self.table is None:
            return self
        if shared := self.costs.as_shared():
            return self.replaced(table=shared.table[source[:, None], source])
        tables = tuple(block[..., source[:, None], source] for block in self.costs.blocks)
        return self.replaced(table=tables, strength=1.0)


def _is_one_table(table: Any) -> bool:
    if isinstance(table, list | tuple) and table:
        return np.ndim(table[0]) < 2
    return np.ndim(table) <= 2


def _as_table(table: ArrayLike, n_labels: int) -> NDArray[np.float64]:
    array = as_real_array(table, "The pairwise table").astype(np.float64)
    if array.shape != (n_labels, n_labels):
        raise InputError(
            f"The pairwise table has shape {array.shape}, but {n_labels} labels need "
            f"{(n_labels, n_labels)}."
        )
    return as_costs(array, "The pairwise table", describe=lambda pair: f"labels {pair}")


def _scaled(strength: NDArray[Any], tables: NDArray[Any]) -> NDArray[Any]:
    if strength.ndim == 0 and strength == 1:
        return tables
    return as_costs(times(strength[..., None, None], tables), "The strength times the tables")


def _check_signs(costs: SharedTable) -> None:
    table, strength = costs.table, costs.strength
    negative_times_infinity = has_infinity(table) and min(map(lowest, strength)) < 0
    if negative_times_infinity or (lowest(table) < 0 and any(map(has_infinity, strength))):
        raise InputError(
            "An infinite strength or table entry meets a negative one, which makes a cost of "
            "-inf. Keep both at or above 0 where either is infinite."
        )
