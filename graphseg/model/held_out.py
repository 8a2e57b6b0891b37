"""The networks that weights are learned on: made by potentials that never saw their labels."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image
from ..core.progress import track
from ..learning.examples import Labelled
from ..network.edge_costs import SharedTable
from ..network.terms import Constraint, EdgeTerm, NodeTerm, Term
from ..network.topology import Topology
from ..potentials.adapter import as_potential
from ..potentials.base import BasePotential, Hints
from .folds import Fold, make_folds
from .training_set import TrainingSet

if TYPE_CHECKING:
    from .model import Model
    from .training import Fitted

# Further images are left out of the learning of weights once this many pixels are in it.
_ENOUGH_PIXELS = 2**21


def held_out_networks(model: "Model", fitted: "Fitted", data: TrainingSet) -> Iterator[Labelled]:
    """Give training networks, each made by potentials that were fitted without its labels."""
    given = {name: as_potential(p) for name, p in {**model.nodes, **model.edges}.items()}
    refitted = {name: p for name, p in given.items() if p.learns and p.overfits}
    everything = Fold(data, data, np.ones(len(data.classes), bool))
    folds = make_folds(data) if refitted else [everything]
    for fold in track(folds, "Holding out"):
        potentials = fitted.potentials | _refit(refitted, fold)
        stand_in = replace(fitted, potentials=potentials).model_like(model)
        for index in _enough_images(fold.held_out, _ENOUGH_PIXELS // len(folds), model.seed):
            image = fold.held_out.images[index]
            network = stand_in.scene(image).network()
            for name, potential in given.items():
                if potential.nonnegative:
                    network.terms[name].nonnegative |= isinstance(network.terms[name], NodeTerm)
            if not fold.present.all():
                allowed = np.broadcast_to(fold.present, (*image.shape, len(fold.present)))
                network = network.with_term("classes seen", Constraint(allowed))
            yield Labelled(network, fold.held_out.labels[index])


def _refit(potentials: Mapping[str, Any], fold: Fold) -> dict[str, Any]:
    copies = deepcopy(dict(potentials))
    for potential in copies.values():
        fold.seen.teach(potential)
    if fold.present.all():
        return copies
    return {name: _Widened(potential, fold.present) for name, potential in copies.items()}


def _enough_images(data: TrainingSet, pixels: int, seed: int) -> list[int]:
    """Choose images at random until they have this many pixels, and every class."""
    present = data.counts > 0
    chosen: list[int] = []
    for index in np.random.default_rng(seed).permutation(len(present)).tolist():
        if pixels > 0 or (present[index] & ~present[chosen].any(axis=0)).any():
            chosen.append(index)
            pixels -= data.labels[index].size
    return sorted(chosen)


@dataclass(eq=False)
class _Widened(BasePotential):
    """A potential that knows only the ``present`` classes, in a network that has them all."""

    potential: BasePotential
    present: NDArray[np.bool_]

    def prepare(self, image: Image, hints: Hints) -> Self:
        narrow = replace(hints, n_labels=int(self.present.sum()), scribbles=None)
        return replace(self, potential=self.potential.prepare(image, narrow))

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        known = int(self.present.sum())
        term = self.potential.term(graph, image, known)
        # An absent class borrows another's costs, which do not matter: the fold forbids it.
        source = np.maximum(np.cumsum(self.present) - 1, 0)
        if isinstance(term, NodeTerm):
            term = term.bind(graph, known)
            term.costs = term.costs[..., source]
        elif isinstance(term, EdgeTerm) and term.table is not None:
            term = term.bind(graph, known)
            if isinstance(term.costs, SharedTable):
                term.table = term.costs.table[source[:, None], source]
            else:
                term.table = tuple(t[..., source[:, None], source] for t in term.costs.tables)
                term.strength = 1.0
        return term
