"""Node costs from a classifier's output of any form and resolution."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, check_positive, first_place
from ..core.errors import InputError
from ..core.image import Image
from ..core.limits import check_memory
from ..core.parallel import chunks, each
from ..core.state import learned, with_state
from ..imaging.resample import enlarge
from ..network.terms import NodeTerm
from ..network.topology import Topology
from .base import BasePotential, Hints, Report, needs_image

_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128])
_LINES = 48
_CHUNK_VALUES = 2**17
_OVERSHOOT = 0.2  # Cubic interpolation can carry a probability this far beyond 0 or 1.


@dataclass
class TemperedProbabilities(BasePotential):
    """A label costs ``min(log(max p / p), clip) / T``, where ``T`` is a temperature.

    The errors of a coarse map are shared by many pixels, which would count the same evidence many
    times over. So by default ``T = (L − 1) / α``, and one weight of the edges suits any map. Both
    come from the map's variogram, ``mean |p(x + lag) − p(x)|²``. ``L``, the correlation length, is
    the lag up to which it rises faster than ``lag^1.5``. ``α``, from ⅓ to 1, is its exponent
    beyond ``2L``: 1 where the map is made of regions, and 0 where it is made of noise.

    Parameters
    ----------
    source : array_like or callable, optional
        The ``(*shape, K)`` scores, at the image's size or coarser; or a function that makes them
        from the image's array. Without one, the image itself holds them. A single channel is for
        label 1 of two. Coarse scores are enlarged bilinearly.
    logits : bool, optional
        Whether they are raw scores, before a softmax or sigmoid. By default, they are probabilities
        if they are integers (8- or 16-bit maps), lie from 0 to 1, or have one sum at every pixel.
    temperature : float, optional
        ``T``, in place of the estimate. Higher values let the edges smooth more.
    clip : float
        The most that a label may cost at ``T = 1``, since classifiers are overconfident.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork(gs.Grid((4,)), 2)
    >>> net = net.add("scores", TemperedProbabilities([-2.0, 2.0], temperature=2), np.zeros(4))
    >>> net.flatten().costs.tolist()
    [[0.0, 1.0], [0.0, 0.5], [0.5, 0.0], [1.0, 0.0]]
    """

    source: ArrayLike | Callable[[NDArray[Any]], ArrayLike] | None = field(default=None, repr=False)
    logits: bool | None = None
    temperature: float | None = None
    clip: float = 3.5
    costs_: NDArray[np.float32] | None = learned()
    temperature_: float = learned(1.0)

    scale_free = True
    finds_n_labels = True

    def __post_init__(self) -> None:
        check_positive(self.clip, "clip")
        if self.temperature is not None:
            check_positive(self.temperature, "temperature")

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once the source has been read."""
        return None if self.costs_ is None else self.costs_.shape[-1]

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Read the source once, for all rounds of refinement."""
        source = image.data if self.source is None else self.source
        given = as_real_array(source(image.data) if callable(source) else source, "The scores")
        scores = _finite(_with_classes_last(given, image.shape), image.mask)
        logits = _are_logits(scores) if self.logits is None else self.logits
        check_memory(12 * math.prod(image.shape) * max(2, scores.shape[-1]), "The label costs")
        scores = _as_logits(scores) if logits else _as_probabilities(scores)
        if scores.shape[:-1] != image.shape:
            scores = enlarge(np.moveaxis(scores, -1, 0), image.shape)
        costs = _relative_costs(scores, logits)
        temperature = self.temperature or _estimate_temperature(costs, image)
        np.minimum(costs, self.clip, out=costs)
        costs /= temperature
        return with_state(replace(self), costs_=costs, temperature_=temperature)

    def report(self, image: Image) -> Report:
        return Report(settings={"temperature": self.temperature_})

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        ready = self.prepare(needs_image(self, image), Hints()) if self.costs_ is None else self
        if ready.costs_ is None or ready.n_labels != n_labels:
            raise InputError(
                f"The scores have {ready.n_labels} classes on their last axis, but the network "
                f"has {n_labels} labels. They must be the same."
            )
        return NodeTerm(ready.costs_)


def _estimate_temperature(costs: NDArray[np.float32], image: Image) -> float:
    axes = [axis for axis, step in enumerate(image.steps) if step < 1.5 and image.shape[axis] > 8]
    lags = _LAGS[min((image.shape[axis] for axis in axes), default=0) >= 2 * _LAGS]
    variogram = sum((_variogram(costs, image, axis, lags) for axis in axes), np.zeros(len(lags)))
    lags, variogram = lags[variogram > 0], variogram[variogram > 0]
    if len(lags) < 2:
        return 1.0
    exponents = np.diff(np.log(variogram)) / np.diff(np.log(lags))
    middles = np.sqrt(lags[1:] * lags[:-1])
    length = np.interp(-1.5, -np.minimum.accumulate(exponents), middles)
    beyond = np.interp(length * np.array([2.4, 3.4]), middles, exponents).mean()
    return float((length - 1) / np.clip(beyond, 1 / 3, 1))


def _variogram(costs: NDArray[np.float32], image: Image, axis: int, lags: NDArray[Any]) -> Any:
    """Give the variogram of the probabilities of ``(*shape, K)`` costs, on lines along an axis."""
    inside = np.broadcast_to(True if image.mask is None else image.mask, image.shape)
    lines, known = np.moveaxis(costs, axis, -2), np.moveaxis(inside, axis, -1)
    some = np.ix_(*map(_symmetric_sample, known.shape[:-1]))
    odds, known = np.exp(-lines[some]), known[some]
    shares = odds / odds.sum(axis=-1, keepdims=True)

    def at(lag: int) -> float:
        steps = shares[..., lag:, :] - shares[..., :-lag, :]
        squares = np.einsum("...k,...k->...", steps, steps)[known[..., lag:] & known[..., :-lag]]
        return squares.sum() / max(1, len(squares))

    return np.array(each(at, lags))


def _symmetric_sample(size: int) -> NDArray[np.intp]:
    """Pick some places along an axis: the same ones if the image is flipped."""
    half = np.arange(0, (size + 1) // 2, 1 + size // _LINES)
    return np.union1d(half, size - 1 - half)


def _with_classes_last(scores: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Give ``(*coarse_shape, K)`` scores, if they can be a map of an image of this shape."""
    mapped = scores[..., None] if scores.ndim == len(shape) else scores

    def skew(coarse: tuple[int, ...]) -> float:
        """Give how unequally the last two axes would be stretched, as a logarithm."""
        if len(coarse) != len(shape) or 0 in coarse or np.greater(coarse, shape).any():
            return math.inf
        return float(np.ptp(np.log(np.divide(shape, coarse))[-2:]))

    classes_last, classes_first = skew(mapped.shape[:-1]), skew(scores.shape[1:])
    exact = mapped.shape[:-1] == shape, scores.shape[1:] == shape
    first_fits = exact[1] or classes_first < min(0.05, classes_last - 0.05)
    if not exact[0] and (classes_last > math.log(4) or first_fits or not scores.size):
        raise InputError(
            f"The scores have shape {scores.shape}, but need the image's shape {shape} or a "
            "coarser one, and then the classes. If the classes come first, use "
            "np.moveaxis(scores, 0, -1); drop any batch axis."
        )
    return mapped


def _finite(scores: NDArray[Any], mask: NDArray[np.bool_] | None) -> NDArray[Any]:
    """Refuse NaN and +inf, but for those outside the mask."""
    if scores.max() < np.inf:
        return scores
    broken = ~(scores < np.inf)
    if mask is not None and mask.shape == scores.shape[:-1]:
        scores, broken = np.where(broken, 0, scores), broken & mask[..., None]
    if broken.any():
        raise InputError(
            f"The scores are NaN or +inf at {first_place(broken)[:-1]}. Fill such pixels in, or "
            "leave them out with a mask."
        )
    return scores


def _are_logits(scores: NDArray[Any]) -> bool:
    low, high = scores.min(), scores.max()
    if (
        scores.dtype.kind in "iu"
        and scores.shape[-1] == 1
        and 0 < 2 * high.item() < _full_scale(scores)
    ):
        raise InputError(
            f"One channel of integers up to {high} could be labels, or probabilities on any scale. "
            f"Give floats from 0 to 1; or, if {_full_scale(scores)} stands for 1, set logits=False."
        )
    if scores.dtype.kind != "f" or -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
        return bool(low < -_OVERSHOOT)
    if low < 0:
        return True
    if scores.shape[-1] == 1:
        raise InputError(
            f"One channel of floats from {low:g} to {high:g} could be scaled probabilities, or "
            "logits. Scale it to at most 1, or set logits=True."
        )
    sums = scores.sum(axis=-1, dtype=np.float32)
    return bool(sums[sums > 0].min() < 0.95 * sums.max())


def _full_scale(integers: NDArray[Any]) -> int:
    return 65535 if integers.dtype.name == "uint16" or integers.max() > 255 else 255


def _as_logits(scores: NDArray[Any]) -> NDArray[np.float32]:
    logits = np.maximum(scores, np.float32(-1e30), dtype=np.float32)
    return logits if logits.shape[-1] > 1 else np.concatenate([0 * logits, logits], axis=-1)


def _as_probabilities(scores: NDArray[Any]) -> NDArray[np.float32]:
    """Give numbers in proportion to each class's probability."""
    if scores.min() < -_OVERSHOOT:
        raise InputError("Probabilities must be at least 0. For raw scores, set logits=True.")
    shares = np.maximum(scores, np.float32(0), dtype=np.float32)
    if shares.shape[-1] > 1:
        return shares
    if scores.dtype.kind in "iu":
        shares /= _full_scale(scores)
    if shares.max() > 1 + _OVERSHOOT:
        raise InputError("The probability of one class must be scaled to at most 1.")
    return np.concatenate([np.maximum(1 - shares, 0), shares], axis=-1)


def _relative_costs(scores: NDArray[np.float32], logits: bool) -> NDArray[np.float32]:
    """Turn scores, in place where they allow it, into ``log(max p / p)``."""
    rows = scores.reshape(-1, scores.shape[-1])

    def convert(part: slice) -> None:
        # Class by class, since NumPy is slow along a short last axis.
        planes = np.ascontiguousarray(rows[part].T)
        planes = planes if logits else np.log(np.maximum(planes, np.float32(1e-30)))
        rows[part] = (planes.max(axis=0) - planes).T

    each(convert, chunks(len(rows), _CHUNK_VALUES // rows.shape[1]))
    return rows.reshape(scores.shape)
