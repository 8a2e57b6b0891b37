"""Groupwise registration by Markov networks over control points (after Glocker et al. 2008).

Each image has a lattice of control points. A label is a move ``m`` of −1, 0 or 1 pixels along each
axis, which adds to the point's shift ``u``. Each round solves one network for each image::

    E(m) = Σ_p image_p(m_p) + Σ_p regions_p(m_p) + stiffness · Σ_pq |u_p + m_p − u_q − m_q|²

``image`` is the mismatch with the fixed image around a point, and ``regions`` that of the image's
labels with the other images' labels. A point takes its mean move under the marginals, which is
finer than a pixel, and is small where the images show nothing.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.jit import float_kernel
from ...core.parallel import each
from ...imaging.filters import separable_filter
from ...imaging.resample import Floats, pixel_places, resize, sample
from ...inference.dispatch import infer_with_hints
from ...network.grid import Grid
from ...network.network import MarkovNetwork
from ...network.terms import EdgeTerm, NodeTerm
from .registration import Pair, by_axis, compare, descriptors, mismatch, pyramid

# The networks that are solved at each level, from coarse to fine, and the iterations on each.
_ROUNDS, _ITERATIONS = (1, 2, 2), 4
# Lengths, in pixels of the level at hand. A smaller level than the least would match by chance.
_CONTROL_STEP, _LEAST_SIDE, _MATCH_BLUR = 4, 16, 5.0
# Edges join the control points that are so many steps apart along an axis.
_EDGE_STEPS = 1, 2
# The most that a mismatch costs, and the squared difference at which it costs half of that.
_MOST_COST, _UNLIKE_IMAGES, _UNLIKE_REGIONS = 40.0, 6.0, 2.0


def register_group(
    pairs: Sequence[Pair], regions: Sequence[Floats] | None, stiffness: float, engine: str
) -> list[Floats]:
    """Find where each pixel of the fixed images, which share a frame, lies in each moving one.

    ``regions`` are planes over each moving image that go from −1 to 1 across the borders of its
    classes, and a last one that says how well those are known. They are drawn towards one another,
    so a border that the images do not show settles between the places where they each have it.
    """
    ndim = pairs[0].fixed.ndim
    shifts = [np.zeros((ndim, *[1] * ndim), np.float32)] * len(pairs)
    planes: Sequence[Floats | None] = [*regions] if regions else [None] * len(pairs)
    pyramids = each(lambda pair: pyramid(pair, len(_ROUNDS), _LEAST_SIDE), pairs)
    for level, rounds in zip(zip(*pyramids, strict=True), _ROUNDS, strict=True):
        starts = zip(level, shifts, planes, strict=True)
        warps = each(lambda start: ControlPoints(*start), starts)
        for _ in range(rounds):
            networks = each(partial(ControlPoints.network, group=warps, stiffness=stiffness), warps)
            each(lambda own: own[0].move(own[1], engine), zip(warps, networks, strict=True))
        shifts = [warp.shift for warp in warps]
    return [pair.places(shift) for pair, shift in zip(pairs, shifts, strict=True)]


class ControlPoints:
    """One image's ``shift`` at each control point, at one level, and the ``moves`` open to it.

    The moving planes are carried through the level's first shift once. The rounds then move the
    places at which those copies are read.
    """

    def __init__(self, pair: Pair, shift: Floats, regions: Floats | None) -> None:
        shape, steps = pair.fixed.shape, pair.fixed.steps
        self._grid, self._own = _lattice(shape, steps), pixel_places(shape)
        self._pixel = by_axis(1 / np.array(shape))
        self.moves = np.array(list(product(*[(0, -1, 1) if size > 1 else (0,) for size in shape])))
        self.shift = resize(shift, self._grid.shape)
        self._first_shift, start = resize(self.shift, shape), pair.places(self.shift)
        warped, target, self._inside = compared = compare(pair.moving, pair.fixed, start)
        self._target = descriptors(target, self._inside, steps)
        planes = [self._inside, descriptors(warped, self._inside, steps)]
        if regions is not None:
            carried = sample(resize(regions, pair.moving.shape), start)
            planes.append(carried[:-1])
            self._trust = self._inside * carried[-1]
            # The better an image matches, the more the others come to it.
            self._precision = self._trust / mismatch(compared, _MATCH_BLUR, steps) + 1e-9
        self._first_planes = self._planes = np.concatenate(planes)

    def network(self, group: Sequence[Self], stiffness: float) -> MarkovNetwork:
        """Build the network of the next moves."""
        inside, looks, regions = self._parts()
        # No move may compare a pixel with one beyond the mask.
        neighbours = [np.ones(2, np.float32)] * len(self._own)
        inner = 1 - separable_filter(1 - (inside * self._inside)[0], neighbours, maximum=True)
        costs = inner * matching_costs(looks, self._target, self.moves, _UNLIKE_IMAGES)
        if len(regions):
            costs += self._region_costs([warp for warp in group if warp is not self])
        costs = np.moveaxis(resize(_MOST_COST * costs, self._grid.shape), 0, -1)
        # Of an edge's square, the cross terms fall on its ends, so that all edges share one table.
        shift = np.moveaxis(self.shift / self._pixel, 0, -1)
        strain = np.zeros_like(shift)
        for first, second in self._grid.ends:
            stretch = shift[first] - shift[second]
            strain[first] += stretch
            strain[second] -= stretch
        table = np.square(self.moves[:, None] - self.moves).sum(axis=-1)
        network = MarkovNetwork(self._grid, len(self.moves)).add("match", NodeTerm(costs))
        network.add("strain", NodeTerm(2 * strain @ np.float32(self.moves.T)), weight=stiffness)
        return network.add("smooth", EdgeTerm(table), weight=stiffness)

    def move(self, network: MarkovNetwork, engine: str) -> None:
        """Solve the network, and take each point's mean move; its best, if there is no mean."""
        found = infer_with_hints(network, engine, max_iterations=_ITERATIONS)
        moves = (
            self.moves[found.labels] if found.marginals is None else found.marginals @ self.moves
        )
        step = np.moveaxis(moves, -1, 0).astype(np.float32) * self._pixel
        self.shift = step + sample(self.shift, pixel_places(self._grid.shape) + step)
        shifted = self._own + resize(self.shift, self._own.shape[1:])
        places = shifted - sample(self._first_shift, shifted - self._first_shift)
        self._planes = sample(self._first_planes, places)

    def _parts(self) -> list[Floats]:
        """Give the moving image's mask, descriptors and regions, where they now lie."""
        return np.split(self._planes, [1, 1 + len(self._target)])

    def _region_costs(self, others: Sequence[Self]) -> Floats:
        total = sum(warp._precision for warp in others)
        goal = np.sum([warp._precision / total * warp._parts()[2] for warp in others], axis=0)
        known = self._trust * np.mean([warp._trust for warp in others], axis=0)
        # The others come the opposite way, so a move closes twice its length.
        costs = matching_costs(self._parts()[2], goal, 2 * self.moves, _UNLIKE_REGIONS)
        return 2 * total / (total + self._precision) * known * costs


def _lattice(shape: tuple[int, ...], steps: tuple[float, ...]) -> Grid:
    counts = np.ceil(shape / np.maximum(_CONTROL_STEP / np.array(steps), 1)).astype(int).tolist()
    axes = np.eye(len(shape), dtype=int)
    return Grid(counts, offsets=[(far * axis).tolist() for far in _EDGE_STEPS for axis in axes])


def matching_costs(moving: Floats, fixed: Floats, moves: NDArray[np.intp], unlike: float) -> Floats:
    """Give each move's ``(n_moves, *shape)`` cost ``d² / (d² + unlike)`` (Geman and McClure).

    ``d`` is the distance between the planes at two pixels that lie one move apart. The two share
    the cost, so that a move and its opposite cost the same where the images agree.

    Examples
    --------
    >>> moving, fixed = np.float32([[[0, 0, 1, 0]], [[0, 1, 0, 0]]])
    >>> matching_costs(moving, fixed, np.array([[0], [1]]), unlike=1).tolist()
    [[0.0, 0.5, 0.5, 0.0], [0.0, 0.0, 0.0, 0.0]]
    """
    reach = int(np.abs(moves).max())
    margins = [(0, 0), *[(reach, reach)] * moves.shape[1]]
    padded = [np.pad(planes, margins, "edge") for planes in (moving, fixed)]
    costs = np.zeros((len(moves), *padded[0].shape[1:]), np.float32)
    jumps = moves @ costs.strides[1:] // costs.itemsize
    flat = [planes.reshape(len(planes), -1) for planes in (*padded, costs)]
    _add_costs(flat[0], flat[1], jumps, np.float32(unlike), flat[2])
    return costs[:, *(slice(reach, reach + size) for size in moving.shape[1:])]


@float_kernel
def _add_costs(
    moving: Floats, fixed: Floats, jumps: NDArray[np.intp], unlike: np.float32, costs: Floats
) -> None:
    for move, jump in enumerate(jumps):
        ahead, behind = max(jump, 0), max(-jump, 0)
        squares = np.zeros(costs.shape[1] - abs(jump), np.float32)
        for plane in range(len(moving)):
            now, goal = moving[plane, ahead:], fixed[plane, behind:]
            for i in range(len(squares)):
                squares[i] += (now[i] - goal[i]) * (now[i] - goal[i])
        for start in ahead, behind:
            out = costs[move, start:]
            for i in range(len(squares)):
                out[i] += np.float32(0.5) * squares[i] / (squares[i] + unlike)
