"""Decide which pieces make one object, by inference in a network of possible joins."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ...inference.dispatch import infer
from ...network.network import MarkovNetwork
from ...objects.fragments import Fragments, ball_volume
from .evidence import JOIN_WEIGHTS, Lesson, Usual, log_odds, seam_evidence

# A join with lower log odds than this is not even proposed.
_HOPELESS = -2.0


def usual_shape(fragments: Fragments) -> Usual:
    """Group the pieces once, knowing nothing of this image, to learn what its objects are like."""
    objects = fragments.joined(group_pieces(fragments, JOIN_WEIGHTS, Usual()))
    return Usual.among(objects.pieces, fragments.ndim)


def group_pieces(
    fragments: Fragments, weights: Mapping[str, float], usual: Usual
) -> NDArray[np.intp]:
    """Number the objects from 0, and give each piece's."""
    n_pieces = len(fragments.pieces)
    children, odds = _propose_joins(fragments, weights, usual)
    made = np.flatnonzero(best_joins(children - n_pieces, odds))
    top = np.arange(n_pieces + len(odds))
    top[children[made]] = n_pieces + made[:, None]
    while (top[top] != top).any():
        top = top[top]
    return np.unique(top[:n_pieces], return_inverse=True)[1]


def best_joins(needs: NDArray[np.int64], odds: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Choose from a tree of joins. Each needs the two below it, or a negative entry for a piece.

    A join is a node of a Markov network, made or not, and costs minus its log odds. So a doubtful
    one is made if it leads on to a whole, round object. One graph cut finds the best set exactly.
    """
    edges = np.column_stack([np.nonzero(needs >= 0)[0], needs[needs >= 0]])
    if not len(edges):
        return odds > 0
    costs = np.column_stack([np.zeros(len(odds)), -odds])
    network = MarkovNetwork.from_arrays(costs, pairwise=[[0, 0], [np.inf, 0]], edges=edges)
    return infer(network, "graphcut").labels == 1


def _propose_joins(
    fragments: Fragments, weights: Mapping[str, float], usual: Usual
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Join the surest pairs, round by round, and give each join's two parts and its log odds.

    The parts are numbered with the pieces first, and then the joins.
    """
    parts = np.arange(len(fragments.pieces))
    children, odds = [np.empty((0, 2), np.int64)], [np.empty(0)]
    n_parts = len(parts)
    while len(fragments.ends):
        score = log_odds(seam_evidence(fragments, usual), weights)
        chosen = _best_for_both(fragments, score, score > _HOPELESS)
        if not chosen.size:
            break
        pairs = fragments.ends[chosen]
        children.append(parts[pairs])
        odds.append(score[chosen])
        parts[pairs[:, 0]] = n_parts + np.arange(len(pairs))
        n_parts += len(pairs)
        fragments, kept = _join(fragments, pairs)
        parts = parts[kept]
    return np.concatenate(children), np.concatenate(odds)


def _best_for_both(
    fragments: Fragments, score: NDArray[np.float64], allowed: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Give the allowed seams that are the best of both their pieces, and so can close at once."""
    order = np.flatnonzero(allowed)[np.argsort(-score[allowed], kind="stable")]
    places = np.arange(len(order))
    best = np.full(len(fragments.pieces), len(order))
    np.minimum.at(best, fragments.ends[order].ravel(), places.repeat(2))
    return order[(best[fragments.ends[order]] == places[:, None]).all(axis=1)]


def _join(fragments: Fragments, pairs: NDArray[np.int64]) -> tuple[Fragments, NDArray[np.intp]]:
    """Join each second piece to its first. Give the new graph, and the old rows that live on."""
    groups = np.arange(len(fragments.pieces))
    groups[pairs[:, 1]] = pairs[:, 0]
    kept, groups = np.unique(groups, return_inverse=True)
    return fragments.joined(groups), kept


def join_lessons(fragments: Fragments, owners: NDArray[np.int64]) -> Iterator[Lesson]:
    """Make the right joins in their usual order, and give those and all seams that then remain.

    ``owners`` is each piece's true object: 0 for the background, and −1 where unknown.
    """
    usual = usual_shape(fragments)
    while len(fragments.ends):
        evidence, sides = seam_evidence(fragments, usual), owners[fragments.ends]
        same = sides[:, 0] == sides[:, 1]
        chosen = _best_for_both(fragments, log_odds(evidence, JOIN_WEIGHTS), same)
        rows = chosen if chosen.size else np.arange(len(same))
        rows = rows[(sides[rows].max(axis=1) > 0) & (sides[rows].min(axis=1) >= 0)]
        smaller = fragments.pieces.sums["size"][fragments.ends[rows]].min(axis=1)
        stakes = np.minimum(3 * smaller / ball_volume(fragments.ndim), 1)
        yield Lesson({name: column[rows] for name, column in evidence.items()}, same[rows], stakes)
        if not chosen.size:
            return
        fragments, kept = _join(fragments, fragments.ends[chosen])
        owners = owners[kept]
