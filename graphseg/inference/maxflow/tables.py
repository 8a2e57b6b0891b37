"""Edges with tables of their own: whether a cut can hold them, and as what.

Both kernels walk the rows of one block. ``first`` and ``second`` number the nodes at the ends of
its edges, and are −1 outside the mask.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...network.edge_rows import Rows, row_start

Numbers = NDArray[np.intp]


@lean_kernel
def first_broken(
    tables: NDArray[Any],
    costs: NDArray[Any],
    first: Numbers,
    second: Numbers,
    rows: Rows,
    choices: Numbers,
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
                if _is_broken(tables, edge, a, b, c, d):
                    dearest = max(costs[i, a], costs[j, b], costs[i, c], costs[j, d])
                    if dearest < np.inf:  # Entries under a forbidden label may be any padding.
                        return edge, choice
    return -1, -1


@lean_inline
def _is_broken(tables: NDArray[Any], edge: int, a: int, b: int, c: int, d: int) -> bool:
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


@lean_kernel
def split_tables(
    tables: NDArray[Any],
    costs: NDArray[Any],
    first: Numbers,
    second: Numbers,
    rows: Rows,
    extra: NDArray[np.float64],
    capacities: NDArray[np.float64],
) -> None:
    """Part 2×2 tables into what label 1 costs ``extra`` at each node, and two ``capacities``."""
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        start = row_start(rows, row)
        for x in range(width):
            edge, i, j = row * width + x, first[start + x], second[start + x]
            if min(i, j) < 0:
                continue
            a, b = _entry(tables, costs, edge, i, j, 0, 0), _entry(tables, costs, edge, i, j, 0, 1)
            c, d = _entry(tables, costs, edge, i, j, 1, 0), _entry(tables, costs, edge, i, j, 1, 1)
            held_first, a, b, c, d = _lift_forbidden_row(a, b, c, d)
            held_second, a, c, b, d = _lift_forbidden_row(a, c, b, d)
            a, d = (a if a < np.inf else 0.0), (d if d < np.inf else 0.0)
            at_first, at_second, capacities[0, edge], capacities[1, edge] = _split(a, b, c, d)
            extra[i] += held_first + at_first
            extra[j] += held_second + at_second


@lean_inline
def _entry(
    tables: NDArray[Any], costs: NDArray[Any], edge: int, i: int, j: int, a: int, b: int
) -> float:
    """Give one entry of a table; or infinity under a forbidden label, where it may be padding."""
    return np.float64(tables[edge, a, b]) if max(costs[i, a], costs[j, b]) < np.inf else np.inf


@lean_inline
def _lift_forbidden_row(a: float, b: float, c: float, d: float) -> tuple[float, ...]:
    """Where a table forbids a label outright, give that as a cost, and copy the other row."""
    if c == np.inf and d == np.inf:
        return np.inf, a, b, a, b
    if a == np.inf and b == np.inf:
        return -np.inf, c, d, c, d
    return 0.0, a, b, c, d


@lean_inline
def _split(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    """Give what label 1 costs extra at each end, and what the edge pays rising and falling.

    Large entries are only ever subtracted from each other, so that they swallow no small ones.
    """
    both = max((max(b, c) - max(a, d)) + (min(b, c) - min(a, d)), 0.0)
    if b < a:
        return d - b, b - a, 0.0, both
    if c < d:
        return c - a, d - c, both, 0.0
    return d - a, 0.0, b - a, c - d
