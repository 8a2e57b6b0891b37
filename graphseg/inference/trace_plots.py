"""Plots of energy and bound against time, for one run or for several."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from ..core.display.axes import axes_or_new, plain
from ..core.display.pictures import color_of
from ..core.errors import InputError
from .result import Result, Step

# The palette less its two palest colours, and a shape for each, so that colour is never all.
_STYLES: list[dict[str, Any]] = [
    {"color": color_of(value), "marker": marker}
    for value, marker in zip((1, 2, 3, 4, 7, 8, 6, 10, 11, 12), "osD^vPX<>*", strict=True)
]


def energy_trace(result: Result | Sequence[Step], ax: Axes | None = None, **style: Any) -> Axes:
    """Draw a run's energy against time, and its lower bound dashed. ``style`` is the line's."""
    steps = result.trace if isinstance(result, Result) else result
    if not isinstance(steps, Sequence):
        raise InputError("An energy trace is of a Result: gs.infer's, or a segmentation's .result.")
    ax = axes_or_new(ax)
    seconds, energies = [step.seconds for step in steps], [step.energy for step in steps]
    (line,) = ax.plot(seconds, energies, **{"marker": ".", "drawstyle": "steps-post", **style})
    bounds = [(step.seconds, step.lower_bound) for step in steps if step.lower_bound is not None]
    if bounds:
        ax.plot(*zip(*bounds, strict=True), "--", color=line.get_color(), drawstyle="steps-post")
    ax.set(xlabel="seconds", ylabel="energy")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def energy_race(results: Mapping[str, Result], ax: Axes | None = None) -> Axes:
    """Draw the lowest energy so far of each named result, and its bound dashed, in log time."""
    ax = axes_or_new(ax)
    ends, lines = [], []
    for result, style in zip(results.values(), cycle(_STYLES)):
        lowest = accumulate((step.energy for step in result.trace), min)
        steps = [step._replace(energy=low) for step, low in zip(result.trace, lowest, strict=True)]
        energy_trace(steps, ax, marker="", color=style["color"])
        lines += ax.plot(result.seconds, result.energy, **style)
        ends += [result.energy, result.lower_bound]
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    _show_the_ends(ax, [end for end in ends if end is not None and np.isfinite(end)])
    ax.legend(lines, list(map(plain, results)), frameon=False)
    return ax


def _show_the_ends(ax: Axes, ends: list[float]) -> None:
    """Cut off the first steps, if they are so far out that they would flatten the rest."""
    if ends and (spread := max(ends) - min(ends)) > 1e-6 * max(map(abs, ends)):
        bottom, top = ax.get_ylim()
        low, high = max(bottom, min(ends) - spread), min(top, max(ends) + 2 * spread)
        ax.set_ylim(low, high)
