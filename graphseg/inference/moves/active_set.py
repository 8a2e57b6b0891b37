"""Moves on any graph that look only at the nodes whose surroundings have changed.

Once a move is made, the flow that it leaves proves that no other node gains by it. That proof
holds until a label nearby changes (Kohli and Torr 2007; Alahari, Kohli and Torr 2008).
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .dynamic_maxflow import (
    ANY,
    FREE,
    N_ACTIVE,
    N_READ,
    NEW,
    OLD,
    UNREAD,
    WORK,
    Search,
    begin_move,
    push_flow,
    read_node,
)
from .problem import Problem, is_full, node_cost


class Agenda(NamedTuple):
    """Sets of nodes, 64 to a word, with a row for each label.

    Attributes
    ----------
    members : The nodes that have the label.
    pending : Those that may gain by it: at or beside a change since they were last offered it.
    flowing : Those whose edges may carry some of its flow.
    changed : One row, for those at or beside a change in this move.
    """

    members: NDArray[np.uint64]
    pending: NDArray[np.uint64]
    flowing: NDArray[np.uint64]
    changed: NDArray[np.uint64]


def new_agenda(labels: NDArray[np.int32], n_labels: int, pending: NDArray[np.bool_]) -> Agenda:
    """Put these nodes on the agenda of every label."""
    n_words = -(-len(pending) // 64)
    sets = np.zeros((3, n_labels, n_words), np.uint64)
    agenda = Agenda(sets[0], sets[1], sets[2], np.zeros(n_words, np.uint64))
    bits = np.packbits(pending, bitorder="little")
    agenda.pending.view(np.uint8)[:, : len(bits)] = bits
    _enrol(agenda.members, labels)
    return agenda


@lean_kernel
def _enrol(members: NDArray[np.uint64], labels: NDArray[np.int32]) -> None:
    for node in range(uintp(labels.size)):
        if labels[node] >= 0:
            _add(members[uintp(labels[node])], node)


@lean_kernel
def make_moves(
    problem: Problem, search: Search, agenda: Agenda, moves: NDArray[np.int32], budget: int
) -> tuple[int, bool, bool]:
    """Make ``(old, new)`` moves. Give how many are done, whether any helped, and `is_full`.

    It stops, to be called again with the rest, after about ``budget`` steps or when it is full.
    """
    state, done, helped = search.state, 0, False
    state[WORK] = 0
    while done < len(moves) and state[WORK] < budget:
        begin_move(search, moves[done, 0], moves[done, 1])
        if not _plant(problem, search, agenda, budget):
            break
        push_flow(problem, search, budget)
        if state[N_ACTIVE]:
            break
        if _accept(problem, search, agenda):
            helped = True
            _spread_changes(agenda)
        done += 1
        state[WORK] += agenda.changed.size // 8
    return done, helped, is_full(problem)


@lean_inline
def _plant(problem: Problem, search: Search, agenda: Agenda, budget: int) -> bool:
    """Read the pending nodes, so that those which gain take root. Tell whether that is done."""
    old, new = search.state[OLD], uintp(search.state[NEW])
    pending, members = agenda.pending[new], agenda.members[new if old == ANY else uintp(old)]
    for word in range(uintp(pending.size)):
        nodes = pending[word] & (~members[word] if old == ANY else members[word])
        if nodes and (search.state[WORK] >= budget or is_full(problem)):
            return False
        pending[word] ^= nodes
        while nodes:
            node = uintp(64) * word + uintp(trailing_zeros(nodes))  # type: ignore[call-arg]
            nodes ^= _bit(node)
            search.state[WORK] += 4
            flowing = agenda.flowing[new, word] & _bit(node)
            if flowing or node_cost(problem.costs, node, new) < search.paid[node]:
                read_node(problem, search, node)
    return True


@lean_inline
def _accept(problem: Problem, search: Search, agenda: Agenda) -> bool:
    """Give the new label to the nodes that are left in the trees. Tell whether there are any."""
    new, helped = search.state[NEW], False
    for index in range(uintp(search.state[N_READ])):
        node = search.read[index]
        _add(agenda.flowing[new], node)
        if search.parent[node] > FREE:
            agenda.members[problem.labels[node], node >> 6] ^= _bit(node)
            _add(agenda.members[new], node)
            problem.labels[node], helped = new, True
            _note_change(search, agenda, node)
            for arc in range(problem.starts[node], problem.stops[node]):
                _note_change(search, agenda, problem.neighbours[arc])
        search.parent[node] = UNREAD
    search.state[N_READ] = 0
    return helped


@lean_inline
def _note_change(search: Search, agenda: Agenda, node: Int) -> None:
    search.paid[node] = np.inf
    _add(agenda.changed, node)


@lean_inline
def _spread_changes(agenda: Agenda) -> None:
    for word in range(uintp(agenda.changed.size)):
        if agenda.changed[word]:
            for label in range(uintp(len(agenda.pending))):
                agenda.pending[label, word] |= agenda.changed[word]
            agenda.changed[word] = 0


@lean_inline
def _add(nodes: NDArray[np.uint64], node: Int) -> None:
    nodes[uintp(node >> 6)] |= _bit(node)


@lean_inline
def _bit(node: Int) -> Int:
    return uintp(1) << uintp(node & 63)
