"""One image with the potentials prepared for it, and the rounds in which they follow its labels."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.errors import InputError
from ..core.image import Image
from ..core.progress import track
from ..inference.result import Result, Step
from ..network.costs import weighted
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.terms import Constraint, NodeTerm, Term
from ..objects.labelling import Labelling
from ..potentials.adapter import as_given
from ..potentials.base import BasePotential, Hints, Report

_LARGE_TERM_BYTES = 2**26


@dataclass(frozen=True, eq=False)
class Scene:
    """The image, its grid, its potentials and their weights.

    ``classes`` holds the value that the user sees for each of the network's labels, and ``held``
    the labels that a sketch has already settled, with −1 at the other nodes.
    """

    image: Image
    grid: Grid
    potentials: Mapping[str, BasePotential]
    weights: Mapping[str, ArrayLike]
    classes: NDArray[Any]
    scribbles: NDArray[np.int32] | None = None
    held: NDArray[np.int32] | None = None
    terms: dict[str, Term] = field(default_factory=dict, repr=False)

    @classmethod
    def prepared(
        cls,
        image: Image,
        grid: Grid,
        potentials: Mapping[str, BasePotential],
        weights: Mapping[str, ArrayLike],
        classes: NDArray[Any] | None,
        hints: Hints,
    ) -> Self:
        """Let each potential adapt to the image. Without ``classes``, they are numbered from 1."""
        n_labels = hints.n_labels
        ready: dict[str, BasePotential] = {}
        if n_labels is None:
            n_labels, ready = _count_labels(potentials, image, hints)
        hints = replace(hints, n_labels=n_labels)
        ready = {name: ready.get(name) or p.prepare(image, hints) for name, p in potentials.items()}
        if classes is None:
            classes = np.arange(1, n_labels + 1, dtype=np.min_scalar_type(n_labels))
        return cls(image, grid, ready, weights, classes, hints.scribbles)

    def labelling(
        self, labels: NDArray[np.int32], network: MarkovNetwork, notes: tuple[str, ...] = ()
    ) -> Labelling:
        """Give what the object steps start from."""
        return Labelling(
            self.image,
            labels,
            classes=self.classes,
            network=network,
            potentials={name: as_given(potential) for name, potential in self.potentials.items()},
            scribbles=self.scribbles,
            notes=notes,
        )

    def reports(self) -> list[Report]:
        """Give what each potential found."""
        return [potential.report(self.image) for potential in self.potentials.values()]

    def network(self) -> MarkovNetwork:
        """Build the network. A term is made once, and kept until its potential changes."""
        network = MarkovNetwork(self.grid, len(self.classes))
        for name, potential in self.potentials.items():
            made = self.terms.get(name, potential)
            network.add(name, made, self.image, weight=self.weights.get(name, 1.0))
            self.terms[name] = network.terms[name]
        return self._holding(network)

    def lean_network(self) -> MarkovNetwork:
        """Build a network to solve. Where the terms would fill the memory, they are not kept.

        The node terms of such a large image are summed as they are made, into one named ``nodes``.
        """
        shape = (*self.grid.shape, len(self.classes))
        if len(self.potentials) < 3 or 4 * math.prod(shape) < _LARGE_TERM_BYTES:
            return self.network()
        network, total = MarkovNetwork(self.grid, shape[-1]), np.zeros(shape, np.float32)
        for name in self.potentials:
            self._add_or_sum(name, network, total)
        network = network.with_term("nodes", NodeTerm(total))
        return self._holding(network)

    def _holding(self, network: MarkovNetwork) -> MarkovNetwork:
        """Hold the settled labels, but for those that a term forbids at this finer scale."""
        if (held := self.held) is None:
            return network
        marks = self.scribbles
        known = held if marks is None else np.where(marks < 0, held, marks)
        for term in network.terms.values():
            conflicts = term.conflicts(known)
            held = held if conflicts is None else np.where(conflicts, -1, held)
        return network.with_term("sketch", Constraint.fixing(held, network.n_labels))

    def _add_or_sum(self, name: str, network: MarkovNetwork, total: NDArray[np.float32]) -> None:
        weight = self.weights.get(name, 1.0)
        alone = MarkovNetwork(self.grid, network.n_labels)
        term = alone.add(name, self.potentials[name], self.image, weight=weight).terms[name]
        if term.is_unary:
            costs, factor = term.unweighted(alone.weights)
            # In pieces, so that no weighted copy is held whole.
            for into, piece in zip(*(np.array_split(a, 64) for a in (total, costs)), strict=True):
                into += weighted(piece, factor)
        else:
            network.add(name, term, weight=weight)

    def start(self) -> NDArray[np.int32] | None:
        """Give the labels from which a potential would have inference start, if one would."""
        starts = (self.potentials[name].start(self.image) for name in sorted(self.potentials))
        return next((labels for labels in starts if labels is not None), None)

    def updated(self, labels: NDArray[np.int32]) -> Self:
        """Let the potentials follow the labels. Give this same scene if none of them does."""
        moved = {
            name: potential.update(self.image, labels.copy())
            for name, potential in self.potentials.items()
        }
        moved = {name: new for name, new in moved.items() if new is not self.potentials[name]}
        if not moved:
            return self
        kept = {name: term for name, term in self.terms.items() if name not in moved}
        return replace(self, potentials={**self.potentials, **moved}, terms=kept)


def _count_labels(
    potentials: Mapping[str, BasePotential], image: Image, hints: Hints
) -> tuple[int, dict[str, BasePotential]]:
    """Find the number of labels, whatever the potentials' order, and prepare them for it.

    A number that some potential insists on wins over one that another estimates.
    """
    finders = {name: p for name, p in potentials.items() if p.finds_n_labels}
    counts = _counts(p for name, p in potentials.items() if name not in finders)
    ready = {} if counts else {name: p.prepare(image, hints) for name, p in finders.items()}
    if not counts and not finders:
        for name, potential in potentials.items():
            with suppress(InputError):  # It may need the number that another finds.
                ready[name] = potential.prepare(image, hints)
    if not (counts := counts or _counts(ready.values())):
        raise InputError(
            "The number of classes is not known: fit the model, give it scribbles, or set "
            "n_classes (--classes on the command line)."
        )
    count = max(counts)
    ready = {name: p for name, p in ready.items() if p.n_labels == count}
    hints = replace(hints, n_labels=count)
    ready |= {name: p.prepare(image, hints) for name, p in potentials.items() if name not in ready}
    count = max(_counts(ready.values()) - {count}, default=count)
    return count, ready if count == hints.n_labels else {}


def _counts(potentials: Iterable[BasePotential]) -> set[int]:
    return {potential.n_labels for potential in potentials if potential.n_labels}


# The labels have settled once a round changes no more than this share of them.
_SETTLED = 1e-3


class Refined(NamedTuple):
    """The last round's scene, network and result, and the trace of every round."""

    scene: Scene
    network: MarkovNetwork
    result: Result
    traces: tuple[tuple[Step, ...], ...]


def refine(
    scene: Scene, solve: Callable[[MarkovNetwork, NDArray[np.int32] | None], Result], rounds: int
) -> Refined:
    """Call ``solve(network, last_labels)`` until the labels settle, at most ``rounds`` times."""
    labels, traces = scene.start(), []
    for done in track(range(1, rounds + 1), "Refining"):
        network = scene.lean_network()
        result = solve(network, labels)
        traces.append(result.trace)
        if done == rounds or (done > 1 and _settled(labels, result.labels, scene.grid.n_nodes)):
            break
        labels = result.labels
        updated = scene.updated(labels)
        if updated is scene:
            break
        scene = updated
    return Refined(scene, network, result, tuple(traces))


def _settled(before: NDArray[np.int32] | None, after: NDArray[np.int32], n_nodes: int) -> bool:
    return bool(np.count_nonzero(before != after) <= _SETTLED * n_nodes)
