"""The loops round the epitome's matrix product.

A patch fits few places, so its posterior is kept sparse: that of patch ``k`` is ``weights`` at
``places``, from ``starts[k]`` to ``starts[k + 1]``.
"""

import numpy as np
from numpy.typing import NDArray

from ...core.jit import float_kernel, inline
from .patches import MISSING

Floats = NDArray[np.float32]

# A place that is this many nats behind the best one is dropped.
NEGLIGIBLE = 9.0


@float_kernel
def add_symbol_scores(
    scores: Floats, symbols: NDArray[np.int16], by_pixel: Floats, by_window: Floats
) -> None:
    """Add ``by_pixel[symbol, p]`` for each pixel ``p`` of each patch to that patch's scores.

    Most patches hold one symbol, so this adds its sum ``by_window``, then corrects the others.
    """
    for k in range(len(scores)):
        row, usual = scores[k], symbols[k, symbols.shape[1] // 2]
        whole = by_window[usual]
        for t in range(len(row)):
            row[t] += whole[t]
        for p in range(symbols.shape[1]):
            if symbols[k, p] != usual:
                right, wrong = by_pixel[symbols[k, p], p], by_pixel[usual, p]
                for t in range(len(row)):
                    row[t] += right[t] - wrong[t]


@float_kernel
def sparse_softmax(
    scores: Floats, best: Floats
) -> tuple[NDArray[np.intp], NDArray[np.uint32], Floats, float]:
    """Normalise each row of log scores. Also give the sum of the rows' log normalisers."""
    starts = np.zeros(len(scores) + 1, np.intp)
    capacity = 1 + _count_kept(scores, best)
    places, weights = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    end, log_likelihood = np.uint64(0), 0.0
    for k in range(len(scores)):
        row, least, start = scores[k], best[k] - np.float32(NEGLIGIBLE), end
        for t in range(len(row)):
            places[end] = t  # Written always and kept sometimes, which is faster than a branch.
            end += np.uint64(row[t] >= least)
        total = np.float32(0)
        for entry in range(start, end):
            weights[entry] = np.exp(row[places[entry]] - best[k])
            total += weights[entry]
        for entry in range(start, end):
            weights[entry] /= total
        log_likelihood += np.float64(best[k]) + np.log(total)
        starts[k + 1] = end
    return starts, places, weights, log_likelihood


@inline
def _count_kept(scores: Floats, best: Floats) -> int:
    count = 0
    for k in range(len(scores)):
        row, least = scores[k], best[k] - np.float32(NEGLIGIBLE)
        for t in range(len(row)):
            count += row[t] >= least
    return count


@float_kernel
def average_windows(
    starts: NDArray[np.intp], places: NDArray[np.uint32], weights: Floats, windows: Floats
) -> Floats:
    """Give each patch's posterior mean of the rows of ``windows``."""
    averages = np.zeros((len(starts) - 1, windows.shape[1]), np.float32)
    for k in range(len(averages)):
        average = averages[k]
        for entry in range(starts[k], starts[k + 1]):
            window, weight = windows[places[entry]], weights[entry]
            for i in range(len(window)):
                average[i] += weight * window[i]
    return averages


@float_kernel
def paste(
    canvas: Floats, corners: NDArray[np.intp], offsets: NDArray[np.intp], patches: Floats
) -> None:
    """Add ``(n, P, F)`` patches on to a flat ``(N, F)`` image."""
    for k in range(len(corners)):
        for p in range(len(offsets)):
            for f in range(canvas.shape[1]):
                canvas[corners[k] + offsets[p], f] += patches[k, p, f]


@float_kernel
def sufficient_statistics(
    starts: NDArray[np.intp],
    places: NDArray[np.uint32],
    weights: Floats,
    values: Floats,
    symbols: NDArray[np.int16],
    windows: NDArray[np.intp],
    n_symbols: int,
) -> NDArray[np.float64]:
    """Sum ``[z², z, one-hot symbol]`` of the pixels that ``q`` maps to each of the epitome's."""
    channels = values.shape[2]
    sums = np.zeros((len(windows), 2 * channels + n_symbols))
    for k in range(len(values)):
        for p in range(values.shape[1]):
            if symbols[k, p] == MISSING:
                continue
            column = np.uint64(2 * channels + symbols[k, p])
            for entry in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
                t, weight = np.uint64(windows[places[entry], p]), np.float64(weights[entry])
                sums[t, column] += weight
                for c in range(channels):
                    sums[t, c] += weight * values[k, p, c] * values[k, p, c]
                    sums[t, channels + c] += weight * values[k, p, c]
    return sums
