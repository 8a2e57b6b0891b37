"""What every plot does with its axes."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import NDArray

from ..errors import InputError
from .pictures import color_of
from .planes import Plane


def axes_or_new(ax: Axes | None) -> Axes:
    """Give the caller's axes, or those of a new figure."""
    if isinstance(ax, Axes):
        return ax
    if ax is not None:
        raise InputError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def show_plane(ax: Axes, picture: NDArray[Any], plane: Plane | None = None, **style: Any) -> Any:
    """Draw a picture without ticks. With its plane, the axes count the image's own pixels."""
    if plane is not None:
        (rows, columns), (tall, wide) = plane.shape, plane.steps
        style |= {"extent": (-0.5, columns - 0.5, rows - 0.5, -0.5), "aspect": tall / wide}
    ax.set(xticks=[], yticks=[])
    return ax.imshow(picture, interpolation_stage="rgba", **style)


def show_values(ax: Axes, values: NDArray[Any], plane: Plane, meaning: str, **style: Any) -> None:
    """Draw a plane of numbers, with a colour bar as tall as the picture. NaN is left blank."""
    drawn = show_plane(ax, values, plane, cmap="cividis", **style)
    ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=meaning)


def add_legend(ax: Axes, names: Mapping[int, object] | None) -> None:
    """Name the labels' colours under the axes."""
    if names is None:
        return
    if not isinstance(names, Mapping):
        raise InputError('names gives a name to each label value, as in {1: "cell", 2: "ground"}.')
    swatches = [Patch(facecolor=color_of(value), edgecolor="0.4") for value in names]
    texts = list(map(plain, names.values()))
    compact = {"ncols": 3, "columnspacing": 1, "handlelength": 1, "handletextpad": 0.4}
    ax.legend(
        swatches, texts, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False, **compact
    )


def plain(text: object) -> str:
    """Keep a user's name from being read as matplotlib's mathematics."""
    return str(text).replace("$", r"\$")
