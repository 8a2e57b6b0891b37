"""Each object's axes, eccentricity and solidity, from its run-length encoding."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.jit import lean_kernel


class Runs(NamedTuple):
    """The objects' runs of pixels along x, ordered by object and then by place."""

    row: NDArray[np.intp]
    line: NDArray[np.intp]  # (n, ndim − 1): the indices before x.
    first: NDArray[np.intp]
    last: NDArray[np.intp]


def shape_columns(
    rows: NDArray[np.int32], pixels: NDArray[np.int64], spacing: NDArray[np.float64]
) -> dict[str, NDArray[np.float64]]:
    """Measure the objects whose pixels hold their row of the table, or less than 0 for none."""
    runs = _runs(rows)
    variances = np.linalg.eigvalsh(_covariances(runs, pixels) * np.outer(spacing, spacing))
    variances[variances < 1e-12 * variances[:, -1:]] = 0  # Rounding error, across a flat object.
    # A solid ellipsoid in n dimensions with the half axis a has the variance a² / (n + 2).
    minor, major = 2 * np.sqrt((rows.ndim + 2) * variances[:, [0, -1]].T)
    columns = {"axis_major_length": major, "axis_minor_length": minor}
    if rows.ndim == 2:
        columns["eccentricity"] = np.sqrt(
            1 - np.divide(minor, major, out=np.ones(len(major)), where=major > 0) ** 2
        )
    return columns | {"solidity": pixels / _convex_pixels(runs, len(pixels))}


def _runs(rows: NDArray[np.int32]) -> Runs:
    begins, ends = np.ones((2, *rows.shape), bool)
    begins[..., 1:] = ends[..., :-1] = rows[..., 1:] != rows[..., :-1]
    starts, stops = (np.flatnonzero(edge & (rows >= 0)) for edge in (begins, ends))
    order = np.argsort(rows.ravel()[starts], kind="stable")
    *line, first = np.unravel_index(starts[order], rows.shape)
    row = rows.ravel()[starts[order]].astype(np.intp)
    return Runs(row, np.column_stack(line), first, first + (stops - starts)[order])


def _covariances(runs: Runs, pixels: NDArray[np.int64]) -> NDArray[np.float64]:
    def mean(values: NDArray[Any]) -> NDArray[np.float64]:
        return np.bincount(runs.row, lengths * values, len(pixels)) / pixels

    lengths = runs.last - runs.first + 1
    offsets = [at - mean(at)[runs.row] for at in (*runs.line.T, (runs.first + runs.last) / 2)]
    covariances = np.array([[mean(one * other) for one in offsets] for other in offsets])
    covariances[-1, -1] += mean((lengths**2 - 1) / 12)  # The variance within each run.
    return np.moveaxis(covariances, -1, 0)


def _convex_pixels(runs: Runs, n_objects: int) -> NDArray[np.int64]:
    """Count the pixel centres in the convex hull of the midpoints of each object's pixel faces."""
    bounds = np.searchsorted(runs.row, np.arange(n_objects + 1))
    if runs.line.shape[1] == 2:
        return np.array([_convex_voxels(runs, slice(*span)) for span in pairwise(bounds)], np.int64)
    y = runs.line[:, 0].copy()
    counts = y[bounds[1:] - 1] - y[bounds[:-1]] + 1
    hull = np.empty((3 * np.diff(bounds).max(initial=0), 2), np.int64)
    # A row holds floor(right) − ceil(left) + 1 pixels, and floor(right) = −ceil(−right).
    for side in runs.first, -runs.last:
        _subtract_left_hulls(y, np.ascontiguousarray(side), bounds, hull, counts)
    return counts


@lean_kernel
def _subtract_left_hulls(
    y: NDArray[np.intp],
    x: NDArray[np.intp],
    bounds: NDArray[np.intp],
    hull: NDArray[np.int64],
    counts: NDArray[np.int64],
) -> None:
    """Subtract from each count the first x, in each row, right of the hull's left side.

    That side comes from Andrew's monotone chain, in coordinates that are doubled to be whole.
    """
    for i in range(counts.size):
        size, run = 0, bounds[i]
        while run < bounds[i + 1]:
            row, left = y[run], x[run]
            while run < bounds[i + 1] and y[run] == row:
                left, run = min(left, x[run]), run + 1
            size = _extend_chain(hull, size, 2 * row - 1, 2 * left)
            size = _extend_chain(hull, size, 2 * row, 2 * left - 1)
            size = _extend_chain(hull, size, 2 * row + 1, 2 * left)
        for k in range(1, size):
            top, height, slant = (
                hull[k - 1, 0],
                hull[k, 0] - hull[k - 1, 0],
                hull[k, 1] - hull[k - 1, 1],
            )
            for row in range(top // 2 + 1, hull[k, 0] // 2 + 1):
                counts[i] += -(hull[k - 1, 1] * height + (2 * row - top) * slant) // (2 * height)


@lean_kernel
def _extend_chain(hull: NDArray[np.int64], size: int, y: int, x: int) -> int:
    """Add a point to the chain, drop those that it hides, and give the chain's new size."""
    if size and hull[size - 1, 0] == y:
        size, x = size - 1, min(x, hull[size - 1, 1])
    while size > 1:
        y0, x0 = hull[size - 2, 0], hull[size - 2, 1]
        if (hull[size - 1, 1] - x0) * (y - y0) < (x - x0) * (hull[size - 1, 0] - y0):
            break
        size -= 1
    hull[size, 0], hull[size, 1] = y, x
    return size + 1


def _convex_voxels(runs: Runs, own: slice) -> int:
    from scipy.spatial import ConvexHull

    line = runs.line[own]
    ends = np.column_stack([np.tile(line, (2, 1)), np.r_[runs.first[own], runs.last[own]]])
    if len(ends) > 64 and np.linalg.matrix_rank(ends - ends[0]) == 3:
        ends = ends[ConvexHull(ends).vertices]
    faces = ConvexHull((ends[:, None] + np.r_[np.eye(3), -np.eye(3)] / 2).reshape(-1, 3)).equations
    normal, count = faces[:, 2], 0
    # Along each line of voxels, every face bounds x from one side, or leaves the whole line out.
    across = np.arange(line[:, 1].min(), line[:, 1].max() + 1)[:, None] * faces[:, 1] + faces[:, 3]
    for z in range(line[0, 0], line[-1, 0] + 1):
        room = 1e-9 - across - z * faces[:, 0]
        with np.errstate(divide="ignore"):
            limits = room / np.where(np.abs(normal) < 1e-12, 0.0, normal)
        low = np.ceil(limits[:, normal <= -1e-12].max(axis=1))
        count += int((np.floor(limits[:, normal > -1e-12].min(axis=1)) - low + 1).clip(0).sum())
    return count
