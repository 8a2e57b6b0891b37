"""How sure a result is: its marginals, and their entropy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..core.checks import as_real_array
from ..core.display.axes import add_legend, axes_or_new, show_plane, show_values
from ..core.display.pictures import mixed_picture
from ..core.display.planes import Plane
from ..core.errors import InputError
from ..inference.result import Result
from ..model.segmentation import Segmentation
from .layers import spacing_in


def marginals(
    source: Any,
    ax: Axes | None = None,
    *,
    label: int | None = None,
    names: Mapping[int, str] | None = None,
    z: int | None = None,
    spacing: Sequence[float] | None = None,
) -> Axes:
    """Draw the labels' colours mixed by their probabilities, or the probability of one label.

    Parameters
    ----------
    source : Result, Segmentation or (*shape, K) array_like
        What has the probabilities.
    label : int, optional
        The one label to draw: for a segmentation, one of its ``classes``.
    ax, names, z, spacing : optional
        As for `overlay`.
    """
    shares, plane = _shares_on_plane(source, z, spacing)
    values = list(source.classes if isinstance(source, Segmentation) else range(shares.shape[-1]))
    column = None if label is None else position_of(label, values)
    ax = axes_or_new(ax)
    if column is None:
        show_plane(ax, mixed_picture(shares, values), plane)
        add_legend(ax, names)
    else:
        inside = np.where(shares.any(axis=-1), shares[..., column], np.nan)
        show_values(ax, inside, plane, f"probability of {label}", vmin=0, vmax=1)
    return ax


def entropy(
    source: Any,
    ax: Axes | None = None,
    *,
    z: int | None = None,
    spacing: Sequence[float] | None = None,
) -> Axes:
    """Draw each node's entropy in bits: 0 where its label is sure, up to ``log₂ K``.

    The arguments are those of `marginals`.
    """
    shares, plane = _shares_on_plane(source, z, spacing)
    bits = -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(axis=-1)
    bits[~shares.any(axis=-1)] = np.nan
    ax = axes_or_new(ax)
    show_values(ax, bits, plane, "entropy, bits", vmin=0, vmax=np.log2(max(2, shares.shape[-1])))
    return ax


def position_of(label: int, values: Sequence[int]) -> int:
    """Give a label's place among the label values."""
    if label not in values:
        raise InputError(f"There is no label {label!r}. Choose from {np.array(values).tolist()}.")
    return values.index(label)


def as_shares(probabilities: Any) -> NDArray[Any]:
    """Give an array of probabilities, with the labels on its last axis."""
    shares = as_real_array(probabilities, "The probabilities")
    if not (shares.ndim > 1 and shares.size and -1e-6 <= shares.min() <= shares.max() <= 1 + 1e-6):
        raise InputError("Probabilities lie from 0 to 1, in an array of shape (*shape, K).")
    return shares


def _shares_on_plane(
    source: Any, z: int | None, spacing: Sequence[float] | None
) -> tuple[NDArray[np.float64], Plane]:
    found = source.probabilities if isinstance(source, Segmentation) else source
    found = found.marginals if isinstance(found, Result) else found
    if found is None:
        raise InputError("This result has no marginals. Get them with gs.infer(net, task='mar').")
    shares = as_shares(found)
    plane = Plane.through(shares.shape[:-1], spacing_in(source, spacing), z)
    return plane.cut(shares).astype(np.float64), plane
