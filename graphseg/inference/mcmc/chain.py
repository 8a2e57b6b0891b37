"""One Markov chain, and the counts of its labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import kernel, lean_kernel
from ...core.parallel import each, spans
from ...network.costs import has_infinity
from ...network.factors import FactorTables
from ...network.flat import FlatNetwork
from .sweeper import BATCH_WORK, Sweeper, by_nodes

_BATCH_PLACES = 2**23
_WORTH_A_THREAD = 2**20

_BLOCK = 4096


def batch_size(sweeper: Sweeper) -> int:
    """Give the most sweeps to make at once: at most 255, so that a byte can count them."""
    by_memory = max(8, _BATCH_PLACES // max(sweeper.blank.size, 1))
    return max(1, min(255, by_memory, BATCH_WORK // max(sweeper.work, 1)))


class Chain:
    """A state that moves a batch of sweeps at a time, and the best state that it has been in.

    It starts from ``labels``, but for those that their nodes forbid.

    Attributes
    ----------
    states : ndarray
        The state after each sweep of the last batch, a row each.
    energies : list of ndarray
        The energy after each sweep, batch by batch.
    """

    def __init__(
        self, sweeper: Sweeper, labels: NDArray[np.int32], rng: np.random.Generator
    ) -> None:
        self._sweeper, self._rng = sweeper, rng
        self._buffer = np.empty((batch_size(sweeper) + 1, sweeper.blank.size), sweeper.blank.dtype)
        self._buffer[0], self._n_rows, self._until_recount = sweeper.blank, 1, 0
        start = sweeper.flat.graph.pack(_allowed(labels, sweeper.flat))
        self._buffer[0][sweeper.places] = start.astype(sweeper.blank.dtype)
        self.states = self._buffer[:1]
        self.energy = self.best_energy = sweeper.energy(self._buffer[0])
        self.best_state = self._buffer[0].copy()
        self.energies: list[NDArray[np.float64]] = []

    def advance(self, betas: NDArray[np.float64]) -> None:
        """Make a sweep at each inverse temperature."""
        rows = self._buffer[: len(betas) + 1]
        rows[self._n_rows :], self._n_rows = self._sweeper.blank, max(self._n_rows, len(rows))
        keys = self._rng.bit_generator.random_raw(len(betas))
        energies = self._energies(rows[1:], self._sweeper.sweep(rows, keys, betas))
        rows[0], self.states, self.energy = rows[-1], rows[1:], float(energies[-1])
        self.energies.append(energies)
        if energies[best := energies.argmin()] < self.best_energy:
            self.best_energy, self.best_state = float(energies[best]), self.states[best].copy()

    def _energies(self, states: NDArray[Any], changes: NDArray[np.float64]) -> NDArray[np.float64]:
        sweeper = self._sweeper
        self._until_recount -= len(states)
        if self._until_recount > 0 and self.energy < np.inf:
            return self.energy + changes.cumsum()
        self._until_recount = sweeper.recount_every
        energies = np.full(len(states), sweeper.energy(states[-1]))
        if self.energy < np.inf:  # Backward, so that a huge cost left behind blurs nothing after.
            energies[:-1] -= changes[:0:-1].cumsum()[::-1]
        elif energies[-1] < np.inf:
            energies[:-1] = list(map(sweeper.energy, states[:-1]))
        return energies


def _allowed(labels: NDArray[np.integer], flat: FlatNetwork) -> NDArray[np.integer]:
    """Put each node's cheapest label in place of a forbidden one."""
    if has_infinity(flat.costs):
        taken = np.take_along_axis(flat.costs, labels[..., None], axis=-1)[..., 0]
        labels = np.where((labels >= 0) & (taken == np.inf), flat.costs.argmin(axis=-1), labels)
    return labels


class Counts:
    """How often a chain had each label at each node and, if asked, each entry of each factor."""

    def __init__(self, sweeper: Sweeper, with_factors: bool) -> None:
        flat, self.total, self._places = sweeper.flat, 0, sweeper.places
        self._nodes = np.zeros((flat.n_labels, sweeper.blank.size), np.uint32)
        groups: list[tuple[NDArray[np.intp], tuple[int, ...]]] = []
        if with_factors:
            groups = [(flat.graph.edges, (flat.n_labels,) * 2)]
            groups += [(group.scopes, group.sizes) for group in flat.groups_of(FactorTables)]
        self._scopes = [sweeper.places[scopes] for scopes, _ in groups]
        self.factors = [np.zeros((len(scopes), *sizes), np.uint32) for scopes, sizes in groups]

    def add(self, states: NDArray[Any]) -> None:
        """Count a batch of states."""
        self.total += len(states)
        parts = spans(states.shape[1], _WORTH_A_THREAD // len(states))
        each(lambda part: _count_labels(states, self._nodes, part.start, part.stop), parts)
        for scopes, counts in zip(self._scopes, self.factors, strict=True):
            _count_entries(states, scopes, np.array(counts.shape[1:]), counts.reshape(-1))

    def marginals(self) -> NDArray[np.float64]:
        """Give the ``(n_nodes, K)`` frequencies of the labels."""
        marginals = np.empty((len(self._places), len(self._nodes)))
        counts, places, total = self._nodes, self._places, self.total
        by_nodes(
            lambda part: _frequencies(counts, places[part], total, marginals[part]), len(places)
        )
        return marginals


@kernel
def _count_labels(states: NDArray[Any], counts: NDArray[np.uint32], first: int, last: int) -> None:
    """Add to ``(K, n_places)`` counts all labels but 0 at ``first:last``, in at most 255 rows."""
    seen = np.empty(_BLOCK, np.uint8)
    for start in range(first, last, _BLOCK):
        size = min(_BLOCK, last - start)
        for label in range(1, len(counts)):
            wanted, totals = states.dtype.type(label), counts[label, start:]
            for i in range(size):
                seen[i] = 0
            for row in range(len(states)):
                labels = states[row, start:]
                for i in range(size):
                    seen[i] += labels[i] == wanted
            for i in range(size):
                totals[i] += seen[i]


@lean_kernel
def _frequencies(
    counts: NDArray[np.uint32], places: NDArray[np.intp], total: int, marginals: NDArray[np.float64]
) -> None:
    """Turn counts by place into ``(n_nodes, K)`` marginals. Label 0 has what the others leave."""
    for node in range(len(places)):
        left, place = total, np.uint64(places[node])
        for label in range(1, len(counts)):
            marginals[node, label] = counts[label, place] / total
            left -= counts[label, place]
        marginals[node, 0] = left / total


@lean_kernel
def _count_entries(
    states: NDArray[Any],
    scopes: NDArray[np.intp],
    sizes: NDArray[np.intp],
    counts: NDArray[np.uint32],
) -> None:
    """Add to flattened ``(F, *sizes)`` counts each factor's labels, in each row of ``states``."""
    for factor in range(len(scopes)):
        for row in range(len(states)):
            index = factor
            for axis in range(len(sizes)):
                index = index * sizes[axis] + states[row, scopes[factor, axis]]
            counts[index] += 1
