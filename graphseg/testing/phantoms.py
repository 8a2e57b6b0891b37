"""Synthetic nuclei whose true labels are known, for tests, benchmarks and lessons."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image
from ..imaging.filters import gaussian


def synthetic_nuclei(
    shape: Sequence[int],
    count: int,
    radius: float = 8.0,
    *,
    spacing: Sequence[float] | None = None,
    types: int = 1,
    noise: float = 0.08,
    seed: int = 0,
) -> tuple[Image, NDArray[np.int32]]:
    """Give an image of bright ellipsoids, about half of which touch another, and their labels.

    Parameters
    ----------
    shape : sequence of int
        2D or 3D.
    count : int
        How many, if there is room for them.
    radius : float, optional
        Their mean radius, in the unit of ``spacing``.
    types : int, optional
        With more than one, nucleus ``n`` is of type ``n % types``, which a second channel shows.
    noise : float, optional
        Its deviation, where the brightest nucleus is 1.

    Examples
    --------
    >>> image, nuclei = synthetic_nuclei((20, 60, 60), 6, spacing=(2.5, 1, 1))
    >>> image.shape, int(nuclei.max())
    ((20, 60, 60), 6)
    """
    rng, ndim = np.random.default_rng(seed), len(shape)
    lengths = np.array(spacing or (1.0,) * ndim)
    labels, nearest = np.zeros(shape, np.int32), np.ones(shape, np.float32)
    for number, (*centre, size) in enumerate(_place(shape * lengths, count, radius, rng), 1):
        ends = (np.add.outer(centre, [-1.4 * size, 1.4 * size]) / lengths[:, None]).astype(int)
        box = tuple(slice(max(a, 0), min(b + 1, n)) for (a, b), n in zip(ends, shape, strict=True))
        offsets = np.moveaxis(np.mgrid[box], 0, -1) * lengths - centre
        axes = np.linalg.qr(rng.normal(size=(ndim, ndim)))[0] / rng.uniform(0.88, 1.12, ndim)
        distance = np.linalg.norm(offsets @ axes, axis=-1) / size
        own = distance < nearest[box]
        labels[box][own], nearest[box][own] = number, distance[own]
    numbers = np.arange(labels.max() + 1)
    stains = [rng.uniform(0.6, 1, len(numbers))]
    stains += [numbers % types / (types - 1)] if types > 1 else []
    planes = [
        gaussian(
            (stain * (numbers > 0)).astype(np.float32)[labels], 1.0, tuple(lengths / lengths.min())
        )
        + (0.2 + noise * rng.standard_normal(shape, np.float32))
        for stain in stains
    ]
    data, channel_axis = (np.stack(planes, axis=-1), -1) if types > 1 else (planes[0], None)
    return Image(data, channel_axis=channel_axis, spacing=tuple(lengths)), labels


def _place(
    extent: NDArray[np.float64], count: int, radius: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Give rows of a centre and a radius, for balls that overlap by little."""
    balls = np.empty((0, len(extent) + 1))
    for _ in range(30 * count):
        size, centre = radius * rng.uniform(0.85, 1.15), rng.uniform(0, extent)
        if len(balls) and rng.random() < 0.3:
            other, way = rng.choice(balls), rng.normal(size=len(extent))
            centre = other[:-1] + way / np.linalg.norm(way) * 0.9 * (size + other[-1])
        clear = np.linalg.norm(balls[:, :-1] - centre, axis=1) > 0.88 * (balls[:, -1] + size)
        if clear.all() and np.minimum(centre, extent - centre).min() > 0.8 * size:
            balls = np.vstack([balls, [*centre, size]])
        if len(balls) == count:
            break
    return balls
