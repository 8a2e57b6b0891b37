"""Bucket elimination (Dechter 1999) on costs, where nothing can underflow.

Each table waits in the bucket of the first of its nodes to be eliminated. A bucket's tables are
added up over its clique, and its node is taken out by a minimum or by ``−ln Σ exp(−cost)``. The
result is a message to a later bucket. Going back through this junction tree gives the best
labelling, exact samples, or the marginals of every table.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Int, kernel, lean_inline, lean_kernel
from ...core.limits import check_memory
from ...core.parallel import available, each
from ...core.progress import track
from ...core.simd import exp
from ..factor_graph import Factors, Integers, starts_of
from ..monitor import Monitor, check_time
from ..rows import Index, Row
from .ordering import Plan

# A clique's table is never held: it is made in blocks of about this many entries.
_BLOCK = 512
# Python runs after this many entries, and a clique of this size is shared among the threads.
_BATCH = 2**18


class Buckets(NamedTuple):
    """Tables over the allowed labels alone: the factors', the nodes', and each step's message.

    Attributes
    ----------
    sizes : (n_nodes,)
        Each node's number of allowed labels.
    starts, nodes, strides, offsets
        Table ``t`` has the axes ``starts[t]:starts[t + 1]``, and lies from ``offsets[t]``.
    input_starts, inputs
        The tables in the bucket of each step.
    order : (n_nodes,)
        The node of each step. The other nodes of its clique are those of its message.
    """

    sizes: Integers
    starts: Integers
    nodes: Integers
    strides: Integers
    offsets: Integers
    input_starts: Integers
    inputs: Integers
    order: Integers


class BucketTree:
    """A factor graph's tables, filed for elimination. It serves any number of queries.

    Parameters
    ----------
    factors : Factors
        The factors.
    costs : (n_nodes, K) ndarray
        The node costs. The labels that they forbid are left out of all tables.
    plan : Plan
        The order of elimination, for those labels.
    keeps_messages : bool
        If not, a large message's memory is used again once it has been read. Then only
        `eliminate` serves, and `best_labels` where it is `decodable`.
    """

    def __init__(
        self, factors: Factors, costs: NDArray[np.float64], plan: Plan, keeps_messages: bool = True
    ) -> None:
        self._factors, self._allowed = factors, costs < np.inf
        self._labels = np.argsort(~self._allowed, axis=1, kind="stable")
        self._buckets = buckets = _file(factors, self._allowed.sum(axis=1), plan)
        n_factors, n_nodes = len(factors.offsets), len(costs)
        # Before the messages are moved, since the first one's offset ends the nodes' tables.
        self._of_nodes = slice(*buckets.offsets[[n_factors, n_factors + n_nodes]])
        if not keeps_messages:
            _reuse_memory(buckets.offsets[n_factors + n_nodes :], plan)
        self._what = f"Elimination at tree width {plan.width}"
        check_memory(8 * int(buckets.offsets[-1]), self._what, "Use 'bp'.")
        self._roots = buckets.offsets[n_factors + n_nodes : -1][np.diff(plan.starts) == 1]
        self._work = plan.messages * buckets.sizes[buckets.order]
        self._tables = np.empty(buckets.offsets[-1])
        _copy_tables(
            factors, buckets, self._labels, self._tables, factors.entries, factors.offsets, False
        )
        self.set_costs(costs)

    def set_costs(self, costs: NDArray[np.float64]) -> None:
        """Use other node costs, such as with evidence. Labels that were left out stay so."""
        self._tables[self._of_nodes] = costs[self._allowed]

    def eliminate(self, monitor: Monitor, n_summed: int = 0) -> float:
        """Sum over the first ``n_summed`` nodes of the order and minimise over the rest.

        Give the cost that results: the least energy, or ``−ln Z`` if all are summed. If the monitor
        says to stop, `OutOfTime` is raised.
        """
        work = partial(_eliminate, self._buckets, self._tables, n_summed)
        for first, last in track(self._batches, "Elimination"):
            self._share(work, first, last, monitor)
        return math.fsum(self._tables[self._roots].tolist())

    def best_labels(self) -> NDArray[np.int32]:
        """After `eliminate`, give labels that are best for the nodes that it minimised over."""
        return self._backtrack(np.full((1, len(self._labels)), -1.0))[0]

    def samples(self, count: int, rng: np.random.Generator) -> NDArray[np.int32]:
        """After `eliminate` has summed over all nodes, draw ``(count, n_nodes)`` labels."""
        return self._backtrack(rng.random((count, len(self._labels))))

    def marginals(
        self, monitor: Monitor, with_factors: bool = False
    ) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
        """After such a sum, give the nodes' marginals and, if asked, all factors' in one array."""
        check_memory(self._tables.nbytes, self._what, "Use 'bp'.")
        found = np.full(len(self._tables), 0.0)
        found[self._roots] = 1
        work = partial(_distribute, self._buckets, self._tables, found)
        for first, last in track(self._batches[::-1], "Marginals"):
            self._share(work, first, last, monitor)
        nodes = np.zeros(self._allowed.shape)
        nodes[self._allowed] = found[self._of_nodes]
        nodes /= nodes.sum(axis=1, keepdims=True)
        if not with_factors:
            return nodes, None
        factors, firsts = self._factors, self._factors.starts[:-1]
        offsets = starts_of(factors.sizes[firsts] * factors.strides[firsts])
        check_memory(16 * int(offsets[-1]), "The factors' marginals")
        whole = np.zeros(offsets[-1])
        _copy_tables(factors, self._buckets, self._labels, found, whole, offsets, True)
        return nodes, whole / np.repeat(np.add.reduceat(whole, offsets[:-1]), np.diff(offsets))

    def _backtrack(self, variates: NDArray[np.float64]) -> NDArray[np.int32]:
        choices, scratch = np.zeros(variates.shape, np.int32), np.empty(self._labels.shape[1])
        _backtrack(self._buckets, self._tables, variates, choices, scratch)
        return self._labels[np.arange(len(self._labels)), choices].astype(np.int32)

    @cached_property
    def _batches(self) -> list[tuple[int, int]]:
        """Part the steps into runs that take a moment. A large clique is alone in its run."""
        ends = np.diff(self._work.cumsum() // _BATCH, prepend=0) > 0
        ends[:-1] |= self._work[1:] >= _BATCH
        ends[-1:] = True
        return list(pairwise([0, *(np.flatnonzero(ends) + 1).tolist()]))

    def _share(self, work: Callable[..., None], first: int, last: int, monitor: Monitor) -> None:
        check_time(monitor)
        parts = available() if self._work[first] >= _BATCH else 1
        each(lambda part: work(first, last, part, parts), range(parts))


def _file(factors: Factors, sizes: Integers, plan: Plan) -> Buckets:
    """Lay out the tables, and put each in its bucket."""
    order, n_nodes = plan.order, len(sizes)
    nodes = np.concatenate(
        [factors.nodes, range(n_nodes), np.delete(plan.members, plan.starts[:-1])]
    )
    nodes = nodes.astype(np.int64, copy=False)
    lengths = [np.diff(factors.starts), np.ones(n_nodes, np.int64), np.diff(plan.starts) - 1]
    starts = starts_of(np.concatenate(lengths))
    strides, offsets, bucket_of = np.empty_like(nodes), np.zeros_like(starts), starts[1:].copy()
    _lay_out(starts, nodes, sizes, np.argsort(order), strides, offsets, bucket_of)
    input_starts = starts_of(np.bincount(bucket_of, minlength=n_nodes))
    inputs = np.argsort(bucket_of, kind="stable")
    return Buckets(sizes, starts, nodes, strides, offsets, input_starts, inputs, order)


def decodable(plan: Plan) -> NDArray[np.bool_]:
    """Mark the nodes whose `BucketTree.best_labels` are right though no large message was kept."""
    order, right = plan.order, np.ones(len(plan.messages), bool)
    parents = np.where(
        np.diff(plan.starts) > 1, plan.members.take(plan.starts[:-1] + 1, mode="clip"), order
    )
    right[parents[plan.messages >= _BATCH]] = False
    for node, parent in zip(order[::-1].tolist(), parents[::-1].tolist(), strict=True):
        right[node] &= right[parent]
    return right


def _reuse_memory(offsets: Integers, plan: Plan) -> None:
    """Give new offsets to the messages, and an end. A large one takes the first gap that fits."""
    sizes, step_of = plan.messages.astype(np.int64), np.argsort(plan.order)
    large = sizes >= _BATCH
    offsets[:] = offsets[0] + starts_of(np.where(large, 0, sizes))
    base, unread = int(offsets[-1]), list[tuple[int, int, int]]()
    for step in np.flatnonzero(large):
        start, unread = base, sorted(each for each in unread if each[2] >= step)
        for taken, end, _ in unread:
            start = end if taken < start + sizes[step] else start
        unread.append((start, start + sizes[step], step_of[plan.members[plan.starts[step] + 1]]))
        offsets[step], offsets[-1] = start, max(offsets[-1], start + sizes[step])


@lean_kernel
def _lay_out(
    starts: Integers,
    nodes: Integers,
    sizes: Integers,
    step_of: Integers,
    strides: Integers,
    offsets: Integers,
    bucket_of: Integers,
) -> None:
    """Fill in the last three arrays. A table with no axes goes in a bucket after all others."""
    for table in range(len(bucket_of)):
        size, bucket_of[table] = 1, len(sizes)
        for axis in range(starts[table + 1] - 1, starts[table] - 1, -1):
            strides[axis], size = size, size * sizes[nodes[axis]]
            bucket_of[table] = min(bucket_of[table], step_of[nodes[axis]])
        offsets[table + 1] = offsets[table] + size


@lean_kernel
def _copy_tables(
    factors: Factors,
    buckets: Buckets,
    labels: Integers,
    compact: Row,
    whole: Row,
    whole_offsets: Integers,
    outward: bool,
) -> None:
    """Copy the factors' entries at allowed labels into ``compact`` or, if ``outward``, from it."""
    for factor in range(len(factors.offsets)):
        for index in range(buckets.offsets[factor + 1] - buckets.offsets[factor]):
            place, rest = whole_offsets[factor], Index(index)
            for slot in range(factors.starts[factor + 1] - 1, factors.starts[factor] - 1, -1):
                size = Index(buckets.sizes[factors.nodes[slot]])
                place += factors.strides[slot] * labels[factors.nodes[slot], rest % size]
                rest //= size
            if outward:
                whole[place] = compact[buckets.offsets[factor] + index]
            else:
                compact[buckets.offsets[factor] + index] = whole[place]


class _Clique(NamedTuple):
    """How a bucket's tables line up with its clique, whose last axes make up a block.

    Attributes
    ----------
    shape : (width + 1,)
        The sizes of the axes before the block's. The first is that of the bucket's own node.
    strides : (n_tables, width + 1)
        Each table's stride along each axis: 0 if it has no such axis.
    within : (n_tables, block)
        Where each entry of a block lies in each table, from the block's start there.
    message, n_blocks : int
        Where the bucket's message lies, and how many blocks it has.
    """

    tables: Integers
    shape: Integers
    strides: Integers
    within: NDArray[np.uint32]
    message: int
    n_blocks: int


@kernel
def _clique(buckets: Buckets, step: int, axis_of: Integers) -> _Clique:
    """Line up the tables of a step. ``axis_of`` is scratch space for each node."""
    message = len(buckets.starts) - 1 - len(buckets.order) + step
    others = buckets.nodes[buckets.starts[message] : buckets.starts[message + 1]]
    tables = buckets.inputs[buckets.input_starts[step] : buckets.input_starts[step + 1]]
    shape, strides = (
        np.empty(len(others) + 1, np.int64),
        np.zeros((len(tables), len(others) + 1), np.int64),
    )
    for axis in range(len(shape)):
        node = others[axis - 1] if axis else buckets.order[step]
        axis_of[node], shape[axis] = axis, buckets.sizes[node]
    for row in range(len(tables)):
        for axis in range(buckets.starts[tables[row]], buckets.starts[tables[row] + 1]):
            if buckets.sizes[buckets.nodes[axis]] > 1:
                strides[row, axis_of[buckets.nodes[axis]]] = buckets.strides[axis]
    outer, block = len(shape), 1
    while outer > 1 and (block == 1 or block * shape[outer - 1] <= _BLOCK):
        outer, block = outer - 1, block * shape[outer - 1]
    within = np.zeros((len(tables), block), np.uint32)
    for row in range(len(tables)):
        done = 1
        for axis in range(len(shape) - 1, outer - 1, -1):
            for index in range(done, done * shape[axis]):
                within[row, index] = within[row, index - done] + strides[row, axis]
            done *= shape[axis]
    n_blocks = 1
    for axis in range(1, outer):
        n_blocks *= shape[axis]
    return _Clique(tables, shape[:outer], strides, within, buckets.offsets[message], n_blocks)


@lean_inline
def _block_starts(buckets: Buckets, clique: _Clique, block: Int, starts: Integers) -> None:
    """Find where a block begins in each table, at the first label of the bucket's node."""
    for row in range(len(starts)):
        starts[row] = buckets.offsets[clique.tables[row]]
    for axis in range(len(clique.shape) - 1, 0, -1):
        block, label = divmod(block, clique.shape[axis])
        for row in range(len(starts)):
            starts[row] += label * clique.strides[row, axis]


@lean_kernel
def _add_up(tables: Row, clique: _Clique, starts: Integers, label: int, costs: Row) -> None:
    """Add up a bucket's tables over one block, at one label of its node."""
    for index in range(len(costs)):
        costs[index] = 0.0
    for row in range(len(starts)):
        table, within = tables[starts[row] + label * clique.strides[row, 0] :], clique.within[row]
        if within[-1] == 0:
            for index in range(len(costs)):
                costs[index] += table[0]
        elif _is_contiguous(clique, row):
            for index in range(len(costs)):
                costs[index] += table[index]
        else:
            for index in range(len(costs)):
                costs[index] += table[within[index]]


@lean_inline
def _is_contiguous(clique: _Clique, row: Int) -> bool:
    """Tell whether a block lies in a table in one piece, and in order."""
    strides = clique.strides[row]
    for axis in range(len(clique.shape), len(strides) - 1):
        if strides[axis] <= strides[axis + 1]:
            return False
    return strides[-1] == 1 and clique.within[row, -1] == clique.within.shape[1] - 1


@kernel
def _eliminate(
    buckets: Buckets, tables: Row, n_summed: int, first: int, last: int, part: int, n_parts: int
) -> None:
    """Compute the messages of the steps ``first:last``: one part of the blocks of each."""
    axis_of = np.empty(len(buckets.order), np.int64)
    for step in range(first, last):
        clique = _clique(buckets, step, axis_of)
        size, starts = clique.within.shape[1], np.empty(len(clique.tables), np.int64)
        costs, sums = np.empty(size), np.empty(size)
        for block in range(
            clique.n_blocks * part // n_parts, clique.n_blocks * (part + 1) // n_parts
        ):
            _block_starts(buckets, clique, block, starts)
            lowest = tables[clique.message + block * size :][:size]
            for label in range(clique.shape[0]):
                _add_up(tables, clique, starts, label, costs if label else lowest)
                if step < n_summed:
                    _accumulate(costs, lowest, sums, label)
                else:
                    for index in range(size if label else 0):
                        lowest[index] = min(lowest[index], costs[index])
            for index in range(size if step < n_summed else 0):
                lowest[index] -= math.log(sums[index])


@lean_inline
def _accumulate(costs: Row, lowest: Row, sums: Row, label: int) -> None:
    """Keep the least cost so far, and the sum of ``exp(least − cost)``."""
    for index in range(0 if label else len(sums)):
        sums[index] = 1.0
    for index in range(len(sums) if label else 0):
        cost, least = costs[index], lowest[index]
        weight = exp(-abs(cost - least))
        sums[index] = sums[index] * weight + 1 if cost < least else sums[index] + weight
        lowest[index] = cost if cost < least else least


@kernel
def _distribute(
    buckets: Buckets, tables: Row, marginals: Row, first: int, last: int, part: int, n_parts: int
) -> None:
    """Give their marginals to the tables of the steps ``first:last``: one part of each's labels.

    A clique's marginal is that of its message's nodes, times its own node's distribution given
    them. These are all probabilities, so they need no logarithms.
    """
    axis_of = np.empty(len(buckets.order), np.int64)
    for step in range(last - 1, first - 1, -1):
        clique = _clique(buckets, step, axis_of)
        size, starts = clique.within.shape[1], np.empty(len(clique.tables), np.int64)
        joint, total = np.empty(size), 0.0
        for index in range(clique.n_blocks * size):
            total += marginals[clique.message + index]
        for block in range(clique.n_blocks):
            _block_starts(buckets, clique, block, starts)
            message, given = (
                tables[clique.message + block * size :],
                marginals[clique.message + block * size :],
            )
            for label in range(part, clique.shape[0], n_parts):
                _add_up(tables, clique, starts, label, joint)
                _condition(joint, message, given, 1 / total)
                _add_to_tables(marginals, clique, starts, label, joint)


@lean_inline
def _condition(joint: Row, message: Row, given: Row, scale: float) -> None:
    for index in range(len(joint)):
        joint[index] = exp(message[index] - joint[index]) * given[index] * scale


@lean_inline
def _add_to_tables(
    marginals: Row, clique: _Clique, starts: Integers, label: Int, joint: Row
) -> None:
    """Sum a block of probabilities into each table."""
    total = 0.0
    for probability in joint:
        total += probability
    for row in range(len(starts) if total else 0):
        table, within = (
            marginals[starts[row] + label * clique.strides[row, 0] :],
            clique.within[row],
        )
        if within[-1] == 0:
            table[0] += total
        elif _is_contiguous(clique, row):
            for index in range(len(joint)):
                table[index] += joint[index]
        else:
            for index in range(len(joint)):
                table[within[index]] += joint[index]


@lean_kernel
def _backtrack(
    buckets: Buckets, tables: Row, variates: Row, choices: NDArray[np.int32], scratch: Row
) -> None:
    """Choose each node's label given the later ones: by its variate, or the best if that is −1.

    ``choices`` starts out 0, and so a table's index is that of the first label of the node.
    """
    for sample in range(len(choices)):
        for step in range(len(buckets.order) - 1, -1, -1):
            node = buckets.order[step]
            costs = scratch[: buckets.sizes[node]]
            for label in range(len(costs)):
                costs[label] = 0.0
            for place in range(buckets.input_starts[step], buckets.input_starts[step + 1]):
                table = buckets.inputs[place]
                start, stride = buckets.offsets[table], 0
                for axis in range(buckets.starts[table], buckets.starts[table + 1]):
                    start += buckets.strides[axis] * choices[sample, buckets.nodes[axis]]
                    stride = buckets.strides[axis] if buckets.nodes[axis] == node else stride
                for label in range(len(costs)):
                    costs[label] += tables[start + label * stride]
            choices[sample, node] = _choose(costs, variates[sample, node])


@lean_inline
def _choose(costs: Row, variate: float) -> int:
    best, total = 0, 0.0
    for label in range(len(costs)):
        best = label if costs[label] < costs[best] else best
    lowest = costs[best]
    if variate < 0:
        return best
    for label in range(len(costs)):
        total += math.exp(lowest - costs[label])
        costs[label] = total
    for label in range(len(costs)):
        if costs[label] > variate * total:
            return label
    return best
