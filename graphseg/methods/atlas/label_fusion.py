"""Let the labelled pixels near a pixel vote for its label, each by how much it looks like it."""

import numpy as np
from numpy.typing import NDArray

from ...core.jit import float_kernel
from ...imaging.resample import Floats, smooth
from .affine import Comparison, by_axis, slopes_of

# Voters lie on a lattice of this step, within this radius, and count a quarter at this distance.
_STEP, _RADIUS, _NEAR = 2.0, 4.5, 4.0
# A squared difference this small, of images with a variance of 1, is as good as none.
_ALIKE = 0.01


def local_votes(
    compared: Comparison,
    labels: NDArray[np.integer],
    trust: Floats,
    n_labels: int,
    steps: tuple[float, ...],
) -> Floats:
    """Give each class's ``(K, *shape)`` share of the votes at each pixel of the target.

    Parameters
    ----------
    compared : Comparison
        The two images, once they have been registered.
    labels, trust : ndarray
        The label of each pixel of the warped image, and one plane of how much its vote counts.
    n_labels : int
        The number of classes.
    steps : tuple of float
        The length of a pixel along each axis.
    """
    warped, target, inside = compared
    offsets, nearness = _voters(steps)
    reach = np.abs(offsets).max(axis=1)
    planes = _look(warped, inside, steps), trust * inside, labels[None]
    voters = np.pad(
        np.concatenate(planes, dtype=np.float32), [(0, 0), *zip(reach, reach, strict=True)]
    )
    # For the first pixel of each row, the flat place of each of its voters.
    firsts = np.indices((*labels.shape[:-1], 1)).reshape(labels.ndim, -1, 1)
    starts = np.ravel_multi_index(
        tuple(firsts + (offsets + reach[:, None])[:, None]), voters.shape[1:]
    )
    rows = -1, len(starts), labels.shape[-1]
    looks = np.ascontiguousarray(_look(target, inside, steps)).reshape(rows)
    votes = np.zeros((n_labels, *looks.shape[1:]), np.float32)
    _count(looks, voters.reshape(len(voters), -1), starts, nearness, votes)
    votes /= np.maximum(votes.sum(axis=0), 1e-30)
    return votes.reshape(n_labels, *labels.shape)


def _voters(steps: tuple[float, ...]) -> tuple[NDArray[np.intp], Floats]:
    """Give the ``(ndim, n)`` offsets of a pixel's voters, and how much each counts."""
    lattice = np.arange(-(_RADIUS // _STEP), _RADIUS // _STEP + 1) * _STEP
    along = [np.unique(np.rint(lattice / step)).astype(np.intp) for step in steps]
    offsets = np.reshape(np.meshgrid(*along, indexing="ij"), (len(steps), -1))
    distances = np.linalg.norm(offsets.T * steps, axis=1)
    near = distances <= _RADIUS
    return offsets[:, near], ((1 + (distances[near] / _NEAR) ** 2) ** -2).astype(np.float32)


def _look(planes: Floats, inside: Floats, steps: tuple[float, ...]) -> Floats:
    """Describe each pixel by its brightness and its slopes, which tell a border's sides apart."""
    blurred = smooth(inside * planes, 1.0, steps) / (smooth(inside, 1.0, steps) + 1e-6)
    slopes = slopes_of(blurred, inside) / by_axis(steps)
    return np.concatenate([planes, *slopes]) / np.float32(np.sqrt(len(planes)))


@float_kernel
def _count(
    looks: Floats, voters: Floats, starts: NDArray[np.intp], nearness: Floats, votes: Floats
) -> None:
    """Add up the votes, row by row. ``voters`` holds their looks, then their trust and label."""
    n_looks, n_rows, width = looks.shape
    unlike = np.empty(width, np.float32)
    for row in range(n_rows):
        for voter in range(len(nearness)):
            start = np.uintp(starts[row, voter])
            for x in range(width):
                unlike[x] = _ALIKE
            for look in range(n_looks):
                for x in range(width):
                    difference = looks[look, row, x] - voters[look, start + np.uintp(x)]
                    unlike[x] += difference * difference
            for x in range(width):
                at, cube = start + np.uintp(x), unlike[x] * unlike[x] * unlike[x]
                label = np.uintp(voters[n_looks + 1, at])
                votes[label, row, x] += nearness[voter] * voters[n_looks, at] / cube
