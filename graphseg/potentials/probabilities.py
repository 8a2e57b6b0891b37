"""Node costs from any classifier's or neural network's output."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, check_number, first_place
from ..core.errors import InputError
from ..core.image import Image
from ..core.parallel import chunks, each
from ..core.state import learned, with_state
from ..network.costs import zero_outside
from ..network.terms import NodeTerm
from ..network.topology import Topology
from .base import BasePotential, Hints, needs_image

_CHUNK_VALUES = 32_768


@dataclass
class Probabilities(BasePotential):
    """A label costs ``−log p``.

    Parameters
    ----------
    source : array_like or callable, optional
        The ``(*shape, K)`` probabilities, or a function that makes them from the image's array.
        Without one, the image itself holds them, a channel for each class. A single channel is the
        probability of label 1 of two. Each pixel's are scaled to sum to 1, so counts will do.
    logits : bool
        Whether the values are a network's raw scores, before its softmax or sigmoid.
    floor : float
        The least probability that counts. Without a floor, one overconfident pixel outvotes any
        amount of smoothing.
    radius : float, optional
        How many pixels around a pixel a function looks. Without it, one cannot run in tiles.

    Examples
    --------
    >>> from graphseg import Grid
    >>> term = Probabilities([[0.5, 0.5], [1.0, 0.0]]).term(Grid((2,)), None, 2)
    >>> term.costs[:, 1].round(2).tolist()
    [0.69, 13.82]
    """

    source: ArrayLike | Callable[[NDArray[Any]], ArrayLike] | None = field(default=None, repr=False)
    logits: bool = False
    floor: float = 1e-6
    radius: float | None = None
    scores_: NDArray[Any] | None = learned()
    sample_: NDArray[Any] | None = learned()

    scale_free = True
    needs_raw_image = True
    finds_n_labels = True

    def __post_init__(self) -> None:
        check_number(self.floor, "floor", 0, 1)
        if self.radius is not None:
            check_number(self.radius, "radius", least=0)

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once the source has been run."""
        return None if self.scores_ is None else max(2, self.scores_.shape[-1])

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Run the source once, for all rounds of refinement."""
        source = self.source if self.sample_ is None else self.sample_
        return with_state(self, scores_=replace(self, source=source)._scores(image, image.shape))

    @property
    def local(self) -> bool:
        return not callable(self.source) or self.radius is not None

    def reach(self, image: Image) -> float:
        return self.radius or 0

    def sampled(self, gather: Callable[[Any], NDArray[Any]]) -> Self:
        return with_state(self, sample_=gather(self.source)) if self._has_array else self

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Self:
        """Give a copy for one tile of a volume, or of its sample."""
        source: Any = self.source
        if self.sample_ is not None and self.sample_.shape[: len(shape)] == shape:
            source = self.sample_
        return replace(self, source=np.asarray(source[region]) if self._has_array else source)

    @property
    def _has_array(self) -> bool:
        return self.source is not None and not callable(self.source)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        scores = zero_outside(self._scores(image, graph.shape), graph.mask)
        if max(2, scores.shape[-1]) != n_labels:
            raise InputError(
                f"The probabilities have {scores.shape[-1]} classes on their last axis, but the "
                f"network has {n_labels} labels. They must be the same."
            )
        (_check_logits if self.logits else _check_probabilities)(scores)
        rows, costs = scores.reshape(-1, scores.shape[-1]), np.empty((*graph.shape, n_labels))

        def fill(part: slice) -> None:
            # Class by class, since NumPy is slow to sum along a short last axis.
            planes = np.array(rows[part].T, np.float64, order="C")
            shares = _softmax(planes) if self.logits else _shares(planes)
            with np.errstate(divide="ignore"):
                logs = np.log(np.maximum(shares, self.floor))
            np.negative(logs.T, out=costs.reshape(-1, n_labels)[part])

        each(fill, chunks(len(rows), _CHUNK_VALUES // n_labels + 1))
        return NodeTerm(costs)

    def _scores(self, image: Image | None, shape: tuple[int, ...]) -> NDArray[Any]:
        source = self.source if self.scores_ is None else self.scores_
        if source is None or callable(source):
            data = needs_image(self, image).data
            source = data if source is None else source(data)
        scores = as_real_array(source, "The probabilities")
        if shape not in (scores.shape, scores.shape[:-1]):
            raise InputError(
                f"The probabilities have shape {scores.shape}, but need the image's shape {shape} "
                "and then the classes. If the classes come first, use np.moveaxis(p, 0, -1)."
            )
        return scores.reshape(*shape, -1)


def _softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    if len(logits) == 1:
        logits = np.concatenate([np.zeros_like(logits), logits])
    top = logits.max(axis=0)
    return _shares(np.exp(logits - np.where(top > -np.inf, top, 0)))


def _shares(planes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Scale ``(K, n)`` values to sum to 1. Where all are zero, each class is as likely."""
    if len(planes) == 1:
        return np.concatenate([1 - planes, planes])
    planes[:, ~planes.any(axis=0)] = 1
    return planes / planes.sum(axis=0)


def _check_logits(scores: NDArray[Any]) -> None:
    _refuse(~(scores < np.inf), scores, "Logits must be numbers below +inf")


def _check_probabilities(scores: NDArray[Any]) -> None:
    rule = "Probabilities must be finite and at least 0 (for raw scores, set logits=True)"
    _refuse(~((scores >= 0) & (scores < np.inf)), scores, rule)
    if scores.shape[-1] == 1:
        _refuse(scores > 1, scores, "The probability of one class must be scaled to at most 1")


def _refuse(broken: NDArray[np.bool_], scores: NDArray[Any], rule: str) -> None:
    if broken.any():
        place = first_place(broken)
        found = "NaN" if np.isnan(scores[place]) else scores[place]
        raise InputError(f"{rule}, but {found} stands at {place[:-1]}, class {place[-1]}.")
