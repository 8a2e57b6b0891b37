"""The contract that every engine keeps, and the base class that keeps it for ours."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.cache import caching
from ..core.checks import check_choice, check_count, check_number
from ..core.errors import InputError, UnsupportedNetworkError
from ..core.parallel import each, limit_threads, spans
from ..network.costs import check_unchanged
from ..network.evidence import as_labels
from ..network.factors import FactorTables
from ..network.flat import FlatNetwork
from ..network.network import MarkovNetwork
from .monitor import Callback, Monitor, Stage
from .registry import ENGINES, engine_class
from .result import Result, Status, Step

TASKS = {"map": "the best labelling", "mar": "marginals", "pr": "ln Z"}


@runtime_checkable
class Engine(Protocol):
    """Anything with a name and these two methods is an engine."""

    @property
    def name(self) -> str:
        """What results and tables call it."""
        ...

    def supports(self, network: MarkovNetwork) -> bool:
        """Tell whether `run` can take this network."""
        ...

    def run(self, network: MarkovNetwork) -> Result:
        """Solve a network."""
        ...


@dataclass(slots=True, eq=False)
class Solution:
    """What `BaseEngine.solve` finds, in the shapes of the network that it was given.

    The fields are those of `Result`. Under ``status="optimal"`` the energy is its own bound.
    Give ``energy`` only if ``flat.energy(labels)`` has just been worked out, and ``engine`` only
    if another engine found the labels. ``factor_marginals`` has an ``(F, k1, …, kr)`` array for
    each of ``flat.groups_of(FactorTables)``.
    """

    labels: NDArray[np.int32]
    status: Status
    lower_bound: float | None = None
    marginals: NDArray[np.float64] | None = None
    edge_marginals: NDArray[np.float64] | None = None
    log_partition: float | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    energy: float | None = None
    engine: str | None = None
    factor_marginals: Sequence[NDArray[np.float64]] | None = None
    persistent: NDArray[np.bool_] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class BaseEngine(ABC):
    """The options and bookkeeping that engines share. A subclass writes `solve`.

    Parameters
    ----------
    task : {"map", "mar", "pr"}
        What is wanted: the best labelling, marginals, or ``ln Z``.
    seed : int
        The same seed gives the same result, on any number of threads.
    init : array_like of int, optional
        Labels to start from.
    time_limit : float, optional
        Seconds after which the best answer so far is returned.
    threads : int, optional
        How many threads to use; all cores by default.
    callback : callable, optional
        Called as ``callback(step, labels)`` after each step. Return ``True`` to stop.

    Attributes
    ----------
    name : str
        What results and tables call it.
    tasks : tuple of str
        The tasks that it does.
    kinds : tuple of str
        The kinds of factor group that `solve` takes, and ``"partition"`` if it takes a network with
        no fixed labels. Other groups are reduced to these where that is exact, and else refused.
    guarantees : tuple of str
        What `gs.testing.check_engine` holds it to, besides the contract of all engines:
        ``"local"``, no change of one node improves labels that have converged; ``"forests"``, it is
        exact where the factor graph has no cycle; ``"exact"``, it always is; ``"variational"``, its
        ``ln Z`` is a lower bound.
    takes_any_grid : bool
        Whether `solve` takes a grid that is not ``is_standard``. If not, it gets it as a `Graph`.
    """

    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]] = ("map",)
    kinds: ClassVar[tuple[str, ...]] = ("edges",)
    guarantees: ClassVar[tuple[str, ...]] = ()
    takes_any_grid: ClassVar[bool] = False

    task: str = "map"
    seed: int = 0
    init: ArrayLike | None = field(default=None, repr=False)
    time_limit: float | None = None
    threads: int | None = None
    callback: Callback | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # Such a number would wrap, or compile a kernel anew.
                object.__setattr__(self, name, value.item())
        check_choice(self.task, "task", TASKS)
        check_count(self.seed, "The seed", least=0)
        if self.time_limit == np.inf:
            object.__setattr__(self, "time_limit", None)
        if self.time_limit is not None:
            check_number(self.time_limit, "The time limit", least=0)
        if self.callback is not None and not callable(self.callback):
            raise InputError("The callback must be a function, called as callback(step, labels).")

    @abstractmethod
    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        """Do the work, on a network of this engine's ``kinds`` that `objection` has accepted."""

    def objection(self, flat: FlatNetwork) -> str | None:
        """Say why this engine cannot take a network, to follow its name; ``None`` if it can."""
        return None

    def supports(self, network: MarkovNetwork) -> bool:
        """Tell whether `run` can take this network, for this engine's task."""
        return self.refusal(network.flatten()) is None

    def run(self, network: MarkovNetwork) -> Result:
        """Solve a network."""
        monitor = Monitor(self.time_limit, self.callback)
        with limit_threads(self.threads), caching():
            flat = network.flatten()
            if reason := self.refusal(flat):
                raise UnsupportedNetworkError(
                    f"Engine {self.name!r} {reason}. {_alternatives(flat, self.task)}"
                )
            return self._result(network, flat, self.dispatch(flat, monitor), monitor)

    def start(self, flat: FlatNetwork) -> NDArray[np.int32]:
        """Give a fresh array of labels to start from: ``init``, or each node's cheapest."""
        labels = _cheapest(flat.costs) if self.init is None else self.init
        return as_labels(labels, flat.graph, flat.n_labels, "initial labels")

    def refusal(self, flat: FlatNetwork) -> str | None:
        """Say why `dispatch` cannot take a network: its task, its kinds or an `objection`."""
        if self.task not in self.tasks:
            return f"does not give {TASKS[self.task]}"
        if not flat.n_labels and "partition" not in self.kinds:
            return "needs a fixed number of labels, and this network is a partition"
        if flat.n_labels and "edges" not in self.kinds:
            return "takes only partitions, which have no fixed number of labels"
        if taken := flat.as_kinds(self.kinds):
            return self.objection(self._on_own_graph(taken))
        foreign = dict.fromkeys(g.description for g in flat.others if g.kind not in self.kinds)
        reason = f"does not take {' or '.join(foreign)}"
        reduced = self._reduced(flat)
        if reduced and self.objection(reduced):
            return f"{reason}, and their pairwise form does not suit it"
        return None if reduced else reason

    def prepared(self, flat: FlatNetwork) -> FlatNetwork:
        """Give the form that `solve` takes of a network that has no `refusal`.

        If its graph is another, that is a `Graph` which begins with the network's packed nodes.
        """
        if taken := flat.as_kinds(self.kinds):
            return self._on_own_graph(taken)
        reduced = self._reduced(flat)
        assert reduced is not None
        return reduced

    def dispatch(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        """Solve a network that has no `refusal` in its `prepared` form, and answer in its own."""
        prepared = self.prepared(flat)
        if prepared.graph is flat.graph:
            return self.solve(prepared, monitor)
        found = self._solve_translated(flat, prepared, monitor)
        if "local" in self.guarantees and prepared.graph.n_nodes > flat.graph.n_nodes:
            # A node may be held back by auxiliary nodes that would have to change along with it.
            while found.status == "converged" and (better := _improved(flat, found, monitor)):
                found = replace(self, init=better.labels)._solve_translated(flat, prepared, monitor)
        return found

    def _solve_translated(
        self, flat: FlatNetwork, prepared: FlatNetwork, monitor: Monitor
    ) -> Solution:
        graph, n_labels = flat.graph, flat.n_labels

        def own(values: Any, fill: float = -1) -> Any:
            return None if values is None else graph.unpack(values[: graph.n_nodes], fill)

        engine = self.translated(partial(lifted, flat, prepared))
        found = engine.solve(prepared, Stage(monitor, heard=True, translate=own))
        if self.task == "map" and flat.as_kinds(self.kinds) is None:  # It kept only the minimum.
            found = replace(found, marginals=None, edge_marginals=None, log_partition=None)
            found = replace(found, factor_marginals=None)
        nodes, edges = found.marginals, found.edge_marginals
        return replace(
            found,
            labels=own(found.labels),
            energy=None,
            marginals=None if nodes is None else own(nodes[:, :n_labels], 0),
            edge_marginals=None if edges is None else edges[: graph.n_edges, :n_labels, :n_labels],
            persistent=own(found.persistent, False),
        )

    def translated(self, lift: Callable[[ArrayLike], NDArray[np.int32]]) -> Self:
        """Give a copy whose options that hold labels are in the nodes of a `prepared` form."""
        return self if self.init is None else replace(self, init=lift(self.init))

    def _reduced(self, flat: FlatNetwork) -> FlatNetwork | None:
        """Give the pairwise form, beside any groups that this engine does better to keep."""
        if self.task != "map":  # Factors that are kept have marginals.
            return flat.reduced(sums=True, keeping=self.kinds)
        return flat.reduced(sums=False) or flat.reduced(sums=False, keeping=self.kinds)

    def _on_own_graph(self, flat: FlatNetwork) -> FlatNetwork:
        return flat if flat.graph.is_standard or self.takes_any_grid else flat.packed()

    def _result(
        self, network: MarkovNetwork, flat: FlatNetwork, solution: Solution, monitor: Monitor
    ) -> Result:
        labels, energy, bound = solution.labels, solution.energy, solution.lower_bound
        proved = solution.status == "optimal"
        if self.task == "mar" and solution.marginals is not None:
            labels = as_labels(solution.marginals.argmax(axis=-1), flat.graph, flat.n_labels)
            energy, proved = None, False
        if energy is None:
            energy = flat.energy(labels)
        check_unchanged(energy)
        if bound is not None:
            bound = min(float(bound), energy)
        elif proved:
            bound = energy
        if proved and energy == np.inf:
            raise InputError(
                "Every labelling of this network is forbidden: its infinite costs and evidence "
                "contradict one another. Make some of them finite."
            )
        seconds, factors = monitor.seconds, solution.factor_marginals
        return Result(
            labels,
            energy,
            status=solution.status,
            engine=solution.engine or self.name,
            lower_bound=bound,
            marginals=solution.marginals,
            edge_marginals=solution.edge_marginals,
            factor_marginals=_by_term(network, factors) if factors else None,
            persistent=solution.persistent,
            log_partition=solution.log_partition,
            trace=(*monitor.trace, Step(seconds, energy, bound)),
            seconds=seconds,
            details=solution.details,
            names=network.graph.names,
            state_names=network.state_names,
            spacing=network.graph.spacing,
        )


def _cheapest(costs: NDArray[Any]) -> NDArray[np.intp]:
    if len(parts := spans(len(costs), 2**18 * len(costs) // max(costs.size, 1) + 1)) == 1:
        return costs.argmin(axis=-1)
    labels = np.empty(costs.shape[:-1], np.intp)
    each(lambda part: costs[part].argmin(axis=-1, out=labels[part]), parts)
    return labels


def _improved(flat: FlatNetwork, found: Solution, monitor: Monitor) -> Solution | None:
    """Give better labels by changes of single nodes, if there are any and ICM can look."""
    icm = engine_class("icm")(init=found.labels)
    if flat.as_kinds(icm.kinds) is None:
        return None
    polished: Solution = icm.dispatch(flat, Stage(monitor))
    before, after = flat.energy(found.labels), flat.energy(polished.labels)
    return polished if after < before and not math.isclose(after, before) else None


def _by_term(
    network: MarkovNetwork, marginals: Sequence[NDArray[np.float64]]
) -> dict[str, NDArray[np.float64]]:
    return dict(zip(network.names_of_kind(FactorTables.kind), marginals, strict=False))


def lifted(flat: FlatNetwork, prepared: FlatNetwork, labels: ArrayLike) -> NDArray[np.int32]:
    """Pack a network's labels, and add the best ones for the auxiliary nodes of its other form."""
    own = flat.graph.pack(as_labels(labels, flat.graph, flat.n_labels, "initial labels"))
    lifted = np.pad(own, (0, prepared.graph.n_nodes - len(own)))
    if len(lifted) > len(own):
        lifted[len(own) :] = prepared.conditional_costs(lifted)[len(own) :].argmin(axis=1)
    return lifted


def _alternatives(flat: FlatNetwork, task: str) -> str:
    engines = (engine_class(name)(task=task) for name in ENGINES if name != "auto")
    fitting = [repr(engine.name) for engine in engines if engine.refusal(flat) is None]
    return f"Engines that fit this network: {', '.join(fitting) or 'none'}."
