"""Labels, alone or on their image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from ..core.display.axes import add_legend, axes_or_new, show_plane
from ..core.display.pictures import label_picture
from ..core.display.planes import Plane
from ..core.errors import InputError
from .layers import Layers, labels_in, spacing_in


def labels(
    labels: Any,
    ax: Axes | None = None,
    *,
    names: Mapping[int, str] | None = None,
    z: int | None = None,
    spacing: Sequence[float] | None = None,
) -> Axes:
    """Draw labels in flat colours; 0 is white, and −1 gray.

    Parameters
    ----------
    labels : array_like of int, Result or Segmentation
        What to draw.
    ax, names, z, spacing : optional
        As for `overlay`.
    """
    array = labels_in(labels)
    plane = Plane.through(array.shape, spacing_in(labels, spacing), z)
    ax = axes_or_new(ax)
    show_plane(ax, label_picture(plane.cut(array)), plane)
    add_legend(ax, names)
    return ax


def overlay(
    image: Any,
    labels: Any = None,
    ax: Axes | None = None,
    *,
    scribbles: ArrayLike | None = None,
    alpha: float | None = None,
    names: Mapping[int, str] | None = None,
    z: int | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
) -> Axes:
    """Draw an image, tinted and outlined by its labels. The label 0 leaves it bare.

    Parameters
    ----------
    image : Image, array_like or Segmentation
        A segmentation brings its own labels.
    labels : array_like of int, Result or Segmentation, optional
        Without any, the image is drawn alone.
    ax : matplotlib Axes, optional
        Where to draw; by default in a new figure.
    scribbles : array_like of int, optional
        Marks to paint on top; 0 is unmarked.
    alpha : float, optional
        The strength of the tint, from 0 to 1. By default a segmentation's instances are only
        outlined, and other labels have 0.4.
    names : mapping of int to str, optional
        A name for each label value, to make a legend.
    z : int, optional
        The slice of a volume; by default the middle one.
    spacing, channel_axis : optional
        As for `Image`; an image that was read from a file has its own.
    """
    layers = Layers.of(image, labels, scribbles, alpha, spacing, channel_axis)
    plane = layers.plane(z)
    ax = axes_or_new(ax)
    show_plane(ax, layers.picture(plane), plane)
    add_legend(ax, names)
    return ax


def slices(
    image: Any,
    labels: Any = None,
    ax: Axes | None = None,
    *,
    at: Sequence[int] | None = None,
    scribbles: ArrayLike | None = None,
    alpha: float | None = None,
    names: Mapping[int, str] | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
) -> Axes:
    """Draw three orthogonal slices of a volume to one scale: from above, the front and the side.

    Parameters
    ----------
    at : (z, y, x), optional
        The voxel in which the slices meet; by default one in the objects or strokes. Ticks
        mark it.
    image, labels, ax, scribbles, alpha, names, spacing, channel_axis
        As for `overlay`.
    """
    layers = Layers.of(image, labels, scribbles, alpha, spacing, channel_axis)
    shape = layers.image.shape
    if len(shape) != 3:
        raise InputError(f"Slices need a volume, not {layers.image!r}. Use gs.plot.overlay.")
    if at is None:
        at = telling_voxel(
            np.zeros(shape, bool) if layers.labels is None else layers.labels, layers.scribbles
        )
    if np.shape(at) != (3,):
        raise InputError(f"at is the (z, y, x) of one voxel, not {at!r}.")
    above, front, side = (layers.picture(layers.plane(at[axis], axis)) for axis in range(3))
    depth, (height, width) = len(front), above.shape[:2]
    gap = 1 + max(height, width, depth) // 50
    sheet = np.zeros((height + gap + depth, width + gap + depth, 4))
    for view, top, left in (
        (above, 0, 0),
        (front, height + gap, 0),
        (side.swapaxes(0, 1), 0, width + gap),
    ):
        part = sheet[top : top + view.shape[0], left : left + view.shape[1]]
        part[..., :3], part[..., 3] = view, 1

    ax = axes_or_new(ax)
    show_plane(ax, sheet)
    z, y, x = (np.add(at, 0.5) / shape * (depth, height, width)) - 0.5
    ax.set_xticks([x, width + gap + z], [f"x = {at[2]}", f"z = {at[0]}"])
    ax.set_yticks([y, height + gap + z], [f"y = {at[1]}", f"z = {at[0]}"])
    ax.xaxis.tick_top()
    ax.set_frame_on(False)
    add_legend(ax, names)
    return ax


def telling_voxel(labels: NDArray[Any], scribbles: ArrayLike | None = None) -> tuple[int, ...]:
    """Find the voxel whose three slices cut most of what is not background, and cut the strokes."""
    from scipy.ndimage import gaussian_filter1d

    values, counts = np.unique(labels[::2, ::2, ::2], return_counts=True)
    # The background is 0, and among classes the commonest one.
    shown = (labels > 0) & (labels != values[counts.argmax()])
    if not shown.any():
        shown = labels > 0
    for axis in range(3) if scribbles is not None and np.any(scribbles) else ():
        # Strokes are drawn in a few slices; keep to the one with most, if it cuts an object.
        marked = np.count_nonzero(np.asarray(scribbles), axis=tuple({0, 1, 2} - {axis}))
        if marked.max() > 0.2 * marked.sum() and shown.take(marked.argmax(), axis).any():
            shown = shown & np.expand_dims(marked == marked.max(), tuple({0, 1, 2} - {axis}))
            break
    if not shown.any():
        return tuple(size // 2 for size in labels.shape)
    places, score = np.nonzero(shown), 0
    for at, size in zip(places, labels.shape, strict=True):
        areas = np.bincount(at, minlength=size) / len(at)
        score = score + gaussian_filter1d(areas, max(size / 30, 1), mode="constant")[at]
    best = int(np.argmax(score))
    return tuple(int(at[best]) for at in places)
