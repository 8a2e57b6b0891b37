"""The contract that every engine keeps, and the base class that keeps it for ours."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import check_choice, check_count, check_number
from ..core.errors import InputError, UnsupportedNetworkError
from ..core.parallel import limit_threads
from ..network.costs import check_unchanged
from ..network.evidence import as_labels
from ..network.flat import FlatNetwork
from ..network.network import MarkovNetwork
from .monitor import Callback, Monitor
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


@dataclass(frozen=True, eq=False)
class Solution:
    """What `BaseEngine.solve` finds, in the shapes of the network that it was given.

    The fields are those of `Result`. Under ``status="optimal"`` the energy is its own bound.
    Give ``energy`` only if ``flat.energy(labels)`` has just been worked out.
    """

    labels: NDArray[np.int32]
    status: Status
    lower_bound: float | None = None
    marginals: NDArray[np.float64] | None = None
    edge_marginals: NDArray[np.float64] | None = None
    log_partition: float | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    energy: float | None = None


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
    """

    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]] = ("map",)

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
        """Do the work, on a network that `objection` has accepted."""

    def objection(self, flat: FlatNetwork) -> str | None:
        """Say why this engine cannot take a network, to follow its name; ``None`` if it can."""
        return None

    def supports(self, network: MarkovNetwork) -> bool:
        """Tell whether `run` can take this network, for this engine's task."""
        return self._refusal(network.flatten()) is None

    def run(self, network: MarkovNetwork) -> Result:
        """Solve a network."""
        monitor = Monitor(self.time_limit, self.callback)
        with limit_threads(self.threads):
            flat = network.flatten()
            if reason := self._refusal(flat):
                raise UnsupportedNetworkError(
                    f"Engine {self.name!r} {reason}. {_alternatives(flat, self.task)}"
                )
            return self._result(network, flat, self.solve(flat, monitor), monitor)

    def start(self, flat: FlatNetwork) -> NDArray[np.int32]:
        """Give a fresh array of labels to start from: ``init``, or each node's cheapest."""
        labels = flat.costs.argmin(axis=-1) if self.init is None else self.init
        return as_labels(labels, flat.graph, flat.n_labels, "initial labels")

    def _refusal(self, flat: FlatNetwork) -> str | None:
        if self.task not in self.tasks:
            return f"does not give {TASKS[self.task]}"
        return self.objection(flat)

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
        return Result(
            labels,
            energy,
            status=solution.status,
            engine=solution.details.get("engine", self.name),
            lower_bound=bound,
            marginals=solution.marginals,
            edge_marginals=solution.edge_marginals,
            log_partition=solution.log_partition,
            trace=(*monitor.trace, Step(monitor.seconds, energy, bound)),
            seconds=monitor.seconds,
            details=solution.details,
            names=network.graph.names,
            state_names=network.state_names,
            spacing=getattr(network.graph, "spacing", None),
        )


def _alternatives(flat: FlatNetwork, task: str) -> str:
    engines = (engine_class(name)(task=task) for name in ENGINES if name != "auto")
    fitting = [repr(engine.name) for engine in engines if engine._refusal(flat) is None]
    return f"Engines that fit this network: {', '.join(fitting) or 'none'}."
