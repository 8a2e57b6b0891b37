"""A labelling that takes moves, at a cost that grows with what they change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...network.flat import FlatNetwork
from ..monitor import Monitor
from .agenda import make_moves, new_agenda
from .layout import check_edges_fit, lay_out
from .trees import new_search

_BUDGET = 5_000_000  # Steps between looks at the clock and at Ctrl-C.


class LocalMoves:
    """The labels of a network, from ``init`` or a start of its own choosing."""

    def __init__(self, flat: FlatNetwork, init: NDArray[np.int32] | None, monitor: Monitor) -> None:
        self._graph, self._monitor = flat.graph, monitor
        self._problem, pending = lay_out(flat, init, monitor)
        self._is_lattice = len(self._problem.lattice.steps) > 0
        self._agenda = new_agenda(self._problem, pending)
        self._search = new_search(len(pending), len(self._problem.strength))
        if self._is_lattice:  # Its messages are flow to every label.
            self._agenda.flowing.fill(2**64 - 1)
        else:
            self._search.paid.fill(np.inf)

    @property
    def labels(self) -> NDArray[np.int32]:
        """The labels, in the graph's shape."""
        labels, graph = self._problem.labels, self._graph
        return labels.reshape(graph.shape) if self._is_lattice else graph.unpack(labels)

    def make(self, moves: NDArray[np.int32]) -> bool:
        """Let the nodes of each ``old`` label, or `ANY`, take the ``new``. Tell whether any did."""
        helped = False
        while len(moves) and not self._monitor.interruption:
            state = self._problem, self._search, self._agenda
            done, changed, is_full = make_moves(*state, moves, _BUDGET)
            moves, helped = moves[done:], helped or changed
            if is_full:
                self._make_room()
        return helped

    def _make_room(self) -> None:
        problem, search = self._problem, self._search
        n_edges = 2 * len(problem.strength)
        check_edges_fit(n_edges, len(problem.flows) + problem.strength.shape[1])
        self._search = search._replace(room=_doubled(search.room))
        self._problem = problem._replace(
            neighbours=_doubled(problem.neighbours),
            ends=_doubled(problem.ends),
            strength=_doubled(problem.strength),
            flows=_doubled(problem.flows, axis=1),
        )


def _doubled(array: NDArray[Any], axis: int = 0) -> NDArray[Any]:
    """Copy an array into one twice as long, whose other half takes no memory until it is used."""
    longer = np.empty(np.where(np.arange(array.ndim) == axis, 2, 1) * array.shape, array.dtype)
    longer[tuple(map(slice, array.shape))] = array
    return longer
