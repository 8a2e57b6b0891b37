"""One figure that sums up a segmentation: what ``graphseg segment --plot`` draws."""

import io
import math
from pathlib import PurePath

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..core.display.axes import add_legend, plain
from ..core.errors import InputError
from ..inference.result import Step
from ..model.segmentation import Segmentation
from .histograms import histogram
from .overlays import labels, overlay, slices

_MOST_LEGEND_ENTRIES = 12


class _Sheet(Figure):
    """A figure that needs no pyplot, even to be seen in a notebook."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def overview(segmentation: Segmentation, figure: Figure | None = None) -> Figure:
    """Draw the image, its labels, the classes' histogram and the energy.

    Instances are outlined, and have no histogram. A volume shows three orthogonal slices.
    """
    if not isinstance(segmentation, Segmentation):
        raise InputError("An overview is of a Segmentation, which model.run(image) gives.")
    classes = [_draw_histogram] if segmentation.instances is None else []
    panels = [_draw_image, _draw_labels, *classes, _draw_rounds]
    figure = figure or _Sheet(figsize=(4 * len(panels), 4.2), layout="constrained")
    for draw, ax in zip(panels, figure.subplots(1, len(panels)), strict=True):
        draw(ax, segmentation)
    return figure


def _draw_image(ax: Axes, found: Segmentation) -> None:
    (slices if found.image.ndim == 3 else overlay)(found.image, ax=ax)
    ax.set_title(plain(PurePath(found.image.name).name or "image"))


def _draw_labels(ax: Axes, found: Segmentation) -> None:
    if found.image.ndim == 3:
        slices(found, ax=ax, alpha=1 if found.instances is None else None)
    else:
        (labels if found.instances is None else overlay)(found, ax=ax)
    ax.set_title("labels" if found.instances is None else found.headline)
    if found.instances is None and len(found.counts) <= _MOST_LEGEND_ENTRIES:
        total = max(1, sum(found.counts.values()))
        add_legend(ax, {value: f"{value}: {n / total:.0%}" for value, n in found.counts.items()})


def _draw_histogram(ax: Axes, found: Segmentation) -> None:
    histogram(found, ax)


def _draw_rounds(ax: Axes, found: Segmentation) -> None:
    """Each round has an energy of its own, so each is drawn above where it ends."""
    traces = [trace for trace in found.traces if trace] or [(Step(0, found.result.energy),)]
    # In grays, since colours stand for labels in this figure.
    grays = np.linspace(0, 0.7, len(traces))[::-1]
    for number, (trace, gray) in enumerate(zip(traces, grays, strict=True), 1):
        *energies, last = (step.energy for step in trace)
        above = [energy - last for energy in energies]
        above += [] if energies and math.isclose(energies[-1], last) else [0.0]
        label = f"round {number} ends at {last:,.6g}"
        ax.plot(range(1, len(above) + 1), above, "o-", color=str(gray), ms=4, label=label)
    ax.set(title=plain(f"energy ({found.result.engine})"), xlabel="step", ylabel="above its end")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    if len(traces) <= _MOST_LEGEND_ENTRIES:
        ax.legend(frameon=False, fontsize="small")
