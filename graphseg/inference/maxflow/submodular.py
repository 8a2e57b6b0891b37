"""Test that an engine's moves are submodular, and name the edge and labels where they are not.

A move lets one end of an edge choose between labels ``a`` and ``c``, and the other between ``b``
and ``d``. A cut can make it if ``cost(a, b) + cost(c, d) ≤ cost(a, d) + cost(c, b)``.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.checks import first_place
from ...core.jit import Int, lean_inline, lean_kernel, read_only
from ...core.parallel import chunks
from ...network.costs import lowest
from ...network.edge_costs import SharedTable
from ...network.edge_rows import Rows, numbered_rows, one_row, row_start
from ...network.flat import FlatNetwork

# Batches of the labels that an engine's moves bring together, for K labels: rows of (a, b, c, d).
Choices: TypeAlias = Callable[[int], Iterator[NDArray[np.intp]]]

_BATCH = 2**15
_LANES = 32  # So many edges are screened at once.


def expansion_choices(n_labels: int) -> Iterator[NDArray[np.intp]]:
    """Both ends may leave any label for the same new one."""
    labels = np.arange(n_labels)
    parts = chunks(n_labels, _BATCH // n_labels**2)
    choices = np.empty((parts[0].stop, n_labels, n_labels, 4), np.intp)
    choices[..., 0], choices[..., 1] = labels[:, None], labels
    for part in parts:
        batch = choices[: part.stop - part.start]
        batch[..., 2:] = labels[part, None, None, None]
        yield batch.reshape(-1, 4)


def swap_choices(n_labels: int) -> Iterator[NDArray[np.intp]]:
    """Both ends choose between the same two labels."""
    labels = np.arange(n_labels)
    yield np.argwhere(labels[:, None] < labels).repeat(2, axis=1)


def find_violation(flat: FlatNetwork, choices: Choices) -> str | None:
    """Describe the first edge on which some move is not submodular; ``None`` if there is none."""
    pairs = flat.pairs
    if flat.n_labels == 1:
        return None
    if shared := pairs.as_shared():
        return _violation_in_shared(shared, choices)
    if (agreeing := pairs.as_rewards()) and all(lowest(r) >= 0 for r in agreeing.rewards):
        return None
    graph, n_labels = flat.graph, flat.n_labels
    costs = flat.costs.reshape(-1, n_labels)
    blocks = zip(pairs.as_tables().tables, numbered_rows(graph), strict=True)
    for block, (tables, rows) in enumerate(blocks):
        if found := _first_violating_edge(
            tables.reshape(-1, n_labels, n_labels), costs, rows, choices
        ):
            place = tuple(map(int, np.unravel_index(found[0], graph.block_shapes[block])))
            return f"on {graph.describe_edge(block, place)}, {found[1]}"
    return None


def _first_violating_edge(
    tables: NDArray[Any], costs: NDArray[Any], rows: tuple[Any, Any, Any], choices: Choices
) -> tuple[int, str] | None:
    """Give the number of an edge that is not submodular, and the inequality that it violates."""
    arrays = read_only(tables), read_only(costs), *rows
    n_labels = costs.shape[1]
    screens = n_labels > 2 and len(tables) >= _LANES
    for batch in choices(n_labels):
        if screens and _all_hold(arrays[0], batch, np.empty((n_labels, n_labels, _LANES))):
            continue
        edge, choice = first_violation(*arrays, batch)
        if edge >= 0:
            return edge, _describe(tables[edge], *batch[choice])
    return None


def _violation_in_shared(pairs: SharedTable, choices: Choices) -> str | None:
    attractive = pairs.is_potts and pairs.table.item(0, -1) >= 0
    violation = None if attractive else _violation_in_table(pairs.table, choices)
    if violation and _first_edge(pairs, sign=1):
        return f"in the pairwise table, {violation}"
    if _any_negative(pairs) and (violation := _violation_in_table(0 - pairs.table, choices)):
        return f"the strength is negative on {_first_edge(pairs, sign=-1)}, so that {violation}"
    return None


def _violation_in_table(table: NDArray[np.float64], choices: Choices) -> str | None:
    node = np.zeros(1, np.intp)
    one_edge = node, node, one_row(1)
    found = _first_violating_edge(table[None], np.zeros((1, len(table))), one_edge, choices)
    return found[1] if found else None


def _any_negative(pairs: SharedTable) -> bool:
    """Tell whether an edge that exists has a negative strength."""
    for block in pairs.strength:
        if not lowest(block) >= 0:
            return bool((pairs.graph.pack_edges(pairs.strength) < 0).any())
    return False


def _first_edge(pairs: SharedTable, sign: int) -> str | None:
    """Name the first edge whose strength has this sign."""
    graph = pairs.graph
    for block, (strength, shape) in enumerate(zip(pairs.strength, graph.block_shapes, strict=True)):
        found, exists = np.broadcast_to(np.sign(strength) == sign, shape), graph.edge_mask(block)
        found = found if exists is None else found & exists
        if found.any():
            return graph.describe_edge(block, first_place(found))
    return None


def _describe(table: NDArray[Any], a: Any, b: Any, c: Any, d: Any) -> str:
    *others, last = sorted({int(a), int(b), int(c), int(d)})
    return (
        f"labels {', '.join(map(str, others))} and {last} have cost({a}, {b}) + cost({c}, {d}) = "
        f"{table[a, b] + table[c, d]:g}, more than cost({a}, {d}) + cost({c}, {b}) = "
        f"{table[a, d] + table[c, b]:g}"
    )


@lean_kernel
def _all_hold(tables: NDArray[Any], choices: NDArray[np.intp], lanes: NDArray[np.float64]) -> bool:
    """Tell whether all inequalities hold with no allowance made. Edges lie side by side in SIMD."""
    a: Int
    b: Int
    for start in range(0, len(tables), _LANES):
        first, n_broken = uintp(min(start, len(tables) - _LANES)), 0
        for a in range(uintp(len(lanes))):
            for b in range(uintp(len(lanes))):
                for lane in range(uintp(_LANES)):
                    lanes[a, b, lane] = tables[first + lane, a, b]
        for choice in choices:
            a, b, c, d = uintp(choice[0]), uintp(choice[1]), uintp(choice[2]), uintp(choice[3])
            for lane in range(uintp(_LANES)):
                n_broken += (
                    lanes[a, b, lane] + lanes[c, d, lane] > lanes[a, d, lane] + lanes[c, b, lane]
                )
        if n_broken:
            return False
    return True


@lean_kernel
def first_violation(
    tables: NDArray[Any],
    costs: NDArray[Any],
    first: NDArray[np.intp],
    second: NDArray[np.intp],
    rows: Rows,
    choices: NDArray[np.intp],
) -> tuple[int, int]:
    """Give the first edge, and the first of ``(n, 4)`` choices, that no cut can make; else −1."""
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        start = row_start(rows, row)
        for x in range(width):
            edge, i, j = row * width + x, first[start + x], second[start + x]
            for choice in range(len(choices) if min(i, j) >= 0 else 0):
                a, b, c, d = (
                    choices[choice, 0],
                    choices[choice, 1],
                    choices[choice, 2],
                    choices[choice, 3],
                )
                if _violates(tables, edge, a, b, c, d):
                    largest = max(costs[i, a], costs[j, b], costs[i, c], costs[j, d])
                    if largest < np.inf:  # Entries under a forbidden label may be any padding.
                        return edge, choice
    return -1, -1


@lean_inline
def _violates(tables: NDArray[Any], edge: int, a: int, b: int, c: int, d: int) -> bool:
    ab, cd = np.float64(tables[edge, a, b]), np.float64(tables[edge, c, d])
    ad, cb = np.float64(tables[edge, a, d]), np.float64(tables[edge, c, b])
    if ab + cd <= ad + cb:
        return False
    if ab + cd == np.inf:
        return True
    rounding = 1e-15 * (abs(ab) + abs(cd) + abs(ad) + abs(cb))
    if tables.shape[-1] > 2:  # A metric may have been worked out in float32.
        rounding += 1e-6 * (max(ab, cd, ad, cb) - min(ab, cd, ad, cb))
    return bool(ab + cd > ad + cb + rounding)
