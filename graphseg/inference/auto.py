"""Pick an engine from the network's structure and the task."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import TooLargeError
from ..network.flat import FlatNetwork
from ..network.network import MarkovNetwork
from .base import TASKS, BaseEngine, Solution
from .incumbent import Incumbent, prepare
from .monitor import Monitor, Stage
from .prepared import PreparedNetwork
from .registry import named_engine
from .result import Result

# Networks this small get more than a local minimum, because the best costs next to nothing.
_TINY_NODES, _TINY_ENTRIES = 16, 2e7

# Under a dense kernel the labels hardly change after these (Krähenbühl and Koltun 2011).
_DENSE_ITERATIONS = 10

# Ishikawa's cut takes under a second on a layered graph with this many edges.
_LAYERED_ARCS = 2e6

_ELIMINATION_ENTRIES = 3e8
_ENTRIES_A_SECOND = 2e7
_MOST_NODES_TO_ELIMINATE = 5000
_WIDEST_STRIP = 16

# While the costs of a node's edges vary by this much in all, each loop of four shifts its
# marginal by less than tanh(1 / 4)⁴, or 0.004.
_WEAK = 2.0

# Sampling is the better estimate where it can make many sweeps in about this many steps.
_SAMPLING_STEPS = 4e8
_FEWEST_SWEEPS, _MOST_SWEEPS, _CHAINS = 2000, 100_000, 4

# Listing the edges cannot be interrupted, and takes about this long for each of them.
_SECONDS_TO_LIST_AN_EDGE = 3e-7

# ICM takes about this long for each label of each node and edge, and gets this share of a limit.
_SECONDS_A_STEP_OF_ICM, _SHARE_FOR_ICM = 1e-8, 0.25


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
    takes_any_grid = True

    edge_marginals: bool = False

    def objection(self, flat: FlatNetwork) -> str | None:
        return self._engine("meanfield").objection(flat) if len(flat.others) > 1 else None

    def refusal(self, flat: FlatNetwork) -> str | None:
        return None if self._own_engine(flat) else super().refusal(flat)

    def run(self, network: MarkovNetwork) -> Result:
        result = super().run(network)
        if self.task == "map" and result.energy == np.inf:
            logging.getLogger("graphseg").warning(
                "No labelling that avoids every forbidden state was found, so the energy is inf. "
                "There may be none. To search on, give a longer time_limit, or use engine='ilp'."
            )
        return result

    def dispatch(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        engine = self._own_engine(flat)
        return _named(engine, flat, monitor) if engine else super().dispatch(flat, monitor)

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if any(group.kind == "dense" for group in flat.others):
            wanted = {"max_entries": _TINY_ENTRIES, "edge_marginals": self.edge_marginals}
            exact = self._engine("exact", **wanted)
            if flat.graph.n_nodes <= _TINY_NODES and exact.refusal(flat) is None:
                return _named(exact, flat, monitor)
            options = {"max_iterations": _DENSE_ITERATIONS, "edge_marginals": self.edge_marginals}
            return _named(self._engine("meanfield", **options), flat, monitor)
        if self.task != "map":
            found = _named(self._for_marginals(flat, monitor), flat, monitor)
            if found.marginals is None and found.status == "time_limit":  # Elimination overran.
                return _named(self._engine("bp", edge_marginals=self.edge_marginals), flat, monitor)
            return found
        return (self._for_labels if self.time_limit is None else self._in_time)(flat, monitor)

    def _in_time(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        """Keep some time back for ICM, which may do better than engines that were cut short."""
        most = _SHARE_FOR_ICM * (self.time_limit or 0)
        steps = flat.n_labels * (flat.graph.n_nodes + flat.graph.n_edges)
        share = 1 - min(
            _SECONDS_A_STEP_OF_ICM * steps / max(monitor.seconds_left, 1e-9), _SHARE_FOR_ICM
        )
        found = self._for_labels(flat, Stage(monitor, share, heard=True))
        if found.status == "time_limit" and (quick := self._icm_below(found, flat, Monitor(most))):
            return replace(quick, status=found.status, lower_bound=found.lower_bound)
        return found

    def _icm_below(self, found: Solution, flat: FlatNetwork, monitor: Monitor) -> Solution | None:
        """Give ICM's answer, if its energy is lower."""
        energy = flat.energy(found.labels) if found.energy is None else found.energy
        with suppress(TooLargeError):
            quick = _named(self._engine("icm"), flat, monitor)
            if quick.energy is not None and quick.energy < energy:
                return quick
        return None

    def _for_labels(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if (cut := self._engine("graphcut")).refusal(flat) is None:
            return _named(cut, flat, monitor)
        if forest := _as_forest(flat):
            return self._search(forest, monitor, None, "trws")
        if not flat.others and flat.n_labels == 2:
            return self._by_qpbo(flat, monitor)
        if not flat.others and (best := self._by_ishikawa(flat, monitor)):
            return best
        expansion = self._engine("expansion")
        if expansion.refusal(flat) is not None:
            return self._search(prepare(flat), monitor, None, "trws")
        first = _named(expansion, flat, monitor)
        # Under weak edges, the cheapest labels can be a better start than label 0.
        is_cold = self.init is None and "warm_start" not in first.details
        may_retry = is_cold and first.status == "converged"
        if may_retry and (quick := self._icm_below(first, flat, Stage(monitor))):
            first = _named(replace(expansion, init=quick.labels), flat, monitor)
        has_time = monitor.seconds_left > _SECONDS_TO_LIST_AN_EDGE * flat.graph.n_edges
        wants_more = self.time_limit is not None or flat.graph.n_nodes <= _TINY_NODES
        if wants_more and has_time and first.status in ("converged", "not_converged"):
            with suppress(TooLargeError):
                return self._search(prepare(flat), monitor, first.labels, expansion.name)
        return first

    def _engine(self, name: str, **options: Any) -> Any:
        return named_engine(name, task=self.task, seed=self.seed, init=self.init, **options)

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

    def _by_ishikawa(self, flat: FlatNetwork, monitor: Monitor) -> Solution | None:
        """Cut convex costs, if their layered graph is small."""
        from .maxflow.ishikawa import count_arcs

        most = _LAYERED_ARCS * (1 if self.time_limit is None else monitor.seconds_left)
        ishikawa = self._engine("ishikawa")
        if flat.pairs.is_potts or 4 * flat.costs.size > most or ishikawa.refusal(flat):
            return None
        if count_arcs(ishikawa.prepared(flat)) > most:
            return None
        found = _named(ishikawa, flat, Stage(monitor, 0.5, heard=True))
        return found if found.status == "optimal" else None

    def _by_qpbo(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        """If most nodes are persistent, search among the others alone."""
        from .maxflow.qpbo import Remainder

        found = _named(self._engine("qpbo"), flat, Stage(monitor, 0.5, heard=True))
        if found.status == "optimal":
            return found
        assert found.persistent is not None
        if found.lower_bound is None or 2 * np.count_nonzero(found.persistent) < flat.graph.n_nodes:
            return self._search(prepare(flat), monitor, found.labels, "trws")
        rest = Remainder(flat, found.labels, found.persistent)
        offset = flat.energy(found.labels) - rest.flat.energy(rest.labels)
        part = prepare(replace(rest.flat, offset=offset))
        best = self._search(
            part, Stage(monitor, heard=True, translate=rest.whole), rest.labels, "qpbo"
        )
        bound = max(found.lower_bound, -np.inf if best.lower_bound is None else best.lower_bound)
        return replace(
            best,
            labels=rest.whole(best.labels),
            lower_bound=bound,
            energy=None,
            engine=found.engine,
            persistent=found.persistent,
        )

    def _search(
        self, network: PreparedNetwork, monitor: Monitor, start: NDArray[np.int32] | None, name: str
    ) -> Solution:
        from .portfolio import Portfolio

        if start is None and self.init is not None:
            start = self.start(network.source)
        best = Incumbent(network, start, rounds_up=True)
        return Portfolio(best, monitor, self.seed, name).run()

    def _for_marginals(self, flat: FlatNetwork, monitor: Monitor) -> BaseEngine:
        from .mcmc.sweeper import may_be_reducible

        graph, wanted = flat.graph, {"edge_marginals": self.edge_marginals}
        seconds = max(monitor.seconds_left, 1e-3)
        is_small = graph.n_nodes <= _MOST_NODES_TO_ELIMINATE
        if (is_small or (_is_thin(flat) and not _is_weak(flat))) and not _as_forest(flat):
            entries = _ELIMINATION_ENTRIES if seconds == math.inf else _ENTRIES_A_SECOND * seconds
            exact = self._engine("exact", max_entries=min(entries, 1e9), **wanted)
            if exact.refusal(flat) is None:
                return exact
            sweeps = min(int(_SAMPLING_STEPS / (_CHAINS * prepare(flat).sweep_steps)), _MOST_SWEEPS)
            samples = self.task == "mar" and sweeps >= _FEWEST_SWEEPS
            if samples and not (_is_weak(flat) or may_be_reducible(flat)):
                return self._engine(
                    "gibbs", sweeps=sweeps, burn_in=sweeps // 10, chains=_CHAINS, **wanted
                )
        return self._engine("bp", **wanted)


def _named(engine: BaseEngine, flat: FlatNetwork, monitor: Monitor) -> Solution:
    solution = engine.dispatch(flat, monitor)
    solution.engine = solution.engine or engine.name
    return solution


def _as_forest(flat: FlatNetwork) -> PreparedNetwork | None:
    # Counting comes first, and spares an image the list of its edges.
    if flat.graph.n_edges >= flat.graph.n_nodes:
        return None
    network = prepare(flat)
    return None if network.tree_order is None else network


def _is_thin(flat: FlatNetwork) -> bool:
    """Tell whether a large network is worth planning for: a narrow strip, or nearly a forest."""
    graph = flat.graph
    if len(graph.shape) > 1:
        return graph.size <= _WIDEST_STRIP * max(graph.shape)
    return not flat.others and graph.n_edges < 1.1 * graph.n_nodes


def _is_weak(flat: FlatNetwork) -> bool:
    """Tell whether edges are so weak that belief propagation errs less than sampling does."""
    network = prepare(flat).as_pairwise()
    if network is None or network.has_hard_constraints:
        return False
    edges = network.adjacency
    spread = np.abs(edges.strength) * np.ptp(edges.tables, axis=(1, 2))
    spread += np.abs(edges.rewards).max(axis=1)
    at_nodes = np.bincount(network.flat.graph.edges.ravel(), spread.repeat(2))
    return bool(spread.max(initial=0) <= _WEAK / 4 and at_nodes.max(initial=0) <= _WEAK)
