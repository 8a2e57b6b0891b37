"""The Markov network: a graph, and named, weighted terms on it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from itertools import accumulate, pairwise
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, check_count, check_number
from ..core.display import markup
from ..core.errors import InputError, unknown_name
from ..core.image import ImageLike, as_image
from ..core.jit import read_only
from ..core.limits import MAX_LABELS, check_memory
from .costs import sum_node_costs
from .evidence import as_labels, evidence_array
from .exchange.factors import FactorList
from .exchange.networkx import from_networkx, to_networkx
from .exchange.pgmpy import from_pgmpy, to_pgmpy
from .flat import FlatNetwork
from .graph import Graph
from .grid import Grid
from .groups import FactorGroup
from .partition import signed_graph, signed_grid
from .potential import Potential, term_of
from .terms import Constraint, EdgeTerm, NodeTerm, Term
from .topology import Topology


class MarkovNetwork:
    """A distribution over labellings: ``P(y) ∝ exp(−E(y))``, ``E = offset + Σ weight · term``.

    Parameters
    ----------
    graph : Grid or Graph
        The nodes and edges.
    n_labels : int or None
        Each node takes a label from 0 to ``n_labels − 1``. ``None`` makes a partition: any labels,
        under Potts edges of either sign. Its attribute ``n_labels`` is 0.
    offset : float, optional
        A constant added to every energy.
    state_names : sequence of sequences, optional
        For each node, the names of its labels.

    Examples
    --------
    >>> net = MarkovNetwork(Grid((1, 3)), n_labels=2)
    >>> net = net.add("data", NodeTerm([[[0, 2], [1, 0], [3, 0]]]))
    >>> net = net.add("smooth", EdgeTerm(), weight=0.5)
    >>> net.energy_by_term([[0, 0, 1]])
    {'data': 1.0, 'smooth': 0.5}
    """

    def __init__(
        self,
        graph: Topology,
        n_labels: int | None,
        *,
        offset: float = 0.0,
        state_names: Sequence[Sequence[Hashable]] | None = None,
    ) -> None:
        if not isinstance(graph, Topology):
            raise InputError(f"A network needs a gs.Grid or gs.Graph, not {type(graph).__name__}.")
        if n_labels is not None:
            check_count(n_labels, "The number of labels", most=MAX_LABELS)
        n_labels = int(n_labels or 0)
        check_number(offset, "The offset")
        n_nodes = math.prod(graph.shape)
        check_memory(
            n_nodes * (4 * n_labels + 16), f"A network of {n_nodes:,} nodes, {n_labels} labels"
        )
        self.graph = graph
        self.n_labels = n_labels
        self.offset = float(offset)
        self.state_names = state_names
        self._terms: dict[str, Term] = {}
        self._weights: dict[str, NDArray[np.float64]] = {}

    @classmethod
    def from_arrays(
        cls,
        costs: ArrayLike,
        pairwise: Any = None,
        strength: Any = 1.0,
        connectivity: int | None = None,
        spacing: Sequence[float] | None = None,
        mask: ArrayLike | None = None,
        edges: ArrayLike | None = None,
        *,
        offsets: ArrayLike | None = None,
    ) -> Self:
        """Make a network with the terms ``"nodes"`` and ``"edges"``, from numbers as they are.

        Parameters
        ----------
        costs : (*shape, K) array_like
            The cost of each label at each node; ``(N, K)`` with ``edges``.
        pairwise, strength : optional
            The table and the strengths of an `EdgeTerm`; by default Potts, with strength 1.
        connectivity, spacing, mask, offsets : optional
            As for `Grid`. None of them scales any cost.
        edges : (E, 2) array_like of int, optional
            Makes the network a general `Graph`.
        """
        nodes = NodeTerm(costs)
        shape = nodes.costs.shape
        graph: Topology
        if not 2 <= len(shape) <= (5 if edges is None else 2):
            wanted = "(*shape, K), with 1 to 4 axes of nodes" if edges is None else "(N, K)"
            raise InputError(f"The costs must have shape {wanted}, not {shape}.")
        if edges is None:
            graph = Grid(shape[:-1], connectivity, spacing, mask, offsets=offsets)
        elif all(option is None for option in (connectivity, spacing, mask, offsets)):
            graph = Graph(shape[0], edges)
        else:
            raise InputError(
                "connectivity, spacing, mask and offsets describe a grid: omit them or edges. "
                "For a grid with extra edges, use gs.Grid(shape, edges=edges)."
            )
        return cls(graph, shape[-1]).add("nodes", nodes).add("edges", EdgeTerm(pairwise, strength))

    @classmethod
    def partition(
        cls,
        costs: Any,
        edges: ArrayLike | None = None,
        *,
        offsets: ArrayLike | None = None,
        n_nodes: int | None = None,
        spacing: Sequence[float] | None = None,
        mask: ArrayLike | None = None,
    ) -> Self:
        """Make a multicut problem: any labels, and ``E = Σ costs[e]`` over the edges that are cut.

        Parameters
        ----------
        costs : array_like
            Positive where two nodes belong together, and negative where they do not; ``+inf``
            forbids the cut. With ``edges`` it is ``(E,)``. With ``offsets`` it is ``(n_offsets,
            *shape)``, where ``costs[k, *p]`` joins ``p`` to ``p + offsets[k]``, and entries that
            lead off the grid are ignored.
        edges : (E, 2) array_like of int, optional
            The edges of a general `Graph`.
        offsets, spacing, mask : optional
            As for `Grid`.
        n_nodes : int, optional
            With ``edges``, the number of nodes, if the last of them have no edge.

        Examples
        --------
        >>> net = MarkovNetwork.partition([3, 2, -4], edges=[(0, 1), (1, 2), (0, 2)])
        >>> net.energy([0, 0, 7])
        -2.0
        """
        graph: Topology
        if edges is not None and all(option is None for option in (offsets, spacing, mask)):
            graph, strength = signed_graph(costs, edges, n_nodes)
        elif offsets is not None and edges is None and n_nodes is None:
            graph, strength = signed_grid(costs, offsets, spacing, mask)
        else:
            raise InputError(
                "Give a partition either edges (and n_nodes), or offsets (and spacing and mask)."
            )
        return cls(graph, None).add("edges", EdgeTerm(strength=strength))

    def add(
        self,
        name: str,
        term: Term | Potential,
        image: ImageLike | None = None,
        *,
        weight: ArrayLike = 1.0,
    ) -> Self:
        """Add a term, or the term that a potential makes of ``image``, and return the network.

        ``weight`` is one number, or one for each of the weights that the term owns.
        """
        if name in self._terms:
            raise InputError(f"The network already has a term {name!r}. Choose another name.")
        if not isinstance(term, Term):
            term = self._term_from(term, image)
        if term.is_unary and not self.n_labels:
            raise InputError("A partition has no fixed labels, so it takes no node costs.")
        bound = term.bind(self.graph, self.n_labels)
        self._weights[name] = _as_weights(weight, bound.n_weights, f"The weight of {name!r}")
        self._terms[name] = bound
        return self

    def _term_from(self, potential: Potential, image: ImageLike | None) -> Term:
        if isinstance(potential, type) or not hasattr(potential, "term"):
            raise InputError(
                f"Add a term, such as gs.NodeTerm(costs), or a potential, such as P.Potts(), "
                f"not {type(potential).__name__}."
            )
        if image is not None:
            image = as_image(image, shape=self.graph.shape, mask=self.graph.mask, with_time=True)
        return term_of(potential, self.graph, image, self.n_labels)

    @property
    def terms(self) -> Mapping[str, Term]:
        """The terms by name, in the order in which they were added."""
        return MappingProxyType(self._terms)

    @property
    def weights(self) -> NDArray[np.float64]:
        """All weights as one read-only vector. Assign a whole new vector to change them."""
        return read_only(np.concatenate([np.empty(0), *self._weights.values()]))

    @weights.setter
    def weights(self, weights: ArrayLike | Mapping[str, ArrayLike]) -> None:
        if not isinstance(weights, Mapping):
            ends = [0, *accumulate(term.n_weights for term in self._terms.values())]
            vector = _as_weights(weights, ends[-1], "The weights")
            parts = (vector[start:stop] for start, stop in pairwise(ends))
            self._weights = dict(zip(self._terms, parts, strict=True))
            return
        changed = dict(self._weights)
        for name, weight in weights.items():
            if name not in changed:
                raise unknown_name("term", name, changed)
            changed[name] = _as_weights(weight, len(changed[name]), f"The weight of {name!r}")
        self._weights = changed

    @property
    def term_weights(self) -> dict[str, NDArray[np.float64]]:
        """The weights that each term owns, by the term's name."""
        return {name: weights.copy() for name, weights in self._weights.items()}

    @property
    def weight_names(self) -> list[str]:
        """A name for each weight: its term's, with an index where the term owns several."""
        return [
            name if term.n_weights == 1 else f"{name}[{index}]"
            for name, term in self._terms.items()
            for index in range(term.n_weights)
        ]

    @property
    def nonnegative(self) -> NDArray[np.bool_]:
        """For each weight, whether a learner must keep it at or above zero."""
        marks = [term.nonnegative for term in self._terms.values() for _ in range(term.n_weights)]
        return np.array(marks, bool)

    def energy(self, labels: ArrayLike) -> float:
        """Give the energy of a labelling, in float64; ``inf`` if it takes a forbidden state."""
        return self.offset + math.fsum(self.energy_by_term(labels).values())

    def energy_by_term(self, labels: ArrayLike) -> dict[str, float]:
        """Give each term's weighted share of the energy."""
        checked = as_labels(labels, self.graph, self.n_labels)
        energies = {}
        for name, term in self._terms.items():
            features, allowed = term.evaluate(checked)
            energies[name] = float(self._weights[name] @ features) if allowed else math.inf
        return energies

    def features(self, labels: ArrayLike) -> NDArray[np.float64]:
        """Give the vector for which ``energy(y) = offset + weights @ features(y)``.

        Forbidden states carry no weight, and add nothing to it.
        """
        checked = as_labels(labels, self.graph, self.n_labels)
        parts = (term.evaluate(checked)[0] for term in self._terms.values())
        return np.concatenate([np.empty(0), *parts])

    def expected_features(
        self,
        marginals: NDArray[np.float64],
        edge_marginals: NDArray[np.float64],
        factor_marginals: Mapping[str, NDArray[np.float64]] | None = None,
    ) -> NDArray[np.float64]:
        """Give the mean of `features` under a result's node, edge and factor marginals."""
        packed, parts = self.graph.pack(marginals), [np.empty(0)]
        for name, term in self._terms.items():
            own: Any = edge_marginals if term.is_pairwise else (factor_marginals or {}).get(name)
            parts.append(term.expected_features(packed, own))
        return np.concatenate(parts)

    def copy(self) -> Self:
        """Give a network that shares these arrays, but whose terms and weights change alone."""
        twin = copy(self)
        twin._terms, twin._weights = dict(self._terms), dict(self._weights)
        return twin

    def with_weights(self, weights: ArrayLike | Mapping[str, ArrayLike]) -> Self:
        """Give a copy with other weights: a whole vector, or some terms' by name."""
        twin = self.copy()
        twin.weights = weights
        return twin

    def with_term(self, name: str, term: Term) -> Self:
        """Give a copy with one more term, of weight 1. A name that is taken gains a prime."""
        while name in self._terms:
            name += "'"
        return self.copy().add(name, term)

    def condition(self, evidence: ArrayLike | Mapping[Any, Any]) -> Self:
        """Give a copy in which some nodes are held at observed labels.

        ``evidence`` is ``{node: label}``, where a node is its name, its number or its place on a
        grid; or an array of labels with −1 wherever nothing is observed. The energy of a labelling
        that agrees with the evidence is unchanged.
        """
        if isinstance(evidence, Mapping):
            evidence = evidence_array(evidence, self.graph, self.state_names)
        held = as_labels(evidence, self.graph, self.n_labels, "evidence", partial=True)
        return self.with_term("evidence", Constraint.fixing(held, self.n_labels))

    def flatten(self) -> FlatNetwork:
        """Sum the weighted terms into the form that engines read."""
        nodes, groups = [], []
        for name, term in self._terms.items():
            part, factor = term.unweighted(self._weights[name])
            if isinstance(part, np.ndarray):
                nodes.append((part, factor))
            else:
                groups.append(part)
        costs = sum_node_costs(nodes, self.graph, self.n_labels)
        return FlatNetwork.of(self.graph, costs, groups, self.offset)

    def names_of_kind(self, kind: str) -> list[str]:
        """Name the terms that flatten to factor groups of one kind, in the groups' order."""
        parts = {name: term.weighted(self._weights[name]) for name, term in self._terms.items()}
        groups = {name: part for name, part in parts.items() if isinstance(part, FactorGroup)}
        return [name for name, group in groups.items() if group.kind == kind]

    def to_factors(self) -> FactorList:
        """Give the summed terms as one table for each node, and one for each larger scope."""
        return FactorList.of(self.flatten(), self.state_names)

    @classmethod
    def from_factors(cls, factors: FactorList) -> Self:
        """Make a network from named variables, each with its own states, and tables over them."""
        graph, n_labels, terms, offset = factors.terms()
        network = cls(graph, n_labels, offset=offset, state_names=factors.states)
        for name, term in terms.items():
            network.add(name, term)
        return network

    def to_pgmpy(self) -> Any:
        """Give a pgmpy ``DiscreteMarkovNetwork`` whose factors multiply to ``exp(−energy)``."""
        return to_pgmpy(self.to_factors(), named=self.graph.names is not None)

    @classmethod
    def from_pgmpy(cls, model: Any) -> Self:
        """Make a network from a discrete pgmpy model, keeping its names and their order.

        It may be a Markov or Bayesian network, a factor graph, a cluster graph or a junction tree.
        """
        return cls.from_factors(from_pgmpy(model))

    def to_networkx(self) -> Any:
        """Give a ``networkx.Graph`` whose nodes and edges have their ``costs`` as attributes."""
        return to_networkx(self.to_factors())

    @classmethod
    def from_networkx(cls, graph: Any, n_labels: int | None = None) -> Self:
        """Make a network from a graph's ``costs`` attributes; an edge without them is Potts."""
        return cls.from_factors(from_networkx(graph, n_labels))

    def _repr_html_(self) -> str:
        weights = self.term_weights
        rows = [
            (name, type(t).__name__, markup.weight_text(weights[name]))
            for name, t in self.terms.items()
        ]
        graph = markup.tag("div", repr(self.graph).strip("<>"))
        title = f"MarkovNetwork with {self.n_labels or 'any number of'} labels"
        return markup.card(title, graph, markup.table(rows, ("term", "kind", "weight")))

    def __repr__(self) -> str:
        lines = [f"MarkovNetwork with {self.n_labels or 'any number of'} labels on {self.graph!r}"]
        width = max((len(str(name)) for name in self._terms), default=0)
        for name, term in self._terms.items():
            weights = _describe_weights(self._weights[name])
            lines.append(f"  {name:<{width}}  {type(term).__name__}, {weights}")
        return "\n".join(lines)


def _as_weights(weight: ArrayLike, count: int, what: str) -> NDArray[np.float64]:
    if count == 1 and isinstance(weight, float) and math.isfinite(weight):
        return np.array([weight])
    weights = as_real_array(weight, what).astype(np.float64)
    if weights.ndim and weights.size != count:
        raise InputError(f"{what} must be {count} numbers, not {weights.size}.")
    if np.count_nonzero(np.isfinite(weights)) < weights.size:
        raise InputError(f"{what} must be finite. To forbid a state, make its cost +inf.")
    return weights.ravel() if weights.ndim else np.full(count, weights)


def _describe_weights(weights: NDArray[np.float64]) -> str:
    if len(weights) == 1:
        return f"weight {weights[0]:g}"
    return f"{len(weights)} weights" if len(weights) else "no weight"
