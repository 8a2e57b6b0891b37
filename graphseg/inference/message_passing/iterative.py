"""The options of an engine that repeats a step until it settles."""

from dataclasses import dataclass
from typing import Any, cast

from ...core.checks import check_count, check_number
from ...network.flat import FlatNetwork
from ..base import BaseEngine
from ..incumbent import Incumbent, prepare
from ..prepared import PreparedNetwork
from ..rows import row_minima
from .messages import EdgeMessages, Messages

_FEW_NODES = 2500


@dataclass(frozen=True, kw_only=True, eq=False)
class IterativeEngine(BaseEngine):
    """It stops after ``max_iterations``, or once a change is within its ``tolerance``."""

    takes_any_grid = True

    max_iterations: int = 1000
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")
        check_number(self.tolerance, "The tolerance", least=0)

    def _incumbent(self, flat: FlatNetwork) -> Incumbent[PreparedNetwork]:
        return Incumbent(prepare(flat), None if self.init is None else self.start(flat))

    def _decodes(self, done: int, n_nodes: int) -> bool:
        """Tell whether to look at the labels after so many iterations, if the run goes on.

        On a large network that takes longer than an iteration, so it is done ever more rarely.
        """
        rarely = n_nodes > _FEW_NODES and self.callback is None
        return not rarely or done == self.max_iterations or (done >= 8 and done.bit_count() == 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class MessageEngine(IterativeEngine):
    """It passes messages, and shows the last ones if ``messages`` is true."""

    messages: bool = False

    def objection(self, flat: FlatNetwork) -> str | None:
        if self.messages and flat.others:
            return "shows messages along edges only, so leave out messages=True on other factors"
        return None

    def _details(self, run: Messages) -> dict[str, Any]:
        """Give `Result.details`, with the message from ``i`` to ``j`` under the key ``(i, j)``."""
        if not self.messages:
            return {}
        run = cast(EdgeMessages, run)
        edges, costs = run.network.flat.graph.edges.tolist(), run.as_costs()
        directed = (pair for i, j in edges for pair in ((j, i), (i, j)))
        return {"messages": dict(zip(directed, costs - row_minima(costs), strict=True))}
