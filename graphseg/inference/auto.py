"""Pick an engine from the network's structure and the task."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.errors import TooLargeError
from ..network.flat import FlatNetwork
from .base import TASKS, BaseEngine, Solution
from .incumbent import Incumbent, prepare
from .monitor import Monitor, Stage
from .registry import engine_class

# Networks this small get more than a local minimum, because the best costs next to nothing.
_TINY_NODES = 16

# Under a dense kernel the labels hardly change after these (Krähenbühl and Koltun 2011).
_DENSE_ITERATIONS = 10

# Ishikawa's cut takes under a second on a layered graph with this many edges.
_LAYERED_ARCS = 2e6

_ELIMINATION_ENTRIES = 3e8
_ENTRIES_A_SECOND = 2e7
_MOST_NODES_TO_ELIMINATE = 5000

# Sampling is the better estimate where it can make many sweeps in about this many steps.
_SAMPLING_STEPS = 4e8
_FEWEST_SWEEPS, _MOST_SWEEPS, _CHAINS = 2000, 100_000, 4

# Listing the edges cannot be interrupted, and takes about this long for each of them.
_SECONDS_TO_LIST_AN_EDGE = 3e-7


@dataclass(frozen=True, kw_only=True, eq=False)
class Auto(BaseEngine):
    """Use the engine that suits the network and the task.

    Given a ``time_limit``, it goes on to lower the energy and raise the bound with other engines,
    until the two meet or the time is up.

    Parameters
    ----------
    edge_marginals : bool
        Whether to give the edges' marginals too, under the tasks ``"mar"`` and ``"pr"``.

    Returns
    -------
    Result
        From `run`. Its ``engine`` is the one that found the answer, and ``details["engines"]``
        also lists any that polished it or raised the bound.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> Auto().run(net).engine, Auto(task="mar").run(net).engine
    ('graphcut', 'bp')

    References
    ----------
    .. [1] J. Kappes and others, "A comparative study of modern inference techniques for structured
           discrete energy minimization problems", IJCV 115(2), 2015.
    """

    name = "auto"
    tasks = tuple(TASKS)
    kinds = ("edges", "factors", "dense")

    edge_marginals: bool = False

    def objection(self, flat: FlatNetwork) -> str | None:
        return self._engine("meanfield").objection(flat) if len(flat.others) > 1 else None

    def refusal(self, flat: FlatNetwork) -> str | None:
        return None if self._own_engine(flat) else super().refusal(flat)

    def dispatch(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        engine = self._own_engine(flat)
        return _named(engine, flat, monitor) if engine else super().dispatch(flat, monitor)

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if any(group.kind == "dense" for group in flat.others):
            options = {"max_iterations": _DENSE_ITERATIONS, "edge_marginals": self.edge_marginals}
            return _named(self._engine("meanfield", **options), flat, monitor)
        if self.task != "map":
            found = _named(self._for_marginals(flat, monitor), flat, monitor)
            if found.marginals is None and found.status == "time_limit":  # Elimination overran.
                return _named(self._engine("bp", edge_marginals=self.edge_marginals), flat, monitor)
            return found
        if (cut := self._engine("graphcut")).refusal(flat) is None:
            return _named(cut, flat, monitor)
        if not (flat.others or _is_forest(flat)) and (best := self._by_larger_cut(flat, monitor)):
            return best
        expansion = self._engine("expansion")
        if _is_forest(flat) or expansion.refusal(flat) is not None:
            return self._search(flat, monitor, Solution(self.start(flat), "finished"), "trws")
        first = _named(expansion, flat, monitor)
        has_time = monitor.seconds_left > _SECONDS_TO_LIST_AN_EDGE * flat.graph.n_edges
        wants_more = self.time_limit is not None or flat.graph.n_nodes <= _TINY_NODES
        if wants_more and has_time and first.status == "converged":
            with suppress(TooLargeError):
                return self._search(flat, monitor, first, expansion.name)
        return first

    def _engine(self, name: str, **options: Any) -> Any:
        return engine_class(name)(task=self.task, seed=self.seed, init=self.init, **options)

    def _own_engine(self, flat: FlatNetwork) -> BaseEngine | None:
        """Give the engine for a network that is best taken as it is, or that `solve` cannot."""
        if flat.n_labels and self.objection(flat) and flat.as_kinds(self.kinds):
            exact = self._engine("exact", edge_marginals=self.edge_marginals)
            return None if exact.refusal(flat) else exact
        if flat.n_labels:
            return self._higher_order_engine(flat)
        proves = self.time_limit is not None or flat.graph.n_nodes <= _TINY_NODES
        return self._engine("ilp" if proves else "kernighan-lin") if self.task == "map" else None

    def _higher_order_engine(self, flat: FlatNetwork) -> BaseEngine | None:
        """Give a cut that takes the network's regions, label costs or stars as they are."""
        if self.task != "map" or not flat.others or flat.as_kinds(self.kinds):
            return None
        if flat.graph.n_nodes <= _TINY_NODES and flat.reduced(sums=False):
            return None
        engines = map(self._engine, ("graphcut", "expansion", "swap"))
        return next((e for e in engines if flat.as_kinds(e.kinds) and not e.refusal(flat)), None)

    def _by_larger_cut(self, flat: FlatNetwork, monitor: Monitor) -> Solution | None:
        """Try QPBO on two labels, and Ishikawa's cut on convex costs if its graph is small."""
        from .maxflow.ishikawa import count_arcs

        if flat.n_labels == 2:
            return self._by_qpbo(flat, monitor)
        most = _LAYERED_ARCS * (1 if self.time_limit is None else monitor.seconds_left)
        ishikawa = self._engine("ishikawa")
        if flat.pairs.is_potts or 4 * flat.costs.size > most or ishikawa.refusal(flat):
            return None
        if count_arcs(flat) > most:
            return None
        found = _named(ishikawa, flat, Stage(monitor, 0.5, heard=True))
        return found if found.status == "optimal" else None

    def _by_qpbo(self, flat: FlatNetwork, monitor: Monitor) -> Solution | None:
        """If most nodes are persistent, search among the others alone."""
        from .maxflow.qpbo import Remainder

        found = _named(self._engine("qpbo"), flat, Stage(monitor, 0.5, heard=True))
        if found.status == "optimal" or found.persistent is None or found.lower_bound is None:
            return found if found.status == "optimal" else None
        if 2 * np.count_nonzero(found.persistent) < flat.graph.n_nodes:
            return None
        rest = Remainder(flat, found.labels, found.persistent)
        offset = flat.energy(found.labels) - rest.flat.energy(rest.labels)
        part, start = replace(rest.flat, offset=offset), replace(found, labels=rest.labels)
        best = self._search(part, Stage(monitor, heard=True, translate=rest.whole), start, "qpbo")
        bound = max(found.lower_bound, -np.inf if best.lower_bound is None else best.lower_bound)
        return replace(
            best,
            labels=rest.whole(best.labels),
            lower_bound=bound,
            energy=None,
            engine=found.engine,
            persistent=found.persistent,
        )

    def _search(self, flat: FlatNetwork, monitor: Monitor, first: Solution, name: str) -> Solution:
        from .portfolio import Portfolio

        best = Incumbent(prepare(flat), first.labels, rounds_up=True)
        return Portfolio(best, monitor, self.seed, name).run()

    def _for_marginals(self, flat: FlatNetwork, monitor: Monitor) -> BaseEngine:
        from .mcmc.sweeper import may_be_reducible

        graph, wanted = flat.graph, {"edge_marginals": self.edge_marginals}
        seconds = max(monitor.seconds_left, 1e-3)
        if graph.n_nodes <= _MOST_NODES_TO_ELIMINATE and not _is_forest(flat):
            entries = _ELIMINATION_ENTRIES if seconds == math.inf else _ENTRIES_A_SECOND * seconds
            exact = self._engine("exact", max_entries=min(entries, 1e9), **wanted)
            if exact.refusal(flat) is None:
                return exact
            sweeps = min(int(_SAMPLING_STEPS / (_CHAINS * prepare(flat).sweep_steps)), _MOST_SWEEPS)
            if self.task == "mar" and sweeps >= _FEWEST_SWEEPS and not may_be_reducible(flat):
                return self._engine(
                    "gibbs", sweeps=sweeps, burn_in=sweeps // 10, chains=_CHAINS, **wanted
                )
        return self._engine("bp", **wanted)


def _named(engine: BaseEngine, flat: FlatNetwork, monitor: Monitor) -> Solution:
    solution = engine.dispatch(flat, monitor)
    return replace(solution, engine=solution.engine or engine.name)


def _is_forest(flat: FlatNetwork) -> bool:
    # Counting comes first, and spares an image the list of its edges.
    graph = flat.graph
    return graph.n_edges < graph.n_nodes and prepare(flat).tree_order is not None
