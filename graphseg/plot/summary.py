"""One figure that sums up a segmentation: what ``graphseg segment --plot`` draws."""

import io
import math
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ..core.display.axes import add_legend, plain
from ..core.errors import InputError
from ..model.segmentation import Segmentation
from .histograms import histogram
from .overlays import labels, overlay, slices, telling_voxel

_MOST_LEGEND_ENTRIES = 12


class _Sheet(Figure):
    """A figure that needs no pyplot, even to be seen in a notebook."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def overview(
    segmentation: Segmentation, figure: Figure | None = None, *, scribbles: ArrayLike | None = None
) -> Figure:
    """Draw what a result is judged by: the image with any strokes, and the outlines over it.

    Classes are also shown in flat colours, and with their histogram. The energy is drawn if the
    engine took more than two steps. A volume shows three orthogonal slices through its objects.

    Parameters
    ----------
    segmentation : Segmentation
        What `Model.run` gave.
    figure : matplotlib Figure, optional
        Where to draw; by default in a new one.
    scribbles : array_like of int, optional
        The strokes to show; by default those that the result was held to.

    Returns
    -------
    figure : matplotlib Figure
    """
    if not isinstance(segmentation, Segmentation):
        raise InputError("An overview is of a Segmentation, which model.run(image) gives.")
    found, held = segmentation, segmentation.labelling.scribbles
    marks = (
        np.append(found.classes, 0)[held] if scribbles is None and held is not None else scribbles
    )
    draw: Any = overlay
    if found.image.ndim == 3:
        draw = partial(slices, at=telling_voxel(found.prediction, marks))
    panels: list[Any] = [partial(_draw_image, draw, marks), partial(_draw_outlines, draw)]
    if found.instances is None:
        panels += [partial(_draw_classes, draw), _draw_histogram]
    if any(len(energies) > 2 for energies in _energies(found)):
        panels.append(_draw_rounds)
    rows = 1 if len(panels) == 2 else 2
    figure = figure or _Sheet(figsize=(13, 6.8 if rows == 1 else 10), layout="constrained")
    # The two pictures have the upper row to themselves, so that outlines are large enough to judge.
    below = len(panels) - 2
    grid = figure.add_gridspec(rows, 2 * max(below, 1), height_ratios=(2, 1)[:rows])
    places = [grid[0, : max(below, 1)], grid[0, max(below, 1) :]]
    places += [grid[1, 2 * i : 2 * i + 2] for i in range(below)]
    for panel, place in zip(panels, places, strict=True):
        panel(figure.add_subplot(place), found)
    return figure


def _draw_image(draw: Any, marks: Any, ax: Axes, found: Segmentation) -> None:
    draw(found.image, ax=ax, scribbles=marks)
    ax.set_title(plain(PurePath(found.image.name).name or "image"))


def _draw_outlines(draw: Any, ax: Axes, found: Segmentation) -> None:
    draw(found, ax=ax, alpha=0)
    ax.set_title(found.headline)


def _draw_classes(draw: Any, ax: Axes, found: Segmentation) -> None:
    draw(found, ax=ax, alpha=1) if found.image.ndim == 3 else labels(found, ax=ax)
    ax.set_title("labels")
    if len(found.counts) <= _MOST_LEGEND_ENTRIES:
        total = max(1, sum(found.counts.values()))
        add_legend(ax, {value: f"{value}: {n / total:.0%}" for value, n in found.counts.items()})


def _draw_histogram(ax: Axes, found: Segmentation) -> None:
    histogram(found, ax)


def _energies(found: Segmentation) -> list[list[float]]:
    """Give each round's energies, without a last step that only repeats the one before."""
    rounds = [[step.energy for step in trace] for trace in found.traces if trace]
    return [e[:-1] if len(e) > 1 and math.isclose(e[-2], e[-1]) else e for e in rounds]


def _draw_rounds(ax: Axes, found: Segmentation) -> None:
    """Each round has an energy of its own, so each is drawn above where it ends."""
    rounds = _energies(found)
    # In grays, since colours stand for labels in this figure.
    grays = np.linspace(0, 0.7, len(rounds))[::-1]
    for number, (energies, gray) in enumerate(zip(rounds, grays, strict=True), 1):
        above = np.subtract(energies, energies[-1])
        label = f"round {number} ends at {energies[-1]:,.6g}"
        ax.plot(range(1, len(above) + 1), above, "o-", color=str(gray), ms=4, label=label)
    ax.set(title=plain(f"energy ({found.result.engine})"), xlabel="step", ylabel="above its end")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    if len(rounds) <= _MOST_LEGEND_ENTRIES:
        ax.legend(frameon=False, fontsize="small")
