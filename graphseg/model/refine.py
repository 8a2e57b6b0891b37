"""The one call that cleans up a classifier's output."""

import os
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array
from ..core.errors import InputError
from ..core.image import Image, ImageLike
from .loading import load_model
from .model import Model

_TERM = "scores"


def refine(
    probabilities: ArrayLike,
    image: ImageLike,
    *,
    logits: bool | None = None,
    model: Model | str | os.PathLike[str] = "refine",
    channel_axis: int | None = None,
    spacing: Sequence[float] | None = None,
    mask: ImageLike | None = None,
) -> NDArray[np.int32]:
    """Clean up a classifier's or a neural network's output, along the image's own edges.

    It minimises ``Σ −log p(y_i) / T + w · Σ contrast(i, j) · [y_i ≠ y_j]``, where ``T`` grows with
    the map's correlation length: a coarse map is smoothed strongly, and a sharp one lightly.

    Parameters
    ----------
    probabilities : (*shape, K) array_like
        Probabilities, 8- or 16-bit maps or logits, at the image's size or coarser. Without the last
        axis, those of class 1 of two.
    image : Image or array_like
        What was classified.
    logits : bool, optional
        Whether they are logits; by default, as their values show. See
        `potentials.TemperedProbabilities`.
    model : Model, name or path
        The terms, weights and engine. Its node term ``scores`` is given the probabilities.
    channel_axis, spacing, mask : optional
        The image's. A last axis of 3 or 4 beside a 2D map is taken for colour.

    Returns
    -------
    labels : ndarray of int32
        ``0..K−1``, as ``argmax`` would give; −1 outside the mask.

    Examples
    --------
    >>> image = np.repeat([[10] * 5 + [200] * 11], 16, axis=0)
    >>> coarse = np.repeat([[0.1, 0.3, 0.8, 0.9]], 4, axis=0)  # Its border is at 8, and not at 5.
    >>> refine(coarse, image)[0].tolist()
    [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]

    References
    ----------
    .. [1] Y. Boykov and M.-P. Jolly, "Interactive graph cuts for optimal boundary and region
           segmentation of objects in N-D images", ICCV 2001.
    """
    scores = as_real_array(probabilities, "The probabilities")
    if channel_axis is None and not isinstance(image, Image | str | os.PathLike):
        shape = as_real_array(image, "The image").shape
        channel_axis = -1 if len(shape) == 3 >= scores.ndim and shape[-1] in (3, 4) else None
    chosen = with_scores(model if isinstance(model, Model) else load_model(model), scores)
    if logits is not None:
        chosen.set_params(**{f"{_TERM}__logits": logits})
    found = chosen.run(image, channel_axis=channel_axis, spacing=spacing, mask=mask)
    return found.result.labels


def with_scores(model: Model, scores: Any) -> Model:
    """Give a copy of a model whose node term ``scores`` reads this classifier's output."""
    if f"{_TERM}__source" not in model.get_params():
        raise InputError(
            f"This model has no node term {_TERM!r} to take the probabilities. Use the model "
            "'refine', or a recipe made from it."
        )
    return copy(model).set_params(**{f"{_TERM}__source": scores})
