"""Concave points, the cuts between them (Wicklein 2006), and a Potts term that follows them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import as_mask, check_number
from ...core.image import Image, ImageLike
from ...imaging.binary import as_foreground, denoised, otsu_foreground
from ...imaging.distance import distance_transform
from ...imaging.filters import gaussian
from ...imaging.watershed import typical_radius
from ...network.terms import EdgeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, needs_grid, needs_image
from .curvature import integral_curvature

# The least bend of a neck, in its ball's radii; and the sine of the least turn of its contour.
_LEAST_BEND, _LEAST_TURN = 0.4, 0.35
_DEEPEST = 200.0


def convexity(
    binary: ImageLike, distance: float = 5.0, *, spacing: Sequence[float] | None = None
) -> NDArray[np.float32]:
    """Give the determinant of each contour point and those ``distance`` before and after it.

    It is divided by ``distance²``, and so runs from −1 in a concave corner to 1 on a convex one. It
    is 0 off the contour. It follows one object's own contour, so a neighbour cannot mislead it. A
    volume is read in slices along each axis, and a voxel takes its most concave answer.

    Parameters
    ----------
    binary : Image or array_like
        A 2D or 3D image whose objects are not zero.
    distance : float, optional
        Along the contour, in pixels of the finest axis.
    spacing : sequence of float, optional
        As for `Image`.

    Returns
    -------
    convexity : ndarray of float32
        ``det(before − p, after − p) / distance²`` at each contour point p.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.

    Examples
    --------
    >>> square = np.pad(np.ones((20, 20)), 3)
    >>> convexity(square)[3, [3, 12]].round().tolist()
    [1.0, 0.0]
    """
    inside, steps = as_foreground(binary, spacing)
    check_number(distance, "The distance", 1)
    lowest = np.full(inside.shape, np.inf, np.float32)
    if inside.ndim == 2:
        _lower_by_contours(lowest, inside, steps, distance)
    for axis in range(3 if inside.ndim == 3 else 0):
        for out, plane in zip(*(np.moveaxis(a, axis, 0) for a in (lowest, inside)), strict=True):
            _lower_by_contours(out, plane, steps[:axis] + steps[axis + 1 :], distance)
    return np.where(np.isinf(lowest), 0, lowest)


def _lower_by_contours(
    out: NDArray[np.float32], plane: NDArray[np.bool_], steps: Sequence[float], distance: float
) -> None:
    from skimage.measure import find_contours

    for points in (
        find_contours(plane, 0.5, positive_orientation="high") if min(plane.shape) > 1 else []
    ):
        places = points * steps
        along = np.append(0, np.linalg.norm(np.diff(places, axis=0), axis=1).cumsum())
        period = along[-1] if (points[0] == points[-1]).all() else None
        reach = min(distance, along[-1] / 4)
        (y0, x0), (y2, x2) = (
            [np.interp(along + by, along, axis, period=period) - axis for axis in places.T]
            for by in (-reach, reach)
        )
        # Each point lies between a pixel inside and one outside.
        low, high = np.floor(points).astype(int), np.ceil(points).astype(int)
        pixels = np.where(plane[*low.T, None], low, high)
        np.minimum.at(out, tuple(pixels.T), (x0 * y2 - y0 * x2) / reach**2)


def concave_points(
    binary: ImageLike, radius: float | None = None, *, spacing: Sequence[float] | None = None
) -> NDArray[np.bool_]:
    """Mark the necks: where `integral_curvature` is concave and `convexity` agrees.

    Curvature alone also answers in the gap between two objects that are merely close.

    Parameters
    ----------
    binary : Image or array_like
        A 2D or 3D image whose objects are not zero. It may be noisy.
    radius : float, optional
        The scale of both tests, in pixels of the finest axis; by default 0.6 of an object's.
    spacing : sequence of float, optional
        As for `Image`.

    Returns
    -------
    points : ndarray of bool
        The local minima of the least principal curvature, on the contour.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.

    Examples
    --------
    >>> y, x = np.ogrid[-15:16, -25:26]
    >>> rows, columns = np.nonzero(concave_points(np.hypot(y, abs(x) - 9) < 11))
    >>> round(float(columns.mean()))
    25
    """
    return _necks(*_shape_and_scale(binary, radius, spacing))


def neck_cuts(
    binary: ImageLike, radius: float | None = None, *, spacing: Sequence[float] | None = None
) -> NDArray[np.bool_]:
    """Mark the cuts that part touching objects.

    From each of the `concave_points` a cut climbs the distance transform to its ridge, and descends
    the other side. It is made only if it comes out at a concave point too.

    Parameters
    ----------
    binary, radius, spacing
        As for `concave_points`.

    Returns
    -------
    cuts : ndarray of bool
        Lines, or surfaces in 3D, two pixels wide.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.

    Examples
    --------
    >>> y, x = np.ogrid[-15:16, -25:26]
    >>> cuts = neck_cuts(np.hypot(y, abs(x) - 9) < 11)
    >>> bool(cuts[15, 25]), bool(cuts[:, :22].any())
    (True, False)
    """
    inside, steps, radius = _shape_and_scale(binary, radius, spacing)
    starts = _necks(inside, steps, radius)
    depth = gaussian(distance_transform(inside, steps, _DEEPEST), 1.5, steps)
    marks = np.array(np.nonzero(starts), float)
    # At a corner the gradient is unsteady, so each point sets out along a fine and a coarse one.
    slopes = depth, gaussian(inside, radius / 2, steps)
    headings = np.hstack([_uphill(slope, marks, steps) for slope in slopes])
    walkers, places = _walk(inside, depth, np.tile(marks, 2), headings, steps)
    ends = np.zeros(headings.shape, int)
    ends[:, walkers] = places.round()
    arrives = ~_lowest_nearby(~starts, radius / 3, steps)[*ends]
    lengths = np.where(arrives, np.bincount(walkers), np.inf).reshape(2, -1)
    # Of cuts that begin side by side, the shortest is the one that goes straight across.
    shortest = np.full(inside.shape, np.inf, np.float32)
    shortest[starts] = lengths.min(axis=0)
    limit = 1.03 * _lowest_nearby(shortest, radius / 3, steps)[starts] + 1
    chosen = arrives & (lengths <= limit).ravel()
    cuts, last = np.zeros_like(inside), np.subtract(inside.shape, 1)
    for corner in np.ndindex((2,) * inside.ndim):
        cuts[*np.minimum(places.T[chosen[walkers]].astype(int) + corner, last).T] = True
    return cuts & inside


def _shape_and_scale(
    binary: ImageLike, radius: float | None, spacing: Sequence[float] | None
) -> tuple[NDArray[np.bool_], tuple[float, ...], float]:
    noisy, steps = as_foreground(binary, spacing)
    inside = denoised(noisy, steps)
    if radius is None:
        radius = max(0.6 * typical_radius(inside, steps, _DEEPEST), 5.0, 2 * max(steps))
    return inside, steps, radius


def _necks(inside: NDArray[np.bool_], steps: Sequence[float], radius: float) -> NDArray[np.bool_]:
    bend = integral_curvature(inside, radius, spacing=steps).principal[..., 0] * radius
    bend *= convexity(inside, radius, spacing=steps) < -_LEAST_TURN
    return (bend < -_LEAST_BEND) & (bend <= 0.7 * _lowest_nearby(bend, radius / 3, steps))


def _lowest_nearby(values: NDArray[Any], distance: float, steps: Sequence[float]) -> NDArray[Any]:
    from scipy.ndimage import minimum_filter

    return minimum_filter(values, [2 * math.ceil(distance / step) + 1 for step in steps])


def _walk(
    inside: NDArray[np.bool_],
    depth: NDArray[np.float32],
    at: NDArray[np.float64],
    heading: NDArray[np.float64],
    steps: Sequence[float],
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Walk in half pixels from all places at once, and give who stood where until each got out."""
    walkers, highest = np.arange(at.shape[1]), np.zeros(at.shape[1])
    last = np.subtract(inside.shape, 1)[:, None]
    trail: list[tuple[NDArray[np.intp], NDArray[np.float64]]] = []
    while not trail or walkers.size:
        trail.append((walkers, at))
        height, downhill = _read(depth, at), -_uphill(depth, at, steps)
        # On the way up a cut keeps its heading, or it would turn along the ridge into an object.
        descends = (height < highest) & (np.sum(downhill * heading, axis=0) > 0.95)
        at = at + np.where(descends, downhill, heading) / (2 * np.array(steps)[:, None])
        going = ((at >= 0) & (at <= last)).all(axis=0) & (_read(inside, at) > 0) & heading.any(0)
        walkers, highest = walkers[going], np.maximum(highest, height)[going]
        at, heading = at[:, going], heading[:, going]
    who, where = zip(*trail, strict=True)
    return np.concatenate(who), np.hstack(where)


def _read(array: NDArray[np.generic], at: NDArray[np.float64]) -> NDArray[np.float64]:
    from scipy.ndimage import map_coordinates

    return map_coordinates(array, at, float, order=1, mode="nearest")


def _uphill(
    depth: NDArray[np.float32], at: NDArray[np.float64], steps: Sequence[float]
) -> NDArray[np.float64]:
    """Give unit vectors along the gradient, at ``(ndim, n)`` places."""
    shifts = np.eye(depth.ndim)[..., None]
    rises = np.array([_read(depth, at + shift) - _read(depth, at - shift) for shift in shifts])
    slopes = rises / np.array(steps)[:, None]
    lengths = np.linalg.norm(slopes, axis=0)
    return np.divide(slopes, lengths, out=np.zeros_like(slopes), where=lengths > 0)


@dataclass
class Curvature(BasePotential):
    """`Potts`, but cheap to cut across a concave neck.

    Unequal neighbours cost ``floor`` times their usual cost on the `neck_cuts`, and all of it
    elsewhere.

    Parameters
    ----------
    radius : float, optional
        The scale at which necks are found, as for `concave_points`.
    floor : float
        The share of the cost that a neck keeps, from 0 to 1.
    foreground : array_like of bool, optional
        The objects whose necks count. By default Otsu's threshold finds them in the image; without
        an image, they are the grid's mask.

    Examples
    --------
    >>> import graphseg as gs
    >>> y, x = np.ogrid[-15:16, -25:26]
    >>> pair = np.hypot(y, abs(x) - 9) < 11
    >>> net = gs.MarkovNetwork(gs.Grid(pair.shape, mask=pair), n_labels=2)
    >>> _ = net.add("necks", Curvature())
    >>> net.energy(np.int32(pair & (x > 0))) < 0.2 * net.energy(np.int32(pair & (x > 9)))
    True
    """

    radius: float | None = None
    floor: float = 0.05
    foreground: ArrayLike | None = None

    scale_free = True

    def __post_init__(self) -> None:
        check_number(self.floor, "floor", 0, 1)
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 500)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        grid = needs_grid(self, graph)
        inside = as_mask(self.foreground, grid.shape, "the grid")
        if inside is None and image is None:
            inside = grid.mask
        if inside is None:
            inside = otsu_foreground(needs_image(self, image))
        objects = Image(inside, spacing=grid.spacing, mask=grid.mask)
        neck = np.minimum(1.5 * gaussian(neck_cuts(objects, self.radius), 0.7, objects.steps), 1)
        kept = 1 - np.float32(1 - self.floor) * neck
        ends = zip(grid.boundary_weights, grid.ends, strict=True)
        return EdgeTerm(strength=tuple(w * np.maximum(kept[a], kept[b]) for w, (a, b) in ends))
