"""Factor groups: many like factors held in arrays, with the operations that engines need."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .tally import Tally
from .topology import Topology


class Reduction(NamedTuple):
    """A group's energy as pairwise costs, among the network's nodes and auxiliary ones.

    The group's cost of a labelling is the least, over the auxiliary nodes' labels, of the sum of
    these costs. For marginals and ``ln Z``, its ``exp(−cost)`` is the sum over them instead.

    Attributes
    ----------
    costs : (n_nodes + n_auxiliary, L) ndarray
        Node costs, with the auxiliary nodes last. ``L`` is at least the number of labels; ``+inf``
        forbids the labels that an auxiliary node lacks.
    edges : (E, 2) ndarray of int
        The ends of the new edges, as rows of ``costs``.
    tables : (E, L, L) ndarray
        Their costs.
    offset : float
        A constant.
    """

    costs: NDArray[np.float64]
    edges: NDArray[np.intp]
    tables: NDArray[np.float64]
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class FactorGroup(ABC):
    """Many like factors, with their weights applied: what `Term.weighted` gives.

    A subclass is a frozen dataclass that names its ``kind`` and writes `tally` and
    `conditional_costs`. If its arrays number the nodes inside the mask, in the order of
    ``graph.pack``, the defaults of all other methods are right for it.

    Attributes
    ----------
    kind : str
        The name by which an engine says, in its ``kinds``, that it takes such groups.
    description : str
        What a refusal calls them, as in "does not take label costs".
    """

    kind: ClassVar[str]
    description: ClassVar[str]

    graph: Topology

    @abstractmethod
    def tally(self, labels: NDArray[np.int32]) -> Tally:
        """Add up the costs of a labelling, which has the graph's shape."""

    @abstractmethod
    def conditional_costs(self, labels: NDArray[np.int32]) -> NDArray[np.float64]:
        """Give the ``(n_nodes, K)`` cost of each label at each node, while the others keep theirs.

        Each row may be off by a constant.
        """

    def packed(self, graph: Topology) -> Self:
        """Move the group to a `Graph` of the nodes inside the mask."""
        return replace(self, graph=graph)

    def cropped(self, graph: Topology, box: tuple[slice, ...]) -> Self:
        """Move the group to the grid of a box that holds all of the mask."""
        return replace(self, graph=graph)

    def conditioned(self, held: NDArray[np.int32]) -> list["FactorGroup | NDArray[np.float64]"]:
        """Give simpler groups and node costs, with the same sum wherever nodes keep these labels.

        ``held`` is ``(n_nodes,)``, with −1 for a free node.
        """
        return [self]

    def state_counts(self) -> NDArray[np.intp] | None:
        """Give how many labels the group allows each node, or ``None`` if it allows all."""
        return None

    def as_kinds(self, kinds: Sequence[str]) -> "FactorGroup | None":
        """Give the same costs as a group of one of these kinds; ``None`` if there is none."""
        return self if self.kind in kinds else None

    def reduction(self, sums: bool) -> Reduction | None:
        """Give an exact pairwise form; ``None`` if there is none, or it would be too large.

        If ``sums``, it must keep marginals and ``ln Z``, and not just the least energy.
        """
        return None

    def extended(self, graph: Topology, n_labels: int) -> Self | None:
        """Move a packed group to a pairwise form's graph, with its further nodes and labels.

        Give ``None`` if those would change its costs.
        """
        return None

    @classmethod
    def joined(cls, groups: Sequence[Self]) -> Sequence[Self]:
        """Add up a network's groups of this class into as few as can hold them."""
        return groups
