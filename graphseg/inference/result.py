"""What an engine gives back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.display import markup
from ..core.display.pictures import label_picture
from ..core.display.planes import Plane
from ..core.errors import InputError
from ..network.exchange.factors import node_names

Status: TypeAlias = Literal[
    "optimal", "converged", "finished", "not_converged", "time_limit", "stopped"
]


class Step(NamedTuple):
    """One moment in a run: the time since it began, the energy then, and the bound so far."""

    seconds: float
    energy: float
    lower_bound: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outcome of inference.

    Attributes
    ----------
    labels : ndarray of int32
        The best labelling seen, −1 outside the mask; under ``task="mar"``, the marginals' argmax.
    energy : float
        The energy of ``labels``, recomputed in float64.
    status : str
        ``"optimal"``: proved best, or exact. ``"converged"``: the engine can improve no further.
        ``"finished"``: it did the work asked for. ``"not_converged"``: it ran out of iterations,
        or its chains disagree. ``"time_limit"`` and ``"stopped"`` (by the callback): cut short.
    engine : str
        The engine that ran; for ``auto``, what it picked.
    lower_bound : float or None
        No labelling has a lower energy than this.
    marginals : (*shape, K) ndarray or None
        Each node's label probabilities, 0 outside the mask.
    edge_marginals : (n_edges, K, K) ndarray or None
        Each edge's, in the order of ``graph.edges``, if they were asked for.
    factor_marginals : mapping of str to (F, k1, …, kr) ndarray, or None
        Each factor's, by the name of its `FactorTerm`; given with the edges'.
    persistent : ndarray of bool or None
        The nodes whose label is proved to be that of a best labelling, if the engine can tell.
    log_partition : float or None
        ``ln Z``, exact or estimated.
    trace : tuple of Step
        The energy and the bound against time.
    seconds : float
        How long the run took.
    details : mapping
        What else this engine reports.
    names, state_names, spacing : optional
        The network's own, so that the result can be read by name and drawn to scale.
    """

    labels: NDArray[np.int32]
    energy: float
    _: KW_ONLY
    status: Status = "finished"
    engine: str = ""
    lower_bound: float | None = None
    marginals: NDArray[np.float64] | None = None
    edge_marginals: NDArray[np.float64] | None = None
    factor_marginals: Mapping[str, NDArray[np.float64]] | None = None
    persistent: NDArray[np.bool_] | None = None
    log_partition: float | None = None
    trace: tuple[Step, ...] = ()
    seconds: float = 0.0
    details: Mapping[str, Any] = field(default_factory=dict)
    names: Sequence[Hashable] | None = None
    state_names: Sequence[Sequence[Hashable]] | None = None
    spacing: tuple[float, ...] | None = None

    @property
    def gap(self) -> float | None:
        """The most by which ``energy`` can exceed the optimum; ``None`` without a bound."""
        return None if self.lower_bound is None else self.energy - self.lower_bound

    @cached_property
    def named_labels(self) -> dict[Hashable, Hashable]:
        """``{node: state}``, by the network's names; without them, by numbers or coordinates."""
        labels = self.labels[self.labels >= 0].tolist()
        if self.state_names is not None:
            labels = [states[label] for states, label in zip(self.state_names, labels, strict=True)]
        return dict(zip(node_names(self.names, self.labels >= 0), labels, strict=True))

    @cached_property
    def named_marginals(self) -> dict[Hashable, dict[Hashable, float]]:
        """``{node: {state: probability}}``, named likewise, each node with its own states alone."""
        if self.marginals is None:
            raise InputError(f"This result of {self.engine!r} has no marginals. Use task='mar'.")
        rows = self.marginals[self.labels >= 0].tolist()
        state_names = self.state_names or [range(self.marginals.shape[-1])] * len(rows)
        return {
            node: dict(zip(states, row, strict=False))
            for node, states, row in zip(self.named_labels, state_names, rows, strict=True)
        }

    def __repr__(self) -> str:
        bound = "" if self.lower_bound is None else f", bound {self.lower_bound:.8g}"
        return (
            f"<Result of {self.engine or 'inference'}: {self.status}, "
            f"energy {self.energy:.8g}{bound}, {self.seconds:.3g} s>"
        )

    def _repr_html_(self) -> str:
        numbers = {
            "energy": self.energy,
            "lower bound": self.lower_bound,
            "ln Z": self.log_partition,
        }
        rows = [(name, f"{value:.8g}") for name, value in numbers.items() if value is not None]
        facts = markup.table([("status", self.status), *rows, ("seconds", f"{self.seconds:.3g}")])
        title, labels = f"Result of {self.engine or 'inference'}", np.asarray(self.labels)
        if labels.ndim > 1:
            labels = labels[0] if labels.ndim == 4 else labels  # The first time point.
            dots = min(markup.THUMBNAIL_DOTS, 30 * max(labels.shape))
            plane = Plane.through(labels.shape, self.spacing and self.spacing[-3:], dots=dots)
            framed = np.pad(label_picture(plane.cut(labels)), [(1, 1), (1, 1), (0, 0)])
            return markup.card(title, facts, picture=markup.thumbnail(framed, "The labels", "png"))
        nodes = []
        for node, label in islice(enumerate(labels[labels >= 0].tolist()), markup.MOST_ROWS):
            state = label if self.state_names is None else self.state_names[node][label]
            name = np.flatnonzero(labels >= 0)[node] if self.names is None else self.names[node]
            nodes.append((name, markup.swatch(label, state)))
        return markup.card(
            title,
            facts,
            markup.table(nodes, ("node", "label")),
            markup.more_rows(np.sum(labels >= 0)),
        )
