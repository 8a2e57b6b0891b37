"""The region adjacency graph of an over-segmentation, with statistics that add up in merges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Statistics:
    """Rows of named sums and maxima. ``sums["size"]`` is what the means are taken over."""

    sums: Columns
    maxima: Columns

    def pooled(self, groups: NDArray[np.integer], n_groups: int) -> "Statistics":
        """Add up the rows of each group."""
        sums = {name: np.bincount(groups, column, n_groups) for name, column in self.sums.items()}
        maxima = {name: np.zeros(n_groups, column.dtype) for name, column in self.maxima.items()}
        for name, column in self.maxima.items():
            np.maximum.at(maxima[name], groups, column)
        return Statistics(sums, maxima)

    def mean(self, name: str) -> NDArray[np.float64]:
        return self.sums[name] / self.sums["size"]

    def __getitem__(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> "Statistics":
        return Statistics(
            *({k: v[rows] for k, v in part.items()} for part in (self.sums, self.maxima))
        )

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            {name: column + other.sums[name] for name, column in self.sums.items()},
            {name: np.maximum(column, other.maxima[name]) for name, column in self.maxima.items()},
        )

    def __len__(self) -> int:
        return len(self.sums["size"])


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """A region adjacency graph. All lengths are in radii of a typical object.

    Attributes
    ----------
    fragments : Statistics
        For each fragment: its size and moments, its ``rim`` on the background and ``border`` on
        the image's edge, the cues inside it, and its greatest ``depth``.
    edges : (E, 2) ndarray of int
        The pairs of fragments that touch.
    boundaries : Statistics
        For each pair, the size of its boundary and the greatest ``depth`` along it.
    """

    fragments: Statistics
    edges: NDArray[np.int64]
    boundaries: Statistics
    ndim: int

    @classmethod
    def of(
        cls,
        numbers: NDArray[np.int32],
        depth: NDArray[np.float32],
        cues: Mapping[str, NDArray[np.float32]],
        steps: Sequence[float],
    ) -> "RegionGraph":
        """Describe the fragments 1..N of an image, as rows 0..N−1. Outside the mask it holds −1."""
        inside = np.flatnonzero(numbers > 0)
        rows = numbers.ravel()[inside] - 1
        n_fragments = int(rows.max()) + 1
        at = np.unravel_index(inside, numbers.shape)
        volume = np.prod(steps)
        sums = {"size": np.bincount(rows) * volume}
        sums |= {
            name: np.bincount(rows, cue.ravel()[inside]) * volume for name, cue in cues.items()
        }
        for a, step in enumerate(steps):
            sums[f"m{a}"] = np.bincount(rows, at[a]) * (step * volume)
        for a, b in combinations_with_replacement(range(numbers.ndim), 2):
            # A pixel is a box, and its own extent adds a twelfth to the second moment.
            products = at[a] * at[b] + (a == b) / 12
            sums[f"m{a}{b}"] = np.bincount(rows, products) * (steps[a] * steps[b] * volume)
        depth = depth.ravel()[inside]
        deepest = Statistics({}, {"depth": depth}).pooled(rows, n_fragments).maxima
        pixels, other, areas = _faces(numbers, steps)
        own = rows[pixels]
        for name, where in (("rim", other == -1), ("border", other < -1)):
            sums[name] = np.bincount(own, areas * where, n_fragments)
        # A boundary is met from both of its sides.
        meets = other >= 0
        boundaries = Statistics({"size": areas[meets] / 2}, {"depth": depth[pixels[meets]]})
        ends = np.column_stack([own, other])[meets]
        return cls(Statistics(sums, deepest), ends, boundaries, numbers.ndim).merged(
            np.arange(n_fragments)
        )

    def merged(self, groups: NDArray[np.integer]) -> Self:
        """Give the graph whose fragments are groups of these, numbered from 0."""
        n_groups = int(groups.max()) + 1
        low, high = np.sort(groups[self.edges], axis=1).T.astype(np.int64)
        apart = low != high
        pairs, boundary = np.unique((low * n_groups + high)[apart], return_inverse=True)
        return type(self)(
            self.fragments.pooled(groups, n_groups),
            np.column_stack(np.divmod(pairs, n_groups)),
            self.boundaries[apart].pooled(boundary, len(pairs)),
            self.ndim,
        )


def _faces(
    numbers: NDArray[np.int32], steps: Sequence[float]
) -> tuple[NDArray[np.intp], NDArray[np.int32], NDArray[np.float64]]:
    """List the faces at which a fragment ends: the pixel, the row beyond, and the area.

    That row is −1 for the background, and −2 past the image or its mask.
    """
    padded = np.pad(numbers, 1, constant_values=-1)
    places = np.flatnonzero(padded > 0)
    own = padded.ravel()[places]
    pixels, others, areas = [], [], []
    for stride, step in zip(np.array(padded.strides) // padded.itemsize, steps, strict=True):
        for jump in (-stride, stride):
            other = padded.ravel()[places + jump]
            pixels.append(np.flatnonzero(other != own))
            others.append(other[pixels[-1]] - 1)
            areas.append(np.full(len(pixels[-1]), np.prod(steps) / step))
    return np.concatenate(pixels), np.concatenate(others), np.concatenate(areas)


def axes_of(fragments: Statistics, ndim: int) -> NDArray[np.float64]:
    """Give the half axes, in rising order, of the ellipsoid with each fragment's second moments."""
    spread = np.empty((len(fragments), ndim, ndim))
    for a, b in combinations_with_replacement(range(ndim), 2):
        spread[:, b, a] = fragments.mean(f"m{a}{b}") - fragments.mean(f"m{a}") * fragments.mean(
            f"m{b}"
        )
    return np.sqrt((ndim + 2) * np.maximum(np.linalg.eigvalsh(spread), 1e-12))
