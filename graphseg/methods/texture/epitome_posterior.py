"""The E-step: where in the epitome each patch may have come from."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...core import parallel as threads
from ...core.limits import check_memory
from . import epitome_kernels as kernels
from .patches import MISSING, Patches

if TYPE_CHECKING:
    from .epitome import ImageEpitome

Answer = TypeVar("Answer")

_SCORES_AT_ONCE = 2**20
_CHUNKS_AT_ONCE = 32


class Posterior(NamedTuple):
    """A sparse ``q`` for each of some patches, and ``Σ_k τ log Σ_T P(z, Q, T)^(1/τ)``."""

    sparse: tuple[NDArray[np.intp], NDArray[np.uint32], NDArray[np.float32]]
    evidence: float


def window_places(shape: Sequence[int], patch: Sequence[int]) -> NDArray[np.intp]:
    """List the ``(T, P)`` flat pixels under the window at each place of an image that wraps."""
    corners = np.indices(shape).reshape(len(shape), -1, 1)
    offsets = np.indices(patch).reshape(len(shape), 1, -1)
    return np.ravel_multi_index(tuple(corners + offsets), shape, mode="wrap")


class Matcher:
    """An epitome's windows, laid out so that one matrix product scores patches against them all.

    ``log N(z; μ, φ)`` is ``−z²/2φ + zμ/φ`` and a constant. The constant goes with ``log ρ`` into a
    table of symbols, where a missing pixel scores nothing.
    """

    def __init__(self, epitome: "ImageEpitome", temperature: float, labelled: bool) -> None:
        self.temperature = temperature
        size = math.prod(epitome.patch) * (epitome.mean.size * 2 + epitome.classes.size)
        check_memory(16 * size, "The epitome", "Use a smaller size or patch.")
        self.windows = window_places(epitome.shape, epitome.patch)
        mean, variance, classes = (
            array.reshape(len(self.windows), array.shape[-1]).astype(np.float64)
            for array in (epitome.mean, epitome.variance, epitome.classes)
        )
        # Far from zero, the three parts of the square would cancel beyond float32's digits.
        self.centre = mean.mean(axis=0).astype(np.float32)
        mean -= self.centre
        factors = self._by_window(np.stack([-0.5 / variance, mean / variance]).swapaxes(1, 2))
        self.factors = factors.swapaxes(1, 2).reshape(-1, len(self.windows))

        constant = -0.5 * (np.log(2 * np.pi * variance) + mean**2 / variance).sum(axis=1)
        by_symbol = [np.zeros_like(constant), constant]
        if labelled:
            by_symbol.extend(constant + np.log(classes.T))
        self.by_pixel = self._by_window(np.array(by_symbol))
        self.by_window = self.by_pixel.sum(axis=1)

    def _by_window(self, table: NDArray[np.float64]) -> NDArray[np.float32]:
        """Turn the last axis, of the epitome's pixels, into ``(P, T)``, and temper it."""
        return (table / self.temperature).astype(np.float32).take(self.windows.T, axis=-1)

    def posterior(self, patches: Patches) -> Posterior:
        """Find ``q_k(T) ∝ P(z, Q | T)^(1/τ)`` for one chunk of patches."""
        seen = patches.symbols[..., None] != MISSING
        z = np.where(seen, patches.values - self.centre, 0).reshape(len(patches), -1)
        scores = np.hstack([z * z, z]) @ self.factors
        kernels.add_symbol_scores(scores, patches.symbols, self.by_pixel, self.by_window)
        starts, places, weights, evidence = kernels.sparse_softmax(scores, scores.max(axis=1))
        prior = -len(patches) * np.log(len(self.windows))
        return Posterior((starts, places, weights), float(self.temperature * evidence + prior))

    def in_chunks(self, work: Callable[[slice], Answer], n_patches: int) -> Iterator[Answer]:
        """Do ``work`` on chunks of patches, on all threads, holding few answers at a time."""
        size = max(16, _SCORES_AT_ONCE // len(self.windows))
        chunks = [slice(start, start + size) for start in range(0, n_patches, size)]
        for first in range(0, len(chunks), _CHUNKS_AT_ONCE):
            with threads.one_blas_thread():
                answers = threads.each(work, chunks[first : first + _CHUNKS_AT_ONCE])
            yield from answers
