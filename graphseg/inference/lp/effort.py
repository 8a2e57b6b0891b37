"""How much work an exact method may spend on a network, and the cheapest such method."""

import math
from typing import NamedTuple

from ..exact.exact import Exact
from ..exact.variable_elimination import Buckets
from ..incumbent import Incumbent
from ..monitor import Monitor
from ..stage import OutOfTime

# Planning an elimination takes a noticeable time on more nodes than this.
_MOST_NODES = 2000


class Effort(NamedTuple):
    """Limits in counts, which give the same answer on any machine. By default there are none.

    Attributes
    ----------
    pairs, pairs_to_branch : float
        The most pairs of allowed labels, on all edges together, to relax and to branch on.
    pivots : int
        The most steps of the simplex method before branching.
    entries : float
        Elimination is used instead, if its tables have at most this many entries.
    """

    pairs: float = math.inf
    pairs_to_branch: float = math.inf
    pivots: int = 2**31 - 1
    entries: float = 0


def eliminate(best: Incumbent, monitor: Monitor, entries: float) -> None:
    """Make an incumbent optimal, if variable elimination can in this many entries and in time."""
    flat = best.network.flat
    tables = flat.graph.n_edges * flat.n_labels**2
    if entries <= tables or flat.graph.n_nodes > _MOST_NODES:
        return
    if (plan := Exact(max_entries=entries).plan(flat)) is None:
        return
    try:
        best.offer(Buckets(flat, plan, monitor).best_labels())
    except OutOfTime:
        return
    best.raise_bound(best.energy)
