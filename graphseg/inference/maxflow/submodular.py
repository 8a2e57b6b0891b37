"""Whether a network's edges suit a cut, and if not, which edge and labels are at fault.

A move lets one end of an edge choose between labels ``a`` and ``c``, and the other between ``b``
and ``d``. A cut can make it if ``cost(a, b) + cost(c, d) ≤ cost(a, d) + cost(c, b)``.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.checks import first_place
from ...core.jit import read_only
from ...network.costs import lowest
from ...network.edge_costs import LabelRewards, SharedTable
from ...network.edge_rows import numbered_rows, one_row
from ...network.flat import FlatNetwork
from .tables import first_broken

# Batches of the labels that an engine's moves bring together, for K labels: rows of (a, b, c, d).
Choices: TypeAlias = Callable[[int], Iterator[NDArray[np.intp]]]


def expansion_choices(n_labels: int) -> Iterator[NDArray[np.intp]]:
    """Both ends may leave any label for the same new one."""
    choices = np.empty((n_labels**2, 4), np.intp)
    choices[:, 0], choices[:, 1] = np.divmod(np.arange(n_labels**2), n_labels)
    for label in range(n_labels):
        choices[:, 2:] = label
        yield choices


def swap_choices(n_labels: int) -> Iterator[NDArray[np.intp]]:
    """Both ends choose between the same two labels."""
    labels = np.arange(n_labels)
    yield np.argwhere(labels[:, None] < labels).repeat(2, axis=1)


def find_fault(flat: FlatNetwork, choices: Choices) -> str | None:
    """Describe the first edge on which some move is not submodular; ``None`` if there is none."""
    pairs = flat.pairs
    if flat.n_labels == 1:
        return None
    if isinstance(pairs, SharedTable):
        return _fault_in_shared(pairs, choices)
    if isinstance(pairs, LabelRewards) and all(lowest(r) >= 0 for r in pairs.rewards):
        return None
    graph, n_labels = flat.graph, flat.n_labels
    costs = flat.costs.reshape(-1, n_labels)
    blocks = zip(pairs.as_tables().tables, numbered_rows(graph), strict=True)
    for block, (tables, rows) in enumerate(blocks):
        if found := _first_fault(tables.reshape(-1, n_labels, n_labels), costs, rows, choices):
            place = tuple(map(int, np.unravel_index(found[0], graph.block_shapes[block])))
            return f"on {graph.describe_edge(block, place)}, {found[1]}"
    return None


def _first_fault(
    tables: NDArray[Any], costs: NDArray[Any], rows: tuple[Any, Any, Any], choices: Choices
) -> tuple[int, str] | None:
    """Give the number of an edge at fault, and the fault."""
    arrays = read_only(tables), read_only(costs), *rows
    for batch in choices(costs.shape[1]):
        edge, choice = first_broken(*arrays, batch)
        if edge >= 0:
            return edge, _describe(tables[edge], *batch[choice])
    return None


def _fault_in_shared(pairs: SharedTable, choices: Choices) -> str | None:
    attractive = pairs.is_potts and pairs.table[0, -1] >= 0
    fault = None if attractive else _fault_in_table(pairs.table, choices)
    if fault and _first_edge(pairs, sign=1):
        return f"in the pairwise table, {fault}"
    if _any_negative(pairs) and (fault := _fault_in_table(0 - pairs.table, choices)):
        return f"the strength is negative on {_first_edge(pairs, sign=-1)}, so that {fault}"
    return None


def _fault_in_table(table: NDArray[np.float64], choices: Choices) -> str | None:
    node = np.zeros(1, np.intp)
    one_edge = node, node, one_row(1)
    found = _first_fault(table[None], np.zeros((1, len(table))), one_edge, choices)
    return found[1] if found else None


def _any_negative(pairs: SharedTable) -> bool:
    """Tell whether an edge that exists has a negative strength."""
    if all(lowest(block) >= 0 for block in pairs.strength):
        return False
    return bool((pairs.graph.pack_edges(pairs.strength) < 0).any())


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
